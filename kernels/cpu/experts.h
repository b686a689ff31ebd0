// OP_EXPERTS. Rows are sorted by expert, and each expert's take the ordinary product.
#pragma once

#include "kernels/cpu/crew.h"
#include "kernels/cpu/matrix.h"

enum { EXPERTS_STAGES = 5 };

typedef struct {
  Matrix shape;
  size_t bytes;
  Packed *each[];
} PackedExperts;

PackedExperts *experts_pack(const Kernels *, const MatrixSource *, int threads, Slab **open_slab,
                            Error *);
void experts_free(PackedExperts *);

// Of the memory through which the op's stages pass rows on. Ops that take turns can share it.
size_t experts_common_bytes(const ExpertsOp *, int rows);
size_t experts_scratch(const ExpertsOp *, int rows);  // of each thread
// Gives the routines of its stages, and their items.
void experts_stages(const ExpertsOp *, int rows, Routine **routines, int *items);
