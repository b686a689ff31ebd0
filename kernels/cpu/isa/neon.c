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

#define HAS_DOT_QUADS
INLINE Ints dot_quads(Ints sum, const Ints *weights, const int8_t *levels, int count) {
  int16x8_t low = vdupq_n_s16(0), high = low;
  UNROLL for (size_t q = 0; q < (size_t)count; q++) {
    int8x16_t quad = (int8x16_t)splat_word(levels + 4 * q), bytes = (int8x16_t)weights[q];
    low = vmlal_s8(low, vget_low_s8(bytes), vget_low_s8(quad));
    high = vmlal_high_s8(high, bytes, quad);
  }
  return sum + (Ints)vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high));
}

#include "kernels/cpu/simd/all.h"
#endif
