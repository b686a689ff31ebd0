// Turns an input row into integers, called levels, for a product with int8 weights.
#pragma once

typedef struct {
  float largest, typical;  // of the magnitudes; `typical` is the mean of those that are not zero
} Spread;

// Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits, which saturate. The
// weights are at most 255, so nothing is lost if the two levels too add up to at most 128. Counting
// those sums among the magnitudes sees to that, and costs half a bit at worst.
INLINE Spread row_spread(const float *row, int count) {
  Vec largest = splat(0), sum = splat(0);
  Ints nonzero = {0};
  for (int i = 0; i < count; i += LANES) {
    Vec value = load(row + i), size = magnitude(value);
    sum += size;
    nonzero -= size > 0.0F;
    if (PAIRS_SATURATE) size = larger(size, magnitude(value + (Vec)((Pairs)value >> 32)));
    largest = larger(largest, size);
  }
  float total = sum_lanes(sum);
  return (Spread){isfinite(total) ? max_lane(largest) : NAN,
                  total / sum_lanes(__builtin_convertvector(nonzero, Vec))};
}

INLINE float step_for(float largest, int count) {
  // No sum of products may pass 32 bits.
  int levels = least(sizeof(Level) == 1 ? INT8_MAX : INT16_MAX, INT32_MAX / 128 / count);
  float step = largest / (float)levels;
  return step < 1e-30F ? 1e-30F : step;
}

// Lists the groups that hold a magnitude above `bar`. Returns how many, or -1 for too many.
INLINE int find_outliers(Outliers *outliers, const float *row, int count, float bar) {
  int found = 0;
  for (int i = 0; i < count; i += LANES) {
    Ints above = magnitude(load(row + i)) > bar;
    if (!any_lane(above)) continue;
    UNROLL for (int lane = 0; lane < LANES; lane += GROUP) {
      int32_t any = 0;
      UNROLL for (int member = 0; member < GROUP; member++) any |= above[lane + member];
      if (any && found == MAX_OUTLIER_GROUPS) return -1;
      if (any) outliers->groups[found++].column = i + lane;
    }
  }
  return found;
}

// Moves the whole steps of the row's largest values into `outliers`, and leaves the rest of them.
static TARGET int take_outliers(Outliers *outliers, float *row, int count, float bar, float step) {
  int found;
  while ((found = find_outliers(outliers, row, count, bar)) < 0) bar *= 1.5F;
  outliers->step = step;
  outliers->start = 0;
  for (int i = 0; i < found; i++) {
    float *values = row + outliers->groups[i].column;
    Level levels[GROUP];
    for (int member = 0; member < GROUP; member++) {
      float level = values[member] * (1 / step) + ROUNDER - ROUNDER;
      values[member] -= level * step;
      levels[member] = (Level)level;
      outliers->start -= WEIGHT_OFFSET * levels[member];
    }
    memcpy(&outliers->groups[i].levels, levels, sizeof levels);
  }
  return found;
}

// Makes `row`, which it spoils, row r of the block. One step serves the whole row, unless outliers
// would make it coarse beside the ordinary values. T5's last norm gives such a row every time, and
// taking its outliers apart cuts the error in log-probabilities to a third.
INLINE void quantize_row(Block *block, int r, Level *to, float *row, int inputs) {
  int count = round_up(inputs, MAX_LANES);
  for (int i = inputs; i < count; i++) row[i] = 0;
  Spread spread = row_spread(row, count);
  float step = step_for(spread.largest, count);
  block->outlier_counts[r] = 0;
  if (step > spread.typical / 8 && isnormal(spread.typical)) {
    block->outlier_counts[r] =
        take_outliers(&block->outliers[r], row, count, 8 * spread.typical, step);
    step = step_for(row_spread(row, count).largest, count);
  }
  Vec inverse = splat(1 / step);
  Bits total = {0};
  for (int i = 0; i < count; i += LANES) {
    Bits levels = (Bits)multiply_add(load(row + i), inverse, splat(ROUNDER)) - (Bits)splat(ROUNDER);
    store_levels(to + i, (Ints)levels);
    total += levels;
  }
  uint32_t sum = 0;
  UNROLL for (int i = 0; i < LANES; i++) sum += total[i];
  block->steps[r] = step;
  block->starts[r] = (int32_t)(0 - sum * WEIGHT_OFFSET);
}

// Adds the products of a row's outliers with one panel to its sums.
INLINE void add_outliers(const Outliers *outliers, int count, const char *weights, float *out) {
  Ints sums[1][PANEL_VECTORS];
  UNROLL for (int v = 0; v < PANEL_VECTORS; v++) sums[0][v] = (Ints){0} + outliers->start;
  for (int i = 0; i < count; i++)
    add_group(sums, weights + (size_t)outliers->groups[i].column * PANEL,
              (const char *)&outliers->groups[i].levels, 0, 1);
  UNROLL for (int v = 0; v < PANEL_VECTORS; v++, out += LANES) {
    Vec sum = __builtin_convertvector(sums[0][v], Vec);
    store(out, multiply_add(sum, splat(outliers->step), load(out)));
  }
}
