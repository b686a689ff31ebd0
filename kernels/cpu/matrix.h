// Weights as the micro-kernels read them: panels of `panel` rows, each stored input by input, so
// that a product streams through memory once, in order. A gated matrix has the same outputs of both
// its halves side by side in each panel.
#pragma once

#include "kernels/cpu/grouped.h"
#include "kernels/cpu/memory.h"

typedef struct {
  Matrix shape;
  // fp32, int8, or bf16 when that holds every weight exactly: then products give the same bits as
  // in fp32 and read half the memory.
  DType type;
  int depth;  // inputs, padded with zeros to whole int8 steps
  int panels;
  size_t panel_bytes, bytes;
  char *data;
  float *scales;  // int8: [panels][panel]
  Slab *slab;
  // One for each panel if the weights are grouped, else NULL. Then `type` is DTYPE_I4, however many
  // bits they have, and `panel_bytes` means nothing.
  Coding *codings;
  bool has_bytes;  // some of those panels have 8 bits
} Packed;

Packed *matrix_pack(const Kernels *, const MatrixSource *, int threads, Slab **open_slab, Error *);
void matrix_free(Packed *);
// One row of a matrix that is not gated, as fp32.
void matrix_read_row(const Kernels *, const Packed *, int row, float *out);
