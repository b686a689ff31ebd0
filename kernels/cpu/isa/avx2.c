// The kernels for AVX2 with FMA: tiles of 6 x 16 in 12 of the 16 registers.
#include "kernels/cpu/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma")))
#define TABLE KERNELS_AVX2
#define NAME "avx2"
enum { LANES = 8, PANEL_VECTORS = 2, TILE_ROWS = 6 };
#include "kernels/cpu/simd/vector.h"

static bool supported(void) {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

INLINE Vec splat(float value) { return _mm256_set1_ps(value); }
INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Vec larger(Vec a, Vec b) { return _mm256_max_ps(a, b); }
INLINE bool any_lane(Ints mask) { return _mm256_movemask_ps((Vec)mask) != 0; }

INLINE float sum_lanes(Vec v) {
  __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
  __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

enum { GROUP = 4, WEIGHT_OFFSET = 128, PAIRS_SATURATE = true };
typedef int8_t Level;

INLINE Ints load_weights(const char *from) { return (Ints)load(from); }

// In assembly because there is no register left for the ones, and GCC would rather spill a sum.
INLINE Ints dot_levels(Ints sum, Ints weights, Ints levels) {
  static const Ints ONES = {0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001};
  Ints products;
  __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
          : "+x"(sum), "=&x"(products)
          : "x"(weights), "x"(levels), "m"(ONES));
  return sum;
}

INLINE void store_levels(Level *to, Ints levels) {
  __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)levels),
                                   _mm256_extracti128_si256((__m256i)levels, 1));
  _mm_storel_epi64((__m128i *)to, _mm_packs_epi16(shorts, shorts));
}

#include "kernels/cpu/simd/all.h"
#endif
