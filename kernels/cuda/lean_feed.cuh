// The warps that fill the lean product's ring: one brings weights, and one or two bring inputs. A
// lone warp needs six cycles an instruction, so all that can be is worked out once for a tile.
#pragma once

#include "kernels/cuda/lean_ring.cuh"

template <int GROUPS>
constexpr int INPUT_THREADS = GROUPS <= 2 ? 32 : 64;

// Walks through the weights of a block's stages. A stage has the bricks of each strip in turn; or
// boxes, 128 bytes of every feature each.
struct WeightWalk {
  const LinearArgs &a;
  const LeanSchedule &s;
  const LeanShared &shared;
  int lane = threadIdx.x % 32, index = int(blockIdx.x) - int(gridDim.x);
  int length, span, at;  // in bytes of a strip or a row: all, a stage's, and this stage's first
  int weight_row;
  const char *start;

  __device__ __forceinline__ WeightWalk(const LinearArgs &a, const LeanSchedule &s,
                                        const LeanShared &shared)
      : a(a), s(s), shared(shared) {
    const DeviceMatrix &w = a.weight;
    int chunk = w.bricks.bytes ? w.bricks.bytes : BRICK_INPUTS * (w.scales ? 1 : 2);
    at = length = w.stride / BRICK_INPUTS * chunk, span = s.shape.chunks * chunk;
    settle(lane, length, span);
  }

  // Moves to the next stage, and returns its bytes of a strip or a row.
  __device__ __forceinline__ int advance() {
    if ((at += span) >= length) {
      weight_row = LeanTile(a, s, shared, index += gridDim.x).weight_row, at = 0;
      int line = a.weight.bricks.bytes ? weight_row / BRICK_ROWS + (s.bulk ? lane : 0) : weight_row;
      start = static_cast<const char *>(a.weight.data) + int64_t(line) * length;
    }
    return min(length - at, span);
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __device__ __forceinline__ void fetch_in_bulk(int bytes, char *stage, Barrier *full) const {
    bool bricks = a.weight.bricks.bytes;
    if (lane == 0)
      full->expect(bricks ? bytes << s.shift : ((bytes + 127) & -128) << (5 + s.shift));
    if (bricks && lane < 1 << s.shift)
      copy_bulk(stage + lane * span, start + at, bytes, full, s.policy);
    if (!bricks && lane * BOX_BYTES < bytes)
      copy_box(stage + lane * s.shape.features * BOX_BYTES, &s.weights,
               (at + lane * BOX_BYTES) >> !a.weight.scales, weight_row, full, s.policy);
  }
#endif

  __device__ __forceinline__ void copy_bricks(int bytes, char *stage) const {
    const char *from = start + at;
#pragma unroll 1
    for (int strips = 1 << s.shift; strips; strips--, from += length, stage += span)
#pragma unroll 4
      for (int i = 16 * lane; i < bytes; i += 16 * 32) copy_16_bytes_async(stage + i, from + i);
  }

  __device__ __forceinline__ void copy_boxes(int bytes, char *stage) const {
    int row = lane / 8, piece = lane % 8;
#pragma unroll 1
    for (int column = 16 * piece; column < bytes; column += BOX_BYTES) {
      const char *from = start + at + column + row * length;
#pragma unroll 1
      for (int strips = 1 << s.shift; strips; strips--, stage += BRICK_ROWS * BOX_BYTES)
#pragma unroll
        for (int down = 0; down < BRICK_ROWS; down += 4, from += 4 * length)
          copy_16_bytes_async(stage + (row + down) * BOX_BYTES + (piece ^ row ^ down % 8) * 16,
                              from);
    }
  }

  __device__ __forceinline__ void fetch(char *stage, Barrier *full) {
    int bytes = advance();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if (s.bulk) return fetch_in_bulk(bytes, stage, full);
#endif
    a.weight.bricks.bytes ? copy_bricks(bytes, stage) : copy_boxes(bytes, stage);
    full->arrive_after_copies();
  }
};

// The next kernel starts only as this one's requests run out. Its first weights then arrive while
// this one ends and it begins, when memory would otherwise rest. With experts that is never ahead
// of the wait, so the next one may count on all kernels before this one having ended.
DEVICE void feed_weights(Stage stage, const LinearArgs &a, const LeanSchedule &s, LeanRing ring,
                         LeanShared &shared) {
  int count =
          ceil_div(max(count_tiles(a, s, shared) - int(blockIdx.x), 0), gridDim.x) * s.shape.steps,
      last = max(count - 1 - s.lead, min(count, s.stages) - 1);
  WeightWalk walk(a, s, shared);
  Pacer pacer = {&shared.turn, s.interval};
#pragma unroll 1
  for (int i = 0; i < count; i++, ring.advance()) {
    if (i < s.stages && s.bulk) pacer.pause();
    ring.empty()->wait(ring.phase ^ 1);
    __syncwarp();
    walk.fetch(ring.stage(), ring.full());
    if (i != last) continue;
    if (s.routes.counts) stage.wait();
    stage.begin();
  }
  await_async_copies();
}

DEVICE void copy_16_bytes_if(bool wanted, unsigned shared, const void *global) {
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16;}" ::"r"(
          shared),
      "l"(global), "r"(unsigned(wanted))
      : "memory");
}

// A thread's share of a tile's inputs: one piece of every LANES, in every SWEEPth row. Rows past
// the tile's last keep whatever was there, which reaches no other row's sums.
template <int GROUPS>
struct InputWalk {
  static constexpr int LANES = GROUPS == 1 ? 32 : 16, SWEEP = INPUT_THREADS<GROUPS> / LANES,
                       ROWS = 8 * GROUPS / SWEEP;
  unsigned own = threadIdx.x - LINEAR_THREADS - 32;
  int piece = own % LANES, lead = own / LANES, rows, column = 0;
  const char *starts[ROWS];

  __device__ __forceinline__ InputWalk(const LinearArgs &a, const LeanSchedule &s,
                                       const LeanTile &tile)
      : rows(tile.count - lead) {
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
      int place = min(lead + i * SWEEP, tile.count - 1),
          row = s.routes.lists
                    ? __ldcg(s.routes.lists + tile.expert * s.routes.capacity + tile.listed + place)
                    : tile.row + place;
      starts[i] = reinterpret_cast<const char *>(row_of<uint16_t>(a.x, row));
    }
  }

  // The weights are padded with zeros, but what lies past the inputs could be NaN.
  __device__ __forceinline__ void fetch(const LinearArgs &a, const LeanShape &shape, char *stage) {
    int chunk_bytes = shape.height * BOX_BYTES, end = column + shape.chunks * BOX_BYTES;
    unsigned to = shared_address(stage) + shape.weight_bytes + piece / 8 * chunk_bytes +
                  lead * BOX_BYTES + (piece % 8 ^ lead) * 16;
    auto place = [&](int i) { return (to ^ i * SWEEP % 8 * 16) + i * SWEEP * BOX_BYTES; };
#pragma unroll 1
    for (unsigned at = column + 16 * piece; at < end;
         at += 16 * LANES, to += LANES / 8 * chunk_bytes) {
      int left = 2 * a.weight.base.inputs - at;
      if (left >= 16) {
#pragma unroll
        for (int i = 0; i < ROWS; i++) copy_16_bytes_if(i * SWEEP < rows, place(i), starts[i] + at);
        continue;
      }
#pragma unroll
      for (int i = 0; i < ROWS; i++)
        if (i * SWEEP < rows)
          copy_16_bytes_async(__cvta_shared_to_generic(place(i)), starts[i] + (left > 0 ? at : 0),
                              max(left, 0));
    }
    column = end;
  }
};

// Tensor copies bring the zeros past the inputs themselves.
DEVICE void feed_boxes(Stage stage, const LinearArgs &a, const LeanSchedule &s, LeanRing ring,
                       LeanShared &shared) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  int lane = threadIdx.x - LINEAR_THREADS - 32, box_bytes = s.shape.height * BOX_BYTES,
      tiles = count_tiles(a, s, shared);
  if (lane >= 32) return;
  if (lane == 0) prefetch_map(&s.x);
#pragma unroll 1
  for (int index = blockIdx.x; index < tiles; index += gridDim.x) {
    int row = LeanTile(a, s, shared, index).row;
    if (index == blockIdx.x) stage.wait();
#pragma unroll 1
    for (int first = 0; first < a.weight.stride / BRICK_INPUTS;
         first += s.shape.chunks, ring.advance()) {
      ring.empty()->wait(ring.phase ^ 1);
      __syncwarp();
      if (lane == 0) ring.full()->expect(s.shape.chunks * box_bytes);
      if (lane < s.shape.chunks)
        copy_box(ring.stage() + s.shape.weight_bytes + lane * box_bytes, &s.x,
                 (first + lane) * BRICK_INPUTS, row, ring.full(), KEEP_NORMALLY);
    }
  }
#endif
}

template <int GROUPS>
DEVICE void feed_inputs(Stage stage, const LinearArgs &a, const LeanSchedule &s, LeanRing ring,
                        LeanShared &shared) {
  int tiles = count_tiles(a, s, shared);
#pragma unroll 1
  for (int index = blockIdx.x; index < tiles; index += gridDim.x) {
    InputWalk<GROUPS> walk(a, s, LeanTile(a, s, shared, index));
    if (index == blockIdx.x) stage.wait();
#pragma unroll 1
    for (int steps = s.shape.steps; steps; steps--, ring.advance()) {
      ring.empty()->wait(ring.phase ^ 1);
      walk.fetch(a, s.shape, ring.stage());
      __syncwarp();
      ring.full()->arrive_after_copies();
    }
  }
  await_async_copies();
}
