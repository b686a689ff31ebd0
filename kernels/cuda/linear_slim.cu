// The product for few rows, built for latency. A block owns 8 to 32 features and 8 or 16 rows. It
// has all its weights in shared memory before the kernels ahead of it end; then its eight warps
// split the inputs, read them from L2 straight into tensor-core operands, and add up their sums.
//
// A lane loads 8 neighbouring inputs and the 8 matching weights. That is not the order in which mma
// numbers k, but both operands are permuted alike, so the sum is the same.
#include <algorithm>

#include "kernels/cuda/bytes.cuh"
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/hopper.cuh"

enum { WARPS = LINEAR_THREADS / 32, CHUNK = 32 };

// Rows of weights start a chunk's width apart in the banks, so that a warp's reads never collide.
__host__ __device__ static int weight_pitch(int inputs, int size) {
  return (inputs + CHUNK) * size;
}
__host__ __device__ constexpr int sum_pitch(int features) { return features | 8; }

int slim_shared_bytes(const DeviceMatrix &weight, const Tiling &tiling) {
  int weights = tiling.features * weight_pitch(weight.base.inputs, dtype_size(weight.type));
  return std::max<int>(weights, WARPS * tiling.rows * sum_pitch(tiling.features) * sizeof(float));
}

// Brings a block's weights and constants to shared memory. Bulk copies bypass L1, where ordinary
// ones would hold up the loads of the kernel that is running.
struct Fetch {
  bool bulk;
  unsigned interval;

#if __CUDA_ARCH__ >= 900
  DEVICE Barrier *barriers() {
    __shared__ Barrier arrived_and_turn[2];
    return arrived_and_turn;
  }
#endif

  __device__ __forceinline__ void start(const LinearArgs &a, int size, int first, int features,
                                        char *weights, Constants *constants) const {
    int row_bytes = a.weight.base.inputs * size, pitch = weight_pitch(a.weight.base.inputs, size);
    int64_t stride = int64_t(a.weight.stride) * size;
    const char *source = static_cast<const char *>(a.weight.data) + first * stride;
    const char *table = reinterpret_cast<const char *>(a.constants + first / 4);
    int table_bytes = features / 4 * sizeof(Constants);
#if __CUDA_ARCH__ >= 900
    if (bulk) {
      if (threadIdx.x < 2) barriers()[threadIdx.x].init(1), publish_to_copies();
      __syncthreads();
      if (threadIdx.x == LINEAR_THREADS - 1) {
        barriers()->expect(features * row_bytes + table_bytes);
        copy_bulk(constants, table, table_bytes, barriers(), KEEP_NORMALLY);
        Pacer pacer = {barriers() + 1, interval};
#pragma unroll 1
        for (int row = 0; row < features; row++) {
          pacer.pause();
          copy_bulk(weights + row * pitch, source + row * stride, row_bytes, barriers(),
                    EVICT_FIRST);
        }
      }
      __syncwarp();
      return;
    }
#endif
    if (threadIdx.x * 16 < table_bytes)
      copy_16_bytes_async(reinterpret_cast<char *>(constants) + threadIdx.x * 16,
                          table + threadIdx.x * 16);
    for (int row = threadIdx.x / 32; row < features; row += WARPS)
      for (int i = threadIdx.x % 32 * 16; i < row_bytes; i += 512)
        copy_16_bytes_async(weights + row * pitch + i, source + row * stride + i);
  }

  // Called after Stage::wait.
  __device__ __forceinline__ void finish() const {
#if __CUDA_ARCH__ >= 900
    if (bulk) {
      if (threadIdx.x == 0) barriers()[1].arrive();
      return barriers()->wait(0);
    }
#endif
    await_async_copies();
    __syncthreads();
  }
};

// 8-bit weights are widened many at a time, which hides the work behind the wait for the inputs.
template <class T, bool BYTES, int CHUNKS, int TILES, class Find>
DEVICE void read_weights(uint4 (&weights)[CHUNKS][TILES], bool is_fp8, Find find) {
  auto read_all = [&](auto read) {
#pragma unroll
    for (int i = 0; i < CHUNKS * TILES; i++)
      weights[i / TILES][i % TILES] = read(find(i / TILES, i % TILES));
  };
  if constexpr (!BYTES)
    read_all([](const void *at) { return *static_cast<const uint4 *>(at); });
  else if (is_fp8)
    read_all([](const void *at) { return widen_eight<T, true>(*static_cast<const uint2 *>(at)); });
  else
    read_all([](const void *at) { return widen_eight<T, false>(*static_cast<const uint2 *>(at)); });
}

// GROUPS of 8 rows by TILES of 8 features. A warp has BATCH chunks of inputs in flight.
template <class T, bool BYTES, int GROUPS, int TILES, int BATCH>
static __global__ void __launch_bounds__(LINEAR_THREADS,
                                         GROUPS *BATCH <= 4 && TILES < 4 && !BYTES ? 3 : 2)
    slim_kernel(Stage stage, const __grid_constant__ LinearArgs a, Fetch fetch) {
  constexpr int SIZE = BYTES ? 1 : 2, ROWS = 8 * GROUPS, FEATURES = 8 * TILES, QUADS = 2 * TILES;
  constexpr int WIDTH = sum_pitch(FEATURES), SPAN = WARPS * CHUNK;
  constexpr int CHAINS = TILES == 1   ? 4
                         : TILES == 2 ? 2
                                      : 1;  // an mma takes 33 cycles to feed the next
  // Chunks of weights in registers at once.
  constexpr int HELD = !BYTES || GROUPS * BATCH > 8 ? 1 : TILES > 2 ? 2 : 4;
  extern __shared__ __align__(128) char pool[];
  __shared__ Constants constants[QUADS];
  __shared__ float2 moments[ROWS];
  stage.begin();
  int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  int first_feature = blockIdx.x * FEATURES, first_row = blockIdx.y * ROWS,
      count = min(a.rows - first_row, ROWS);
  int inputs = a.weight.base.inputs, pitch = weight_pitch(inputs, SIZE);
  int own_row = threadIdx.x / QUADS, own_quad = threadIdx.x % QUADS;
  Cursor cursor(a, first_row + own_row, first_feature + 4 * own_quad, own_row < count, 0, FEATURES);
  MomentReader reader(a, first_row, count, GROUPS == 1 ? 5 : 4, moments);
  const T *x[GROUPS];
  int limits[GROUPS], weights = g * pitch + 8 * t * SIZE;
#pragma unroll
  for (int group = 0; group < GROUPS; group++) {
    x[group] = row_of<const T>(a.x, first_row + 8 * group + g) + 8 * t;
    limits[group] = 8 * group + g < count ? inputs : 0;
    settle(x[group], limits[group]);
  }
  settle(weights);
  float sums[CHAINS][TILES][4] = {};
  fetch.start(a, SIZE, first_feature, FEATURES, pool, constants);

  stage.wait();
  float4 old[1];
  int first = warp * CHUNK;
  uint4 in[BATCH][2];
  auto load_inputs = [&] {
#pragma unroll
    for (int c = 0; c < BATCH; c++)
#pragma unroll
      for (int group = 0; group < 2; group++) {
        in[c][group] = {};
        if (group < GROUPS)
          load_if(first + c * SPAN < limits[group % GROUPS], in[c][group],
                  x[group % GROUPS] + first + c * SPAN);
      }
  };
  load_inputs();
  reader.load();
  cursor.load_residuals(a, old, 0);
  fetch.finish();
  while (true) {
#pragma unroll
    for (int lead = 0; lead < BATCH; lead += HELD) {
      uint4 w[HELD][TILES];
      // Past the end the inputs are zeros, and any weights will do.
      read_weights<T, BYTES>(w, a.weight.type == DTYPE_FP8, [&](int c, int j) {
        return pool + weights + 8 * j * pitch +
               min(first + (lead + c) * SPAN, inputs - CHUNK) * SIZE;
      });
#pragma unroll
      for (int i = 0; i < HELD * TILES; i++) {
        int c = lead + i / TILES, j = i % TILES;
        const uint4 &top = in[c][0], &bottom = in[c][1], &own = w[i / TILES][j];
        mma<T>(sums[2 * c % CHAINS][j], top.x, bottom.x, top.y, bottom.y, own.x, own.y);
        mma<T>(sums[(2 * c + 1) % CHAINS][j], top.z, bottom.z, top.w, bottom.w, own.z, own.w);
      }
    }
    if ((first += BATCH * SPAN) >= inputs) break;
    load_inputs();
  }
  reader.finish();

  __syncthreads();  // the sums take the weights' place
  float *partial = reinterpret_cast<float *>(pool);
#pragma unroll
  for (int group = 0; group < GROUPS; group++)
#pragma unroll
    for (int j = 0; j < TILES; j++) {
      float2 pair = {};
#pragma unroll
      for (auto &chain : sums) pair.x += chain[j][2 * group], pair.y += chain[j][2 * group + 1];
      *reinterpret_cast<float2 *>(partial + (warp * ROWS + 8 * group + g) * WIDTH + 8 * j + 2 * t) =
          pair;
    }
  __syncthreads();
  if (32 * warp >= count * QUADS) return;
  own_row = min(own_row, ROWS - 1);
  float4 total[1] = {};
  float2 own_moments[1] = {moments[own_row]};
#pragma unroll
  for (int w = 0; w < WARPS; w++)
    total[0] += *reinterpret_cast<float4 *>(partial + (w * ROWS + own_row) * WIDTH + 4 * own_quad);
  finish_quads<T, QUADS>(a, constants[own_quad], cursor, total, own_moments, old);
}

template <class T, bool BYTES, int GROUPS>
static auto pick_for_rows(int features, int inputs) {
  if (features == 8) return slim_kernel<T, BYTES, GROUPS, 1, 16 / GROUPS>;
  if (features == 16)
    return inputs <= 4 * WARPS * CHUNK ? slim_kernel<T, BYTES, GROUPS, 2, 4>
                                       : slim_kernel<T, BYTES, GROUPS, 2, 8>;
  return features == 24 ? slim_kernel<T, BYTES, GROUPS, 3, 4> : slim_kernel<T, BYTES, GROUPS, 4, 4>;
}

template <class T, bool BYTES>
static auto pick_kernel(const Tiling &tiling, int inputs) {
  return (tiling.rows == 8 ? pick_for_rows<T, BYTES, 1>
                           : pick_for_rows<T, BYTES, 2>)(tiling.features, inputs);
}

void launch_slim(Launcher &launcher, const LinearArgs &a, const Tiling &tiling) {
  bool bytes = dtype_is_8bit(a.weight.type);
  auto pick = a.x.type == DTYPE_F16
                  ? (bytes ? pick_kernel<half, true> : pick_kernel<half, false>)
                  : (bytes ? pick_kernel<bfloat, true> : pick_kernel<bfloat, false>);
  dim3 blocks(ceil_div(a.weight.rows, tiling.features), ceil_div(a.rows, tiling.rows));
  launcher.launch(
      pick(tiling, a.weight.base.inputs),
      {blocks, LINEAR_THREADS, slim_shared_bytes(a.weight, tiling)},
      linear_work("slim", a.weight, a.rows, a.out.type), a,
      {launcher.card->overlaps,
       fetch_interval(*launcher.card, a.weight.base.inputs * dtype_size(a.weight.type), blocks.x)});
}
