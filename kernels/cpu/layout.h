// How the vector kernels cut their ops into items and lay out a thread's scratch memory. The plan
// sizes things by these functions and the kernels index by them.
#pragma once

#include "kernels/cpu/matrix.h"

enum { MAX_OUTLIER_GROUPS = 32 };

// The few groups of inputs that dwarf the rest of a row, as levels with a coarser step of their
// own.
typedef struct {
  float step;
  int32_t start;
  struct {
    int32_t column, levels;
  } groups[MAX_OUTLIER_GROUPS];
} Outliers;

// A linear op's block of input rows, normalised and ready for the micro-kernels. All but the data
// is for int8 weights.
typedef struct {
  float steps[MAX_BLOCK_ROWS];     // the value of one level
  int32_t starts[MAX_BLOCK_ROWS];  // what a sum starts from, to cancel the weight offset
  int outlier_counts[MAX_BLOCK_ROWS];
  Outliers outliers[MAX_BLOCK_ROWS];
  _Alignas(64) char data[];  // one spare fp32 row, then the rows
} Block;

// An odd number of cache lines, so that the rows of a tile fall in different sets of the cache.
static inline size_t padded_bytes(int count, size_t size) {
  return ((round_up(count, MAX_LANES) * size + 63) / 64 | 1) * 64;
}

// Fetching an input from another core and preparing it, in each thread of a team, takes as long as
// reading so many bytes of weights.
enum { INPUT_COST = 128 };

// Even blocks of whole tiles, small enough to stay in the second-level cache beside a panel. More
// blocks, up to one for each team, give a thread fewer rows to prepare but more weights to read.
static inline int block_rows(const Kernels *kernels, const Packed *matrix, int rows, int teams) {
  int blocks = divide_up(rows, matrix->depth <= 512 ? MAX_BLOCK_ROWS : MAX_BLOCK_ROWS / 2);
  size_t preparing = (size_t)rows * matrix->depth * teams * INPUT_COST;
  int most = least(teams, rows / kernels->tile_rows);
  while (2 * blocks <= most && preparing / blocks / 2 > blocks * matrix->bytes) blocks *= 2;
  return round_up(divide_up(rows, blocks), kernels->tile_rows);
}

static inline size_t linear_scratch(const Packed *matrix, int rows) {
  return sizeof(Block) +
         (least(rows, MAX_BLOCK_ROWS) + 1) * padded_bytes(matrix->depth, sizeof(float));
}

// Floats in one row of attention scores.
static inline size_t score_stride(int longest) {
  return padded_bytes(round_up(longest, MAX_PANEL), sizeof(float)) / sizeof(float);
}

// For panels: a tile of scores and of queries, then one head's keys and values. For a step that
// reads the cache in place: the scores of every head, which may run a few past the last key.
static inline size_t attend_scratch(const AttendOp *op, int longest) {
  size_t padded = round_up(op->heads.size, MAX_PANEL), floats;
  if (op->map.slots) longest = op->past.cells_stride;
  if (op->map.slots && op->past.keys.type == DTYPE_F32)
    floats = op->heads.count * score_stride(longest + MAX_PANEL);
  else
    floats = (MAX_TILE_ROWS + 2 * padded) * score_stride(longest) + MAX_TILE_ROWS * padded;
  return floats * sizeof(float);
}
