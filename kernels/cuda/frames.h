// The ops that only models of CTC have.
#pragma once

#include "kernels/cuda/launch.cuh"

void launch_filter(Launcher &, const FilterOp &, int rows);
void launch_unfold(Launcher &, const UnfoldOp &, int rows);
void launch_rank(Launcher &, const RankOp &, int rows);
