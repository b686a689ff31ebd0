// OP_EXPERTS, in four launches whose shapes do not depend on what the rows choose.
#pragma once

#include "kernels/cuda/rows.h"

// Ops may share the scratch memory. It must start as zeros, and belong to them alone.
size_t experts_scratch_bytes(const Card &, const ExpertsOp &, int rows);
// `next` is that of the product which follows, or NULL.
void launch_experts(Launcher &, const ExpertsOp &, char *scratch, const ShadowRequest &,
                    const Matrix *next, int rows);
