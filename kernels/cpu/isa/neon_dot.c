// The kernels for Arm processors with the dot product of four signed bytes in each lane.
#include "kernels/cpu/kernels.h"

#if defined(__aarch64__)
#include <sys/auxv.h>

#define TABLE KERNELS_NEON_DOT
#define NAME "neon-dot"
#include "kernels/cpu/isa/neon.h"

static bool supported(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

enum { GROUP = 4, WEIGHT_OFFSET = 0, PAIRS_SATURATE = false };
typedef int8_t Level;

INLINE Ints load_weights(const char *from) { return (Ints)load(from); }

// In assembly because GCC and Clang name this target differently, and older ones hide the
// intrinsic.
INLINE Ints dot_levels(Ints sum, Ints weights, Ints levels) {
  __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
          : "+w"(sum)
          : "w"(weights), "w"(levels));
  return sum;
}

INLINE void store_levels(Level *to, Ints levels) {
  int16x4_t shorts = vmovn_s32((int32x4_t)levels);
  int8x8_t bytes = vmovn_s16(vcombine_s16(shorts, shorts));
  memcpy(to, &bytes, LANES);
}

#include "kernels/cpu/simd/all.h"
#endif
