// Vector types for the including file, which has defined LANES, and TARGET as its function
// attribute. It goes on to define the few primitives that C's operators lack:
//   splat, multiply_add, larger (its second argument if that is NaN), sum_lanes (the upper half
//   onto the lower, and so on), any_lane, and for int8: Level, load_weights, dot_levels,
//   store_levels.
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
