// Panels of weights that have a scale for each group of inputs.
//
// A panel is a run of strides of STRIDE inputs. A stride holds, in this order and for each of the
// panel's columns: the units, if a block of WIDEST_BLOCK inputs begins here; two values, if a group
// begins here (a scale and perhaps an offset, or the scales of two groups of half a stride); and
// the levels, a vector of columns at a time. A lane holds the levels of four inputs, called a quad.
// Under 8 bits they are split: four vectors of nibbles, a quad in each half of the bytes, and then
// a vector for each further bit.
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/kernels.h"

enum { STRIDE = 32, QUADS = STRIDE / 4 };

typedef enum {
  VALUES_HALF,
  VALUES_FLOAT,
  VALUES_STEPPED,  // an int8_t, times the block's fp16 unit
} ValueKind;

// How one panel is held. Those of a stacked matrix can differ, as its parts do.
typedef struct {
  int bits;      // 4, 5, 6 or 8
  int group;     // half a stride, or a number of whole ones
  bool offsets;  // without them, a weight is its level less `zero`, times its scale
  int zero;
  ValueKind kind;
  size_t start;  // in the matrix's data
} Coding;

// A stride of an input row, in integers.
typedef struct {
  int8_t levels[STRIDE];
  float step;
  float sum, half_sums[2];  // of the rounded inputs, for the weights' offsets
} InputStride;

static inline size_t value_bytes(ValueKind kind) {
  return kind == VALUES_FLOAT ? 4 : kind == VALUES_HALF ? 2 : 1;
}

// Whether the source is held in such panels. Grouped FP8, and groups that do not fit, are widened.
bool grouped_suits(const MatrixSource *);

// The leanest coding that holds the rows exactly, or rounded to int4 if they have no groups.
// There is a row for each column of the panel; those past the last output have no rows.
Coding grouped_coding(const Kernels *, const Tensor *rows);
size_t grouped_panel_bytes(const Kernels *, const Coding *, int depth);

// Writes one column of a zeroed panel. `scratch` has room for two rows of floats. Returns false if
// a weight is not finite.
bool grouped_pack_row(const Kernels *, const Coding *, const Tensor *row, float *scratch,
                      char *panel, int column);
void grouped_read_row(const Kernels *, const Coding *, const char *panel, int column, int depth,
                      float *out);
