// Vector arithmetic above the primitives: partial vectors, exp and the activations.
// Every function lets a NaN through, since a non-finite logit must be seen.
#pragma once

// The first `count` lanes from memory (all of them if it is LANES or more), the rest `fill`.
INLINE Vec load_part(const float *from, int count, float fill) {
  if (__builtin_expect(count >= LANES, 1)) return load(from);
  float lanes[LANES];
  for (int i = 0; i < LANES; i++) lanes[i] = i < count ? from[i] : fill;
  return load(lanes);
}

INLINE void store_part(float *to, int count, Vec value) {
  if (__builtin_expect(count >= LANES, 1)) {
    store(to, value);
    return;
  }
  float lanes[LANES];
  store(lanes, value);
  for (int i = 0; i < LANES; i++)
    if (i < count) to[i] = lanes[i];
}

INLINE Vec keep_where(Ints mask, Vec value) { return (Vec)((Ints)value & mask); }
INLINE Vec magnitude(Vec value) { return (Vec)((Bits)value & 0x7fffffff); }

INLINE float max_lane(Vec value) {
  float best = value[0];
  UNROLL for (int i = 1; i < LANES; i++) best = value[i] > best ? value[i] : best;
  return best;
}

// Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
static const float ROUNDER = 12582912.0F;

// exp(x) for x <= 0, to about one part in 10^7. Below -80 it is zero, which keeps slow subnormal
// numbers out of what follows.
INLINE Vec exp_negative(Vec x) {
  Vec shifted = multiply_add(x, splat(1.44269504F), splat(ROUNDER)), n = shifted - ROUNDER;
  Vec r = multiply_add(n, splat(2.12194440e-4F), multiply_add(n, splat(-0.693359375F), x));
  Vec sum = multiply_add(r, splat(1.38368462e-3F), splat(8.37481581e-3F));
  sum = multiply_add(sum, r, splat(4.16682256e-2F));
  sum = multiply_add(sum, r, splat(1.66664202e-1F));
  sum = multiply_add(sum, r, splat(4.99999921e-1F));
  sum = multiply_add(sum, r, splat(1));
  sum = multiply_add(sum, r, splat(1));
  Vec power = (Vec)(((Bits)shifted + 127) << 23);
  return keep_where(~(x < -80.0F), sum * power);
}

INLINE Vec choose(Ints mask, Vec yes, Vec no) {
  return (Vec)(((Ints)yes & mask) | ((Ints)no & ~mask));
}

INLINE Vec sigmoid(Vec x) {
  Vec small = exp_negative(-magnitude(x));
  return choose(x < 0.0F, small, splat(1)) / (small + 1.0F);
}

// The normal distribution function, by Abramowitz and Stegun's 7.1.26 (error under 10^-7).
INLINE Vec normal_below(Vec x) {
  Vec t = 1.0F / multiply_add(magnitude(x), splat(0.3275911F * 0.70710678F), splat(1));
  Vec sum = multiply_add(t, splat(1.061405429F), splat(-1.453152027F));
  sum = multiply_add(sum, t, splat(1.421413741F));
  sum = multiply_add(sum, t, splat(-0.284496736F));
  sum = multiply_add(sum, t, splat(0.254829592F));
  Vec tail = sum * t * 0.5F * exp_negative(x * x * -0.5F);
  return choose(x < 0.0F, tail, 1.0F - tail);
}

INLINE Vec activate(Activation activation, Vec x) {
  switch (activation) {
  case ACTIVATION_NONE: break;
  case ACTIVATION_RELU: return larger(splat(0), x);
  case ACTIVATION_GELU: return x * normal_below(x);
  case ACTIVATION_GELU_TANH:
    return x * sigmoid(x * multiply_add(x * x, splat(0.0713548163F), splat(1.59576912F)));
  case ACTIVATION_SILU: return x * sigmoid(x);
  case ACTIVATION_TANH: return multiply_add(sigmoid(x + x), splat(2), splat(-1));
  }
  return x;
}
