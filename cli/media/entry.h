// One recording or picture of a job: an argument, or a line of a list.
#pragma once

#include "base/text.h"
#include "cli/options.h"

#include <jansson.h>
#include <sys/stat.h>

// The caller frees both texts, even after a failure.
typedef struct {
  char *key;           // Kaldi's name for it, or NULL
  char *path;          // empty for a blank line; NULL for a record without one
  struct stat status;  // all 0 if there is no such file
  double start, end;   // of the part that is meant, in seconds; an end of 0 is the file's
} MediaEntry;

// A line is a path, a key and a path, or a JSON record. Its path starts at the list's folder.
bool entry_read(const Options *, bool is_record, Slice line, MediaEntry *, Error *);
void entry_free(MediaEntry *);

// Whether this field of a record holds its path, or chooses a part of that file.
bool entry_reads_field(const json_t *record, const char *name);
