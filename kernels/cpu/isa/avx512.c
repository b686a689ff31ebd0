// The kernels for AVX-512 without VNNI. As on AVX2, int8 weights meet 16-bit inputs.
#include "kernels/cpu/kernels.h"

#if defined(__x86_64__)
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma")))
#define TABLE KERNELS_AVX512
#define NAME "avx512"
#include "kernels/cpu/isa/avx512.h"

static bool supported(void) { return has_avx512(); }

enum { GROUP = 2, WEIGHT_OFFSET = 0 };
typedef int16_t Level;

INLINE Ints load_weights(const char *from) {
  return (Ints)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)from));
}

INLINE Ints dot_levels(Ints sum, Ints weights, Ints levels) {
  return sum + (Ints)_mm512_madd_epi16((__m512i)weights, (__m512i)levels);
}

INLINE void store_levels(Level *to, Ints levels) {
  _mm256_storeu_si256((__m256i *)to, _mm512_cvtepi32_epi16((__m512i)levels));
}

#include "kernels/cpu/simd/all.h"
#endif
