// The marker OUT.unfinished, which lies beside an output file from before its first byte until
// after its last. It holds the run's fingerprint; how far the run got is read off the output
// itself, so that the two cannot disagree.
#pragma once

#include "cli/lines/output.h"

#define MARKER_ENDING ".unfinished"

typedef struct {
  char *path;  // NULL if the output is not a file
  int fd;
  int64_t lines_kept;    // from earlier runs
  int64_t first_failed;  // the first line that failed, in this run or among those kept; or 0
  bool was_finished;     // --resume found nothing left to do
} Marker;

// Opens an output file at the place to go on from: its start, unless --resume is given. With
// --resume, `lines` is how many a finished output has, after the `skipped` of earlier shards.
bool resume_open(Marker *, Output *, const Work *, const char *fingerprint, int64_t skipped,
                 int64_t lines, Error *);
// Call it before the line is written, so that a later run's exit status can cover it.
bool resume_note_failure(Marker *, int64_t line, Error *);
// Removes the marker.
bool resume_finish(Marker *, Error *);
void resume_close(Marker *);
