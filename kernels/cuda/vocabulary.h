// The end of a step. Logits are summarised in tiles of LOGIT_TILE: the greatest, and the sum of
// exp(logit - greatest), which is NaN if any logit is not finite. The tiled product writes these
// in its epilogue, so that search reads only the few tiles that can hold a candidate.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/search_select.h"

__host__ __device__ constexpr int logit_tile_count(int vocabulary) {
  return ceil_div(vocabulary, LOGIT_TILE);
}

// select.cu
void launch_logit_tiles(Launcher &, Rows logits, int vocabulary, float2 *tiles, int rows);
void launch_score(Launcher &, const ScoreOp &, const float2 *tiles, int rows);
void launch_select(Launcher &, const SearchOp &, const float2 *tiles, int rows);
// Select and advance in one kernel.
bool suits_search(const Card &, const SearchOp &, int rows);
void launch_search(Launcher &, const SearchOp &, const float2 *tiles, int rows);

// advance.cu
void launch_advance(Launcher &, const SearchOp &, int rows);
