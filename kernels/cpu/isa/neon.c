// The kernels for every 64-bit Arm processor. int8 weights are widened and meet 16-bit inputs.
#include "kernels/cpu/kernels.h"

#if defined(__aarch64__)
#define TABLE KERNELS_NEON
#define NAME "neon"
#include "kernels/cpu/isa/neon.h"

static bool supported(void) { return true; }

enum { GROUP = 2, WEIGHT_OFFSET = 0, PAIRS_SATURATE = false };
typedef int16_t Level;

// The four lanes' first weights, then their second ones.
INLINE Ints load_weights(const char *from) {
  const uint8x8_t apart = {0, 2, 4, 6, 1, 3, 5, 7};
  return (Ints)vmovl_s8(vtbl1_s8(vld1_s8((const int8_t *)from), (int8x8_t)apart));
}

// In assembly because GCC, given intrinsics, copies the sums about and spills some.
INLINE Ints dot_levels(Ints sum, Ints weights, Ints levels) {
  __asm__("smlal %0.4s, %1.4h, %2.h[0]\n\tsmlal2 %0.4s, %1.8h, %2.h[1]"
          : "+&w"(sum)
          : "w"(weights), "x"(levels));
  return sum;
}

INLINE void store_levels(Level *to, Ints levels) { vst1_s16(to, vmovn_s32((int32x4_t)levels)); }

#include "kernels/cpu/simd/all.h"
#endif
