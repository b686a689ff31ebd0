// The kernels for AVX-512 with VNNI, whose one instruction multiplies four unsigned bytes by four
// signed ones in each lane. The weights are the unsigned side.
#include "kernels/cpu/kernels.h"

#if defined(__x86_64__)
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma")))
#define TABLE KERNELS_AVX512_VNNI
#define NAME "avx512-vnni"
#include "kernels/cpu/isa/avx512.h"

static bool supported(void) { return has_avx512() && __builtin_cpu_supports("avx512vnni"); }

enum { PAIRS_SATURATE = false };

// In assembly because GCC, given the intrinsic, copies every sum before and after it.
INLINE Ints dot_levels(Ints sum, Ints weights, Ints levels) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(levels));
  return sum;
}

#include "kernels/cpu/simd/all.h"
#endif
