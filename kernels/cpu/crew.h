// Runs a program's stages on a crew: the calling thread, and workers that stay between runs.
//
// Threads take ranges of a stage's items from a counter, and the next stage starts when every item
// is done, not when every thread has arrived. So a thread that the system has put aside holds the
// others up only while it has a range in hand.
//
// Many threads form teams, each with a part of the items and a counter of its own, and turn to
// other parts only when theirs is done. A thread then reads only its team's share of a product's
// rows.
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "kernels/cpu/kernels.h"

enum { TEAM_THREADS = 4, MAX_TEAMS = 8 };

typedef struct {
  struct {
    _Alignas(64) atomic_int taken;
  } parts[MAX_TEAMS];
  _Alignas(64) atomic_int done;
  _Alignas(64) Routine *routine;
  const Op *op;
  int items;
  double finished;  // by machine_seconds, if the crew is timed
} Stage;

typedef struct {
  const Kernels *kernels;
  int threads, teams;
  char *scratch;
  size_t scratch_bytes;  // of each thread
  void *common;          // see Work
  size_t common_bytes;
  bool timed;
  struct Workers *workers;  // NULL with one thread
} Crew;

// The crew must not move until it has been stopped.
bool crew_start(Crew *, Error *);
void crew_stop(Crew *);
void crew_run(const Crew *, Stage *stages, int count, Extent);
