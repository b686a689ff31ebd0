// OP_EXPERTS, in four launches whose shapes do not depend on what the rows choose.
#pragma once

#include "kernels/cuda/rows.h"

// Ops may share the scratch memory. It must start as zeros, and belong to them alone.
size_t experts_scratch_bytes(const Card &, const ExpertsOp &, int rows);
void launch_experts(Launcher &, const ExpertsOp &, char *scratch, const ShadowRequest &, int rows);
