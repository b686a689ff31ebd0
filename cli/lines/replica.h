// One engine's thread: it keeps the engine's queue filled from its share of the windows.
#pragma once

#include "cli/lines/pipeline.h"

typedef struct {
  int64_t index;
  int lines_running;  // 0: the slot is free
} OpenWindow;

// The first three members are the caller's to set, and the rest start zeroed.
typedef struct {
  Pipeline *pipeline;
  xfrun_engine *engine;
  int number;

  OpenWindow open[MOST_REPLICA_WINDOWS];
  int64_t windows_taken;
  bool warned_of_batch;
} Replica;

// Takes the Replica.
void *replica_run(void *context);
// For --verbose. `seconds` is the length of the run.
void replica_report(const Replica *, double seconds);
