// The one forward pass: turns a network into programs of fused ops. Each function also allocates
// the buffers that its program needs; check arena->ok afterwards.
#pragma once

#include "engine/batch.h"
#include "engine/cache.h"
#include "engine/network.h"
#include "engine/rotations.h"
#include "kernels/search.h"

// A cache cell holds one position's keys and values for every decoder layer.
int64_t cell_width(const Network *);

typedef struct {
  Plan *plan;
  Rows rows;  // the result
  Norm norm;  // which this norm has yet to be applied to
  int width;  // of a stack's stream
} Program;

// The encoder, then the cross-attention keys and values of each source row, laid out as a cell.
// With a cache (cache.data is not NULL) they are also stored in source->device.cells.
Program program_memory(Arena *, const Network *, const Batch *source, Rows cache);

// The encoder, giving fp32 rows for each token.
Program program_encode(Arena *, const Network *, const Batch *source);
// What follows it, or a prefill whose last row is taken: pooling, unless POOL_NONE, then the head.
// Its rows are sequences after pooling, else tokens.
Program program_pool(Arena *, const Network *, const Batch *, const Program *stack, Pooling);
Program program_head(Arena *, const Network *, const Program *pool, int capacity, int *columns);

// The decoder over whole sequences. `source` and `memory` are from program_memory, or NULL. With a
// cache it only fills that; without, its result is the stream of each row.
Program program_prefill(Arena *, const Network *, const Batch *target, const Batch *source,
                        const Program *memory, Rows cache);

// For each row of the target, how much it attends to each token of its source.
Program program_align(Arena *, const Network *, const Batch *target, const Batch *source,
                      const Program *memory);

// Gives out[r], the log-probability of targets[r] after row rows[r] of a prefill's result.
Plan *program_score(Arena *, const Network *, const Program *prefill, int capacity,
                    const int32_t *rows, const int32_t *targets, float *out, TopToken *best);

typedef struct {
  Extent capacity;
  RowMap map;
  const Search *search, *advancing;  // the same, unless it checks drafts
  Rotations rotations;
  const CacheLayer *cache;
  const int32_t *source_lengths, *source_cells;  // per slot
  int source_stride;
} StepTables;

// One decode step, from the search's next tokens to its next state.
// A search with masks also gets it in two parts: up to the logits, and from there.
typedef struct {
  Plan *whole, *forward, *choose;
} StepPlans;
StepPlans program_step(Arena *, const Network *, const StepTables *);
// The same rows, only to fill the cache.
Plan *program_follow(Arena *, const Network *, const StepTables *);

// For each sequence of a chunk: its row of the search's `cells`, and the length that it reaches.
typedef struct {
  int32_t *tables, *lengths;
} Pasts;

// A decoder alone over the next pieces of some sequences, which only fills the cache.
Program program_chunk(Arena *, const Network *, const Batch *, Pasts, const StepTables *);
