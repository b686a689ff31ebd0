// The kernels for AVX2 with FMA: tiles of 6 x 16 in 12 of the 16 registers.
#include "kernels/cpu/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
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

INLINE Vec load_halves(const char *from) {
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

INLINE Vec load_bytes(const char *from) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from)));
}

#define HAS_DOT_QUADS
INLINE Ints dot_quads(Ints sum, const Ints *weights, const int8_t *levels, int count) {
  __m256i pairs = _mm256_setzero_si256();
  UNROLL for (size_t q = 0; q < (size_t)count; q++) {
    __m256i quad = (__m256i)splat_word(levels + 4 * q);
    pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16((__m256i)weights[q], quad));
    __asm__("" : "+x"(pairs));  // or GCC would make all the products first, and spill the weights
  }
  return sum + (Ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

#include "kernels/cpu/simd/all.h"
#endif
