// The product for Hopper and many rows, on 16-bit, FP8 or int8 tensor cores.
//
// A block stays on its multiprocessor and takes one tile of 128 x 128 after another. One thread
// feeds a ring of stages by tensor copy, each 128 bytes of the tile's rows and weights. The two
// blocks of a cluster take tiles with the same weights, and each fetches half of them for both.
// Two warpgroups take the tiles in turn, so that one multiplies while the other writes its results.
// If a block has only one tile, each takes half its rows.
#include <algorithm>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/tensor_map.h"
#include "kernels/cuda/wide_epilogue.cuh"

enum { STAGES = 6, OPERAND_BYTES = WIDE_TILE * BOX_BYTES, STAGE_BYTES = 2 * OPERAND_BYTES };
// Tiles go down a band of so many pairs before they move to the next features, so that the band's
// rows stay in L2.
enum { BAND = 8 };

// The compiler lets no product run on into the next round of a loop that rescales its sums, so a
// round takes several steps. Those past the last input multiply zeros.
enum { FP8_ROUND = 2 };

// What the tensor cores multiply.
enum class Input { WIDE, FP8, INT8 };

struct Layout {
  int row_pairs, feature_tiles, steps, last_group;
  int group_shift;  // log2 of the rows in a group of the weights' map
  bool halved;      // each block has one tile, which the warpgroups share
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Shared {
  Tables tables[2][2];  // of each warpgroup, for its even and odd tiles
  alignas(16) float scales[STAGES][WIDE_TILE];
  Barrier full[STAGES], empty[STAGES];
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
    feature = place / height * WIDE_TILE;
  }
};

struct RingPlace {
  int slot, phase;

  __device__ __forceinline__ RingPlace(unsigned step)
      : slot(step % STAGES), phase(step / STAGES % 2) {}
  __device__ __forceinline__ void advance() {
    if (++slot == STAGES) slot = 0, phase ^= 1;
  }
};

template <Input INPUT>
DEVICE void produce(Stage stage, const LinearArgs &a, const CUtensorMap *weights,
                    const CUtensorMap *x, const Layout &layout, char *ring, Shared &shared) {
  constexpr int STEP = INPUT == Input::WIDE ? BOX_BYTES / 2 : BOX_BYTES;
  constexpr int SCALE_BYTES = INPUT == Input::WIDE ? 0 : sizeof shared.scales[0];
  int half = blockIdx.x % 2;
  prefetch_map(x);
  prefetch_map(weights);
  stage.wait();
  RingPlace place(STAGES);  // the first round finds every stage empty
#pragma unroll 1
  for (int index = 0;; index++) {
    Tile tile(layout, index);
    if (!tile.exists) break;
    int group = (tile.feature + half * WIDE_TILE / 2) >> layout.group_shift;
#pragma unroll 1
    for (int step = 0; step < layout.steps; step++, place.advance()) {
      Barrier *full = &shared.full[place.slot];
      char *operands = ring + place.slot * STAGE_BYTES;
      shared.empty[place.slot].wait(place.phase);
      full->expect(STAGE_BYTES + SCALE_BYTES);
      copy_dealt_box_to_pair(operands + OPERAND_BYTES + half * OPERAND_BYTES / 2, weights,
                             step * STEP, group, full);
      copy_box(operands, x, step * STEP, tile.row, full, KEEP_NORMALLY);
      if (SCALE_BYTES)
        copy_bulk(shared.scales[place.slot], a.scales.values + min(step, layout.last_group) * a.scales.stride + tile.row,
                  SCALE_BYTES, full, KEEP_NORMALLY);
    }
  }
  // The block must outlast the other block's signals to it.
#pragma unroll 1
  for (int i = 0; i < STAGES; i++, place.advance()) shared.empty[place.slot].wait(place.phase);
}

// A warpgroup's sums for a tile, in halves of 64 rows, and the scales of the thread's rows.
template <class T, Input INPUT>
struct Sums {
  using Operand = std::conditional_t<INPUT == Input::WIDE, T,
                                     std::conditional_t<INPUT == Input::FP8, fp8, int8_t>>;
  std::conditional_t<INPUT == Input::INT8, int, float> halves[2][8 * QUADS] = {};
  float scales[2][2] = {{1, 1}, {1, 1}}, ratios[2][2];

  // Waits for a stage, and finds what turns the sums so far into the scales of its inputs.
  template <int HALVES>
  __device__ __forceinline__ void await(RingPlace place, int own_row, Shared &shared) {
    shared.full[place.slot].wait(place.phase);
#pragma unroll
    for (int i = 0; INPUT != Input::WIDE && i < 2 * HALVES; i++) {
      float scale = shared.scales[place.slot][own_row + i / 2 * 64 + i % 2 * 8];
      ratios[i / 2][i % 2] = scales[i / 2][i % 2] * reciprocal(scale);
      scales[i / 2][i % 2] = scale;
    }
  }

  // In FP8 the sums of a half must rest between steps, to be rescaled. Meanwhile the tensor cores
  // work on the other half, or for the other warpgroup. `issued` is called when all that is left is
  // to wait.
  template <int HALVES, class Issued>
  __device__ __forceinline__ void multiply(char *ring, RingPlace place, int steps, int first_row,
                                           Shared &shared, Issued issued) {
    constexpr bool RESCALED = INPUT == Input::FP8;
    constexpr int ROUND = RESCALED && HALVES == 2 ? FP8_ROUND : 1;
    unsigned base = shared_address(ring) % (1 << 18) / 16;
    int own_row = first_row + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4, last = 0;
    pin(halves[0]), pin(halves[1]);
    await<HALVES>(place, own_row, shared);
    auto issue = [&](int h) {
      unsigned rows = base + place.slot * (STAGE_BYTES / 16);
      warpgroup_fence();
#pragma unroll
      for (int k = 0; k < 4; k++)
        warpgroup_mma(Operand(), halves[h], tile_descriptor(rows + (first_row + 64 * h) * 8 + 2 * k),
                      tile_descriptor(rows + OPERAND_BYTES / 16 + 2 * k));
      warpgroup_commit();
    };
#pragma unroll 1
    for (int step = 0; step < steps; step += ROUND) {
      if (RESCALED) warpgroup_wait<0>();
#pragma unroll
      for (int i = 0; i < ROUND; i++) {
        issue(0);
        warpgroup_wait<1>();
        release(step + i > 0, last, shared);
        if (HALVES == 2) rescale(1), issue(1);
        last = place.slot;
        place.advance();
        if (i + 1 < ROUND || step + ROUND < steps)
          await<HALVES>(place, own_row, shared);
        else
          ratios[0][0] = ratios[0][1] = 1, issued();
        if (RESCALED) warpgroup_wait<HALVES - 1>(), rescale(0);
      }
    }
    warpgroup_wait<0>();
    pin(halves[0]), pin(halves[1]);
    release(true, last, shared);
  }

  __device__ __forceinline__ void rescale(int h) {
    if constexpr (INPUT == Input::FP8) {
      pin(halves[h]);
#pragma unroll
      for (int i = 0; i < 8 * QUADS; i++) halves[h][i] *= ratios[h][i / 2 % 2];
      pin(halves[h]);
    }
  }

  // Both blocks write into a stage, so both hear that it is free.
  DEVICE void release(bool wanted, int slot, Shared &shared) {
    shared.empty[slot].arrive_at_block(wanted && threadIdx.x % 32 < 2, threadIdx.x % 2);
  }

  // Hands over the first half, and moves the second into its place.
  __device__ __forceinline__ void take(Patch &patch) {
#pragma unroll
    for (int i = 0; i < 8 * QUADS; i++) patch.y[i] = halves[0][i], halves[0][i] = halves[1][i];
#pragma unroll
    for (int r = 0; r < 2; r++) patch.input_scales[r] = scales[0][r], scales[0][r] = scales[1][r];
  }
};

// Each thread brings a quarter of one quad's constants, and the moments of one row.
DEVICE void fill_tables(const LinearArgs &a, const Tile &tile, int group, Tables &tables) {
  int own = threadIdx.x % WIDE_TILE, lead = group * WIDE_TILE;
  uint4 piece = load_16_bytes(reinterpret_cast<const uint4 *>(a.constants + tile.feature / 4) + own);
  MomentReader reader(a, tile.row - lead, a.rows - tile.row + lead, 0, tables.moments - lead);
  reader.load();
  reader.finish();
  reinterpret_cast<uint4 *>(&tables)[own % 4 * (WIDE_TILE / 4) + own / 4] = piece;
}

template <class T, Input INPUT, bool RESIDUAL>
DEVICE void consume(Stage stage, const LinearArgs &a, const Layout &layout, char *ring, int group,
                    Shared &shared) {
  int first_row = layout.halved ? 64 * group : 0;
  stage.wait();
#pragma unroll 1
  for (int index = layout.halved ? 0 : group;; index += 2) {
    Tile tile(layout, index);
    if (!tile.exists) return;
    Tables &tables = shared.tables[group][index / 2 % 2];
    fill_tables(a, tile, group, tables);
    Patch patch;
    patch.row = tile.row + first_row + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
    patch.feature = tile.feature;
    Residuals old = {};
#pragma unroll
    for (int i = 0; RESIDUAL && i < 2 * Residuals::AHEAD; i++)
      old.load(a, patch.row, patch.feature, i % 2, i / 2, true);
    if (RESIDUAL) prefetch_residuals(a, tile.row + threadIdx.x % 128, tile.feature);

    Sums<T, INPUT> sums;
    sync_named(1 + group, index == 0 ? 128 : 256);  // the tables are whole, and it is our turn
    bool followed = Tile(layout, index + 1).exists;
    if (layout.halved)
      sums.template multiply<1>(ring, 0, layout.steps, first_row, shared, [] {});
    else
      sums.template multiply<2>(ring, index * layout.steps, layout.steps, 0, shared, [&] {
        if (followed) arrive_named(2 - group, 256);
      });

#pragma unroll 1
    for (int left = layout.halved ? 1 : 2; left > 0; left--, patch.row += 64) {
      sums.take(patch);
      if constexpr (RESIDUAL)
        finish_residual_patch<T, INPUT == Input::FP8>(a, tables, patch, old, left > 1);
      else
        finish_patch<T, INPUT == Input::FP8>(a, tables, patch);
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
  if (threadIdx.x < STAGES) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(layout.halved ? 16 : 8);  // the warps that read it, in two blocks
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

void launch_wide(Launcher &launcher, const LinearArgs &a) {
  const DeviceMatrix &w = a.weight;
  int run = feature_run(a), steps = tiled_steps(w);
  Layout layout = {ceil_div(a.rows, 2 * WIDE_TILE), ceil_div(w.rows, WIDE_TILE),
                   round_up(steps, w.type == DTYPE_FP8 ? FP8_ROUND : 1), steps - 1, run == 4 ? 4 : 5};
  int pairs = layout.row_pairs * layout.feature_tiles,
      clusters = std::min(pairs, launcher.card->processors / 2);
  layout.halved = pairs == clusters;
  auto pick = launcher.card->base.type == DTYPE_F16
                  ? (a.residual ? pick_kernel<half, true> : pick_kernel<half, false>)
                  : (a.residual ? pick_kernel<bfloat, true> : pick_kernel<bfloat, false>);
  launcher.launch(pick(w.type), {2u * clusters, 384, SWIZZLE_ALIGNMENT + STAGES * STAGE_BYTES, 2},
                  linear_work("wide", w, a.rows, a.out.type), a,
                  map_dealt_rows(launcher, w, run, WIDE_TILE / 2),
                  map_rows(launcher, a.x, a.rows, w.base.inputs, WIDE_TILE), layout);
}
