// The wide product's way to memory: which tiles a block takes, and the ring of stages through
// which one thread brings their operands. An fp32 output leaves through the same ring, and with a
// residual its old values arrive there first.
#pragma once

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/tensor_map.h"
#include "kernels/cuda/wide_epilogue.cuh"

// A stage is a box of rows and a box of weights for each panel; or two boxes of an fp32 output.
enum { BOX = WIDE_TILE * BOX_BYTES, RING_BOXES = 12, MAX_STAGES = RING_BOXES / 2 };
enum { BOX_FLOATS = BOX_BYTES / sizeof(float) };
static_assert(2 * BOX_FLOATS == HALF_PANEL);
// Tiles go down a band of so many pairs before they move to the next features, so that the band's
// rows stay in L2.
enum { BAND = 8 };

struct Layout {
  CUtensorMap weights, x;
  CUtensorMap old, out;  // of an fp32 output, in boxes of a tile's rows and of a warp's
  int first_feature, panels, stages, steps;
  int row_pairs, pairs;  // of tiles
  Divisor band_pairs, last_height;
  bool backward;
  // The rest of the pairs are split into shares: see wide_split.cuh.
  int whole_pairs, split, share_steps;
  Divisor rest;
};

// What a kernel does other than the plain thing.
enum class Special {
  NONE,
  SPARSE,     // there are floors
  GATED_FP8,  // a tile's two panels make one group of FP8 outputs
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The block's tile number `index`.
struct Tile {
  int row, feature, panels;
  int first_step = 0, steps;
  bool exists, split;

  __device__ __forceinline__ Tile(const LinearArgs &a, const Layout &layout, int index)
      : steps(layout.steps) {
    int pair = blockIdx.x / 2 + index * (gridDim.x / 2);
    split = layout.split > 1 && pair >= layout.whole_pairs &&
            pair < layout.whole_pairs + layout.rest.value * layout.split;
    if (split) {
      // Shares are numbered from the last inputs, and the one with the first takes what is left.
      int share = layout.rest.quotient(pair - layout.whole_pairs);
      pair -= share * layout.rest.value;
      int end = layout.steps - share * layout.share_steps;
      first_step = share == layout.split - 1 ? 0 : end - layout.share_steps;
      steps = end - first_step;
    }
    int top = layout.band_pairs.quotient(pair) * BAND, place = layout.band_pairs.remainder(pair);
    bool whole = top + BAND <= layout.row_pairs;
    int across = whole ? place / BAND : layout.last_height.quotient(place),
        down = whole ? place % BAND : layout.last_height.remainder(place);
    exists = pair < layout.pairs;
    int row_pair = layout.backward ? layout.row_pairs - 1 - top - down : top + down;
    row = (2 * row_pair + blockIdx.x % 2) * WIDE_TILE;
    feature = layout.first_feature + across * layout.panels * WIDE_TILE;
    panels = feature + WIDE_TILE < a.weight.rows ? layout.panels : 1;
  }
};

struct RingState {
  alignas(16) float scales[MAX_STAGES][WIDE_TILE];  // of FP8 rows
  Barrier full[MAX_STAGES], empty[MAX_STAGES];

  __device__ __forceinline__ void init() {
    if (threadIdx.x >= MAX_STAGES) return;
    full[threadIdx.x].init(1);
    empty[threadIdx.x].init(2 * WIDE_TILE / WARP_ROWS);
    publish_to_copies();
  }
};

// One thread's place in the ring.
struct Ring {
  const Layout &layout;
  RingState &state;
  char *boxes;
  int slot = 0, phase = 0;
  int leaving = -1;  // a stage that this warp's stores are still reading

  __device__ __forceinline__ int stage_bytes() const { return (1 + layout.panels) * BOX; }
  __device__ __forceinline__ char *stage() const { return boxes + slot * stage_bytes(); }

  __device__ __forceinline__ void advance() {
    if (++slot == layout.stages) slot = 0, phase ^= 1;
  }

  // The first round finds every stage empty.
  __device__ __forceinline__ Barrier *await_empty() {
    state.empty[slot].wait(phase ^ 1);
    return &state.full[slot];
  }

  __device__ __forceinline__ char *await_full() {
    state.full[slot].wait(phase);
    return stage();
  }

  // Both blocks write into a stage, so both hear from each warp that it is free.
  __device__ __forceinline__ void release(int which) {
    state.empty[which].arrive_at_block(which >= 0 && threadIdx.x % 32 < 2, threadIdx.x % 2);
  }

  __device__ __forceinline__ void await_stores() {
    await_box_stores();
    __syncwarp();
    release(leaving);
    leaving = -1;
  }

  // Sends off the warp's rows of the stage, which start at the first lane's `row`, and moves on.
  __device__ __forceinline__ void store(int feature, int row) {
    int own = threadIdx.x / 32 * WARP_ROWS;
    publish_to_copies();
    await_stores();
    if (threadIdx.x % 32 == 0) {
#pragma unroll
      for (int i = 0; i < 2; i++)
        store_box(&layout.out, feature + i * BOX_FLOATS, row, stage() + i * BOX + own * BOX_BYTES);
      commit_box_stores();
    }
    leaving = slot;
    advance();
  }
};

struct StagedFloats {
  Ring &ring;
  char *stage;

  template <bool RESIDUAL>
  __device__ __forceinline__ void open(const LinearArgs &, const Patch &, int) {
    stage = ring.await_full();
  }

  // The boxes are swizzled.
  __device__ __forceinline__ Pack<float, 4> &at(const Patch &p, int r, int q) {
    int piece = (threadIdx.x % 4 * 2 + q % 2) ^ (p.first_row & 7),
        own = p.first_row & (WIDE_TILE - 1);
    return reinterpret_cast<Pack<float, 4> *>(stage + q / 2 % 2 * BOX +
                                              (own + 8 * r) * BOX_BYTES)[piece];
  }

  __device__ __forceinline__ void close(const LinearArgs &, const Patch &p, int first) {
    ring.store(p.feature + first / HALF_QUADS * HALF_PANEL, p.first_row);
  }
};

template <class Input>
DEVICE void feed_operands(const LinearArgs &a, const Tile &tile, Ring &ring) {
  constexpr int SCALE_BYTES = std::is_same_v<Input, fp8> ? sizeof ring.state.scales[0] : 0;
  const Layout &layout = ring.layout;
  int share = blockIdx.x % 2 * layout.panels * WIDE_TILE / 2;
  // A block past the last row only helps to fetch weights, and a box of zeros takes longer.
  int row = tile.row < a.rows ? tile.row : 0;
#pragma unroll 1
  for (int step = tile.first_step; step < tile.first_step + tile.steps; step++, ring.advance()) {
    int column = step * BOX_BYTES / sizeof(Input);
    Barrier *full = ring.await_empty();
    full->expect(ring.stage_bytes() + SCALE_BYTES);
    copy_dealt_box_to_pair(ring.stage() + BOX + share * BOX_BYTES, &layout.weights, column,
                           (tile.feature + share) / DEALT_ROWS, full);
    copy_box(ring.stage(), &layout.x, column, row, full, KEEP_NORMALLY);
    if (SCALE_BYTES)
      copy_bulk(ring.state.scales[ring.slot], a.scales.values + step * a.scales.stride + tile.row,
                SCALE_BYTES, full, KEEP_NORMALLY);
  }
}

DEVICE void feed_output_stages(const LinearArgs &a, const Tile &tile, Ring &ring) {
#pragma unroll 1
  for (int column = 0; column < tile.panels * WIDE_TILE; column += HALF_PANEL, ring.advance()) {
    Barrier *full = ring.await_empty();
    full->expect(a.residual ? 2 * BOX : 0);
    for (int i = 0; a.residual && i < 2; i++)
      copy_box(ring.stage() + i * BOX, &ring.layout.old, tile.feature + column + i * BOX_FLOATS,
               tile.row, full, KEEP_NORMALLY);
  }
}

template <class Input>
DEVICE void feed(Stage stage, const LinearArgs &a, Ring ring) {
  bool staged = a.out.type == DTYPE_F32 && !a.floors;
  if (staged) prefetch_map(&ring.layout.old), prefetch_map(&ring.layout.out);
  stage.wait();
#pragma unroll 1
  for (int index = 0;; index++) {
    Tile tile(a, ring.layout, index);
    if (!tile.exists) break;
    feed_operands<Input>(a, tile, ring);
    if (staged && tile.first_step == 0) feed_output_stages(a, tile, ring);
  }
  // The block must outlast the other block's signals to it.
#pragma unroll 1
  for (int i = 0; i < ring.layout.stages; i++, ring.advance()) ring.await_empty();
}

#endif
