// Reading single weights of a matrix in any layout, for kernels that are not products.
#pragma once

#include "kernels/cuda/card.h"
#include "kernels/cuda/device.cuh"

// COUNT neighbouring weights in bricks, from a `column` that is a multiple of COUNT.
template <int COUNT>
DEVICE Pack<float, COUNT> brick_weights(const DeviceMatrix &matrix, int64_t row, int column) {
  const Bricks &bricks = matrix.bricks;
  const char *brick =
      static_cast<const char *>(matrix.data) +
      (row / BRICK_ROWS * (matrix.stride / BRICK_INPUTS) + column / BRICK_INPUTS) * bricks.bytes;
  int place = unsigned(row) % BRICK_ROWS, input = unsigned(column) % BRICK_INPUTS,
      index = brick_scale(bricks.shift, place, input);
  bool nibbles = matrix.type == DTYPE_I4;
  const char *scales = brick + bricks.scales_start;
  float scale = bricks.half ? float(reinterpret_cast<const half *>(scales)[index])
                            : reinterpret_cast<const float *>(scales)[index];
  float offset = bricks.offsets_start
                     ? reinterpret_cast<const float *>(brick + bricks.offsets_start)[index]
                 : nibbles ? -8 * scale
                           : 0;
  auto words = reinterpret_cast<const unsigned *>(brick) + brick_word(nibbles, place, input);
  int bit = brick_bit(nibbles, place, input);
  Pack<float, COUNT> weights;
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    unsigned bits = words[brick_word(true, 0, i)] >> (bit + brick_bit(nibbles, 0, i));
    // The sum with 2^23 is quicker than a conversion.
    float level = matrix.type == DTYPE_FP8 ? float(bits_as<fp8>(uint8_t(bits)))
                  : nibbles                ? __uint_as_float(0x4b000000 | (bits & 15)) - 0x1p23f
                            : __uint_as_float(0x4b000080 ^ (bits & 255)) - (0x1p23f + 128);
    weights[i] = fmaf(level, scale, offset);
  }
  return weights;
}

// Without the scale of an 8-bit row, which is in `scales`.
DEVICE float weight_at(const DeviceMatrix &matrix, int64_t row, int column) {
  return matrix.bricks.bytes ? brick_weights<1>(matrix, row, column)[0]
                             : load_any(matrix.data, matrix.type, row * matrix.stride + column);
}
