// The kernels that write a row of the stream, and with it what the next product reads: embedding,
// and residual + norm. A block takes a row, which stays in shared memory between the two halves.
// Each thread comes back only to its own columns, so the reductions are the only barriers.
#include "kernels/cuda/rows.h"
#include "kernels/search.h"

enum { THREADS = 256, BATCH = 4 };

extern __shared__ float values[];

// Stores value(i) for each of the thread's columns. Loads go in batches, since the compiler cannot
// move one past a store.
template <class Load, class Store>
DEVICE void for_columns(int width, Load load, Store store) {
#pragma unroll 1
  for (int first = threadIdx.x; first < width; first += BATCH * THREADS) {
    float batch[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      batch[i] = first + i * THREADS < width ? load(first + i * THREADS) : 0;
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      if (first + i * THREADS < width) store(first + i * THREADS, batch[i]);
  }
}

// The mean and 1 / deviation, in two passes for fp32's sake.
DEVICE float2 row_moments(const Norm &norm, int width) {
  float sum = 0, squares = 0;
  if (norm.kind == NORM_NONE) return {0, 1};
  for (int i = threadIdx.x; i < width; i += THREADS) sum += values[i];
  float mean = norm.kind == NORM_LAYER ? block_sum(sum) / width : 0;
  for (int i = threadIdx.x; i < width; i += THREADS)
    squares += (values[i] - mean) * (values[i] - mean);
  return {mean, 1 / sqrtf(block_sum(squares) / width + norm.epsilon)};
}

DEVICE float normalize(const Norm &norm, float2 moments, int i) {
  if (norm.kind == NORM_NONE) return values[i];
  return (values[i] - moments.x) * moments.y * norm.scale[i] + (norm.bias ? norm.bias[i] : 0);
}

DEVICE void write_shadow(const ShadowRequest &s, int64_t row, int width) {
  bool normed = s.norm.kind != NORM_NONE;
  if (s.rows.data) {
    float2 moments = s.normalized ? row_moments(s.norm, width) : float2{};
    for_columns(
        width,
        [&](int i) {
          return s.normalized || !normed ? normalize(s.norm, moments, i)
                                         : values[i] * s.norm.scale[i];
        },
        [&](int i, float value) {
          store_any(s.rows.data, s.rows.type, row * s.rows.stride + i, value);
        });
  }
  if (!s.moments) return;
  float2 sums = {};
  for (int i = threadIdx.x; i < width; i += THREADS)
    sums.x += values[i], sums.y += values[i] * values[i];
  sums = across_warps(float2{lanes_sum(sums.x), lanes_sum(sums.y)}, float2{});
  sums = {lanes_sum(sums.x, THREADS / 32), lanes_sum(sums.y, THREADS / 32)};
  if (threadIdx.x == 0) s.moments[row] = sums;
}

template <class Weight>
static __global__ void __launch_bounds__(THREADS)
    embed_kernel(Stage stage, const __grid_constant__ EmbedOp op,
                 const __grid_constant__ DeviceMatrix table,
                 const __grid_constant__ ShadowRequest shadow) {
  stage.begin();
  stage.wait();
  int width = table.base.inputs, state = op.map.slots ? state_row(op.map, blockIdx.x) : blockIdx.x;
  int token = op.tokens[max(state, 0)],
      position = op.positions[max(state, 0)] - (op.map.slots != nullptr);
  bool idle = state < 0 || position < 0;
  if (idle) token = position = 0;
  int64_t position_row = token == op.pad_token ? token : position + op.position_offset;
  const Weight *weights = static_cast<const Weight *>(table.data) + int64_t(token) * table.stride;
  float scale = table.scales ? table.scales[token] : 1, *out = row_of<float>(op.out, blockIdx.x);
  for_columns(
      width,
      [&](int i) {
        float place = op.position_table ? op.position_table[position_row * width + i] : 0;
        return float(weights[i]) * scale * op.scale + place + (op.bias ? op.bias[i] : 0);
      },
      [&](int i, float value) { out[i] = values[i] = idle ? 0 : value; });
  write_shadow(shadow, blockIdx.x, width);
}

static __global__ void __launch_bounds__(THREADS)
    stream_update_kernel(Stage stage, const __grid_constant__ StreamUpdate u,
                         const __grid_constant__ ShadowRequest shadow) {
  stage.begin();
  stage.wait();
  const float *in = row_of<float>(u.in, blockIdx.x), *addend = row_of<float>(u.addend, blockIdx.x);
  float *out = row_of<float>(u.stream, blockIdx.x);
  for_columns(
      u.width, [&](int i) { return in[i]; }, [&](int i, float value) { values[i] = value; });
  if (u.stream.data) {
    float2 moments = row_moments(u.norm, u.width);
    for_columns(
        u.width, [&](int i) { return (u.addend.data ? addend[i] : 0) + (u.bias ? u.bias[i] : 0); },
        [&](int i, float value) {
          out[i] = values[i] = normalize(u.norm, moments, i) + activate(u.activation, value);
        });
  }
  write_shadow(shadow, blockIdx.x, u.width);
}

static Grid row_grid(int rows, int width) {
  return {unsigned(rows), THREADS, width * int(sizeof(float))};
}

void launch_embed(Launcher &launcher, const EmbedOp &op, const ShadowRequest &shadow, int rows) {
  const DeviceMatrix &table = device_matrix(op.table);
  auto kernel = table.type == DTYPE_F32    ? embed_kernel<float>
                : table.type == DTYPE_F16  ? embed_kernel<half>
                : table.type == DTYPE_BF16 ? embed_kernel<bfloat>
                : table.type == DTYPE_I8   ? embed_kernel<int8_t>
                                           : embed_kernel<__nv_fp8_e4m3>;
  launcher.launch(kernel, row_grid(rows, table.base.inputs),
                  {"embed", 8.0 * rows * table.base.inputs}, op, table, shadow);
}

void launch_stream_update(Launcher &launcher, const StreamUpdate &update,
                          const ShadowRequest &shadow, int rows) {
  int bytes = 4 + (update.addend.data ? 4 : 0) + (update.stream.data ? 4 : 0) +
              dtype_size(shadow.rows.type);
  launcher.launch(stream_update_kernel, row_grid(rows, update.width),
                  {"norm", double(bytes) * rows * update.width}, update, shadow);
}
