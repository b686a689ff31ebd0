// Picks the instruction set at run time.
#include "kernels/cpu/kernels.h"

#include <string.h>

static const Kernels *const BEST_FIRST[] = {
#if defined(__x86_64__)
    &KERNELS_AVX512_VNNI,
    &KERNELS_AVX512,
    &KERNELS_AVX2,
#elif defined(__aarch64__)
    &KERNELS_NEON_DOT,
    &KERNELS_NEON,
#endif
    &KERNELS_GENERIC,
};

const Kernels *kernels_find(const char *name) {
  for (size_t i = 0; i < sizeof BEST_FIRST / sizeof(const Kernels *); i++) {
    const Kernels *kernels = BEST_FIRST[i];
    if ((!name || strcmp(name, kernels->name) == 0) && kernels->supported()) return kernels;
  }
  return NULL;
}
