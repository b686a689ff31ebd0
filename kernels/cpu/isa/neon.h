// The floating-point primitives of NEON, with or without the dot product: tiles of 5 x 16.
#pragma once

#include <arm_neon.h>

#define TARGET
enum { LANES = 4, PANEL_VECTORS = 4, TILE_ROWS = 5 };
#include "kernels/cpu/simd/vector.h"

INLINE Vec splat(float value) { return vdupq_n_f32(value); }
INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
INLINE Vec larger(Vec a, Vec b) { return vmaxq_f32(a, b); }
INLINE float sum_lanes(Vec v) { return (v[0] + v[2]) + (v[1] + v[3]); }
INLINE bool any_lane(Ints mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }

INLINE Vec load_halves(const char *from) {
  return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8((const uint8_t *)from)));
}

INLINE Vec load_bytes(const char *from) {
  int8x8_t bytes = vget_low_s8((int8x16_t)splat_word(from));
  return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))));
}
