// A rig's copy on a back end.
#pragma once

#include "test/support/ops_rig.h"

typedef struct {
  Backend *backend;
  char *result;  // shared memory: the arena as the last run left it
  size_t result_bytes;

  char *arena;
  bool fresh;  // no run has changed the arena
  Matrix *matrices[RIG_MATRICES];
  Search search;
  Plan *plan;
} Device;

// Packs the rig's matrices and compiles its program.
bool device_load(Device *, const Rig *, const char *initial, Error *);
// Runs the program from the arena `initial`, and fetches the result.
bool device_run(Device *, const Rig *, const char *initial, Extent, Error *);
// Also after a load that failed.
void device_unload(Device *);
void device_close(Device *);
