// The card's layout for a matrix whose groups of columns have their own scales: 4-bit levels, int8
// or FP8. A brick is 32 rows by 64 inputs. It holds its levels in the order of mma's operands, then
// its scales, then any offsets; a strip is the bricks of 32 rows, one after another. Levels, scales
// and offsets are exactly those of the file.
#pragma once

#include "kernels/backend.h"

#ifdef __CUDACC__
#define BRICK_RULE static __host__ __device__ __forceinline__
#else
#define BRICK_RULE static inline
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum { BRICK_ROWS = 32, BRICK_INPUTS = 64 };

typedef struct {
  int bytes;          // of a brick; 0: the matrix is not in bricks
  int scales_start;   // in bytes, within a brick
  int offsets_start;  // 0: none, and a 4-bit level counts from -8
  int shift;          // log2 of the inputs that share a scale: 4 to 6, or from 5 unless int8
  bool half;          // the scales are fp16; only for 4 bits without offsets
} Bricks;

// Each lane has 16 bytes for every 32 inputs in 4 bits, and for every 16 in 8. These give the word
// of a brick that holds a level, and its lowest bit there.
BRICK_RULE int brick_word(bool nibbles, int row, int input) {
  int lane = row % 8 * 4 + input % 8 / 2, run = nibbles ? 32 : 16;
  return (input / run * 32 + lane) * 4 + row / 16 * 2 + input / (run / 2) % 2;
}

BRICK_RULE int brick_bit(bool nibbles, int row, int input) {
  return nibbles ? input % 2 * 16 + input / 8 % 2 * 8 + row / 8 % 2 * 4
                 : row / 8 % 2 * 16 + input % 2 * 8;
}

// The index of a level's scale, and of its offset. A lane's four rows are side by side.
BRICK_RULE int brick_scale(int shift, int row, int input) {
  return (input >> shift) * BRICK_ROWS + row % 8 * 4 + row / 8;
}

// The narrowest bricks that hold every part exactly, and the type of their levels. None if the
// source is not to be grouped, or if its parts have no common form and must be widened.
Bricks bricks_choose(const MatrixSource *, DType *type);

// Lays out `count` strips from strip `first` on, of a source without experts. Rows past its end are
// zeros, and a gated matrix alternates its halves.
bool bricks_fill(const MatrixSource *, DType type, Bricks, int first, int count, void *out,
                 Error *);

#ifdef __cplusplus
}
#endif
