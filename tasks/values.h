// Builds the tree of named values that a caller reads. A failure for want of memory is kept and
// reported once, at the end, so that the code that adds fields need not check each.
#pragma once

#include "base/text.h"
#include "engine/model/settings.h"
#include "include/xfrun.h"

enum { MAX_VALUE_DEPTH = 6 };

// Starts zeroed.
typedef struct {
  xfrun_value root;
  void **blocks;  // all that the tree owns
  int block_count;
  struct ValuesDraft *draft;  // between values_begin and values_end
} Values;

// The lists and records that are still open, and their items so far.
typedef struct ValuesDraft {
  xfrun_value *items;
  int count, capacity;
  int starts[MAX_VALUE_DEPTH], depth;
  bool failed;
} ValuesDraft;

// Opens the root record. The draft is needed until values_end.
void values_begin(Values *, ValuesDraft *);
bool values_end(Values *, Error *);
void values_free(Values *);

// Names are not copied, and an item of a list has NULL.
void values_open_record(Values *, const char *name);
void values_open_list(Values *, const char *name);
void values_close(Values *);

void values_null(Values *, const char *name);
void values_flag(Values *, const char *name, bool);
void values_integer(Values *, const char *name, int64_t);
void values_number(Values *, const char *name, double);  // null if it is not finite
void values_text(Values *, const char *name, Slice);     // a copy, as valid UTF-8
// These two borrow their arrays.
void values_ids(Values *, const char *name, IdList);
void values_floats(Values *, const char *name, const float *, int count);
