// The product for few rows, built for latency. A block owns 8 to 32 features and 8 to 32 rows. It
// has all its weights in shared memory before the kernels ahead of it end; then its eight warps
// split the inputs, read them from L2 straight into tensor-core operands, and add up their sums.
//
// A lane loads 8 neighbouring inputs and the 8 matching weights. That is not the order in which mma
// numbers k, but both operands are permuted alike, so the sum is the same.
#include <algorithm>

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/hopper.cuh"

enum { WARPS = LINEAR_THREADS / 32, CHUNK = 32, MAX_FEATURE_TILES = 4 };

// Rows of weights start a chunk's width apart in the banks, so that a warp's reads never collide.
__host__ __device__ static int weight_pitch(int inputs, int size) {
  return (inputs + CHUNK) * size;
}
__host__ __device__ static int sum_pitch(int features) { return features | 8; }

int slim_shared_bytes(const DeviceMatrix &weight, const Tiling &tiling) {
  int weights = tiling.features * weight_pitch(weight.base.inputs, dtype_size(weight.type));
  return std::max<int>(weights, WARPS * tiling.rows * sum_pitch(tiling.features) * sizeof(float));
}

// Bulk copies bypass L1, where ordinary ones would hold up the loads of the kernel that is running.
DEVICE void fetch_weights(const LinearArgs &a, int size, int first, int features, bool bulk,
                          char *weights, Constants *constants) {
  int row_bytes = a.weight.base.inputs * size, pitch = weight_pitch(a.weight.base.inputs, size);
  int64_t stride = int64_t(a.weight.stride) * size;
  const char *source = static_cast<const char *>(a.weight.data) + first * stride;
  const char *table = reinterpret_cast<const char *>(a.constants + first / 4);
  int table_bytes = features / 4 * sizeof(Constants);
#if __CUDA_ARCH__ >= 900
  if (bulk) {
    __shared__ Barrier arrived;
    if (threadIdx.x == 0) {
      arrived.init(1);
      publish_barriers();
      arrived.expect(features * row_bytes + table_bytes);
      copy_bulk(constants, table, table_bytes, &arrived);
    }
    __syncthreads();
    if (threadIdx.x < features)
      copy_bulk(weights + threadIdx.x * pitch, source + threadIdx.x * stride, row_bytes, &arrived);
    arrived.wait(0);
    return;
  }
#endif
  if (threadIdx.x * 16 < table_bytes)
    copy_16_bytes_async(reinterpret_cast<char *>(constants) + threadIdx.x * 16,
                        table + threadIdx.x * 16);
  for (int row = threadIdx.x / 32; row < features; row += WARPS)
    for (int i = threadIdx.x % 32 * 16; i < row_bytes; i += 512)
      copy_16_bytes_async(weights + row * pitch + i, source + row * stride + i);
  await_async_copies();
  __syncthreads();
}

template <class T, bool BYTES>
DEVICE uint4 read_weights(const char *at, bool fp8) {
  if constexpr (!BYTES) return *reinterpret_cast<const uint4 *>(at);
  uint2 b = *reinterpret_cast<const uint2 *>(at);
  return {widen_pair<T, 0>(b.x, fp8), widen_pair<T, 2>(b.x, fp8), widen_pair<T, 0>(b.y, fp8),
          widen_pair<T, 2>(b.y, fp8)};
}

// GROUPS of 8 rows. A warp has BATCH chunks of inputs in flight, all of them where registers allow.
template <class T, bool BYTES, int GROUPS, int BATCH>
static __global__ void __launch_bounds__(LINEAR_THREADS)
    slim_kernel(Stage stage, const __grid_constant__ LinearArgs a, int features, bool bulk) {
  constexpr int SIZE = BYTES ? 1 : 2, ROWS = 8 * GROUPS, ROW_TILES = (GROUPS + 1) / 2;
  extern __shared__ __align__(128) char pool[];
  __shared__ __align__(16) Constants constants[2 * MAX_FEATURE_TILES];
  __shared__ float2 moments[ROWS];
  stage.begin();
  int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  int first_feature = blockIdx.x * features, first_row = blockIdx.y * ROWS,
      inputs = a.weight.base.inputs;
  int pitch = weight_pitch(inputs, SIZE), quads = features / 4;
  int own_row = threadIdx.x / quads, own_quad = threadIdx.x % quads;
  Quad quad = {first_row + own_row, first_feature + 4 * own_quad};
  quad.valid = own_row < ROWS && quad.row < a.rows && quad.feature < a.weight.rows;
  const T *x = row_of<const T>(a.x, first_row + g) + 8 * t;
  const char *weights = pool + g * pitch + 8 * t * SIZE;
  float sums[ROW_TILES][MAX_FEATURE_TILES][4] = {};
  fetch_weights(a, SIZE, first_feature, features, bulk, pool, constants);

  stage.wait();
  float4 old = load_residual(a, quad);
#pragma unroll 1
  for (int first = 0; first < inputs; first += BATCH * WARPS * CHUNK) {
    uint4 in[BATCH][2 * ROW_TILES] = {};
#pragma unroll
    for (int c = 0; c < BATCH; c++)
#pragma unroll
      for (int group = 0; group < GROUPS; group++) {
        int k = first + (c * WARPS + warp) * CHUNK;
        if (k < inputs && first_row + 8 * group + g < a.rows)
          in[c][group] = load_16_bytes(x + 8 * group * a.x.stride + k);
      }
    if (first == 0) gather_moments(a, first_row, ROWS, moments);  // while those are on their way
#pragma unroll
    for (int j = 0; j < MAX_FEATURE_TILES; j++) {
      if (8 * j >= features) break;
#pragma unroll
      for (int c = 0; c < BATCH; c++) {
        // Past the end the inputs are zeros, and any weights will do.
        int k = min(first + (c * WARPS + warp) * CHUNK, inputs - CHUNK);
        uint4 w =
            read_weights<T, BYTES>(weights + 8 * j * pitch + k * SIZE, a.weight.type == DTYPE_FP8);
#pragma unroll
        for (int i = 0; i < ROW_TILES; i++) {
          uint4 low = in[c][2 * i], high = in[c][2 * i + 1];
          mma<T>(sums[i][j], low.x, high.x, low.y, high.y, w.x, w.y);
          mma<T>(sums[i][j], low.z, high.z, low.w, high.w, w.z, w.w);
        }
      }
    }
  }

  __syncthreads();  // the sums take the weights' place
  float *partial = reinterpret_cast<float *>(pool);
  int width = sum_pitch(features);
#pragma unroll
  for (int group = 0; group < GROUPS; group++)
#pragma unroll
    for (int j = 0; j < MAX_FEATURE_TILES; j++) {
      const float *pair = sums[group / 2][j] + group % 2 * 2;
      if (8 * j < features)
        *reinterpret_cast<float2 *>(partial + (warp * ROWS + 8 * group + g) * width + 8 * j +
                                    2 * t) = {pair[0], pair[1]};
    }
  __syncthreads();
  if (!__any_sync(WHOLE_WARP, quad.valid)) return;
  own_row = min(own_row, ROWS - 1);
  float4 total = {};
#pragma unroll
  for (int w = 0; w < WARPS; w++) {
    float4 part =
        *reinterpret_cast<float4 *>(partial + (w * ROWS + own_row) * width + 4 * own_quad);
    total.x += part.x, total.y += part.y, total.z += part.z, total.w += part.w;
  }
  finish_quad<T>(a, constants[own_quad], quad, total, moments[own_row], old, quads);
}

template <class T, bool BYTES>
static auto pick_kernel(int rows, int inputs) {
  int chunks = ceil_div(inputs, WARPS * CHUNK);
  if (rows == 32) return slim_kernel<T, BYTES, 4, 4>;
  if (rows == 16) return chunks <= 4 ? slim_kernel<T, BYTES, 2, 4> : slim_kernel<T, BYTES, 2, 8>;
  return chunks <= 4   ? slim_kernel<T, BYTES, 1, 4>
         : chunks <= 8 ? slim_kernel<T, BYTES, 1, 8>
                       : slim_kernel<T, BYTES, 1, 16>;
}

void launch_slim(Launcher &launcher, const LinearArgs &a, const Tiling &tiling) {
  bool bytes = dtype_is_8bit(a.weight.type);
  auto pick = a.x.type == DTYPE_F16
                  ? (bytes ? pick_kernel<half, true> : pick_kernel<half, false>)
                  : (bytes ? pick_kernel<bfloat, true> : pick_kernel<bfloat, false>);
  dim3 blocks(ceil_div(a.weight.rows, tiling.features), ceil_div(a.rows, tiling.rows));
  launcher.launch(pick(tiling.rows, a.weight.base.inputs),
                  {blocks, LINEAR_THREADS, slim_shared_bytes(a.weight, tiling)},
                  linear_work("slim", a.weight, a.rows, a.out.type), a, tiling.features,
                  launcher.card->overlaps);
}
