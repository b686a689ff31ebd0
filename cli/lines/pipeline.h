// The threads of a run and the windows between them:
//
//   reader: reads, makes tasks  ->  replicas: window N goes to replica N mod R  ->  writer
//
// With a file as input, windows are cut by counts alone and a replica waits for its next one rather
// than going on without it. The engine then gets the same calls in every run, however fast the
// threads are.
#pragma once

#include "cli/files/destination.h"
#include "cli/files/source.h"
#include "cli/lines/tally.h"
#include "cli/setup.h"

#include <stdatomic.h>

// A replica may have `replica_windows` that are not written. That is many where one slow line could
// otherwise leave the batch behind it empty. The reader may be further ahead than all replicas
// together, so the replica that the writer waits for is never itself left waiting for the reader.
enum { FEWEST_REPLICA_WINDOWS = 3, MOST_REPLICA_WINDOWS = 256, SPARE_WINDOWS = 1 };
enum { MAX_WINDOWS = MOST_REPLICA_WINDOWS * MAX_REPLICAS + SPARE_WINDOWS };

typedef struct {
  const Work *work;
  Source input, target;
  Output output;
  Destination destination;
  int64_t first_line, last_line;  // this run's part of the input; INT64_MAX if the end is unknown
  int replica_count;              // 0 for tokenize
  int window_lines, replica_windows;
  int text_threads;  // that share the tokenizing of a window, and as many its decoding

  double start_time;
  atomic_int_fast64_t lines_done;
  atomic_int_fast64_t lines_read, audio_read, audio_done;  // of recordings; audio in milliseconds
  Tally tally;                                             // the writer's
  Error input_error;  // the reader's; the lines before it are still answered

  pthread_mutex_t lock;
  pthread_cond_t changed;
  Window *windows[MAX_WINDOWS];
  bool finished[MAX_WINDOWS];
  int64_t windows_read, windows_taken, windows_written;
  atomic_bool input_ended, stopped;
  Error error;  // why it stopped
} Pipeline;

void pipeline_init(Pipeline *, const Work *);
// Frees the windows that are left.
void pipeline_free(Pipeline *);

// Ends the run for every thread. The first error is kept.
void pipeline_stop(Pipeline *, const Error *);

// The reader's side. The first is false if the run has stopped.
bool pipeline_wait_for_room(Pipeline *);
void pipeline_add(Pipeline *, Window *);
void pipeline_end_input(Pipeline *);

// A replica's side. READ_END means that the window will never come.
ReadResult pipeline_take(Pipeline *, int64_t index, bool wait, Window **);
void pipeline_finish(Pipeline *, int64_t index);

// The writer's side: the oldest window once it is finished, waiting for it a fraction of a second.
ReadResult pipeline_oldest(Pipeline *, Window **);
void pipeline_drop_oldest(Pipeline *);

// The threads, each of which takes the Pipeline.
void *reader_run(void *context);
void *writer_run(void *context);
