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

void rotate_head(const Heads *heads, int position, const float *in, float *out) {
  int half = heads->rotation ? heads->rotary_size / 2 : 0;
  for (int i = 0; i < half; i++) {
    const float *angles = heads->rotation + (int64_t)position * heads->rotary_size;
    float cosine = angles[i], sine = angles[half + i], a = in[i], b = in[half + i];
    out[i] = a * cosine - b * sine;
    out[half + i] = b * cosine + a * sine;
  }
  if (out != in) memcpy(out + 2L * half, in + 2L * half, (heads->size - 2L * half) * sizeof *in);
}
