// A pass that rounds the inputs of a product with many rows to the 8-bit type of its weights.
#include "kernels/cuda/bytes.cuh"

enum { THREADS = 256, SPAN = 32 * 8, BATCH = 4 };

// Calls body(column, values) for each eight of a row's values, in whole warps. Past the end of the
// row they are zeros.
template <class T, class Body>
DEVICE void for_eights(const T *row, int width, Body body) {
  for (int first = blockIdx.y * BATCH * SPAN; first < width; first += gridDim.y * BATCH * SPAN) {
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

// A warp takes a row; in FP8, whose scales are of groups, only BATCH spans of it.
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
  int pieces = to.rows.type == DTYPE_FP8 ? ceil_div(width, BATCH * SPAN) : 1;
  launcher.launch(from.type == DTYPE_F16 ? quantize_kernel<half> : quantize_kernel<bfloat>,
                  {dim3(ceil_div(rows, THREADS / 32), pieces), THREADS},
                  {"quantize", 3.0 * rows * width}, from, to, rows, width);
}
