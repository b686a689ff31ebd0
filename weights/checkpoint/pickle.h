// Reads a Python pickle as inert data. Nothing is imported or called: where Python would call a
// function, the result is a value that records the name and the arguments.
#pragma once

#include "base/error.h"
#include "weights/checkpoint/cursor.h"

typedef enum {
  PICKLE_OTHER,    // None, a float, a huge integer: nothing that a tensor depends on
  PICKLE_INTEGER,  // booleans too
  PICKLE_TEXT,
  PICKLE_SEQUENCE,    // a tuple or a list
  PICKLE_DICT,        // items are keys and values in turn
  PICKLE_NAME,        // `text` of `module`
  PICKLE_CALL,        // of the name `function` on `argument`; it may get items as a dict does
  PICKLE_PERSISTENT,  // a reference, described by `argument`, to something outside the pickle
} PickleKind;

typedef struct {
  const char *data;  // in the pickle's bytes, not terminated
  size_t length;
} PickleText;

// Values may be shared, and may contain themselves.
typedef struct PickleValue {
  PickleKind kind;
  int64_t integer;
  PickleText text, module;
  struct PickleValue *function, *argument, **items;
  size_t count, capacity;
  struct PickleValue *older;
} PickleValue;

// Owns values. They are chained from `newest` through `older`. Start with all zeros.
typedef struct {
  PickleValue *newest;
} PickleHeap;

// Reads one pickle, and leaves `cursor` after it.
const PickleValue *pickle_read(PickleHeap *, Cursor *cursor, Error *);
void pickle_free(PickleHeap *);

// Item `index` if `value` has one and it is of that kind, else NULL. `value` may be NULL.
const PickleValue *pickle_item(const PickleValue *value, size_t index, PickleKind);
bool pickle_text_is(PickleText, const char *text);
