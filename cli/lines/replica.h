// One engine's thread: it keeps the engine's queue filled from its share of the windows.
#pragma once

#include "cli/lines/pipeline.h"

typedef struct {
  int64_t index;
  int pieces_running;  // 0: the slot is free
} OpenWindow;

typedef struct {
  Pipeline *pipeline;
  Engine *engine;
  int number;

  Job *job;
  const Variant *variant;  // that the job was made from
  OpenWindow open[REPLICA_WINDOWS];
  int64_t windows_taken;
  bool warned_of_batch;
  JobStatus spent;  // the largest batch, and the steps and device time of jobs that have ended
} Replica;

// Creates the first job, so that what the engine refuses is known before any output is touched.
bool replica_open(Replica *, Pipeline *, Engine *, int number, Error *);
// Takes the Replica.
void *replica_run(void *context);
// For --verbose. `seconds` is the length of the run.
void replica_report(const Replica *, double seconds);
void replica_close(Replica *);
