// Passes to and from 8 bits, ahead of a product with many rows: either its inputs are rounded to
// the weights' type, or its weights are widened to the inputs'.
#include "kernels/cuda/bytes.cuh"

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

DEVICE uint2 pack_int8(Pack<float, 8> x) {
  auto rounded = [&](int i) { return __float_as_uint(x[i] + 0x1.8p23f); };  // in the low byte
  auto pair = [&](int i) { return __byte_perm(rounded(i), rounded(i + 1), 0x40); };
  return {__byte_perm(pair(0), pair(2), 0x5410), __byte_perm(pair(4), pair(6), 0x5410)};
}

// A warp takes a row.
template <class T>
static __global__ void __launch_bounds__(THREADS)
    quantize_kernel(Stage stage, Rows from, ByteRows to, int rows, int width) {
  stage.begin();
  stage.wait();
  int row = (blockIdx.x * THREADS + threadIdx.x) / 32;
  if (row >= rows) return;
  const T *values = row_of<T>(from, row);
  if (to.rows.type == DTYPE_FP8)
    return for_eights(values, width, [&](int column, Pack<float, 8> x) {
      store_as_fp8(column < width, to, row, column, x);
    });
  float largest = 0;
  for_eights(values, width,
             [&](int, Pack<float, 8> x) { largest = fmaxf(largest, largest_magnitude(x)); });
  float scale = fmaxf(lanes_max(largest) / 127, 1e-30f);
  store_if(threadIdx.x % 32 == 0, to.scales.values + row, scale);
  for_eights(values, width, [&](int column, Pack<float, 8> x) {
    x *= reciprocal(scale);
    store_if(column < width, row_of<char>(to.rows, row) + column, pack_int8(x));
  });
}

void launch_quantize(Launcher &launcher, Rows from, const ByteRows &to, int rows, int width) {
  launcher.launch(from.type == DTYPE_F16 ? quantize_kernel<half> : quantize_kernel<bfloat>,
                  {unsigned(ceil_div(rows, THREADS / 32)), THREADS},
                  {"quantize", 3.0 * rows * width}, from, to, rows, width);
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
    Pack<float, 8> x = unpack_eight<half>(widen_eight<half, FP8>(raw[i]));
    x *= scale;
    if (column + i * SPAN < matrix.stride) store_pack(out + start + i * SPAN, x);
  }
}

template <class T>
static void launch_widen_to(Launcher &launcher, const DeviceMatrix &matrix, bool scaled,
                            void *out) {
  int rows = round_up(matrix.rows, MATRIX_ROW_PADDING);
  launcher.launch(matrix.type == DTYPE_FP8 ? widen_kernel<T, true> : widen_kernel<T, false>,
                  {dim3(rows / (THREADS / 32), ceil_div(matrix.stride, BATCH * SPAN)), THREADS},
                  {"widen", 3.0 * rows * matrix.stride}, matrix, scaled, static_cast<T *>(out));
}

DeviceMatrix launch_widen(Launcher &launcher, DeviceMatrix matrix, bool scaled, void *out) {
  DType type = launcher.card->base.type;
  auto launch = type == DTYPE_F32   ? launch_widen_to<float>
                : type == DTYPE_F16 ? launch_widen_to<half>
                                    : launch_widen_to<bfloat>;
  launch(launcher, matrix, scaled, out);
  return {matrix.base, type, matrix.rows, matrix.stride, out};
}
