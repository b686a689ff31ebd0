// The product that widens its weights in registers: for few rows of a large matrix, for weights in
// bricks, for experts, and for 8-bit weights on cards without Hopper's products.
//
// A block stays on its multiprocessor and takes one tile after another, 32 to 128 features by 8 to
// 64 rows. Each of eight warps takes 32 features; those with the same features take turns at chunks
// of 64 inputs, and add up their sums in the tile's last stage. So a tile of 32 features keeps a
// multiprocessor busy, and blocks exchange nothing.
#include <algorithm>

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/lean_feed.cuh"

DEVICE void sync_consumers() { sync_named(1, LINEAR_THREADS); }

// A thread's place in the block. Each phase of a tile finds it anew, or the compiler would work out
// the addresses of all phases ahead of the first tile, and run out of registers.
struct Share {
  unsigned thread = threadIdx.x;
  int strip, chunk;

  __device__ __forceinline__ Share(const LeanSchedule &s) {
    thread = __shfl_sync(WHOLE_WARP, thread, thread % 32);
    strip = thread / 32 & ((1 << s.shift) - 1), chunk = thread / 32 >> s.shift;
  }
};

// Experts are too many for a table, and have only scales and biases.
DEVICE void fetch_constants(const LinearArgs &a, const LeanSchedule &s, const LeanTile &tile,
                            Constants *constants) {
  if (threadIdx.x >= s.shape.features) return;
  auto *to = reinterpret_cast<Pack<float, 4> *>(constants) + threadIdx.x;
  if (!s.routes.counts)
    return copy_16_bytes_async(
        to, reinterpret_cast<const uint4 *>(a.constants + tile.feature / 4) + threadIdx.x);
  const DeviceMatrix &w = a.weight;
  int field = threadIdx.x % 4, first = threadIdx.x - field;
  if (field == 0 && w.scales) return copy_16_bytes_async(to, w.scales + tile.weight_row + first);
  Pack<float, 4> values;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    int row = tile.feature + first + i,
        output = w.base.gated ? i % 2 * w.base.outputs + row / 2 : row;
    bool biased = field == 2 && s.routes.bias && row < w.rows;
    values[i] = biased ? s.routes.bias[tile.expert * w.rows + output] : field == 0;
  }
  *to = values;
}

// Leaves the ring at the tile's last stage, which it has not handed back.
template <class T, Format FORMAT, int GROUPS>
DEVICE void multiply_tile(LeanSums<GROUPS> &sums, const LinearArgs &a, const LeanSchedule &s,
                          LeanRing &ring) {
  Share own(s);
  const Bricks &bricks = a.weight.bricks;
  LeanLane lane(FORMAT, bricks, own.thread % 32, own.strip, own.chunk, s.shape);
  int left = a.weight.stride / BRICK_INPUTS, sharing = LEAN_WARPS >> s.shift;
#pragma unroll 1
  for (;; ring.advance()) {
    ring.full()->wait(ring.phase);
    if (own.chunk < left) {
      multiply_chunk<T, FORMAT>(sums, ring.stage(), lane, bricks);
      if constexpr (lean_depth(FORMAT >= Format::NIBBLES, 8 * GROUPS) == 2)
        multiply_chunk<T, FORMAT>(sums, ring.stage(),
                                  lane.later(sharing, own.chunk + sharing < left, bricks, s.shape),
                                  bricks);
    }
    if ((left -= s.shape.chunks) <= 0) return;
    __syncwarp();
    if (threadIdx.x % 32 == 0) ring.empty()->arrive();
  }
}

// One kernel has a loop for each format, since a kernel for each would repeat all the rest.
template <class T, class... Arguments>
DEVICE void multiply_any(Format format, Arguments &...arguments) {
  switch (format) {
  case Format::PLAIN: return multiply_tile<T, Format::PLAIN>(arguments...);
  case Format::FP8_ROWS: return multiply_tile<T, Format::FP8_ROWS>(arguments...);
  case Format::INT8_ROWS: return multiply_tile<T, Format::INT8_ROWS>(arguments...);
  case Format::FP8_BRICKS: return multiply_tile<T, Format::FP8_BRICKS>(arguments...);
  case Format::INT8_BRICKS: return multiply_tile<T, Format::INT8_BRICKS>(arguments...);
  case Format::NIBBLES: return multiply_tile<T, Format::NIBBLES>(arguments...);
  default: return multiply_tile<T, Format::SHORT_NIBBLES>(arguments...);
  }
}

// A thread's part in the end of a tile. In each round of rows it finishes one quad of features, in
// every `sweep`th row from row `lead`.
template <class T, int GROUPS>
struct Finisher {
  static constexpr int Q = GROUPS == 1 ? 1 : 2, LANES = lean_part_width(8 * GROUPS) / 4;
  // Whether there are registers to hold the first round's from before the products.
  static constexpr bool EARLY_RESIDUALS = GROUPS == 1 || GROUPS == 4;
  const LinearArgs &a;
  const LeanSchedule &s;
  Share own{s};
  int quad = own.thread & (s.shape.features / 4 - 1),
      lead = own.thread >> (3 + s.shift), sweep = 32 >> s.shift;

  __device__ __forceinline__ Cursor cursor(const LeanTile &tile, int first) const {
    int count = min(tile.count - first, int(LEAN_ROUND));
    return Cursor(a, tile.row + first + lead, tile.feature + 4 * quad,
                  (count - lead + sweep - 1) >> (5 - s.shift), sweep, 4 * LANES);
  }

  // Writes the sums of the next round as [chunk][row][feature], and moves the others up. The 4 in
  // the pitch keeps a warp's stores in different banks.
  __device__ __forceinline__ void spill(LeanSums<GROUPS> &sums, float *to, int height) const {
    int pitch = s.shape.features + 4, row = own.thread % 4 * 2;
    to += (own.chunk * height + row) * pitch + own.strip * BRICK_ROWS + own.thread % 32 / 4;
#pragma unroll
    for (int i = 0; i < 8 * Q; i++)
      if (GROUPS > 1 || row + i % 2 < height)
        to[(i / 8 * 8 + i % 2) * pitch + i / 2 % 4 * 8] = sums[i / 8][i / 4 % 2][i % 4];
#pragma unroll
    for (int i = 0; i < 8 * (GROUPS - Q); i++)
      sums[i / 8][i / 4 % 2][i % 4] = sums[Q + i / 8][i / 4 % 2][i % 4];
  }

  __device__ __forceinline__ void add_up(float4 (&totals)[Q], const float *from, int height) const {
    int pitch = s.shape.features + 4;
#pragma unroll
    for (int q = 0; q < Q; q++) {
      const float *first = from + min(lead + q * sweep, height - 1) * pitch + 4 * quad;
      totals[q] = {};
#pragma unroll
      for (int chunk = 0; chunk < LEAN_WARPS; chunk++)
        if (chunk < LEAN_WARPS >> s.shift)
          totals[q] += *reinterpret_cast<const float4 *>(first + chunk * height * pitch);
    }
  }

  __device__ __forceinline__ void finish(LeanSums<GROUPS> &sums, const LeanTile &tile,
                                         float4 (&old)[Q], float *room, const Constants *constants,
                                         const float2 *moments) const {
    int height = GROUPS == 1 ? s.shape.height : LEAN_ROUND;
    await_async_copies();
#pragma unroll 1
    for (int first = 0;; first += LEAN_ROUND) {
      Cursor at = cursor(tile, first);
      if (first || !EARLY_RESIDUALS) at.load_residuals(a, old, 0);
      sync_consumers();
      spill(sums, room, height);
      sync_consumers();
      float4 totals[Q];
      float2 norms[Q];
      if (__any_sync(WHOLE_WARP, at.left > 0)) {
        add_up(totals, room, height);
#pragma unroll
        for (int q = 0; q < Q; q++)
          norms[q] = moments[min(first + lead + q * sweep, 8 * GROUPS - 1)];
        finish_quads<T, LANES>(a, constants[quad], at, totals, norms, old);
      }
      if (GROUPS <= 2 || first + LEAN_ROUND >= tile.count) return;
    }
  }
};

template <class T, int GROUPS>
DEVICE void consume(Stage stage, const LinearArgs &a, const LeanSchedule &s, LeanRing ring,
                    LeanShared &shared) {
  constexpr int MOMENT_SHIFT = GROUPS == 1 ? 5 : GROUPS == 2 ? 4 : GROUPS == 4 ? 3 : 2;
  int tiles = count_tiles(a, s, shared), measured = -1;  // the rows whose moments are held
  if (blockIdx.x >= tiles) return stage.wait();
#pragma unroll 1
  for (int index = blockIdx.x, side = 0; index < tiles; index += gridDim.x, side ^= 1) {
    LeanTile tile(a, s, shared, index);
    fetch_constants(a, s, tile, shared.constants[side]);
    Cursor cursor = Finisher<T, GROUPS>{a, s}.cursor(tile, 0);
    if (measured < 0) {
      stage.wait();
      if (threadIdx.x == 0) shared.turn.arrive();
    }
    float4 old[Finisher<T, GROUPS>::Q];
    if (Finisher<T, GROUPS>::EARLY_RESIDUALS) cursor.load_residuals(a, old, 0);
    if (measured < 0 || (a.moments.sums && measured != tile.row)) {
      if (measured >= 0) sync_consumers();
      MomentReader reader(a, measured = tile.row, tile.count, MOMENT_SHIFT, shared.moments);
      reader.load();
      reader.finish();
    }
    LeanSums<GROUPS> sums = {};
    multiply_any<T>(s.format, sums, a, s, ring);
    Finisher<T, GROUPS>{a, s}.finish(sums, tile, old, reinterpret_cast<float *>(ring.stage()),
                                     shared.constants[side], shared.moments);
    __syncwarp();
    if (threadIdx.x % 32 == 0) ring.empty()->arrive();
    ring.advance();
  }
}

// Blocks on a multiprocessor: this kernel's, and the next one's where kernels overlap.
#if __CUDA_ARCH__ >= 900
enum { NEIGHBOURS = 2 };
#else
enum { NEIGHBOURS = 1 };
#endif

template <class T, int GROUPS>
static __global__ void __launch_bounds__(LINEAR_THREADS + 32 + INPUT_THREADS<GROUPS>,
                                         GROUPS <= 2 ? NEIGHBOURS : 1)
    lean_kernel(Stage stage, const __grid_constant__ LinearArgs a,
                const __grid_constant__ LeanSchedule s) {
  extern __shared__ char pool[];
  __shared__ LeanShared shared;
  if (threadIdx.x < s.stages) {
    shared.barriers[threadIdx.x].init((s.bulk ? 1 : 32) + (s.boxed ? 1 : INPUT_THREADS<GROUPS>));
    shared.barriers[LEAN_MOST_STAGES + threadIdx.x].init(LEAN_WARPS);
    if (threadIdx.x == 0) shared.turn.init(1);
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    publish_to_copies();
    if (threadIdx.x == 0 && s.bulk && !a.weight.bricks.bytes) prefetch_map(&s.weights);
#endif
  }
  __syncthreads();
  if (s.routes.counts) {
    if (!s.routes.known) stage.wait();
    count_experts(a, s, shared);
  }
  LeanRing ring(s, pool, shared);
  if (threadIdx.x < LINEAR_THREADS)
    consume<T, GROUPS>(stage, a, s, ring, shared);
  else if (threadIdx.x < LINEAR_THREADS + 32)
    feed_weights(stage, a, s, ring, shared);
  else if (GROUPS > 1 && s.boxed)
    feed_boxes(stage, a, s, ring, shared);
  else
    feed_inputs<GROUPS>(stage, a, s, ring, shared);
}

static_assert(sizeof(LeanShared) <= LEAN_OWN_BYTES);

template <class T>
static auto pick_kernel(int rows) {
  return rows == 8    ? lean_kernel<T, 1>
         : rows == 16 ? lean_kernel<T, 2>
         : rows == 32 ? lean_kernel<T, 4>
                      : lean_kernel<T, 8>;
}

static Format format_of(const DeviceMatrix &w) {
  if (w.type == DTYPE_I4) return w.bricks.half ? Format::SHORT_NIBBLES : Format::NIBBLES;
  if (w.type == DTYPE_FP8) return w.bricks.bytes ? Format::FP8_BRICKS : Format::FP8_ROWS;
  if (w.type == DTYPE_I8) return w.bricks.bytes ? Format::INT8_BRICKS : Format::INT8_ROWS;
  return Format::PLAIN;
}

// The next kernel may start when a block has so many bytes of weights left to ask for.
enum { LEAD_BYTES = 64 << 10 };

void launch_lean(Launcher &launcher, const LinearArgs &a, const Tiling &tiling,
                 const Routes &routes) {
  const Card &card = *launcher.card;
  const DeviceMatrix &w = a.weight;
  LeanSchedule s = {{},
                    {},
                    lean_shape(card, w, tiling, a.rows, routes.pairs),
                    routes,
                    format_of(w),
                    tiling.rows,
                    tiling.stages,
                    ceil_div(w.rows, tiling.features),
                    ceil_div(a.rows, tiling.rows),
                    __builtin_ctz(tiling.features / BRICK_ROWS),
                    card.hopper,
                    card.hopper && !routes.counts && tiling.rows > 8};
  if (s.boxed) s.x = map_rows(launcher, a.x, a.rows, w.base.inputs, tiling.rows);
  int experts = std::max(w.base.experts, 1);
  if (s.bulk && !w.bricks.bytes)
    s.weights =
        map_rows(launcher, {w.data, w.stride, w.type},
                 experts * round_up(w.rows, MATRIX_ROW_PADDING), w.stride, s.shape.features);
  s.lead = LEAD_BYTES / s.shape.weight_bytes;
  if (!routes.counts || routes.known)
    s.interval = fetch_interval(card, s.shape.weight_bytes, s.shape.blocks);
  // Weights that are read once should not push code, tables and the cache out of L2.
  s.policy =
      (routes.counts ? routes.pairs / experts : a.rows) <= s.rows ? EVICT_FIRST : KEEP_NORMALLY;
  Work work = linear_work("lean", w, routes.counts ? routes.pairs : a.rows, a.out.type);
  work.bytes += (std::min(experts, s.shape.tiles / s.feature_tiles) - 1) * matrix_bytes(w);
  auto pick = card.base.type == DTYPE_F16 ? pick_kernel<half> : pick_kernel<bfloat>;
  launcher.launch(pick(s.rows),
                  {unsigned(s.shape.blocks),
                   LINEAR_THREADS + 32 + (s.rows <= 16 ? INPUT_THREADS<2> : INPUT_THREADS<8>),
                   lean_shared_bytes(card, s.shape, s.stages)},
                  work, a, s);
}
