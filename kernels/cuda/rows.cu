// Kernels in which each element stands alone: activation, conversion, moving and pooling.
#include "kernels/cuda/rows.h"

enum { THREADS = 256, SPAN = 4 * THREADS };

// A block takes SPAN columns of a row.
static Grid span_grid(int rows, int width) { return {dim3(rows, ceil_div(width, SPAN)), THREADS}; }

template <class Body>
DEVICE void for_span(int width, Body body) {
  for (int i = blockIdx.y * SPAN + threadIdx.x; i < min(width, int(blockIdx.y + 1) * SPAN);
       i += THREADS)
    body(i);
}

// A thread takes V outputs.
template <class T, class Out, int V>
static __global__ void activate_kernel(Stage stage, Matrix shape, const float *bias,
                                       Activation activation, Rows sums, Rows out) {
  stage.begin();
  stage.wait();
  int i = (blockIdx.y * blockDim.x + threadIdx.x) * V;
  if (i >= shape.outputs) return;
  const T *in = row_of<T>(sums, blockIdx.x);
  Pack<float, V> y = load_pack<V>(in + (i << shape.gated)), partner;
  if (shape.gated) {
    Pack<float, V> halves[2] = {y, load_pack<V>(in + 2 * i + V)};
#pragma unroll
    for (int j = 0; j < V; j++)
      y[j] = halves[2 * j / V][2 * j % V], partner[j] = halves[(2 * j + 1) / V][(2 * j + 1) % V];
  }
  if (bias) y += load_pack<V>(bias + i);
  if (bias && shape.gated) partner += load_pack<V>(bias + shape.outputs + i);
  activate_all(activation, y.values);
#pragma unroll
  for (int j = 0; j < V; j++) y[j] *= shape.gated ? partner[j] : 1;
  store_pack(row_of<Out>(out, blockIdx.x) + i, y);
}

template <class T>
static auto pick_activate(bool wide, bool to_stream) {
  return wide        ? activate_kernel<T, T, 8>
         : to_stream ? activate_kernel<T, float, 1>
                     : activate_kernel<T, T, 1>;
}

void launch_activate(Launcher &launcher, const LinearOp &op, Rows sums, Rows out, int rows) {
  int outputs = op.weight->outputs;
  bool wide = out.type == sums.type &&
              in_packs(8, outputs, {out, {const_cast<float *>(op.bias), 0, DTYPE_F32}});
  auto pick = sums.type == DTYPE_F32   ? pick_activate<float>
              : sums.type == DTYPE_F16 ? pick_activate<half>
                                       : pick_activate<bfloat>;
  double bytes =
      double(rows) * outputs * ((dtype_size(sums.type) << op.weight->gated) + dtype_size(out.type));
  launcher.launch(pick(wide, out.type == DTYPE_F32),
                  {dim3(rows, ceil_div(outputs, wide ? 8 * 128 : 128)), 128}, {"activate", bytes},
                  *op.weight, op.bias, op.activation, sums, out);
}

static __global__ void cap_kernel(Stage stage, CapOp op) {
  stage.begin();
  stage.wait();
  float *row = row_of<float>(op.rows, blockIdx.x);
  for_span(op.width,
           [&](int i) { row[i] = isfinite(row[i]) ? op.cap * tanhf(row[i] / op.cap) : NAN; });
}

void launch_cap(Launcher &launcher, const CapOp &op, int rows) {
  launcher.launch(cap_kernel, span_grid(rows, op.width), {"cap", 8.0 * rows * op.width}, op);
}

static __global__ void convert_kernel(Stage stage, Rows from, Rows to, int width) {
  stage.begin();
  stage.wait();
  for_span(width, [&](int i) {
    store_any(to.data, to.type, blockIdx.x * to.stride + i,
              load_any(from.data, from.type, blockIdx.x * from.stride + i));
  });
}

void launch_convert(Launcher &launcher, Rows from, Rows to, int rows, int width) {
  double bytes = double(rows) * width * (dtype_size(from.type) + dtype_size(to.type));
  launcher.launch(convert_kernel, span_grid(rows, width), {"convert", bytes}, from, to, width);
}

static __global__ void pixels_kernel(Stage stage, PixelsOp op) {
  stage.begin();
  stage.wait();
  int width = op.channels * op.area;
  const uint8_t *in = op.in + size_t(blockIdx.x) * width;
  bool is_patch = op.tokens[blockIdx.x];
  for_span(width, [&](int i) {
    auto of_channel = [&](float a, float b, float c) {
      return i < op.area ? a : i < 2 * op.area ? b : c;
    };
    float value = in[i] * of_channel(op.scale[0], op.scale[1], op.scale[2]) +
                  of_channel(op.shift[0], op.shift[1], op.shift[2]);
    store_any(op.out.data, op.out.type, blockIdx.x * op.out.stride + i, is_patch ? value : 0.0f);
  });
}

void launch_pixels(Launcher &launcher, const PixelsOp &op, int rows) {
  int width = op.channels * op.area;
  double bytes = double(rows) * width * (1 + dtype_size(op.out.type));
  launcher.launch(pixels_kernel, span_grid(rows, width), {"pixels", bytes}, op);
}

// Strides and width count Units here.
template <class Unit>
static __global__ void move_kernel(Stage stage, MoveOp op) {
  stage.begin();
  stage.wait();
  int from = op.from_index ? op.from_index[blockIdx.x] : blockIdx.x;
  int to = op.to_index ? op.to_index[blockIdx.x] : blockIdx.x;
  if (from < 0 || to < 0) return;
  for_span(op.width, [&](int i) {
    row_of<Unit>(op.to, to)[i] = row_of<Unit>(op.from, from)[op.columns ? op.columns[i] : i];
  });
}

void launch_move(Launcher &launcher, const MoveOp &op, int rows) {
  int64_t size = dtype_size(op.from.type);
  bool aligned = (uintptr_t(op.from.data) | uintptr_t(op.to.data) |
                  (op.from.stride | op.to.stride | op.width) * size) %
                     16 ==
                 0;
  int64_t unit = aligned && !op.columns ? 16 : size;
  MoveOp units = op;
  units.from.stride = op.from.stride * size / unit;
  units.to.stride = op.to.stride * size / unit;
  units.width = op.width * size / unit;
  auto kernel = unit == 16  ? move_kernel<uint4>
                : unit == 4 ? move_kernel<uint32_t>
                            : move_kernel<uint16_t>;
  launcher.launch(kernel, span_grid(rows, units.width), {"move", 2.0 * rows * op.width * size},
                  units);
}

// A block takes 32 columns of a sequence, and its warps split the rows.
static __global__ void pool_kernel(Stage stage, PoolOp op) {
  constexpr int WARPS = THREADS / 32;
  __shared__ float partial[WARPS][32];
  stage.begin();
  stage.wait();
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32, column = blockIdx.y * 32 + lane;
  int first = op.starts[blockIdx.x], count = op.starts[blockIdx.x + 1] - first;
  if (op.pooling == POOL_LAST) first += max(count - 1, 0);
  if (op.pooling == POOL_FIRST || op.pooling == POOL_LAST) count = min(count, 1);
  bool largest = op.pooling == POOL_MAX;
  auto combine = [&](float a, float b) { return !largest ? a + b : a > b || isnan(a) ? a : b; };
  float value = largest ? -INFINITY : 0;
#pragma unroll 8
  for (int row = warp; row < count; row += WARPS)
    value = combine(value, row_of<float>(op.in, first + row)[min(column, op.width - 1)]);
  partial[warp][lane] = value;
  __syncthreads();
  if (warp > 0 || column >= op.width) return;
  for (int other = 1; other < WARPS; other++) value = combine(value, partial[other][lane]);
  row_of<float>(op.out, blockIdx.x)[column] = count == 0 ? 0 : largest ? value : value / count;
}

void launch_pool(Launcher &launcher, const PoolOp &op, Extent extent) {
  double rows =
      op.pooling == POOL_FIRST || op.pooling == POOL_LAST ? extent.sequences : extent.rows;
  launcher.launch(pool_kernel, {dim3(extent.sequences, ceil_div(op.width, 32)), THREADS},
                  {"pool", 4 * rows * op.width}, op);
}
