// Matrix products by cuBLASLt. The library is large and slow to load, so it is opened on first
// use, and a run that xfrun's own kernels can serve never pays for it.
#pragma once

#include "kernels/cuda/card.h"

// out = [relu](scale * x * weight^T + [bias]). The weight has x's type, and the bias out's.
struct BlasProduct {
  Rows x, weight, out;
  int rows, outputs, inputs;
  float scale;
  const void *bias;
  bool relu;
  bool of_step;  // a decode step has a workspace of its own, since a pass may run beside it
};

// Takes the library's workspace, so that a later product allocates nothing.
bool blas_reserve(Card *, Error *);
bool blas_multiply(Card *, const BlasProduct &, Error *);
void blas_close(Card *);
