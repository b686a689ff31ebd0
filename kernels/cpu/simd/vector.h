// Vector types for the including file, which has defined LANES, and TARGET as its function
// attribute. It goes on to define the few primitives that C's operators lack:
//   splat, multiply_add, larger (its second argument if that is NaN), sum_lanes (the upper half
//   onto the lower, and so on), any_lane, and for int8: Level, load_weights, dot_levels,
//   store_levels,
//   and for grouped weights: load_halves, load_bytes and, if it can better the plain one,
//   dot_quads.
#pragma once

#include <math.h>
#include <string.h>

#include "kernels/cpu/heads.h"
#include "kernels/cpu/layout.h"

#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLL _Pragma("GCC unroll 16")

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef uint64_t Pairs __attribute__((vector_size(4 * LANES)));
typedef float UnalignedVec __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

INLINE Vec load(const void *from) { return *(const UnalignedVec *)from; }
INLINE void store(void *to, Vec value) { *(UnalignedVec *)to = value; }

// Four bytes in every lane. As a float, they are loaded straight into a vector register.
INLINE Vec splat(float value);
INLINE Vec splat_word(const void *from) {
  float word;
  memcpy(&word, from, sizeof word);
  return splat(word);
}
