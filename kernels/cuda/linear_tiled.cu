// The product for Hopper, from a few rows of a large matrix up to some hundreds of rows.
//
// One warp feeds a ring of stages by tensor copy, each stage 128 bytes of the block's weights and
// the inputs that go with them; it asks for weights before the kernels ahead have ended. Two
// warpgroups multiply, the weights as the 64-high operand and N rows as the other. With 128
// features they share the rows, with 64 the weights. Where that gives too few blocks, a cluster
// splits the inputs; each of its blocks then finishes a share of the rows, whose sums the others
// send to its shared memory.
#include <algorithm>

#include "kernels/cuda/bytes.cuh"
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/tensor_map.h"

enum { MAX_STAGES = 24, MAX_FEATURES = 128 };
// A matrix up to this size is fetched whole into L2 ahead of the wait.
enum { PREFETCHED_BYTES = 8 << 20 };

struct Schedule {
  int features, rows, stages;
  bool rows_first;  // neighbouring blocks share weights, not rows
  bool prefetch;
  Divisor share;  // rows that each block of a cluster finishes
  int inbox;      // where, after the ring, the sums of those rows arrive: [block][row][feature]
  unsigned interval;
  uint64_t policy;
  int moment_shift;  // log2 of the lanes that gather the moments of a row
  int steps;
};

__host__ __device__ static int stage_bytes(int features, int rows, int weight_size) {
  return (features + rows * 2 / weight_size) * BOX_BYTES;
}

int operand_steps(const DeviceMatrix &weight) {
  return ceil_div(weight.base.inputs * dtype_size(weight.type), BOX_BYTES);
}

static int tiled_stage_bytes(const DeviceMatrix &weight, const Tiling &tiling) {
  return stage_bytes(tiling.features, tiling.rows, dtype_size(weight.type));
}

// The 4 keeps the transposing stores of a warp in different banks.
__host__ __device__ static int sum_pitch(int features) { return features + 4; }

static int ring_bytes(const DeviceMatrix &weight, const Tiling &t) {
  return std::max<int>(t.stages * tiled_stage_bytes(weight, t),
                       t.rows * sum_pitch(t.features) * sizeof(float));
}

static int inbox_bytes(const Tiling &t) {
  return t.split > 1 ? round_up(t.rows, t.split) * t.features * sizeof(float) : 0;
}

int tiled_shared_bytes(const DeviceMatrix &weight, const Tiling &t) {
  return SWIZZLE_ALIGNMENT + ring_bytes(weight, t) + inbox_bytes(t);
}

int tiled_stages(const DeviceMatrix &weight, const Tiling &t, int bytes) {
  return std::min({(bytes - inbox_bytes(t)) / tiled_stage_bytes(weight, t),
                   ceil_div(operand_steps(weight), t.split), int(MAX_STAGES)});
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Shared {
  alignas(16) Constants constants[MAX_FEATURES / 4];
  Barrier full[MAX_STAGES], empty[MAX_STAGES], has_constants, turn, has_sums;
  float2 moments[LINEAR_THREADS];
};

// A block's share of the work.
struct Block {
  char *ring;
  int weight_bytes, stage_bytes;
  int first_feature, first_row, first_step, steps;
};

DEVICE void sync_consumers() { sync_named(1, LINEAR_THREADS); }

// A stage has BOXES of inputs: two with 8-bit weights. The first weights then arrive along with the
// constants, so that they can be widened before there are inputs.
template <int BOXES>
DEVICE void produce(Stage stage, const LinearArgs &a, const CUtensorMap *weights,
                    const CUtensorMap *x, const Schedule &s, const Block &b, Shared &shared) {
  auto column = [&](int step) { return (b.first_step + step) * BOXES * BOX_INPUTS; };
  auto fetch_weights = [&](int step, int slot, bool apart) {
    shared.full[slot].expect(b.stage_bytes - apart * b.weight_bytes);
    copy_box(b.ring + slot * b.stage_bytes, weights, column(step), b.first_feature,
             apart ? &shared.has_constants : &shared.full[slot], s.policy);
  };
  auto fetch_rows = [&](int step, int slot) {
#pragma unroll
    for (int i = 0; i < BOXES; i++)
      copy_box(b.ring + slot * b.stage_bytes + b.weight_bytes + i * s.rows * BOX_BYTES, x,
               column(step) + i * BOX_INPUTS, b.first_row, &shared.full[slot], KEEP_NORMALLY);
  };
  int early = min(b.steps, s.stages), table_bytes = s.features / 4 * sizeof(Constants);
  Pacer pacer = {&shared.turn, s.interval};
  prefetch_map(x);
  shared.has_constants.expect(table_bytes + (BOXES - 1) * b.weight_bytes);
  copy_bulk(shared.constants, a.constants + b.first_feature / 4, table_bytes, &shared.has_constants,
            KEEP_NORMALLY);
#pragma unroll 1
  for (int step = 0; step < early; step++)
    pacer.pause(), fetch_weights(step, step, BOXES == 2 && step == 0);
#pragma unroll 1
  for (int step = early; s.prefetch && b.first_row == 0 && step < b.steps && !shared.turn.passed(0);
       step++)
    pacer.pause(), prefetch_box(weights, column(step), b.first_feature, s.policy);
  stage.wait();
#pragma unroll 1
  for (int step = 0; step < early; step++) fetch_rows(step, step);
#pragma unroll 1
  for (int step = early, slot = 0, phase = 0; step < b.steps; step++) {
    shared.empty[slot].wait(phase);
    fetch_weights(step, slot, false);
    fetch_rows(step, slot);
    if (++slot == s.stages) slot = 0, phase ^= 1;
  }
}

template <class T, int COUNT>
DEVICE void consume(float (&sums)[COUNT], const Schedule &s, const Block &b, int own_feature,
                    int own_row, Shared &shared) {
  unsigned ring = shared_address(b.ring) % (1 << 18) / 16;
  unsigned weights = ring + own_feature * 8, rows = ring + b.weight_bytes / 16 + own_row * 8;
#pragma unroll 1
  for (int step = 0, slot = 0, phase = 0, last = 0; step < b.steps; step++) {
    unsigned offset = slot * (b.stage_bytes / 16);
    shared.full[slot].wait(phase);
    warpgroup_fence();
#pragma unroll
    for (int k = 0; k < 4; k++)
      warpgroup_mma(T(), sums, tile_descriptor(weights + offset + 2 * k),
                    tile_descriptor(rows + offset + 2 * k));
    warpgroup_commit();
    warpgroup_wait<1>();  // this step's products run on while the last one's stage is handed back
    if (step > 0 && threadIdx.x % 32 == 0) shared.empty[last].arrive();
    last = slot;
    if (++slot == s.stages) slot = 0, phase ^= 1;
  }
}

// 8-bit weights pass through registers, in two sets that each go with a box of inputs. One is
// widened while the tensor cores read the other.
template <class T>
struct Widener {
  uint4 sets[2][4];
  unsigned first;  // the offset of the thread's first pair in a stage, swizzled

  __device__ __forceinline__ Widener(int own_feature) {
    int g = threadIdx.x % 32 / 4;
    first =
        (own_feature + threadIdx.x % 128 / 32 * 16 + g) * BOX_BYTES + 16 * g + threadIdx.x % 4 * 2;
  }

  template <bool FP8>
  __device__ __forceinline__ void widen(int set, const char *stage) {
#pragma unroll
    for (int k = 0; k < 4; k++) {
      auto pairs = reinterpret_cast<const uint16_t *>(stage + (first ^ 16 * (4 * set + k)));
      sets[set][k] = {widen_pair<T, FP8, 0>(pairs[0]), widen_pair<T, FP8, 0>(pairs[4 * BOX_BYTES]),
                      widen_pair<T, FP8, 0>(pairs[4]),
                      widen_pair<T, FP8, 0>(pairs[4 * BOX_BYTES + 4])};
    }
  }

  template <bool FP8>
  __device__ __forceinline__ void start(const Block &b) {
    widen<FP8>(0, b.ring), widen<FP8>(1, b.ring);
  }

  template <int COUNT>
  __device__ __forceinline__ void multiply(int set, float (&sums)[COUNT], unsigned rows) {
    warpgroup_fence();
#pragma unroll
    for (int k = 0; k < 4; k++)
      warpgroup_mma(T(), sums, sets[set][k], tile_descriptor(rows + 2 * k));
    warpgroup_commit();
  }

  template <bool FP8, int COUNT>
  __device__ __forceinline__ void consume(float (&sums)[COUNT], const Schedule &s, const Block &b,
                                          int own_row, Shared &shared) {
    unsigned rows = (shared_address(b.ring) % (1 << 18) + b.weight_bytes) / 16 + own_row * 8;
    shared.full[0].wait(0);
    multiply(0, sums, rows);
    multiply(1, sums, rows + s.rows * 8);
#pragma unroll 1
    for (int step = 1, slot = 0, phase = 0; step < b.steps; step++) {
      int last = slot;
      if (++slot == s.stages) slot = 0, phase ^= 1;
      int offset = slot * b.stage_bytes;
      shared.full[slot].wait(phase);
      warpgroup_wait<1>();
      widen<FP8>(0, b.ring + offset);
      multiply(0, sums, rows + offset / 16);
      warpgroup_wait<1>();
      if (threadIdx.x % 32 == 0) shared.empty[last].arrive();
      widen<FP8>(1, b.ring + offset);
      multiply(1, sums, rows + offset / 16 + s.rows * 8);
    }
  }
};

// Sends each row of this block's sums to the block of the cluster that finishes it.
DEVICE void exchange(const float *tile, float *inbox, const Schedule &s, int rows, int lead,
                     int sweep, int own_quad, Shared &shared) {
#pragma unroll 2
  for (int row = lead; row < rows; row += sweep)
    send_to_block(
        s.share.quotient(row),
        inbox + (blockIdx.x * s.share.value + s.share.remainder(row)) * s.features + 4 * own_quad,
        *reinterpret_cast<const uint4 *>(tile + row * sum_pitch(s.features) + 4 * own_quad),
        &shared.has_sums);
  shared.has_sums.wait(0);
}

// Q quads, `step` floats apart, each summed over the blocks of the cluster, which are `plane`
// apart.
template <int Q>
DEVICE void add_up(float4 (&totals)[Q], const float *first, int step, int plane, int left) {
#pragma unroll
  for (int q = 0; q < Q; q++)
    totals[q] = q < left ? *reinterpret_cast<const float4 *>(first + q * step) : float4{};
#pragma unroll 1
  for (int block = 1; block < gridDim.x; block++)
#pragma unroll
    for (int q = 0; q < Q; q++)
      if (q < left)
        totals[q] += *reinterpret_cast<const float4 *>(first + block * plane + q * step);
}

template <class T, DType WEIGHTS, int N>
DEVICE void compute(Stage stage, const LinearArgs &a, const Schedule &s, const Block &b, int group,
                    Shared &shared) {
  constexpr int Q = N >= 32 ? 2 : 1;  // quads that a thread finishes at once
  int own_feature = s.features == 128 ? 64 * group : 0, own_row = s.features == 128 ? 0 : N * group;
  int pitch = sum_pitch(s.features);
  // In the epilogue a thread keeps one quad of features, and takes every `sweep`th of the block's
  // rows.
  int rows = min(s.rows, a.rows - b.first_row), first = s.share.value * blockIdx.x;
  int count = max(min(s.share.value, rows - first), 0);
  int shift = s.features == 128 ? 5 : 4, sweep = LINEAR_THREADS >> shift;
  int own_quad = threadIdx.x & ((1 << shift) - 1), lead = threadIdx.x >> shift;
  int rounds = (count + sweep - 1) >> (8 - shift), left = (count - lead + sweep - 1) >> (8 - shift);
  Cursor cursor(a, b.first_row + first + lead, b.first_feature + 4 * own_quad, left, sweep, 64);
  MomentReader reader(a, b.first_row + first, count, s.moment_shift, shared.moments);
  float *tile = reinterpret_cast<float *>(b.ring), sums[N / 2] = {};
  int corner = (own_row + threadIdx.x % 4 * 2) * pitch + own_feature + threadIdx.x % 128 / 32 * 16 +
               threadIdx.x % 32 / 4;
  bool split = gridDim.x > 1;
  int read_pitch = split ? s.features : pitch,
      at = (split ? s.inbox : 0) + lead * read_pitch + 4 * own_quad;
  if (split && threadIdx.x == 0)
    shared.has_sums.expect(gridDim.x * count * s.features * sizeof(float));
  settle(corner, at, rounds);
  shared.has_constants.wait(0);
  // With few sums there are registers to hold these from before the wait.
  constexpr bool HOLDS_CONSTANTS = WEIGHTS == DTYPE_NONE && N <= 16;
  Constants constants;
  if (HOLDS_CONSTANTS) constants = shared.constants[own_quad];
  Widener<T> widener(own_feature);
  if constexpr (WEIGHTS != DTYPE_NONE) widener.template start<WEIGHTS == DTYPE_FP8>(b);

  stage.wait();
  if (threadIdx.x == 0) shared.turn.arrive();
  float4 old[Q];
  constexpr bool ROOMY = WEIGHTS == DTYPE_NONE || N < 64;  // with registers to keep them in
  if (ROOMY) cursor.load_residuals(a, old, 0);
  reader.load();
  reader.finish();
  if constexpr (WEIGHTS != DTYPE_NONE)
    widener.template consume<WEIGHTS == DTYPE_FP8>(sums, s, b, own_row, shared);
  else
    consume<T>(sums, s, b, own_feature, own_row, shared);
  warpgroup_wait<0>();
  pin(sums);
  if (!ROOMY) cursor.load_residuals(a, old, 0);

  sync_consumers();  // the sums take the ring's place, a row of features for each row
#pragma unroll
  for (int i = 0; i < N / 2; i++)
    tile[corner + (i / 4 * 8 + i % 2) * pitch + i / 2 % 2 * 8] = sums[i];
  if (!HOLDS_CONSTANTS) constants = shared.constants[own_quad];
  sync_consumers();
  if (split) exchange(tile, tile + s.inbox, s, rows, lead, sweep, own_quad, shared);
#pragma unroll 1
  for (int round = 0; round < rounds; round += Q) {
    float4 totals[Q], next[Q];
    float2 moments[Q];
    cursor.load_residuals(a, next, Q);
    add_up(totals, tile + at + round * sweep * read_pitch, sweep * read_pitch,
           s.share.value * s.features, left - round);
#pragma unroll
    for (int q = 0; q < Q; q++)
      moments[q] = shared.moments[(lead + (round + q) * sweep) % LINEAR_THREADS];
    finish_quads<T, 16>(a, constants, cursor, totals, moments, old);
    cursor.advance(Q);
#pragma unroll
    for (int q = 0; q < Q; q++) old[q] = next[q];
  }
}

#endif

// WEIGHTS is their 8-bit type, or DTYPE_NONE if they are of type T.
template <class T, DType WEIGHTS, int N>
static __global__ void __launch_bounds__(LINEAR_THREADS + 32,
                                         N > (WEIGHTS == DTYPE_NONE ? 32 : 8) ? 2 : 3)
    tiled_kernel(Stage stage, const __grid_constant__ LinearArgs a,
                 const __grid_constant__ CUtensorMap weights, const __grid_constant__ CUtensorMap x,
                 const __grid_constant__ Schedule s) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char pool[];
  __shared__ Shared shared;
  stage.begin();
  constexpr int SIZE = WEIGHTS == DTYPE_NONE ? 2 : 1;

  Block b;
  b.ring = pool + -shared_address(pool) % SWIZZLE_ALIGNMENT;
  b.weight_bytes = s.features * BOX_BYTES;
  b.stage_bytes = stage_bytes(s.features, s.rows, SIZE);
  b.first_feature = (s.rows_first ? blockIdx.z : blockIdx.y) * s.features;
  b.first_row = (s.rows_first ? blockIdx.y : blockIdx.z) * s.rows;
  b.first_step = s.steps * blockIdx.x / gridDim.x;
  b.steps = s.steps * (blockIdx.x + 1) / gridDim.x - b.first_step;
  if (threadIdx.x < s.stages) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(LINEAR_THREADS / 32);
    if (threadIdx.x == 0)
      shared.has_constants.init(1), shared.turn.init(1), shared.has_sums.init(1);
    publish_to_copies();
  }
  __syncthreads();
  if (gridDim.x > 1) meet_cluster();
  // The shuffle shows the compiler that warps do not diverge, or it would serialise the products.
  if (int group = __shfl_sync(WHOLE_WARP, threadIdx.x / 128, 0); group < 2)
    compute<T, WEIGHTS, N>(stage, a, s, b, group, shared);
  else if (threadIdx.x == LINEAR_THREADS)
    produce<2 / SIZE>(stage, a, &weights, &x, s, b, shared);
#endif
}

// Widening 8-bit weights takes the registers that more than 64 rows would need.
template <class T, DType WEIGHTS>
static auto pick_for_rows(int n) {
  if constexpr (WEIGHTS == DTYPE_NONE) {
    if (n == 48) return tiled_kernel<T, WEIGHTS, 48>;
    if (n == 96) return tiled_kernel<T, WEIGHTS, 96>;
    if (n == 128) return tiled_kernel<T, WEIGHTS, 128>;
  }
  if (n <= 16) return n == 8 ? tiled_kernel<T, WEIGHTS, 8> : tiled_kernel<T, WEIGHTS, 16>;
  return n == 32 ? tiled_kernel<T, WEIGHTS, 32> : tiled_kernel<T, WEIGHTS, 64>;
}

template <class T>
static auto pick_kernel(DType weights, int n) {
  return weights == DTYPE_FP8  ? pick_for_rows<T, DTYPE_FP8>(n)
         : weights == DTYPE_I8 ? pick_for_rows<T, DTYPE_I8>(n)
                               : pick_for_rows<T, DTYPE_NONE>(n);
}

void launch_tiled(Launcher &launcher, const LinearArgs &a, const Tiling &tiling) {
  const DeviceMatrix &w = a.weight;
  CUtensorMap weights = map_rows(launcher, {w.data, w.stride, w.type},
                                 round_up(w.rows, MATRIX_ROW_PADDING), w.stride, tiling.features),
              x = map_rows(launcher, a.x, a.rows, w.base.inputs, tiling.rows);
  Schedule s = {tiling.features,
                tiling.rows,
                tiling.stages,
                w.rows > a.rows,
                int64_t(w.rows * dtype_size(w.type)) * w.stride <= PREFETCHED_BYTES,
                Divisor()};
  s.steps = operand_steps(w);
  s.share = Divisor(ceil_div(s.rows, tiling.split));
  s.inbox = ring_bytes(w, tiling) / sizeof(float);
  s.interval = fetch_interval(*launcher.card, s.features * BOX_BYTES,
                              ceil_div(w.rows, s.features) * tiling.split);
  // Weights that are read once should not push code, tables and the cache out of L2.
  s.policy = a.rows <= 256 ? EVICT_FIRST : KEEP_NORMALLY;

  // Each further round of loads would hold up the first product by a trip to L2. The lanes set the
  // order of the moments' sum, so a reproducible product takes those of its highest tile.
  int share = ceil_div(launcher.card->base.reproducible ? MOST_STEADY_ROWS : s.rows, tiling.split);
  while (s.moment_shift < 5 && MomentReader::BATCH << s.moment_shift < a.moments.parts &&
         share << (s.moment_shift + 1) <= LINEAR_THREADS)
    s.moment_shift++;
  int feature_tiles = ceil_div(w.rows, s.features), row_tiles = ceil_div(a.rows, s.rows);
  dim3 blocks(tiling.split, s.rows_first ? row_tiles : feature_tiles,
              s.rows_first ? feature_tiles : row_tiles);

  auto pick = a.x.type == DTYPE_F16 ? pick_kernel<half> : pick_kernel<bfloat>;
  launcher.launch(pick(w.type, s.features == 128 ? s.rows : s.rows / 2),
                  {blocks, LINEAR_THREADS + 32, tiled_shared_bytes(w, tiling), tiling.split},
                  linear_work("tiled", w, a.rows, a.out.type), a, weights, x, s);
}
