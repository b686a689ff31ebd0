// Passes over one row: norms, and the pieces of the vocabulary sweep.
#pragma once

INLINE float row_mean(const float *in, int width) {
  Vec sum = splat(0);
  for (int i = 0; i < width; i += LANES) sum += load_part(in + i, width - i, 0);
  return sum_lanes(sum) / (float)width;
}

static TARGET void normalize(const Norm *norm, const float *in, float *out, int width) {
  if (norm->kind == NORM_NONE) {
    memmove(out, in, width * sizeof *in);
    return;
  }
  float mean = norm->kind == NORM_LAYER ? row_mean(in, width) : 0;
  Vec squares = splat(0);
  for (int i = 0; i < width; i += LANES) {
    Vec centred = load_part(in + i, width - i, mean) - mean;
    squares = multiply_add(centred, centred, squares);
  }
  float factor = 1 / sqrtf(sum_lanes(squares) / (float)width + norm->epsilon);
  const float *scale = norm->scale, *bias = norm->bias;
  for (int i = 0; i < width; i += LANES) {
    int left = width - i;
    Vec value = (load_part(in + i, left, 0) - mean) * factor * load_part(scale + i, left, 0);
    store_part(out + i, left, bias ? value + load_part(bias + i, left, 0) : value);
  }
}

static TARGET float finite_max(const float *values, int count) {
  // x - x is zero, with no bit set, unless x is infinite or NaN.
  Vec best = splat(values[0]), other = best;
  Ints spoilt = {0};
  int i = 0;
  for (; i + 2 * LANES <= count; i += 2 * LANES) {
    Vec a = load(values + i), b = load(values + i + LANES);
    best = larger(best, a);
    other = larger(other, b);
    spoilt |= (Ints)(a - a) | (Ints)(b - b);  // NOLINT(misc-redundant-expression)
  }
  float result = max_lane(larger(best, other));
  for (; i < count; i++) {
    if (!isfinite(values[i])) return NAN;
    result = values[i] > result ? values[i] : result;
  }
  return any_lane(spoilt != 0) ? NAN : result;
}

static TARGET float sum_exp(const float *values, int count, float shift, float factor) {
  // Short fp32 runs, added up in double: a long one would swallow the many tiny terms.
  enum { RUN = 32 * LANES };
  double total = 0;
  for (int first = 0; first < count; first += RUN) {
    Vec sum = splat(0);
    for (int i = first; i < least(first + RUN, count); i += LANES)
      sum += exp_negative((load_part(values + i, count - i, -INFINITY) - shift) * factor);
    total += sum_lanes(sum);
  }
  return (float)total;
}

static TARGET int find_above(const float *values, int first, int count, float bar) {
  int i = first;
  while (i + 2 * LANES <= count &&
         !any_lane((load(values + i) > bar) | (load(values + i + LANES) > bar)))
    i += 2 * LANES;
  while (i < count && !(values[i] > bar)) i++;
  return i;
}

static TARGET float spin_arithmetic(int rounds, float seed) {
  Vec sums[SPIN_CHAINS], factor = splat(seed), total = splat(0);
  UNROLL for (int i = 0; i < SPIN_CHAINS; i++) sums[i] = splat(seed + (float)i);
  for (int round = 0; round < rounds; round++) {
    UNROLL for (int i = 0; i < SPIN_CHAINS; i++) sums[i] = multiply_add(sums[i], factor, factor);
  }
  UNROLL for (int i = 0; i < SPIN_CHAINS; i++) total += sums[i];
  return sum_lanes(total);
}
