// The end of a step. Logits are summarised in tiles of LOGIT_TILE: the greatest, and the sum of
// exp(logit - greatest), which is NaN if any logit is not finite. The tiled product writes these
// in its epilogue, so that search reads only the few tiles that can hold a candidate.
//
// For many rows, storing logits takes as long as computing them, so most are not stored. The head
// of the vocabulary goes first. If a row needs K candidates and bans B tokens, the (K + B)-th
// greatest of the head's tiles is its floor: K logits will reach it whatever is banned. Of the
// other tiles only those that reach it are stored. The candidates are exactly the same.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/search_select.h"

__host__ __device__ constexpr int logit_tile_count(int vocabulary) {
  return ceil_div(vocabulary, LOGIT_TILE);
}

// What a product leaves for the search. A tile under its row's floor holds stale values.
struct Summaries {
  const float2 *tiles;
  const float *floors;  // NULL if all logits are stored
};

// Most searches use few of the rules, and get kernels without the instructions of the others.
static inline bool search_is_plain(const Search &s) {
  return !s.samples && !s.top_capacity && !s.chained && !s.drafts && !s.text_count &&
         !s.saved_logits && !s.masks && !s.silences;
}

template <bool PLAIN>
__device__ __forceinline__ Search as_compiled(Search s) {
  if (!PLAIN) return s;
  s.chained = false, s.text_count = 0;
  s.drafts = nullptr, s.masks = nullptr, s.saved_logits = s.silences = nullptr;
  return s;
}

// floors.cu. How many features the head has; 0 if all logits are to be stored.
int head_features(const Card &, const SearchOp &, const struct Tiling &, int rows);
void launch_floors(Launcher &, const SearchOp &, const float2 *tiles, int head, float *floors,
                   int rows);

// select.cu
void launch_logit_tiles(Launcher &, Rows logits, int vocabulary, float2 *tiles, int rows);
void launch_score(Launcher &, const ScoreOp &, const float2 *tiles, int rows);
void launch_select(Launcher &, const SearchOp &, Summaries, int rows);
// Select and advance in one kernel.
bool suits_search(const Card &, const SearchOp &, int rows);
void launch_search(Launcher &, const SearchOp &, Summaries, int rows);

// advance.cu
void launch_advance(Launcher &, const SearchOp &, int rows);
