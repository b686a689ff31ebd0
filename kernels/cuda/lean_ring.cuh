// The lean product's way to memory: which tiles a block takes, and the two warps that bring their
// weights and inputs through a ring of stages. The ring runs on from one tile into the next.
#pragma once

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/lean.h"
#include "kernels/cuda/lean_multiply.cuh"

enum { FEEDERS = 64 };
// Tiles go down a band of so many before they move to the next features, so that the band's rows
// stay in L2. An expert's tiles are one band.
enum { LEAN_BAND = 16 };

struct LeanSchedule {
  CUtensorMap weights;  // with `bulk`, unless they are in bricks
  LeanShape shape;
  Routes routes;
  Format format;
  int rows, stages;
  int feature_tiles, row_tiles;
  int shift;  // log2 of the warps that share inputs
  bool bulk;  // Hopper's copies bring the weights
  int lead;   // the next kernel may start when so many stages are left to ask for
  int ahead;  // stages past the ring that may be fetched into L2 ahead of the wait
  unsigned interval;
  uint64_t policy;
};

struct LeanShared {
  Constants constants[2][LEAN_MOST_FEATURES / 4];  // of even and odd tiles
  float2 moments[LEAN_MOST_ROWS];
  Barrier full[LEAN_MOST_STAGES], empty[LEAN_MOST_STAGES], turn;
  int sources[LEAN_MOST_ROWS];  // the rows of x in the tile that is being fetched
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

struct LeanRing {
  const LeanSchedule &s;
  char *stages;
  int slot = 0, phase = 0;

  __device__ __forceinline__ char *stage() const { return stages + slot * s.shape.stage_bytes; }

  __device__ __forceinline__ void advance() {
    if (++slot == s.stages) slot = 0, phase ^= 1;
  }
};

// A stage has the bricks of each strip in turn; or boxes, 128 bytes of every feature each.
DEVICE void fetch_weights(const LinearArgs &a, const LeanSchedule &s, int weight_row, int step,
                          char *stage, Barrier *full) {
  const DeviceMatrix &w = a.weight;
  int own = threadIdx.x - LINEAR_THREADS, brick = w.bricks.bytes, size = w.scales ? 1 : 2;
  int across = w.stride / BRICK_INPUTS, first = step * s.shape.chunks,
      chunks = min(across - first, s.shape.chunks), boxes = (chunks * size + 1) / 2;
  const char *data = static_cast<const char *>(w.data);
  auto strip_at = [&](int i) {
    return data + (int64_t(weight_row / BRICK_ROWS + i) * across + first) * brick;
  };
#if __CUDA_ARCH__ >= 900
  if (s.bulk) {
    if (own) return;
    full->expect(brick ? chunks * brick << s.shift : boxes * s.shape.features * BOX_BYTES);
#pragma unroll 1
    for (int i = 0; brick && i < 1 << s.shift; i++)
      copy_bulk(stage + i * s.shape.chunks * brick, strip_at(i), chunks * brick, full, s.policy);
#pragma unroll 1
    for (int i = 0; !brick && i < boxes; i++)
      copy_box(stage + i * s.shape.features * BOX_BYTES, &s.weights,
               (first + (i << (2 - size))) * BRICK_INPUTS, weight_row, full, s.policy);
    return;
  }
#endif
#pragma unroll 1
  for (int i = 0; brick && i < 1 << s.shift; i++) {
    const char *from = strip_at(i);
#pragma unroll 2
    for (int at = 16 * own; at < chunks * brick; at += 16 * FEEDERS)
      copy_16_bytes_async(stage + i * s.shape.chunks * brick + at, from + at);
  }
  int row = own / 8, piece = own % 8, pitch = w.stride * size;
#pragma unroll 1
  for (int i = 0; !brick && i < boxes; i++) {
    int column = first * BRICK_INPUTS * size + i * BOX_BYTES + 16 * piece;
    const char *from = data + int64_t(weight_row + row) * pitch + column;
    char *to = stage + (i * s.shape.features + row) * BOX_BYTES + (piece ^ row) * 16;
#pragma unroll 4
    for (int down = 0; down < s.shape.features; down += FEEDERS / 8)
      copy_16_bytes_async(to + down * BOX_BYTES, from + down * pitch, column < pitch ? 16 : 0);
  }
}

// The weights are padded with zeros, but what lies past the inputs could be NaN. Rows past the
// tile's last keep whatever was there, which reaches no other row's sums.
DEVICE void fetch_inputs(const LinearArgs &a, const LeanSchedule &s, const LeanTile &tile, int step,
                         char *stage, const int *sources) {
  int own = threadIdx.x - LINEAR_THREADS, piece = own & ((FEEDERS >> s.shift) - 1);
  int column = step * s.shape.chunks * BRICK_INPUTS + 8 * piece,
      bytes = max(min(2 * (a.weight.base.inputs - column), 16), 0);
  const uint16_t *from = static_cast<const uint16_t *>(a.x.data) + (bytes ? column : 0);
  char *to = stage + s.shape.weight_bytes + piece / 8 * s.shape.height * BOX_BYTES;
  int stride = a.x.stride;
#pragma unroll 4
  for (int row = own >> (6 - s.shift); row < tile.count; row += 1 << s.shift)
    copy_16_bytes_async(to + row * BOX_BYTES + ((piece ^ row) & 7) * 16,
                        from + int64_t(s.routes.lists ? sources[row] : tile.row + row) * stride,
                        bytes);
}

DEVICE void read_sources(const LeanSchedule &s, const LeanTile &tile, int *sources) {
  static_assert(int(FEEDERS) == LEAN_MOST_ROWS);
  int own = threadIdx.x - LINEAR_THREADS;
  sync_named(2, FEEDERS);
  if (own < tile.count)
    sources[own] = __ldcg(s.routes.lists + tile.expert * s.routes.capacity + tile.listed + own);
  sync_named(2, FEEDERS);
}

DEVICE void prefetch_weights(const LinearArgs &a, const LeanSchedule &s, int weight_row, int step) {
#if __CUDA_ARCH__ >= 900
  const DeviceMatrix &w = a.weight;
  int brick = w.bricks.bytes, size = w.scales ? 1 : 2, across = w.stride / BRICK_INPUTS,
      first = step * s.shape.chunks, chunks = min(across - first, s.shape.chunks);
#pragma unroll 1
  for (int i = 0; brick && i < 1 << s.shift; i++)
    prefetch_bulk(static_cast<const char *>(w.data) +
                      (int64_t(weight_row / BRICK_ROWS + i) * across + first) * brick,
                  chunks * brick, s.policy);
#pragma unroll 1
  for (int i = 0; !brick && i < (chunks * size + 1) / 2; i++)
    prefetch_box(&s.weights, (first + (i << (2 - size))) * BRICK_INPUTS, weight_row, s.policy);
#endif
}

// Asks for the weights of the first `count` stages, and until it is this kernel's turn, has L2
// fetch those of up to `more`.
DEVICE void feed_early(const LinearArgs &a, const LeanSchedule &s, LeanRing ring, int count,
                       int more, LeanShared &shared) {
  Pacer pacer = {&shared.turn, s.interval};
  bool first = s.bulk && threadIdx.x == LINEAR_THREADS;
  int end = first ? -more : 0;
#pragma unroll 1
  for (int index = blockIdx.x; count > end; index += gridDim.x) {
    LeanTile tile(a, s, shared, index);
#pragma unroll 1
    for (int step = 0; step < s.shape.steps && count > end; step++, count--, ring.advance()) {
      if (first) pacer.pause();
      if (count > 0)
        fetch_weights(a, s, tile.weight_row, step, ring.stage(), &shared.full[ring.slot]);
      else if (shared.turn.passed(0))
        end = 0;
      else
        prefetch_weights(a, s, tile.weight_row, step);
    }
  }
  __syncwarp();
}

// The next kernel starts only as this one's requests run out. Its first weights then arrive while
// this one ends and it begins, when memory would otherwise rest. With experts that is never ahead
// of the wait, so the next one may count on all kernels before this one having ended.
DEVICE void feed_lean(Stage stage, const LinearArgs &a, const LeanSchedule &s, LeanRing ring,
                      LeanShared &shared) {
  int tiles = count_tiles(a, s, shared);
  int left = ceil_div(max(tiles - int(blockIdx.x), 0), gridDim.x) * s.shape.steps,
      early = min(left, s.stages);
  bool first = threadIdx.x == LINEAR_THREADS;
  feed_early(a, s, ring, early, min(left - early, s.ahead), shared);
  if (first && !s.routes.counts && left - early <= s.lead) stage.begin();
  stage.wait();
  if (left - early <= s.lead) stage.begin();
#pragma unroll 1
  for (int index = blockIdx.x; index < tiles; index += gridDim.x) {
    LeanTile tile(a, s, shared, index);
    if (s.routes.lists) read_sources(s, tile, shared.sources);
#pragma unroll 1
    for (int step = 0; step < s.shape.steps; step++, ring.advance()) {
      Barrier *full = &shared.full[ring.slot];
      if (early-- <= 0) {
        shared.empty[ring.slot].wait(ring.phase ^ 1);
        fetch_weights(a, s, tile.weight_row, step, ring.stage(), full);
      }
      fetch_inputs(a, s, tile, step, ring.stage(), shared.sources);
      full->arrive_after_copies();
      if (--left == s.lead) stage.begin();
    }
  }
  await_async_copies();
}
