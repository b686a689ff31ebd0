// One row's logits as the block that searches them sees them, and the two ways to choose from them:
// the best few, and a sample. Neither sorts the vocabulary.
#pragma once

#include <float.h>

#include "kernels/cuda/vocabulary.h"

struct Sweep {
  float *logits;
  float2 *tiles;  // in shared memory, brought up to date after edits
  int vocabulary, tile_count;
};

// As a tile's greatest logit: it has been edited, so sweep_best must read it and cannot count on
// it. That is quicker than summarising it again.
constexpr float UNKNOWN_BEST = INFINITY;

// Orders by value, then by lower token id. No logit gives 0.
DEVICE uint64_t rank_key(float value, int token) {
  unsigned bits = __float_as_uint(value + 0.0f);
  return uint64_t(bits ^ (int(bits) >> 31 | 0x80000000)) << 32 | ~unsigned(token);
}

DEVICE int key_token(uint64_t key) { return key ? int(~unsigned(key)) : NO_TOKEN; }

DEVICE float key_value(uint64_t key) {
  unsigned bits = key >> 32;
  return __uint_as_float(bits ^ (int(~bits) >> 31 | 0x80000000));
}

DEVICE uint64_t block_best(uint64_t key) {
  auto best_of_warp = [](uint64_t own) {
    for (int step = 1; step < 32; step *= 2) own = max(own, __shfl_xor_sync(WHOLE_WARP, own, step));
    return own;
  };
  return best_of_warp(across_warps(best_of_warp(key), uint64_t(0)));
}

// Calls visit(logit, token) for each finite logit of the tiles whose greatest is at least `floor`.
// A warp takes every so many tiles, and keeps the loads of several in flight.
template <class Visit>
DEVICE void for_logits(const Sweep &s, float floor, Visit visit) {
  constexpr int BATCH = 4;
  int warps = blockDim.x / 32, lane = threadIdx.x % 32;
  for (int first = threadIdx.x / 32; first < s.tile_count; first += 32 * warps) {
    int own = first + lane * warps;
    unsigned wanted = __ballot_sync(WHOLE_WARP, own < s.tile_count && s.tiles[own].x >= floor);
    while (wanted) {
      int tokens[2 * BATCH];
      float values[2 * BATCH];
#pragma unroll
      for (int i = 0; i < 2 * BATCH; i++) {
        tokens[i] = (first + (__ffs(wanted) - 1) * warps) * LOGIT_TILE + i % 2 * 32 + lane;
        values[i] = wanted && tokens[i] < s.vocabulary ? s.logits[tokens[i]] : -INFINITY;
        if (i % 2) wanted &= wanted - 1;
      }
#pragma unroll
      for (int i = 0; i < 2 * BATCH; i++)
        if (values[i] > -INFINITY) visit(values[i], tokens[i]);
    }
  }
}

// ---- The best few ----

enum { SHORTLIST = 1024, MAX_GROUPS = 256 };

// A value that at least `count` logits reach: of the greatest in each of several groups of tiles,
// the count-th. With four times as many groups, few more than `count` logits do.
DEVICE float shortlist_floor(const Sweep &s, int count) {
  __shared__ float of_thread[MAX_GROUPS], floor;
  float best = -INFINITY;
#pragma unroll 1
  for (int i = threadIdx.x; i < s.tile_count; i += MAX_GROUPS)
    if (s.tiles[i].x != UNKNOWN_BEST) best = fmaxf(best, s.tiles[i].x);
  int lanes = count <= 8 ? 8 : count <= 16 ? 4 : count <= 32 ? 2 : 1, groups = MAX_GROUPS / lanes;
  best = lanes_max(best, lanes);
  int group = threadIdx.x / lanes, lane = threadIdx.x & (lanes - 1);
  if (lane == 0) of_thread[group] = best;
  if (threadIdx.x == 0) floor = -INFINITY;
  __syncthreads();
  float ahead = 0;
#pragma unroll 4
  for (int i = lane; i < groups; i += lanes)
    ahead += of_thread[i] > best || (of_thread[i] == best && i < group);
  if (lanes_sum(ahead, lanes) == count - 1 && lane == 0) floor = best;
  __syncthreads();
  return floor;
}

// One sweep for each rank, over the tiles that reach `floor`.
template <class Offer>
DEVICE void sweep_by_rank(const Sweep &s, float floor, int count, Offer offer) {
  uint64_t last = ~uint64_t(0);
#pragma unroll 1
  for (int rank = 0; rank < count; rank++) {
    uint64_t best = 0;
    for_logits(s, floor, [&](float value, int token) {
      if (rank_key(value, token) < last) best = max(best, rank_key(value, token));
    });
    last = block_best(best);
    if (threadIdx.x == 0) offer(rank, key_token(last), key_value(last));
  }
}

// As sweep_best, but slower and for a block of any size. No tile may be UNKNOWN_BEST.
template <class Offer>
DEVICE void sweep_few(const Sweep &s, int count, Offer offer) {
  uint64_t last = ~uint64_t(0);
#pragma unroll 1
  for (int rank = 0; rank < count; rank++) {
    uint64_t best = 0;
    for (int i = threadIdx.x; i < s.tile_count; i += blockDim.x)
      if (uint64_t key = rank_key(s.tiles[i].x, i); key < last) best = max(best, key);
    last = block_best(best);
  }
  sweep_by_rank(s, last ? key_value(last) : -INFINITY, count, offer);
}

// Calls offer(rank, token, logit) once for each rank below `count`. The block has MAX_GROUPS
// threads. At least `count` logits reach `least`.
template <class Offer>
DEVICE void sweep_best(const Sweep &s, float least, int count, Offer offer) {
  __shared__ uint64_t shortlist[SHORTLIST];
  __shared__ uint16_t tiles[SHORTLIST];
  __shared__ int listed, tile_count;
  if (threadIdx.x == 0) listed = tile_count = 0;
  float floor = fmaxf(shortlist_floor(s, count), fmaxf(least, -FLT_MAX));
#pragma unroll 1
  for (int i = threadIdx.x; i < s.tile_count; i += MAX_GROUPS)
    if (int at = s.tiles[i].x >= floor ? atomicAdd(&tile_count, 1) : SHORTLIST; at < SHORTLIST)
      tiles[at] = i;
  __syncthreads();
  constexpr int BATCH = 4, AT_ONCE = MAX_GROUPS / LOGIT_TILE;
#pragma unroll 1
  for (int first = threadIdx.x / LOGIT_TILE; first < tile_count && tile_count <= SHORTLIST;
       first += BATCH * AT_ONCE) {
    int tokens[BATCH];
    float values[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      tokens[i] =
          tiles[min(first + i * AT_ONCE, tile_count - 1)] * LOGIT_TILE + threadIdx.x % LOGIT_TILE;
      values[i] = s.logits[min(tokens[i], s.vocabulary - 1)];
    }
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      if (values[i] >= floor && first + i * AT_ONCE < tile_count && tokens[i] < s.vocabulary)
        if (int at = atomicAdd(&listed, 1); at < SHORTLIST)
          shortlist[at] = rank_key(values[i], tokens[i]);
  }
  __syncthreads();
  if (listed <= SHORTLIST && tile_count <= SHORTLIST) {
#pragma unroll 1
    for (int i = threadIdx.x; i < max(listed, count); i += MAX_GROUPS) {
      uint64_t key = i < listed ? shortlist[i] : 0;
      int rank = key ? 0 : i;

#pragma unroll 4
      for (int j = 0; j < (key ? listed : 0); j++) rank += shortlist[j] > key;
      if (rank < count) offer(rank, key_token(key), key_value(key));
    }
    return;
  }
  sweep_by_rank(s, floor, count, offer);  // too many ties, or too few tiles to set a floor by
}

// ---- A sample ----
// Thresholds are found digit by digit on a token's depth: how far its logit / temperature lies
// under the greatest, in fixed point. Histograms hold integers, so the order of atomics is moot.

enum { SAMPLE_THREADS = 1024, DIGIT_BITS = 10 };
// No noise lifts a token from this far down.
constexpr float DEEPEST = 31.9f, DEPTH_UNIT = 1 << (3 * DIGIT_BITS - 5);

struct Depths {
  float best, temperature, coldness;  // 1 / temperature
  unsigned limit;                     // tokens deeper than this are out

  __device__ float below(float logit) const { return (best - logit) * coldness; }

  template <class Visit>
  __device__ __forceinline__ void for_kept(const Sweep &s, unsigned deepest, Visit visit) const {
    float floor =
        best - ((deepest + 1.0f) / DEPTH_UNIT * 1.001f * temperature + fabsf(best) * 1e-6f);
    for_logits(s, floor, [&](float value, int token) {
      float drop = below(value);
      unsigned depth = fminf(drop, DEEPEST + 0.05f) * DEPTH_UNIT;
      if (depth <= deepest) visit(drop, depth, token);
    });
  }

  // Lowers `bound` to the key at which the weights of the kept tokens, from the least key up, first
  // reach `wanted`. `bound` may be the limit itself.
  template <class Key, class Weight>
  __device__ __forceinline__ void cut(const Sweep &s, unsigned &bound, Key key_of, unsigned wanted,
                                      Weight weight) {
    __shared__ unsigned bins[SAMPLE_THREADS], found, above;
    unsigned low = 0;
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
      bins[threadIdx.x] = 0;
      __syncthreads();
      if (threadIdx.x == 0) found = SAMPLE_THREADS;
      for_kept(s, limit, [&](float drop, unsigned depth, int) {
        unsigned key = key_of(drop, depth);
        if (key >= low && key <= bound) atomicAdd(&bins[(key - low) >> shift], weight(drop));
      });
      __syncthreads();
      unsigned own = bins[threadIdx.x], before = block_sum_before(own);
      if (before < wanted && before + own >= wanted) found = threadIdx.x, above = before;
      __syncthreads();
      if (found == SAMPLE_THREADS) break;
      low += found << shift;
      wanted -= above;
      bound = min(bound, low + (1u << shift) - 1);
    }
    __syncthreads();
  }

  DEVICE unsigned block_sum_before(unsigned own) {
    auto scan = [](unsigned value) {
      for (int step = 1; step < 32; step *= 2) {
        unsigned other = __shfl_up_sync(WHOLE_WARP, value, step);
        if (threadIdx.x % 32 >= step) value += other;
      }
      return value;
    };
    unsigned through = scan(own), of_warp = across_warps(__shfl_sync(WHOLE_WARP, through, 31), 0u);
    return __shfl_sync(WHOLE_WARP, scan(of_warp) - of_warp, threadIdx.x / 32) + through - own;
  }
};

// Returns the drawn token, or NO_TOKEN. The block has SAMPLE_THREADS threads.
DEVICE int sweep_sample(const Sweep &s, const Rules &rules, uint64_t noise_key) {
  constexpr float WHOLE = 1u << 31;
  float best = -INFINITY;
  for (int i = threadIdx.x; i < s.tile_count; i += blockDim.x) best = fmaxf(best, s.tiles[i].x);
  Depths depths = {block_max(best), rules.temperature, 1 / rules.temperature,
                   unsigned(DEEPEST * DEPTH_UNIT)};
  bool counted = rules.top_k > 0 && rules.top_k < s.vocabulary;
  auto by_depth = [](float, unsigned depth) { return depth; };
  if (counted) depths.cut(s, depths.limit, by_depth, rules.top_k, [](float) { return 1u; });
  if (rules.top_p < 1) {
    float mass = 0;
    if (counted || rules.temperature != 1)
      depths.for_kept(s, depths.limit, [&](float drop, unsigned, int) { mass += __expf(-drop); });
    else
      for (int i = threadIdx.x; i < s.tile_count; i += blockDim.x)
        mass += s.tiles[i].y * __expf(s.tiles[i].x - depths.best);
    float unit = WHOLE / block_sum(mass);
    depths.cut(s, depths.limit, by_depth, max(1u, unsigned(rules.top_p * WHOLE)),
               [&](float drop) { return __float2uint_rn(__expf(-drop) * unit); });
  }
  depths.limit = min(depths.limit, unsigned(fminf(rules.deepest, DEEPEST) * DEPTH_UNIT));
  // A token's -log p is its drop plus a constant, and the entropy the mean of that.
  float mean = 0;
  unsigned spread = unsigned((DEEPEST + 0.05f) * DEPTH_UNIT);
  auto by_distance = [&](float drop, unsigned) {
    return unsigned(fminf(fabsf(drop - mean), DEEPEST) * DEPTH_UNIT);
  };
  if (rules.typical_p < 1) {
    float mass = 0, moment = 0;
    depths.for_kept(s, depths.limit, [&](float drop, unsigned, int) {
      mass += __expf(-drop);
      moment += __expf(-drop) * drop;
    });
    mass = block_sum(mass);
    mean = block_sum(moment) / mass;
    depths.cut(s, spread, by_distance, max(1u, unsigned(rules.typical_p * WHOLE)),
               [&](float drop) { return __float2uint_rn(__expf(-drop) * (WHOLE / mass)); });
  }
  uint64_t winner = 0;
  depths.for_kept(s, depths.limit, [&](float drop, unsigned depth, int token) {
    if (by_distance(drop, depth) <= spread)
      winner = max(winner, rank_key(select_noise(noise_key, token) - drop, token));
  });
  return key_token(block_best(winner));
}
