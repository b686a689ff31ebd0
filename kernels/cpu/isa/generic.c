// The kernels in plain C vectors, for any processor. Its int8 product has the same form as
// AVX-512 VNNI's, so every machine tests that arithmetic.
#define TARGET
#define TABLE KERNELS_GENERIC
#define NAME "generic"
enum { LANES = 4, PANEL_VECTORS = 2, TILE_ROWS = 4 };
#include "kernels/cpu/simd/vector.h"

static bool supported(void) { return true; }

INLINE Vec splat(float value) { return (Vec){value, value, value, value}; }
INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return a * b + c; }
INLINE float sum_lanes(Vec v) { return (v[0] + v[2]) + (v[1] + v[3]); }
INLINE bool any_lane(Ints mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }

INLINE Vec larger(Vec a, Vec b) {
  Ints first = a > b;
  return (Vec)(((Ints)a & first) | ((Ints)b & ~first));
}

enum { GROUP = 4, WEIGHT_OFFSET = 128, PAIRS_SATURATE = false };
typedef int8_t Level;
typedef int16_t Shorts __attribute__((vector_size(16)));
typedef uint16_t ShortBits __attribute__((vector_size(16)));

INLINE Ints load_weights(const char *from) { return (Ints)load(from); }

INLINE Ints add_halves(Shorts products) {
  return ((Ints)((Bits)products << 16) >> 16) + ((Ints)products >> 16);
}

// An unsigned byte times a signed one fits 16 bits.
INLINE Ints dot_levels(Ints sum, Ints weights, Ints levels) {
  Shorts even = (Shorts)((ShortBits)weights & 255) * ((Shorts)((ShortBits)levels << 8) >> 8);
  Shorts odd = (Shorts)((ShortBits)weights >> 8) * ((Shorts)levels >> 8);
  return (Ints)((Bits)sum + (Bits)(add_halves(even) + add_halves(odd)));
}

INLINE void store_levels(Level *to, Ints levels) {
  for (int i = 0; i < LANES; i++) to[i] = (Level)levels[i];
}

INLINE Vec load_halves(const char *from) {
  float values[LANES];
  dtype_to_floats(DTYPE_F16, from, values, LANES);
  return load(values);
}

INLINE Vec load_bytes(const char *from) {
  const int8_t *bytes = (const int8_t *)from;
  return (Vec){bytes[0], bytes[1], bytes[2], bytes[3]};
}

#include "kernels/cpu/simd/all.h"
