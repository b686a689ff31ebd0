// Which tiles a block of the lean product takes, and its ring of stages, which runs on from one
// tile into the next.
#pragma once

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/lean.h"
#include "kernels/cuda/lean_multiply.cuh"

// Tiles go down a band of so many before they move to the next features, so that the band's rows
// stay in L2. An expert's tiles are one band.
enum { LEAN_BAND = 16 };

struct LeanSchedule {
  CUtensorMap weights;  // with `bulk`, unless they are in bricks
  CUtensorMap x;        // with `boxed`
  LeanShape shape;
  Routes routes;
  Format format;
  int rows, stages;
  int feature_tiles, row_tiles;
  int shift;   // log2 of the warps that share inputs
  bool bulk;   // Hopper's copies bring the weights
  bool boxed;  // and the inputs, if those are over 8 rows that lie together
  int lead;    // the next kernel may start when so many stages are left to ask for
  unsigned interval;
  uint64_t policy;
};

struct LeanShared {
  Constants constants[2][LEAN_MOST_FEATURES / 4];  // of even and odd tiles
  float2 moments[LEAN_MOST_ROWS];
  Barrier barriers[2 * LEAN_MOST_STAGES], turn;  // of each stage: it is full; it is empty
  int first_tiles[MOST_EXPERTS + 1], first_places[MOST_EXPERTS + 1];
};

// By the whole block.
DEVICE void count_experts(const LinearArgs &a, const LeanSchedule &s, LeanShared &shared) {
  int experts = a.weight.base.experts, lane = threadIdx.x;
  for (int e = threadIdx.x; e < experts; e += blockDim.x)
    shared.first_places[e + 1] = __ldcg(s.routes.counts + e);
  __syncthreads();
  if (threadIdx.x < 32) {
    int2 total = {};
    shared.first_tiles[0] = shared.first_places[0] = 0;
#pragma unroll 1
    for (int e = lane; e - lane < experts; e += 32) {
      int count = e < experts ? shared.first_places[e + 1] : 0;
      int2 sum = {count, (count + s.rows - 1) >> (__ffs(s.rows) - 1)};
#pragma unroll
      for (int step = 1; step < 32; step *= 2) {
        int2 below = {__shfl_up_sync(WHOLE_WARP, sum.x, step),
                      __shfl_up_sync(WHOLE_WARP, sum.y, step)};
        if (lane >= step) sum.x += below.x, sum.y += below.y;
      }
      sum.x += total.x, sum.y += total.y;
      if (e < experts) shared.first_places[e + 1] = sum.x, shared.first_tiles[e + 1] = sum.y;
      if (e < experts && s.routes.starts && blockIdx.x == 0) s.routes.starts[e] = sum.x - count;
      total = {__shfl_sync(WHOLE_WARP, sum.x, 31), __shfl_sync(WHOLE_WARP, sum.y, 31)};
    }
  }
  __syncthreads();
}

DEVICE int count_tiles(const LinearArgs &a, const LeanSchedule &s, const LeanShared &shared) {
  return s.feature_tiles *
         (s.routes.counts ? shared.first_tiles[a.weight.base.experts] : s.row_tiles);
}

struct LeanTile {
  int feature, weight_row;  // the latter among those of all experts
  int row, count;           // of the output
  int expert = 0, listed;   // where in the expert's list its rows start

  __device__ __forceinline__ LeanTile(const LinearArgs &a, const LeanSchedule &s,
                                      const LeanShared &shared, unsigned index) {
    int unit = index / s.feature_tiles, top = unit / LEAN_BAND * LEAN_BAND;
    int height = min(s.row_tiles - top, int(LEAN_BAND)), first = top * s.rows, end = a.rows;
    if (s.routes.counts) {
#pragma unroll 1
      for (int step = 1 << (31 - __clz(a.weight.base.experts)); step; step /= 2)
        if (expert + step < a.weight.base.experts && shared.first_tiles[expert + step] <= unit)
          expert += step;
      top = shared.first_tiles[expert], height = shared.first_tiles[expert + 1] - top;
      first = shared.first_places[expert], end = shared.first_places[expert + 1];
    }
    unsigned place = index - top * s.feature_tiles, across = place / height;
    feature = across * s.shape.features;
    weight_row = expert * round_up(a.weight.rows, MATRIX_ROW_PADDING) + feature;
    listed = (place - across * height) * s.rows;
    row = first + listed;
    count = min(end - row, s.rows);
  }
};

// The shuffles make the compiler keep the addresses, rather than work them out for every stage.
struct LeanRing {
  const LeanSchedule &s;
  unsigned stages, barriers;
  int slot = 0, phase = 0;

  __device__ __forceinline__ LeanRing(const LeanSchedule &s, char *pool, LeanShared &shared)
      : s(s),
        stages(__shfl_sync(WHOLE_WARP,
                           shared_address(pool) + -shared_address(pool) % SWIZZLE_ALIGNMENT,
                           threadIdx.x % 32)),
        barriers(__shfl_sync(WHOLE_WARP, shared_address(shared.barriers), threadIdx.x % 32)) {}

  __device__ __forceinline__ char *stage() const {
    return static_cast<char *>(__cvta_shared_to_generic(stages + slot * s.shape.stage_bytes));
  }

  __device__ __forceinline__ Barrier *full() const {
    return static_cast<Barrier *>(__cvta_shared_to_generic(barriers + slot * sizeof(Barrier)));
  }

  __device__ __forceinline__ Barrier *empty() const { return full() + LEAN_MOST_STAGES; }

  __device__ __forceinline__ void advance() {
    if (++slot == s.stages) slot = 0, phase ^= 1;
  }
};
