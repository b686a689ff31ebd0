// One recording or picture of a job: an argument, or a line of a list.
#pragma once

#include "base/text.h"
#include "cli/options.h"

#include <sys/stat.h>

// The caller frees both texts, even after a failure.
typedef struct {
  char *key;           // Kaldi's name for it, or NULL
  char *path;          // empty for a blank line; NULL for a record without one
  struct stat status;  // all 0 if there is no such file
} MediaEntry;

// A line is a path, a key and a path, or a JSON record. Its path starts at the list's folder.
bool entry_read(const Options *, bool is_record, Slice line, MediaEntry *, Error *);
void entry_free(MediaEntry *);

// Whether a record's field of this name holds the path.
bool entry_is_path_field(const char *name);
