#include <algorithm>

#include "kernels/cuda/bytes.cuh"
#include "kernels/cuda/weights.cuh"
#include "kernels/cuda/widen.h"

enum { THREADS = 256, SPAN = 32 * 8, BATCH = 4 };
// Narrower slabs of an 8B model's matrices would have too few tiles to fill a card.
enum { SLAB_BYTES = 128 << 20, SLAB_UNIT = 2 * WIDE_TILE };

// A warp takes BATCH spans of a row, and loads them ahead of the wait.
template <class T, bool FP8>
static __global__ void __launch_bounds__(THREADS)
    widen_kernel(Stage stage, DeviceMatrix matrix, int first_row, bool scaled, T *out) {
  stage.begin();
  int row = (blockIdx.x * THREADS + threadIdx.x) / 32,
      column = blockIdx.y * BATCH * SPAN + threadIdx.x % 32 * 8;
  const char *from =
      static_cast<char *>(matrix.data) + int64_t(first_row + row) * matrix.stride + column;
  float scale = scaled ? matrix.scales[first_row + row] : 1;
  uint2 raw[BATCH] = {};
#pragma unroll
  for (int i = 0; i < BATCH; i++)
    load_if(column + i * SPAN < matrix.stride, raw[i], from + i * SPAN);
  stage.wait();
  out += int64_t(row) * matrix.stride + column;
#pragma unroll
  for (int i = 0; i < BATCH; i++) {
    Pack<float, 8> x = unpack_eight<half>(widen_eight<half, FP8>(raw[i]));
    x *= scale;
    if (column + i * SPAN < matrix.stride) store_pack(out + i * SPAN, x);
  }
}

// A block takes BATCH bricks of a strip. The type is a constant only to save instructions.
template <class T, DType LEVELS>
static __global__ void __launch_bounds__(THREADS, 4)
    widen_bricks_kernel(Stage stage, DeviceMatrix matrix, int first_row, bool, T *out) {
  static_assert(8 * THREADS == BRICK_ROWS * BRICK_INPUTS);
  stage.begin();
  matrix.type = LEVELS;
  int row = blockIdx.x * BRICK_ROWS + threadIdx.x / 8, first = blockIdx.y * BATCH * BRICK_INPUTS,
      own = threadIdx.x % 8 * 8;
  Pack<float, 8> x[BATCH];
#pragma unroll
  for (int i = 0; i < BATCH; i++)
    x[i] = brick_weights<8>(matrix, first_row + row,
                            min(first + i * BRICK_INPUTS, matrix.stride - BRICK_INPUTS) | own);
  stage.wait();
  out += int64_t(row) * matrix.stride + first + own;
#pragma unroll
  for (int i = 0; i < BATCH; i++)
    if (first + i * BRICK_INPUTS < matrix.stride) store_pack(out + i * BRICK_INPUTS, x[i]);
}

template <class T>
static void launch_widen_to(Launcher &launcher, const DeviceMatrix &w, int first, int rows,
                            bool scaled, void *out) {
  bool bricks = w.bricks.bytes, fp8 = w.type == DTYPE_FP8;
  auto kernel = !bricks              ? (fp8 ? widen_kernel<T, true> : widen_kernel<T, false>)
                : w.type == DTYPE_I4 ? widen_bricks_kernel<T, DTYPE_I4>
                : fp8                ? widen_bricks_kernel<T, DTYPE_FP8>
                                     : widen_bricks_kernel<T, DTYPE_I8>;
  dim3 blocks(rows / (bricks ? int(BRICK_ROWS) : THREADS / 32),
              ceil_div(w.stride, BATCH * (bricks ? int(BRICK_INPUTS) : SPAN)));
  launcher.launch(kernel, {blocks, THREADS},
                  {"widen", (matrix_bytes(w) / w.rows + sizeof(T) * w.stride) * rows}, w, first,
                  scaled, static_cast<T *>(out));
}

// Rows [first, end), and the padding after them. The scale of an 8-bit row is multiplied in only if
// `scaled`; if not, such a row stays exact.
static void launch_widen(Launcher &launcher, const DeviceMatrix &w, int first, int end, bool scaled,
                         void *out) {
  DType type = launcher.card->base.type;
  auto launch = type == DTYPE_F32   ? launch_widen_to<float>
                : type == DTYPE_F16 ? launch_widen_to<half>
                                    : launch_widen_to<bfloat>;
  launch(launcher, w, first, round_up(end - first, MATRIX_ROW_PADDING), scaled, out);
}

static size_t row_bytes(const Card &card, const DeviceMatrix &w) {
  return w.stride * dtype_size(card.base.type);
}

// Slabs are about equal.
static int slab_rows(const Card &card, const DeviceMatrix &w) {
  int most = std::max<int>(SLAB_BYTES / row_bytes(card, w) / SLAB_UNIT, 1) * SLAB_UNIT;
  return round_up(ceil_div(w.rows, ceil_div(w.rows, most)), SLAB_UNIT);
}

size_t widened_bytes(const Card &card, const DeviceMatrix &w) {
  return std::min(slab_rows(card, w), round_up(w.rows, MATRIX_ROW_PADDING)) * row_bytes(card, w);
}

void launch_wide_widened(Launcher &launcher, LinearArgs a, Tiling tiling, void *scratch) {
  const Card &card = *launcher.card;
  DeviceMatrix w = a.weight;
  int end = tiling.last_feature ? tiling.last_feature : w.rows, slab = slab_rows(card, w);
  for (int first = tiling.first_feature; first < end; first += slab) {
    tiling.first_feature = first, tiling.last_feature = std::min(first + slab, end);
    launch_widen(launcher, w, first, tiling.last_feature, false, scratch);
    // The product sees a whole matrix, of which it reads only this slab.
    a.weight = {w.base, card.base.type, w.rows, w.stride,
                reinterpret_cast<void *>(uintptr_t(scratch) - first * row_bytes(card, w))};
    launch_wide(launcher, a, tiling);
  }
}

void multiply_widened(Launcher &launcher, BlasProduct whole, const DeviceMatrix &w, void *scratch) {
  int slab = slab_rows(*launcher.card, w);
  whole.weight = {scratch, w.stride, whole.x.type};
  for (int first = 0; first < whole.outputs; first += slab) {
    BlasProduct part = whole;
    size_t skipped = first * dtype_size(whole.out.type);
    part.outputs = std::min(slab, whole.outputs - first);
    part.out.data = static_cast<char *>(whole.out.data) + skipped;
    if (whole.bias) part.bias = static_cast<const char *>(whole.bias) + skipped;
    launch_widen(launcher, w, first, first + part.outputs, true, scratch);
    DeviceMatrix widened = {w.base, whole.x.type, part.outputs, w.stride};
    widened.base.outputs = part.outputs;
    launcher.multiply(part, linear_work("cuBLASLt", widened, whole.rows, whole.out.type));
  }
}
