// The product for Hopper and many rows, on 16-bit, FP8 or int8 tensor cores.
//
// A block stays on its multiprocessor and takes one tile after another: 128 rows by one or two
// panels of 128 features. One thread feeds a ring of stages by tensor copy, each 128 bytes of the
// tile's rows and weights, and runs on into the next tile during the epilogue. Two warpgroups take
// 64 rows each. L2's bandwidth sets the pace, so the two blocks of a cluster take tiles with the
// same weights, and each fetches half of them for both.
#include <algorithm>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/tensor_map.h"
#include "kernels/cuda/wide_epilogue.cuh"

// A stage is one box of rows and one for each panel.
enum { BOX = WIDE_TILE * BOX_BYTES, RING_BOXES = 12, MAX_STAGES = RING_BOXES / 2 };
// Tiles go down a band of so many pairs before they move to the next features, so that the band's
// rows stay in L2.
enum { BAND = 8 };

// What the tensor cores multiply.
enum class Input { WIDE, FP8, INT8 };

struct Layout {
  int panels, stages, steps;
  int row_pairs, feature_tiles;
  int group_shift;  // log2 of the rows in a group of the weights' map
  bool prefetch;    // the stream is too large to have stayed in L2
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Shared {
  PanelConstants constants[2][2][2];  // [warpgroup][even or odd tile][panel]
  float2 moments[WIDE_TILE];
  alignas(16) float scales[MAX_STAGES][WIDE_TILE];
  Barrier full[MAX_STAGES], empty[MAX_STAGES];
};

// The block's tile number `index`.
struct Tile {
  int row, feature;
  bool exists;

  __device__ __forceinline__ Tile(const Layout &layout, int index) {
    unsigned pair = blockIdx.x / 2 + index * (gridDim.x / 2), band_size = BAND * layout.feature_tiles;
    unsigned top = pair / band_size * BAND, place = pair % band_size;
    unsigned height = min(unsigned(BAND), layout.row_pairs - top);
    exists = pair < layout.row_pairs * layout.feature_tiles;
    row = (2 * (top + place % height) + blockIdx.x % 2) * WIDE_TILE;
    feature = place / height * layout.panels * WIDE_TILE;
  }
};

struct RingPlace {
  int slot, phase;

  __device__ __forceinline__ void advance(int stages) {
    if (++slot == stages) slot = 0, phase ^= 1;
  }
};

template <Input INPUT>
DEVICE void produce(Stage stage, const LinearArgs &a, const CUtensorMap *weights,
                    const CUtensorMap *x, const Layout &layout, char *ring, Shared &shared) {
  constexpr int STEP = INPUT == Input::WIDE ? BOX_BYTES / 2 : BOX_BYTES;
  constexpr int SCALE_BYTES = INPUT == Input::WIDE ? 0 : sizeof shared.scales[0];
  int share = blockIdx.x % 2 * layout.panels * WIDE_TILE / 2, stage_bytes = (1 + layout.panels) * BOX;
  prefetch_map(x);
  prefetch_map(weights);
  stage.wait();
  RingPlace place = {0, 1};  // the first round finds every stage empty
#pragma unroll 1
  for (int index = 0;; index++) {
    Tile tile(layout, index);
    if (!tile.exists) break;
#pragma unroll 1
    for (int step = 0; step < layout.steps; step++, place.advance(layout.stages)) {
      Barrier *full = &shared.full[place.slot];
      char *boxes = ring + place.slot * stage_bytes;
      shared.empty[place.slot].wait(place.phase);
      full->expect(stage_bytes + SCALE_BYTES);
      copy_dealt_box_to_pair(boxes + BOX + share * BOX_BYTES, weights, step * STEP,
                             (tile.feature + share) >> layout.group_shift, full);
      copy_box(boxes, x, step * STEP, tile.row, full, KEEP_NORMALLY);
      if (SCALE_BYTES)
        copy_bulk(shared.scales[place.slot], a.scales.values + step * a.scales.stride + tile.row,
                  SCALE_BYTES, full, KEEP_NORMALLY);
    }
  }
  // The block must outlast the other block's signals to it.
#pragma unroll 1
  for (int i = 0; i < layout.stages; i++, place.advance(layout.stages))
    shared.empty[place.slot].wait(place.phase);
}

// Both blocks write into a stage, so both hear that it is free.
DEVICE void release(bool wanted, int slot, Shared &shared) {
  shared.empty[slot].arrive_at_block(wanted && threadIdx.x % 32 < 2, threadIdx.x % 2);
}

DEVICE int own_row() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4; }

// Leaves the sums in the scales of the last step's inputs. In FP8 every step has its own, into
// which the sums so far are converted while the tensor cores work for the other warpgroup.
template <class T, Input INPUT, class Sum, int COUNT>
DEVICE void multiply(Sum (&sums)[COUNT], float (&scales)[2], char *ring, RingPlace &place, int steps,
                     int group, Shared &shared) {
  using Operand = std::conditional_t<INPUT == Input::WIDE, T,
                                     std::conditional_t<INPUT == Input::FP8, fp8, int8_t>>;
  constexpr int BOXES = 1 + COUNT / PANEL_SUMS;
  int last = 0;
  pin(sums);
#pragma unroll 1
  for (int step = 0; step < steps; step++, last = place.slot, place.advance(RING_BOXES / BOXES)) {
    unsigned rows = (shared_address(ring) % (1 << 18) + place.slot * BOXES * BOX) / 16;
    shared.full[place.slot].wait(place.phase);
    float ratios[2];
#pragma unroll
    for (int r = 0; INPUT != Input::WIDE && r < 2; r++) {
      float scale = shared.scales[place.slot][own_row() + 8 * r];
      ratios[r] = scales[r] * reciprocal(scale), scales[r] = scale;
    }
    if constexpr (INPUT == Input::FP8) {
      warpgroup_wait<0>();
      pin(sums);
      release(step > 0, last, shared);
#pragma unroll
      for (int i = 0; i < COUNT; i++) sums[i] *= ratios[i / 2 % 2];
      pin(sums);
    }
    warpgroup_fence();
#pragma unroll
    for (int k = 0; k < 4; k++)
      warpgroup_mma(Operand(), sums, tile_descriptor(rows + group * BOX / 32 + 2 * k),
                    tile_descriptor(rows + BOX / 16 + 2 * k));
    warpgroup_commit();
    if (INPUT != Input::FP8) warpgroup_wait<1>(), release(step > 0, last, shared);
  }
  warpgroup_wait<0>();
  pin(sums);
  release(true, last, shared);
}

// A load waits behind all that the ring has asked for, some microseconds. So what the epilogue
// needs is asked for ahead of the products, and first used after them.
template <class T, Input INPUT, bool RESIDUAL>
DEVICE void consume(Stage stage, const LinearArgs &a, const Layout &layout, char *ring, int group,
                    Shared &shared) {
  RingPlace place = {};
  stage.wait();
#pragma unroll 1
  for (int index = 0;; index++) {
    Tile tile(layout, index);
    if (!tile.exists) return;
    int panels = min(layout.panels, ceil_div(a.weight.rows - tile.feature, WIDE_TILE));
    PanelConstants *constants = shared.constants[group][index % 2];
    for (int i = 0; i < panels; i++) constants[i].fetch(a, tile.feature + i * WIDE_TILE);
    MomentReader reader(a, tile.row, a.rows - tile.row, 1, shared.moments);
    reader.load();
    Patch patch = {tile.row + own_row(), tile.feature, {1, 1}};
    Residuals old;
    if (RESIDUAL) old.start(a, patch);
    if (RESIDUAL && layout.prefetch) prefetch_residuals(a, tile.row, tile.feature, panels);

    using Sum = std::conditional_t<INPUT == Input::INT8, int, float>;
    Sum sums[2 * PANEL_SUMS] = {};
    if (layout.panels == 2)
      multiply<T, INPUT>(sums, patch.input_scales, ring, place, layout.steps, group, shared);
    else
      multiply<T, INPUT>(reinterpret_cast<Sum(&)[PANEL_SUMS]>(sums), patch.input_scales, ring, place,
                         layout.steps, group, shared);

    reader.finish();
    await_async_copies();
    sync_named(1 + group, 128);
    for (int r = 0; r < 2; r++) patch.moments[r] = shared.moments[own_row() + 8 * r];
    __syncwarp();
#pragma unroll 1
    for (; panels > 0; panels--, constants++, patch.feature += WIDE_TILE) {
#pragma unroll
      for (int i = 0; i < PANEL_SUMS; i++) patch.y[i] = sums[i], sums[i] = sums[PANEL_SUMS + i];
      if constexpr (RESIDUAL)
        finish_residual_patch<T, INPUT == Input::FP8>(a, *constants, patch, old, panels > 1);
      else
        finish_patch<T, INPUT == Input::FP8>(a, *constants, patch);
    }
  }
}

#endif

template <class T, Input INPUT, bool RESIDUAL>
static __global__ void __launch_bounds__(384, 1)
    wide_kernel(Stage stage, const __grid_constant__ LinearArgs a,
                const __grid_constant__ CUtensorMap weights, const __grid_constant__ CUtensorMap x,
                const __grid_constant__ Layout layout) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char pool[];
  __shared__ Shared shared;
  stage.begin();
  char *ring = pool + -shared_address(pool) % SWIZZLE_ALIGNMENT;
  if (threadIdx.x < MAX_STAGES) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(16);  // the warps that read it, in two blocks
    publish_barriers();
  }
  __syncthreads();
  meet_cluster();
  if (int group = __shfl_sync(WHOLE_WARP, threadIdx.x / 128, 0); group < 2) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume<T, INPUT, RESIDUAL>(stage, a, layout, ring, group, shared);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 256) produce<INPUT>(stage, a, &weights, &x, layout, ring, shared);
  }
#endif
}

template <class T, bool RESIDUAL>
static auto pick_kernel(DType input) {
  return input == DTYPE_FP8  ? wide_kernel<T, Input::FP8, RESIDUAL>
         : input == DTYPE_I8 ? wide_kernel<T, Input::INT8, RESIDUAL>
                             : wide_kernel<T, Input::WIDE, RESIDUAL>;
}

void launch_wide(Launcher &launcher, const LinearArgs &a, const Tiling &tiling) {
  const DeviceMatrix &w = a.weight;
  int run = feature_run(a), panels = tiling.features / WIDE_TILE;
  Layout layout = {panels, RING_BOXES / (1 + panels), tiled_steps(w), ceil_div(a.rows, 2 * WIDE_TILE),
                   ceil_div(w.rows, tiling.features), run == 4 ? 4 : 5,
                   int64_t(a.rows) * w.rows > tune("PREF", 3) << 20};
  unsigned clusters = std::min(layout.row_pairs * layout.feature_tiles, launcher.card->processors / 2);
  auto pick = launcher.card->base.type == DTYPE_F16
                  ? (a.residual ? pick_kernel<half, true> : pick_kernel<half, false>)
                  : (a.residual ? pick_kernel<bfloat, true> : pick_kernel<bfloat, false>);
  launcher.launch(pick(w.type), {2 * clusters, 384, SWIZZLE_ALIGNMENT + RING_BOXES * BOX, 2},
                  linear_work("wide", w, a.rows, a.out.type), a,
                  map_dealt_rows(launcher, w, run, tiling.features / 2),
                  map_rows(launcher, a.x, a.rows, w.base.inputs, WIDE_TILE), layout);
}
