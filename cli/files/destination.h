// Where a run's lines go, and what becomes of a file that is there already. A new file grows in
// place. One with content stays until its replacement is whole. A job goes on from its own
// unfinished lines, and with --resume accepts nothing else.
#pragma once

#include "cli/files/marker.h"
#include "cli/files/output.h"

typedef struct {
  const char *name;  // as the user gave it
  const char *fingerprint;
  bool repeatable;  // the fingerprint covers the input, as it cannot for a pipe
  bool resume;
  int64_t skipped, lines;  // those of earlier shards, and of a finished output
} Order;

// Starts zeroed.
typedef struct {
  Output *output;        // the caller describes it before, and closes it afterwards
  bool is_file;          // else it is a stream, and all below but `first_failed` stays 0
  int64_t lines_kept;    // from earlier runs
  int64_t first_failed;  // the first line that failed, in this run or among those kept; or 0
  int64_t piped_bytes;   // the caller sets it before the finish, if the input was a pipe
  bool was_finished;     // --resume found nothing left to do

  const char *name;
  Marker marker;
  MarkerContent job;
  int old_file;  // kept open for its lock while it is being replaced
  bool created, begun, keeps_files;
} Destination;

bool destination_open(Destination *, Output *, const Order *, Error *);
// Call it before the line is written, so that a later run's exit status can cover it.
bool destination_note_failure(Destination *, int64_t line, Error *);
// Takes whole lines.
bool destination_write(Destination *, const char *data, size_t size, Error *);
// `has_results` is false if the input had no lines, or only blank or failed ones.
bool destination_finish(Destination *, bool has_results, Error *);
// A run that has written nothing leaves things as it found them.
void destination_close(Destination *);
