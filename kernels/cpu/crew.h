// Runs a program's stages on a crew of threads, inside one OpenMP region.
//
// Threads take ranges of a stage's items from a counter, and the next stage starts when every item
// is done, not when every thread has arrived. So a thread that the system has put aside holds the
// others up only while it has a range in hand.
#pragma once

#include <stdatomic.h>

#include "kernels/cpu/kernels.h"

typedef struct {
  _Alignas(64) atomic_int taken;
  _Alignas(64) atomic_int done;
  _Alignas(64) Routine *routine;
  const Op *op;
  int items;
  double finished;  // by machine_seconds, if the crew is timed
} Stage;

typedef struct {
  const Kernels *kernels;
  int threads;
  char *scratch;
  size_t scratch_bytes;  // of each thread
  bool timed;
} Crew;

void crew_run(const Crew *, Stage *stages, int count, Extent);
