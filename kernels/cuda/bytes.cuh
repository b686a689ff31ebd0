// 8-bit numbers inside kernels: widening weights to 16 bits, and rounding activations to FP8.
#pragma once

#include "kernels/cuda/bytes.h"

// Bytes FIRST and FIRST + 1 of `bytes`, exactly, as a pair of T. Most conversion instructions are
// too slow for streaming weights, so this moves bits and lets arithmetic fix them.
template <class T, bool FP8, int FIRST>
DEVICE unsigned widen_pair(unsigned bytes) {
  constexpr bool HALF = std::is_same_v<T, half>;
  using Pair = std::conditional_t<HALF, half2, __nv_bfloat162>;
#if __CUDA_ARCH__ >= 890
  if (FP8 && HALF)
    return bits_as<unsigned>(__nv_cvt_fp8x2_to_halfraw2(bytes >> 8 * FIRST, __NV_E4M3));
#endif
  if (FP8) {
    unsigned extended;  // each byte, under eight copies of its sign
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(extended) : "r"(bytes), "n"(0x9180 + FIRST * 0x1111));
    unsigned moved = HALF ? extended << 7 & 0xbf80bf80 : extended << 4 & 0x87f087f0;
    return bits_as<unsigned>(bits_as<Pair>(moved) * bits_as<Pair>(HALF ? 0x5c005c00 : 0x7b807b80));
  }
#if __CUDA_ARCH__ >= 1000  // where the slim kernel has no register for the constant
  unsigned spread = __byte_perm(bytes, 0, 0x4140 + FIRST * 0x0101) | (HALF ? 0 : 0x43004300);
#else
  unsigned spread = __byte_perm(bytes, HALF ? 0 : 0x43, 0x4140 + FIRST * 0x0101);
#endif
  if (HALF)  // (1152 + the value) - 1152
    return bits_as<unsigned>(bits_as<Pair>(spread ^ 0x64806480) - bits_as<Pair>(0x64806480));
  // bf16 has room for seven bits: (128 + those) - (128, or 256 if the sign bit is set).
  return bits_as<unsigned>(bits_as<Pair>(spread & 0xff7fff7f) - bits_as<Pair>(spread & 0xff80ff80));
}

template <class T, bool FP8>
DEVICE uint4 widen_eight(uint2 bytes) {
  return {widen_pair<T, FP8, 0>(bytes.x), widen_pair<T, FP8, 2>(bytes.x),
          widen_pair<T, FP8, 0>(bytes.y), widen_pair<T, FP8, 2>(bytes.y)};
}

// A power of two, so that changing from one scale to the next is exact. It brings `largest` into
// [128, 256), under FP8's 448. An infinity makes every value NaN.
DEVICE float fp8_scale(float largest) {
  return __uint_as_float(__float_as_uint(fmaxf(largest, 0x1p-40f)) & 0x7f800000) / 128;
}

DEVICE uint2 pack_fp8(Pack<float, 8> x) {
  auto pair = [&](int i) -> unsigned {
    return __nv_cvt_float2_to_fp8x2({x[i], x[i + 1]}, __NV_SATFINITE, __NV_E4M3);
  };
  return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

// A NaN counts as infinity, so that a scale passes it on.
DEVICE float largest_magnitude(Pack<float, 8> x) {
  float largest = 0;
#pragma unroll
  for (float value : x.values) largest = max_or_nan(largest, fabsf(value));
  return fminf(largest, INFINITY);
}

// Whole warps call this, each lane with the eight values from `column` on, which is a multiple of
// SCALE_GROUP in the first. Lanes that are not `valid` hold zeros or repeat another's values.
DEVICE void store_as_fp8(bool valid, const ByteRows &to, int row, int column, Pack<float, 8> x) {
  float scale = fp8_scale(lanes_max(largest_magnitude(x), SCALE_GROUP / 8));
  x *= reciprocal(scale);
  store_if(valid, row_of<char>(to.rows, row) + column, pack_fp8(x));
  store_if(valid && column % SCALE_GROUP == 0,
           to.scales.values + column / SCALE_GROUP * to.scales.stride + row, scale);
}
