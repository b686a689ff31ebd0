// The product for Hopper, from a few rows of a large matrix up to any number of rows.
//
// One warp feeds a ring of stages by tensor copy, each stage 64 inputs of the block's weights and
// rows; it asks for weights before the kernels ahead have ended. Two warpgroups multiply, the
// weights as the 64-high operand and N rows as the other. With 128 features they share the rows,
// with 64 the weights. Where that gives too few blocks, a cluster splits the inputs; each of its
// blocks then finishes a share of the rows, reading the others' sums from their shared memory.
#include <algorithm>

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/hopper.cuh"

enum { STEP = 64, MAX_STAGES = 24, MAX_FEATURES = 128, SWIZZLE_ALIGNMENT = 1024 };
// A matrix up to this size is fetched whole into L2 ahead of the wait.
enum { PREFETCHED_BYTES = 16 << 20 };

struct Schedule {
  int features, rows, stages;
  bool rows_first;  // neighbouring blocks share weights, not rows
  bool prefetch;
};

__host__ __device__ static int stage_bytes(int features, int rows, int weight_size) {
  return (features * weight_size + rows * 2) * STEP;
}

int tiled_stage_bytes(const DeviceMatrix &weight, const Tiling &tiling) {
  return stage_bytes(tiling.features, tiling.rows, dtype_size(weight.type));
}

// The 4 keeps the transposing stores of a warp in different banks.
__host__ __device__ static int sum_pitch(int features) { return features + 4; }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Shared {
  alignas(16) Constants constants[MAX_FEATURES / 4];
  Barrier full[MAX_STAGES], empty[MAX_STAGES], has_constants;
  float2 moments[LINEAR_THREADS];
};

// A block's share of the work.
struct Block {
  char *ring;
  int weight_bytes, stage_bytes;
  int first_feature, first_row, first_step, steps;
};

DEVICE void sync_consumers() {
  asm volatile("bar.sync 1, %0;" ::"n"(int(LINEAR_THREADS)) : "memory");
}

DEVICE void produce(Stage stage, const LinearArgs &a, const CUtensorMap *weights,
                    const CUtensorMap *x, const Schedule &s, const Block &b, Shared &shared) {
  auto column = [&](int step) { return (b.first_step + step) * STEP; };
  auto fetch_weights = [&](int step, int slot) {
    shared.full[slot].expect(b.stage_bytes);
    copy_box(b.ring + slot * b.stage_bytes, weights, column(step), b.first_feature,
             &shared.full[slot]);
  };
  auto fetch_rows = [&](int step, int slot) {
    copy_box(b.ring + slot * b.stage_bytes + b.weight_bytes, x, column(step), b.first_row,
             &shared.full[slot]);
  };
  int early = min(b.steps, s.stages), table_bytes = s.features / 4 * sizeof(Constants);
  prefetch_map(x);
  for (int step = 0; step < early; step++) fetch_weights(step, step);
  shared.has_constants.expect(table_bytes);
  copy_bulk(shared.constants, a.constants + b.first_feature / 4, table_bytes,
            &shared.has_constants);
  for (int step = early; s.prefetch && b.first_row == 0 && step < b.steps; step++)
    prefetch_box(weights, column(step), b.first_feature);
  stage.wait();
  for (int step = 0; step < early; step++) fetch_rows(step, step);
  for (int step = early, slot = 0, phase = 0; step < b.steps; step++) {
    shared.empty[slot].wait(phase);
    fetch_weights(step, slot);
    fetch_rows(step, slot);
    if (++slot == s.stages) slot = 0, phase ^= 1;
  }
}

// 8-bit weights pass through registers. Their rows are 64 bytes, in the 64-byte swizzle.
template <class T, int COUNT>
DEVICE void multiply_bytes(float (&sums)[COUNT], const char *weights, uint64_t rows, bool fp8) {
  int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  uint4 operands[STEP / 16];
#pragma unroll
  for (int k = 0; k < STEP / 16; k++) {
    auto pairs =
        reinterpret_cast<const uint16_t *>(weights + row * STEP + (k ^ (row / 2 % 4)) * 16) + t;
    unsigned low = pairs[0] | pairs[4] << 16, high = pairs[4 * STEP] | pairs[4 * STEP + 4] << 16;
    operands[k] = {widen_pair<T, 0>(low, fp8), widen_pair<T, 0>(high, fp8),
                   widen_pair<T, 2>(low, fp8), widen_pair<T, 2>(high, fp8)};
  }
  warpgroup_fence();
#pragma unroll
  for (int k = 0; k < STEP / 16; k++) warpgroup_mma(T(), sums, operands[k], rows + 2 * k);
  warpgroup_commit();
  warpgroup_wait<0>();
}

template <class T, bool BYTES, int COUNT>
DEVICE void consume(float (&sums)[COUNT], const LinearArgs &a, const Schedule &s, const Block &b,
                    int own_feature, int own_row, Shared &shared) {
  for (int step = 0, slot = 0, phase = 0, last = 0; step < b.steps; step++) {
    const char *base = b.ring + slot * b.stage_bytes;
    const char *weights = base + own_feature * STEP * (BYTES ? 1 : 2);
    uint64_t rows = tile_descriptor(base + b.weight_bytes + own_row * STEP * 2);
    shared.full[slot].wait(phase);
    if constexpr (BYTES) {
      multiply_bytes<T>(sums, weights, rows, a.weight.type == DTYPE_FP8);
      if (threadIdx.x % 32 == 0) shared.empty[slot].arrive();
    } else {
      warpgroup_fence();
#pragma unroll
      for (int k = 0; k < STEP / 16; k++)
        warpgroup_mma(T(), sums, tile_descriptor(weights) + 2 * k, rows + 2 * k);
      warpgroup_commit();
      warpgroup_wait<1>();  // this step's products run on while the last one's stage is handed back
      if (step > 0 && threadIdx.x % 32 == 0) shared.empty[last].arrive();
      last = slot;
    }
    if (++slot == s.stages) slot = 0, phase ^= 1;
  }
  warpgroup_wait<0>();
  pin(sums);
}

DEVICE float4 add_up(const float *local) {
  constexpr int BATCH = 4;
  if (gridDim.x == 1) return *reinterpret_cast<const float4 *>(local);
  float4 total = {};
#pragma unroll 1
  for (int first = 0; first < gridDim.x; first += BATCH) {
    float4 parts[BATCH] = {};
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      if (first + i < gridDim.x) parts[i] = load_from_block(local, first + i);
#pragma unroll
    for (float4 part : parts)
      total.x += part.x, total.y += part.y, total.z += part.z, total.w += part.w;
  }
  return total;
}

template <class T, bool BYTES, int N>
DEVICE void compute(Stage stage, const LinearArgs &a, const Schedule &s, const Block &b,
                    Shared &shared) {
  constexpr int AHEAD = N >= 64 ? 4 : N >= 32 ? 2 : 1;  // quads whose residuals are in flight
  int group = threadIdx.x / 128, own_feature = s.features == 128 ? 64 * group : 0;
  int own_row = s.features == 128 ? 0 : N * group, pitch = sum_pitch(s.features);
  // In the epilogue a thread keeps one quad of features, and takes every `sweep`th of the block's
  // rows.
  int share = ceil_div(s.rows, gridDim.x), first = share * blockIdx.x;
  int count = min(share, min(s.rows, a.rows - b.first_row) - first);
  int shift = s.features == 128 ? 5 : 4, sweep = LINEAR_THREADS >> shift;
  int own_quad = threadIdx.x & ((1 << shift) - 1), lead = threadIdx.x >> shift;
  auto quad_at = [&](int index) {
    int feature = b.first_feature + 4 * own_quad;
    return Quad{b.first_row + first + index, feature, index < count && feature < a.weight.rows};
  };
  float sums[N / 2] = {};
  float4 old[AHEAD];

  stage.wait();
#pragma unroll
  for (int i = 0; i < AHEAD; i++) old[i] = load_residual(a, quad_at(lead + i * sweep));
  gather_moments(a, b.first_row + first, share, shared.moments);
  consume<T, BYTES>(sums, a, s, b, own_feature, own_row, shared);

  sync_consumers();  // the sums take the ring's place, a row of features for each row
  float *tile = reinterpret_cast<float *>(b.ring);
  float *corner = tile + (own_row + threadIdx.x % 4 * 2) * pitch + own_feature +
                  threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
#pragma unroll
  for (int i = 0; i < N / 2; i++) corner[(i / 4 * 8 + i % 2) * pitch + i / 2 % 2 * 8] = sums[i];
  shared.has_constants.wait(0);
  Constants constants = shared.constants[own_quad];
  if (gridDim.x > 1)
    cluster_arrive(), cluster_wait();
  else
    sync_consumers();

#pragma unroll 1
  for (int base = 0; base < count; base += AHEAD * sweep) {
    float4 totals[AHEAD];
#pragma unroll
    for (int i = 0; i < AHEAD; i++)
      if (base + i * sweep < count)
        totals[i] =
            add_up(tile + (first + min(base + i * sweep + lead, count - 1)) * pitch + 4 * own_quad);
#pragma unroll
    for (int i = 0; i < AHEAD; i++) {
      if (base + i * sweep >= count) break;
      int index = base + i * sweep + lead;
      float4 residual = old[i];
      old[i] = load_residual(a, quad_at(index + AHEAD * sweep));
      finish_quad<T>(a, constants, quad_at(index), totals[i], shared.moments[min(index, count - 1)],
                     residual, 1 << shift);
    }
  }
  if (gridDim.x > 1) cluster_arrive_relaxed(), cluster_wait();  // others may still be reading ours
}

#endif

template <class T, bool BYTES, int N>
static __global__ void __launch_bounds__(LINEAR_THREADS + 32, N >= 64 ? 2 : 3)
    tiled_kernel(Stage stage, const __grid_constant__ LinearArgs a,
                 const __grid_constant__ CUtensorMap weights, const __grid_constant__ CUtensorMap x,
                 const __grid_constant__ Schedule s) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char pool[];
  __shared__ Shared shared;
  stage.begin();
  int steps = ceil_div(a.weight.base.inputs, STEP), size = BYTES ? 1 : 2;
  Block b;
  b.ring = pool + -shared_address(pool) % SWIZZLE_ALIGNMENT;
  b.weight_bytes = s.features * STEP * size;
  b.stage_bytes = stage_bytes(s.features, s.rows, size);
  b.first_feature = (s.rows_first ? blockIdx.z : blockIdx.y) * s.features;
  b.first_row = (s.rows_first ? blockIdx.y : blockIdx.z) * s.rows;
  b.first_step = steps * blockIdx.x / gridDim.x;
  b.steps = steps * (blockIdx.x + 1) / gridDim.x - b.first_step;
  if (threadIdx.x < s.stages) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(LINEAR_THREADS / 32);
    if (threadIdx.x == 0) shared.has_constants.init(1);
    publish_barriers();
  }
  __syncthreads();
  // The shuffle shows the compiler that warps do not diverge, or it would serialise the products.
  if (__shfl_sync(WHOLE_WARP, threadIdx.x, 0) < LINEAR_THREADS)
    compute<T, BYTES, N>(stage, a, s, b, shared);
  else if (threadIdx.x == LINEAR_THREADS)
    produce(stage, a, &weights, &x, s, b, shared);
#endif
}

// Copies through the map give zeros beyond `rows` and `columns`.
static bool make_map(const Card &card, CUtensorMap *map, Rows matrix, int rows, int columns,
                     int box_rows, Error *error) {
  bool bytes = dtype_is_8bit(matrix.type);
  cuuint64_t sizes[] = {cuuint64_t(columns), cuuint64_t(rows)},
             pitch = matrix.stride * dtype_size(matrix.type);
  cuuint32_t box[] = {STEP, cuuint32_t(box_rows)}, steps[] = {1, 1};
  CUresult status = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(card.encode_tensor_map)(
      map, bytes ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix.data,
      sizes, &pitch, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      bytes ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return status == CUDA_SUCCESS ||
         FAIL(error, "CUDA: no tensor map for %d x %d (error %d)", rows, columns, status);
}

template <class T, bool BYTES>
static auto pick_kernel(int n) {
  return n == 8    ? tiled_kernel<T, BYTES, 8>
         : n == 16 ? tiled_kernel<T, BYTES, 16>
         : n == 32 ? tiled_kernel<T, BYTES, 32>
         : n == 64 ? tiled_kernel<T, BYTES, 64>
                   : tiled_kernel<T, BYTES, 128>;
}

void launch_tiled(Launcher &launcher, const LinearArgs &a, const Tiling &tiling) {
  const DeviceMatrix &w = a.weight;
  CUtensorMap weights, x;
  launcher.ok =
      launcher.ok &&
      make_map(*launcher.card, &weights, {w.data, w.stride, w.type},
               round_up(w.rows, MATRIX_ROW_PADDING), w.stride, tiling.features, launcher.error) &&
      make_map(*launcher.card, &x, a.x, a.rows, w.base.inputs, tiling.rows, launcher.error);
  bool bytes = dtype_is_8bit(w.type);
  Schedule s = {tiling.features, tiling.rows, std::min<int>(tiling.stages, MAX_STAGES),
                w.rows > a.rows,
                int64_t(w.rows) * w.stride * dtype_size(w.type) <= PREFETCHED_BYTES};
  int feature_tiles = ceil_div(w.rows, s.features), row_tiles = ceil_div(a.rows, s.rows);
  dim3 blocks(tiling.split, s.rows_first ? row_tiles : feature_tiles,
              s.rows_first ? feature_tiles : row_tiles);
  int shared = std::max<int>(s.stages * tiled_stage_bytes(w, tiling),
                             s.rows * sum_pitch(s.features) * sizeof(float));
  auto pick = a.x.type == DTYPE_F16
                  ? (bytes ? pick_kernel<half, true> : pick_kernel<half, false>)
                  : (bytes ? pick_kernel<bfloat, true> : pick_kernel<bfloat, false>);
  launcher.launch(pick(s.features == 128 ? s.rows : s.rows / 2),
                  {blocks, LINEAR_THREADS + 32, shared + SWIZZLE_ALIGNMENT, tiling.split},
                  linear_work("tiled", w, a.rows, a.out.type), a, weights, x, s);
}
