// The two warps that fill the lean product's ring: one brings weights, the other inputs. A stage of
// 4-bit weights is due every 700 cycles, in which a lone warp runs some 130 instructions, so all
// that can be is worked out once for a tile.
#pragma once

#include "kernels/cuda/lean_ring.cuh"

enum { FEEDERS = 64 };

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

#if __CUDA_ARCH__ >= 900
  __device__ __forceinline__ int box_column() const {
    return (at + lane * BOX_BYTES) >> !a.weight.scales;
  }

  __device__ __forceinline__ void fetch_in_bulk(int bytes, char *stage, Barrier *full) const {
    bool bricks = a.weight.bricks.bytes;
    if (lane == 0)
      full->expect(bricks ? bytes << s.shift : ((bytes + 127) & -128) << (5 + s.shift));
    if (bricks && lane < 1 << s.shift)
      copy_bulk(stage + lane * span, start + at, bytes, full, s.policy);
    if (!bricks && lane * BOX_BYTES < bytes)
      copy_box(stage + lane * s.shape.features * BOX_BYTES, &s.weights, box_column(), weight_row,
               full, s.policy);
  }

  __device__ __forceinline__ void prefetch(int bytes) const {
    bool bricks = a.weight.bricks.bytes;
    if (bricks && lane < 1 << s.shift) prefetch_bulk(start + at, bytes, s.policy);
    if (!bricks && lane * BOX_BYTES < bytes)
      prefetch_box(&s.weights, box_column(), weight_row, s.policy);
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
#if __CUDA_ARCH__ >= 900
    if (s.bulk) return fetch_in_bulk(bytes, stage, full);
#endif
    a.weight.bricks.bytes ? copy_bricks(bytes, stage) : copy_boxes(bytes, stage);
    full->arrive_after_copies();
  }
};

// Until it is this kernel's turn, has L2 fetch up to `count` stages past the ring.
DEVICE void prefetch_weights(WeightWalk walk, int count, Pacer &pacer) {
#if __CUDA_ARCH__ >= 900
#pragma unroll 1
  for (; count > 0 && (pacer.pause(), !pacer.turn->passed(0)); count--)
    walk.prefetch(walk.advance());
  __syncwarp();
#endif
}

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
    if (i <= s.stages && s.bulk) {
      if (i < s.stages)
        pacer.pause();
      else
        prefetch_weights(walk, min(count - i, s.ahead), pacer);
    }
    ring.empty()->wait(ring.phase ^ 1);
    __syncwarp();
    walk.fetch(ring.stage(), ring.full());
    if (i != last) continue;
    if (s.routes.counts) stage.wait();
    stage.begin();
  }
  await_async_copies();
}

DEVICE void find_sources(const LeanSchedule &s, const LeanTile &tile, int *sources) {
  __syncwarp();
#pragma unroll
  for (int row = threadIdx.x % 32; row < LEAN_MOST_ROWS; row += 32)
    sources[row] =
        s.routes.lists && row < tile.count
            ? __ldcg(s.routes.lists + tile.expert * s.routes.capacity + tile.listed + row)
            : tile.row + row;
  __syncwarp();
}

// Sixteen lanes take two chunks of a row, and four rows of every eight. The weights are padded with
// zeros, but what lies past the inputs could be NaN. Rows past the tile's last keep whatever was
// there, which reaches no other row's sums.
template <int CHUNKS>
DEVICE void feed_tile_inputs(const LinearArgs &a, const LeanSchedule &s, int rows, LeanRing &ring,
                             const int *sources) {
  int lane = threadIdx.x % 32, piece = lane % 16, lead = lane / 16 * 4;
  int chunk_bytes = s.shape.height * BOX_BYTES, pitch = 2 * a.x.stride,
      own = s.shape.weight_bytes + piece / 8 * chunk_bytes + (piece % 8 ^ lead) * 16,
      left = 2 * a.weight.base.inputs - 16 * piece;
  const char *from = static_cast<const char *>(a.x.data) + 16 * piece;
  settle(lead, chunk_bytes, pitch, own);
#pragma unroll 1
  for (int steps = s.shape.steps; steps; steps--, ring.advance()) {
    ring.empty()->wait(ring.phase ^ 1);
#pragma unroll 1
    for (int row = lead; row < rows; row += 8) {
      auto four = *reinterpret_cast<const Pack<int, 4> *>(sources + row);
#pragma unroll
      for (int i = 0; i < 4; i++) {
        if (row + i >= rows) break;
#pragma unroll
        for (int c = 0; c < CHUNKS; c += 2)
          copy_16_bytes_async(
              ring.stage() + (own ^ 16 * i) + (row + i) * BOX_BYTES + c * chunk_bytes,
              from + int64_t(four[i]) * pitch + c * BOX_BYTES,
              max(min(left - c * BOX_BYTES, 16), 0));
      }
    }
    __syncwarp();
    ring.full()->arrive_after_copies();
    from += CHUNKS * BOX_BYTES, left -= CHUNKS * BOX_BYTES;
  }
}

DEVICE void feed_inputs(Stage stage, const LinearArgs &a, const LeanSchedule &s, LeanRing ring,
                        LeanShared &shared) {
  int tiles = count_tiles(a, s, shared);
#pragma unroll 1
  for (int index = blockIdx.x; index < tiles; index += gridDim.x) {
    LeanTile tile(a, s, shared, index);
    find_sources(s, tile, shared.sources);
    if (index == blockIdx.x) stage.wait();
    if (s.shift == 0) feed_tile_inputs<8>(a, s, tile.count, ring, shared.sources);
    if (s.shift == 1) feed_tile_inputs<4>(a, s, tile.count, ring, shared.sources);
    if (s.shift == 2) feed_tile_inputs<2>(a, s, tile.count, ring, shared.sources);
  }
  await_async_copies();
}
