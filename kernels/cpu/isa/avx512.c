// The kernels for AVX-512 without VNNI.
#include "kernels/cpu/kernels.h"

#if defined(__x86_64__)
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma")))
#define TABLE KERNELS_AVX512
#define NAME "avx512"
#include "kernels/cpu/isa/avx512.h"

static bool supported(void) { return has_avx512(); }

enum { PAIRS_SATURATE = true };

INLINE Ints dot_levels(Ints sum, Ints weights, Ints levels) {
  __m512i pairs = _mm512_maddubs_epi16((__m512i)weights, (__m512i)levels);
  __m512i products = _mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
  // In assembly so that GCC does not regroup the sums and spill them.
  __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(products));
  return sum;
}

#define HAS_DOT_QUADS
INLINE Ints dot_quads(Ints sum, const Ints *weights, const int8_t *levels, int count) {
  __m512i pairs = _mm512_setzero_si512();
  UNROLL for (size_t q = 0; q < (size_t)count; q++) {
    __m512i quad = (__m512i)splat_word(levels + 4 * q);
    pairs = _mm512_add_epi16(pairs, _mm512_maddubs_epi16((__m512i)weights[q], quad));
  }
  return sum + (Ints)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
}

#include "kernels/cpu/simd/all.h"
#endif
