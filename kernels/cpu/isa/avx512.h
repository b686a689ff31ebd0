// The primitives that AVX-512 has with or without VNNI: tiles of 8 x 32.
#pragma once

#include <immintrin.h>

enum { LANES = 16, PANEL_VECTORS = 2, TILE_ROWS = 8 };
#include "kernels/cpu/simd/vector.h"

static bool has_avx512(void) {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

INLINE Vec splat(float value) { return _mm512_set1_ps(value); }
INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Vec larger(Vec a, Vec b) { return _mm512_max_ps(a, b); }
INLINE bool any_lane(Ints mask) { return _mm512_movepi32_mask((__m512i)mask) != 0; }

INLINE float sum_lanes(Vec v) {
  __m256 eight = _mm512_castps512_ps256(v) + _mm512_extractf32x8_ps(v, 1);
  __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
  __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

enum { GROUP = 4, WEIGHT_OFFSET = 128 };
typedef int8_t Level;

INLINE Ints load_weights(const char *from) { return (Ints)load(from); }

INLINE void store_levels(Level *to, Ints levels) {
  _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)levels));
}

INLINE Vec load_halves(const char *from) {
  return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
}

INLINE Vec load_bytes(const char *from) {
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from)));
}
