// The vector kernels of one instruction set. They are written once, in simd/, and each file in
// isa/ compiles them for its own registers.
#pragma once

#include "kernels/ops.h"

enum {
  MAX_LANES = 16,        // floats in the widest vector
  MAX_PANEL = 32,        // weight rows in the widest panel
  MAX_TILE_ROWS = 8,     // input rows that a micro-kernel holds in registers
  MAX_BLOCK_ROWS = 192,  // input rows that a thread prepares at a time
  INT8_STEP = 8,         // inputs that each turn of an int8 micro-kernel's loop takes
  SPIN_CHAINS = 12,
};

typedef struct Kernels Kernels;

// One thread's view of one op.
typedef struct {
  const Kernels *kernels;
  const Op *op;
  Extent extent;
  int teams;      // see crew.h
  void *scratch;  // the thread's own, aligned to 64 bytes
  int prepared;   // the block of input rows that the scratch holds, or -1
  void *common;   // shared by all threads, and kept from one stage of an op to the next
} Work;

// Does items [first, end) of an op. An item's result never depends on how the range is cut.
typedef void Routine(Work *, int first, int end);

struct Kernels {
  const char *name;
  bool (*supported)(void);
  int lanes, panel, tile_rows;
  int group;          // consecutive int8 weights of a row that one lane multiplies at once
  int weight_offset;  // added to int8 weights where the instruction wants them unsigned

  Routine *linear;       // an item is a panel of weights for a block of rows
  Routine *attend;       // a query head of a sequence
  Routine *attend_step;  // a key head of a request
  Routine *filter;       // a row
  void (*normalize)(const Norm *, const float *in, float *out, int width);
  // The greatest value, or NaN if any is not finite.
  float (*finite_max)(const float *values, int count);
  // The sum of exp((value - shift) * factor).
  float (*sum_exp)(const float *values, int count, float shift, float factor);
  // The first index from `first` on whose value is above `bar`, or `count`.
  int (*find_above)(const float *values, int first, int count, float bar);
  // For measuring the machine: `rounds` times SPIN_CHAINS independent vector multiply-adds.
  float (*spin_arithmetic)(int rounds, float seed);
};

// The set of that name, or with NULL the best; NULL if this processor lacks it.
const Kernels *kernels_find(const char *name);

extern const Kernels KERNELS_GENERIC, KERNELS_AVX2, KERNELS_AVX512, KERNELS_AVX512_VNNI,
    KERNELS_NEON, KERNELS_NEON_DOT;

static inline int divide_up(int count, int unit) { return (count + unit - 1) / unit; }
static inline int round_up(int count, int unit) { return divide_up(count, unit) * unit; }
static inline int least(int a, int b) { return a < b ? a : b; }
static inline int greatest(int a, int b) { return a > b ? a : b; }

// On the CPU, stream and activation rows are both fp32.
static inline float *row_at(Rows rows, int64_t row) {
  return (float *)rows.data + row * rows.stride;
}
