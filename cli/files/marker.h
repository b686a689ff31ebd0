// The marker OUT.unfinished, which lies beside an output file from before a run's first byte until
// after its last. It holds the run's receipt and its lock. How far the run got is read off the
// lines themselves, so that the two cannot disagree.
#pragma once

#include "base/path.h"
#include "cli/files/receipt.h"

// The files of one output. They lie beside the file that its name leads to, so that all of its
// names have the same ones.
typedef struct {
  char file[PATH_MAX], marker[PATH_MAX];
  char replacement[PATH_MAX];  // where the lines grow while `file` has earlier content
  char alias[PATH_MAX];        // if the name is a link, a link to the marker beside it; else empty
} OutputNames;

typedef struct {
  OutputNames names;
  int fd;
  bool locked;
  bool was_there;
} Marker;

typedef struct {
  Receipt receipt;
  bool replaces;  // the lines are in names.replacement
} MarkerContent;

bool output_names(OutputNames *, const char *name, Error *);

// Fails if another process holds a lock on this open file.
bool output_lock(int file, const char *name, Error *);

// Creates the marker if it is not there. `found` says whether it had a job on record.
bool marker_lock(Marker *, const char *name, MarkerContent *, bool *found, Error *);
bool marker_clear(const Marker *, Error *);
bool marker_write(const Marker *, const MarkerContent *, Error *);
bool marker_remove(const Marker *, Error *);
void marker_close(Marker *);
