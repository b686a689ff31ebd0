// Things that are made together and freed together: memory, matrices and plans of one back end.
// The first failure sticks and later calls do nothing, so a builder checks `ok` once at its end.
#pragma once

#include "kernels/backend.h"

typedef struct {
  Backend *backend;
  Error *error;  // where the failure goes, while building
  bool ok;
  struct ArenaItem *items;
} Arena;

Arena arena_begin(Backend *, Error *);
void arena_release(Arena *);

// All are zeroed, and NULL after a failure.
void *arena_host(Arena *, size_t count, size_t size);
void *arena_shared(Arena *, size_t count, size_t size);
void *arena_device(Arena *, size_t count, size_t size);

void *arena_upload(Arena *, const void *data, size_t count, size_t size);
// The stride is padded to a multiple of 64, which vector and tensor-core kernels want.
Rows arena_rows(Arena *, int64_t rows, int64_t width, DType type);
Matrix *arena_matrix(Arena *, const MatrixSource *);
Plan *arena_plan(Arena *, const Op *ops, int count, Extent capacity);
