// Passes between 8 and 16 bits, ahead of a product with many rows: either its inputs are rounded to
// the weights' type, or its weights are widened to the inputs'.
#include "kernels/cuda/bytes.cuh"
#include "kernels/cuda/linear.h"

enum { THREADS = 256, SPAN = 32 * 8, BATCH = 4 };

// Calls body(column, values) for each eight of a row's values, in whole warps. Past the end of the
// row they are zeros.
template <class T, class Body>
DEVICE void for_eights(const T *row, int width, Body body) {
  for (int first = 0; first < width; first += BATCH * SPAN) {
    int column = first + threadIdx.x % 32 * 8;
    uint4 raw[BATCH] = {};
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      load_if(column + i * SPAN < width, raw[i], row + column + i * SPAN);
#pragma unroll
    for (int i = 0; i < BATCH; i++) body(column + i * SPAN, unpack_eight<T>(raw[i]));
  }
}

// A NaN counts as infinity, so that the scale passes it on.
DEVICE float largest_magnitude(Pack<float, 8> x) {
  float largest = 0;
#pragma unroll
  for (float value : x.values) largest = max_or_nan(largest, fabsf(value));
  return fminf(largest, INFINITY);
}

DEVICE unsigned pack_int8(float a, float b, float c, float d) {
  auto rounded = [](float x) { return __float_as_uint(x + 0x1.8p23f); };  // in the low byte
  return __byte_perm(__byte_perm(rounded(a), rounded(b), 0x40),
                     __byte_perm(rounded(c), rounded(d), 0x40), 0x5410);
}

// A warp takes a row.
template <class T, bool FP8>
static __global__ void __launch_bounds__(THREADS)
    quantize_kernel(Stage stage, Rows from, Rows to, Scales scales, int rows, int width) {
  stage.begin();
  stage.wait();
  int row = (blockIdx.x * THREADS + threadIdx.x) / 32;
  if (row >= rows) return;
  float scale = 0;
  if (!FP8) {
    for_eights(row_of<T>(from, row), width,
               [&](int, Pack<float, 8> x) { scale = fmaxf(scale, largest_magnitude(x)); });
    scale = fmaxf(lanes_max(scale) / 127, 1e-30f);
    if (threadIdx.x % 32 == 0) scales.values[row] = scale;
  }
  for_eights(row_of<T>(from, row), width, [&](int column, Pack<float, 8> x) {
    if (FP8) scale = fp8_scale(lanes_max(largest_magnitude(x), SCALE_GROUP / 8));
    if (column >= width) return;
    if (FP8 && column % SCALE_GROUP == 0)
      scales.values[column / SCALE_GROUP * scales.stride + row] = scale;
    float inverse = reciprocal(scale);
#pragma unroll
    for (float &value : x.values) value *= inverse;
    auto pack = FP8 ? pack_fp8 : pack_int8;
    *reinterpret_cast<uint2 *>(row_of<char>(to, row) + column) = {pack(x[0], x[1], x[2], x[3]),
                                                                  pack(x[4], x[5], x[6], x[7])};
  });
}

void launch_quantize(Launcher &launcher, Rows from, Rows to, Scales scales, int rows, int width) {
  bool fp8 = to.type == DTYPE_FP8;
  auto kernel = from.type == DTYPE_F16
                    ? (fp8 ? quantize_kernel<half, true> : quantize_kernel<half, false>)
                    : (fp8 ? quantize_kernel<bfloat, true> : quantize_kernel<bfloat, false>);
  launcher.launch(kernel, {unsigned(ceil_div(rows, THREADS / 32)), THREADS},
                  {"quantize", 3.0 * rows * width}, from, to, scales, rows, width);
}

// A warp takes BATCH spans of a row, and loads them ahead of the wait.
template <class T, bool FP8>
static __global__ void __launch_bounds__(THREADS)
    widen_kernel(Stage stage, DeviceMatrix matrix, bool scaled, T *out) {
  stage.begin();
  int row = (blockIdx.x * THREADS + threadIdx.x) / 32,
      column = blockIdx.y * BATCH * SPAN + threadIdx.x % 32 * 8;
  int64_t start = int64_t(row) * matrix.stride + column;
  float scale = scaled ? matrix.scales[row] : 1;
  uint2 raw[BATCH] = {};
#pragma unroll
  for (int i = 0; i < BATCH; i++)
    load_if(column + i * SPAN < matrix.stride, raw[i],
            static_cast<char *>(matrix.data) + start + i * SPAN);
  stage.wait();
#pragma unroll
  for (int i = 0; i < BATCH; i++) {
    Pack<float, 8> x = unpack_eight<T>(widen_eight<T, FP8>(raw[i]));
#pragma unroll
    for (float &value : x.values) value *= scale;
    store_if(column + i * SPAN < matrix.stride, out + start + i * SPAN, pack_eight<T>(x));
  }
}

template <class T>
static void launch_widen_to(Launcher &launcher, const DeviceMatrix &matrix, bool scaled, void *out) {
  int rows = round_up(matrix.rows, MATRIX_ROW_PADDING);
  launcher.launch(matrix.type == DTYPE_FP8 ? widen_kernel<T, true> : widen_kernel<T, false>,
                  {dim3(rows / (THREADS / 32), ceil_div(matrix.stride, BATCH * SPAN)), THREADS}, {"widen", 3.0 * rows * matrix.stride},
                  matrix, scaled, static_cast<T *>(out));
}

DeviceMatrix launch_widen(Launcher &launcher, DeviceMatrix matrix, bool scaled, void *out) {
  DType type = launcher.card->base.type;
  (type == DTYPE_F16 ? launch_widen_to<half> : launch_widen_to<bfloat>)(launcher, matrix, scaled,
                                                                        out);
  return {matrix.base, type, matrix.rows, matrix.stride, out};
}
