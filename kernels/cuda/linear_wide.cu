// The product for Hopper and many rows, on 16-bit, FP8 or int8 tensor cores.
//
// A block stays on its multiprocessor and takes one tile after another: 128 rows by one or two
// panels of 128 features. One thread feeds the ring, 128 bytes of each row and weight a step, and
// runs on into the next tile during the epilogue. Two warpgroups take 64 rows each. L2's bandwidth
// sets the pace, so the two blocks of a cluster take tiles with the same weights, and each fetches
// half of them for both.
#include <algorithm>

#include "kernels/cuda/wide_split.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Shared {
  PanelConstants constants[2][2][2];  // [warpgroup][even or odd tile][panel]
  float2 moments[WIDE_TILE];
  RingState ring;
};

// Gathers the mean and 1 / deviation of a tile's rows, two lanes to a row. The first loads serve a
// width of 4096, since any others are waited for.
struct WideMoments {
  static constexpr int BATCH = 16;
  uint2 parts[BATCH];

  __device__ __forceinline__ void load(const LinearArgs &a, int first_row, int first_part = 0) {
    int row = first_row + threadIdx.x / 2, part = first_part + threadIdx.x % 2,
        left = row < a.rows ? a.moments.parts - part : 0;
    const float2 *own = a.moments.sums + int64_t(row) * a.moments.parts + part;
#pragma unroll
    for (int i = 0; i < BATCH; i++) load_if(2 * i < left, parts[i] = {}, own + 2 * i);
  }

  __device__ __forceinline__ void finish(const LinearArgs &a, int first_row, float2 *results) {
    if (!a.moments.sums) {
      results[threadIdx.x / 2] = {0, 1};
      return;
    }
    float sum = 0, squares = 0;
#pragma unroll 1
    for (int next = 2 * BATCH;; next += 2 * BATCH) {
#pragma unroll
      for (uint2 part : parts) sum += __uint_as_float(part.x), squares += __uint_as_float(part.y);
      if (next >= a.moments.parts) break;
      load(a, first_row, next);
    }
    float mean = lanes_sum(sum, 2) * (a.centered ? a.inverse_width : 0);
    float variance = lanes_sum(squares, 2) * a.inverse_width - mean * mean;
    results[threadIdx.x / 2] = {mean, rsqrtf(fmaxf(variance, 0) + a.epsilon)};
  }
};

// Leaves the sums in the scales of the last step's inputs. In FP8 every step has its own, into
// which the sums so far are converted while the tensor cores work for the other warpgroup.
template <class Input, int PANELS>
DEVICE void multiply(Sum<Input> (&values)[2 * PANEL_SUMS], float (&scales)[2], Ring &ring,
                     int group, int steps) {
  constexpr int COUNT = PANELS * PANEL_SUMS;
  Sum<Input> sums[COUNT] = {};
  constexpr bool RESCALED = std::is_same_v<Input, fp8>;
  int last = -1;
  __builtin_assume(steps > 0);
  pin(sums);
#pragma unroll 1
  for (int step = 0; step < steps; step++, last = ring.slot, ring.advance()) {
    unsigned rows = shared_address(ring.await_full()) % (1 << 18) / 16;
    float ratios[2];
#pragma unroll
    for (int r = 0; RESCALED && r < 2; r++) {
      float scale = ring.state.scales[ring.slot][own_row() + 8 * r];
      ratios[r] = scales[r] * reciprocal(scale), scales[r] = scale;
    }
    if constexpr (RESCALED) {
      warpgroup_wait<0>();
      pin(sums);
      ring.release(last);
#pragma unroll
      for (int i = 0; i < COUNT; i++) sums[i] *= ratios[i / 2 % 2];
      pin(sums);
    }
    warpgroup_fence();
#pragma unroll
    for (int k = 0; k < 4; k++)
      warpgroup_mma(Input(), sums, tile_descriptor(rows + group * BOX / 32 + 2 * k),
                    tile_descriptor(rows + BOX / 16 + 2 * k));
    warpgroup_commit();
    if (!RESCALED) warpgroup_wait<1>(), ring.release(last);
  }
  warpgroup_wait<0>();
  pin(sums);
  ring.release(last);
#pragma unroll
  for (int i = 0; i < COUNT; i++) values[i] = sums[i];
}

template <class T, class Input, bool RESIDUAL, bool SPARSE>
DEVICE void finish_panels(const LinearArgs &a, const Tile &tile, Ring &ring,
                          const PanelConstants *constants, Patch &patch, SparseFloats sparse,
                          Sum<Input> (&values)[2 * PANEL_SUMS]) {
#pragma unroll 1
  for (int panel = 0; panel < tile.panels; panel++, patch.feature += WIDE_TILE) {
#pragma unroll
    for (int i = 0; i < PANEL_SUMS; i++) {
      patch.y[i] = values[i];
      values[i] = values[PANEL_SUMS + i];
    }
    // Addresses worked out ahead of the loop, for every kind of output, would not fit in registers.
    patch.first_row = __shfl_sync(WHOLE_WARP, tile.row + own_row(), threadIdx.x % 32);
    if constexpr (SPARSE)
      finish_panel<T, Input, false>(a, constants[panel], patch, sparse);
    else
      finish_panel<T, Input, RESIDUAL>(a, constants[panel], patch, StagedFloats{ring});
  }
  if (!RESIDUAL && a.logit_tiles) store_logit_tiles(a, tile.feature, tile.panels, patch);
}

// A load waits behind all that the ring has asked for, some microseconds. So what the epilogue
// needs is asked for ahead of the products, and first used after them.
template <class T, class Input, bool RESIDUAL, Special SPECIAL>
DEVICE void take_tile(const LinearArgs &a, const Tile &tile, Ring &ring, int group,
                      PanelConstants *constants, float2 *moments) {
  constexpr bool SPARSE = SPECIAL == Special::SPARSE;
  constants[0].fetch(a, tile.feature);
  if (tile.panels == 2) constants[1].fetch(a, tile.feature + WIDE_TILE);
  WideMoments reader;
  reader.load(a, tile.row);
  Patch patch = {0, tile.feature, {1, 1}};
#pragma unroll
  for (int r = 0; std::is_same_v<Input, int8_t> && r < 2; r++)
    patch.input_scales[r] = __ldcg(a.scales.values + tile.row + own_row() + 8 * r);
  SparseFloats sparse = {};
#pragma unroll
  for (int r = 0; SPARSE && r < 2; r++)
    sparse.floors[r] = __ldcg(a.floors + min(tile.row + own_row() + 8 * r, a.rows - 1));
  Sum<Input> values[2 * PANEL_SUMS] = {};
  ring.await_stores();
  if (SPECIAL == Special::GATED_FP8 || ring.layout.panels == 2)
    multiply<Input, 2>(values, patch.input_scales, ring, group, tile.steps);
  else
    multiply<Input, 1>(values, patch.input_scales, ring, group, tile.steps);

  reader.finish(a, tile.row, moments);
  await_async_copies();
  if constexpr (!SPARSE && !std::is_same_v<Input, int8_t>)
    if (tile.split) join_shares(a, ring.layout, tile, values, patch.input_scales);
  if (tile.first_step) return;
  sync_named(1 + group, 128);
  patch.take_norms(moments + own_row());
  __syncwarp();

  if constexpr (SPECIAL == Special::GATED_FP8) {
    patch.first_row = tile.row + own_row();
    finish_gated_group(a, constants, patch, values);
  } else {
    finish_panels<T, Input, RESIDUAL, SPARSE>(a, tile, ring, constants, patch, sparse, values);
  }
}

#endif

// Input is the type of the rows and weights: T, fp8 or int8_t.
template <class T, class Input, bool RESIDUAL, Special SPECIAL = Special::NONE>
static __global__ void __launch_bounds__(384, 1)
    wide_kernel(Stage stage, const __grid_constant__ LinearArgs a,
                const __grid_constant__ Layout layout) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char pool[];
  __shared__ Shared shared;
  stage.begin();
  if (threadIdx.x == 256) prefetch_map(&layout.weights), prefetch_map(&layout.x);
  Ring ring = {layout, shared.ring, pool + -shared_address(pool) % SWIZZLE_ALIGNMENT};
  shared.ring.init();
  __syncthreads();
  meet_cluster();
  int group = __shfl_sync(WHOLE_WARP, threadIdx.x / 128, 0);
  if (group == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 256) feed<Input>(stage, a, ring);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    stage.wait();
#pragma unroll 1
    for (int index = 0;; index++) {
      Tile tile(a, layout, index);
      if (!tile.exists) break;
      take_tile<T, Input, RESIDUAL, SPECIAL>(a, tile, ring, group,
                                             shared.constants[group][index % 2], shared.moments);
    }
    ring.await_stores();
  }
#endif
}

template <class T, bool RESIDUAL>
static auto pick_dense(DType input) {
  return input == DTYPE_FP8  ? wide_kernel<T, fp8, RESIDUAL>
         : input == DTYPE_I8 ? wide_kernel<T, int8_t, RESIDUAL>
                             : wide_kernel<T, T, RESIDUAL>;
}

// int8 rows are never rounded for logits.
template <class T>
static auto pick_kernel(const LinearArgs &a) {
  DType input = a.weight.type;
  if (a.floors)
    return input == DTYPE_FP8 ? wide_kernel<T, fp8, false, Special::SPARSE>
                              : wide_kernel<T, T, false, Special::SPARSE>;
  if (a.weight.base.gated && a.out.type == DTYPE_FP8)
    return wide_kernel<half, fp8, false, Special::GATED_FP8>;
  return a.residual ? pick_dense<T, true>(input) : pick_dense<T, false>(input);
}

static Layout lay_out(Launcher &launcher, const LinearArgs &a, const Tiling &tiling) {
  const DeviceMatrix &w = a.weight;
  Layout layout = Layout();
  layout.weights = map_dealt_rows(launcher, w, tiling.features / 2);
  layout.x = map_rows(launcher, a.x, a.rows, w.base.inputs, WIDE_TILE);
  if (a.out.type == DTYPE_F32) {
    layout.old = map_rows(launcher, a.out, a.rows, w.rows, WIDE_TILE);
    layout.out = map_rows(launcher, a.out, a.rows, w.rows, WARP_ROWS);
  }
  int end = tiling.last_feature ? tiling.last_feature : w.rows,
      across = ceil_div(end - tiling.first_feature, tiling.features);
  layout.first_feature = tiling.first_feature;
  layout.panels = tiling.features / WIDE_TILE;
  layout.stages = RING_BOXES / (1 + layout.panels);
  layout.steps = operand_steps(w);
  layout.row_pairs = ceil_div(a.rows, 2 * WIDE_TILE);
  layout.pairs = layout.row_pairs * across;
  layout.band_pairs = Divisor(BAND * across);
  layout.last_height = Divisor((layout.row_pairs - 1) % BAND + 1);
  layout.backward = launcher.turn_round();
  int clusters = launcher.card->processors / 2, rest = layout.pairs % clusters;
  layout.split = rest && !a.floors ? std::min(tiling.split, clusters / rest) : 1;
  layout.whole_pairs = layout.pairs - rest;
  layout.rest = Divisor(std::max(rest, 1));
  layout.share_steps = (layout.steps - HEAD_START) / layout.split;
  return layout;
}

size_t handover_bytes(const Card &card) { return card.processors * WIDE_WARPS * sizeof(Handover); }

void launch_wide(Launcher &launcher, const LinearArgs &a, const Tiling &tiling) {
  Layout layout = lay_out(launcher, a, tiling);
  unsigned clusters = std::min(layout.pairs * layout.split, launcher.card->processors / 2);
  auto pick = launcher.card->base.type == DTYPE_F16 ? pick_kernel<half> : pick_kernel<bfloat>;
  Work work = linear_work(a.floors ? "sparse" : "wide", a.weight, a.rows, a.out.type);
  if (a.floors) work.bytes -= 4.0 * a.rows * a.weight.rows;
  if (tiling.last_feature) {
    double share = double(tiling.last_feature - tiling.first_feature) / a.weight.rows;
    work.bytes *= share, work.operations *= share;
  }
  launcher.launch(pick(a), {2 * clusters, 384, SWIZZLE_ALIGNMENT + RING_BOXES * BOX, 2}, work, a,
                  layout);
}
