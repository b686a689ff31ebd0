// A file that is written under a temporary name, and gets its real one whole or not at all.
#pragma once

#include "base/error.h"
#include "base/path.h"

#include <sys/types.h>

typedef struct {
  char *path;
  char destination[PATH_MAX];  // with links followed
  int file;
  pid_t sweeper;  // a process that removes the file if this one dies; -1 if none could be started
  int lifeline;   // the pipe whose closing tells it so
} Temporary;

// Creates an empty file beside `destination`, which others may open by its path. It gets the
// permissions of a file that it is to replace, which must be writable.
bool temporary_create(Temporary *, const char *destination, Error *);
// The same without a sweeper, which is not worth a process for a file that takes a moment.
bool temporary_create_unswept(Temporary *, const char *destination, Error *);
// Sees it on to the disk, and renames it.
bool temporary_keep(Temporary *, Error *);
// Removes it, unless it was kept.
void temporary_close(Temporary *);
