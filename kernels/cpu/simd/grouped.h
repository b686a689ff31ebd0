// Products with grouped weights (../grouped.h). Each stride of an input row is rounded to bytes
// with a step of its own. A stride of weights is unpacked into registers once and meets every row
// of the block. An output adds up its strides in order, so its bits do not depend on the other
// rows.
#pragma once

#ifndef HAS_DOT_QUADS
// Adds the products of `count` quads of weights with as many quads of levels.
INLINE Ints dot_quads(Ints sum, const Ints *weights, const int8_t *levels, int count) {
  UNROLL for (size_t q = 0; q < (size_t)count; q++) {
    sum = dot_levels(sum, weights[q], (Ints)splat_word(levels + 4 * q));
  }
  return sum;
}
#endif

// A NaN or an infinity among the inputs makes the sums NaN, and so every output.
// With `wide` weights, neighbours count together for the reason given at row_spread.
INLINE void quantize_stride(const float *in, bool wide, InputStride *out) {
  enum { VECTORS = STRIDE / LANES };
  Vec values[VECTORS], largest = splat(0), sums[2] = {splat(0), splat(0)};
  UNROLL for (size_t v = 0; v < VECTORS; v++) {
    Vec value = values[v] = load(in + v * LANES);
    largest = larger(largest, magnitude(value));
    if (PAIRS_SATURATE && wide)
      largest = larger(largest, magnitude(value + (Vec)((Pairs)value >> 32)));
  }
  float step = larger(splat(1e-30F), splat(max_lane(largest) / INT8_MAX))[0];
  Vec inverse = splat(1 / step);
  UNROLL for (size_t v = 0; v < VECTORS; v++) {
    Vec rounded = multiply_add(values[v], inverse, splat(ROUNDER));
    Ints levels = (Ints)((Bits)rounded - (Bits)splat(ROUNDER));
    sums[2 * v / VECTORS] += rounded - ROUNDER;
    if (sizeof(Level) == 1) store_levels((Level *)(out->levels + v * LANES), levels);
    for (size_t i = 0; sizeof(Level) > 1 && i < LANES; i++)
      out->levels[v * LANES + i] = (int8_t)levels[i];
  }
  float first = sum_lanes(sums[0]), second = sum_lanes(sums[1]);
  out->step = step;
  out->sum = (first + second) * step;
  out->half_sums[0] = first * step;
  out->half_sums[1] = second * step;
}

// A block's inputs are [strides][rows].
INLINE void quantize_strides(const Packed *matrix, const float *row, InputStride *to, int rows) {
  for (int i = 0; i < matrix->depth; i += STRIDE, to += rows)
    quantize_stride(row + i, matrix->has_bytes, to);
}

INLINE void unpack_quads(const char *from, int bits, Ints *weights) {
  UNROLL for (size_t q = 0; q < QUADS; q++) {
    if (bits == 8) {
      weights[q] = (Ints)load(from + q * sizeof(Vec));
      continue;
    }
    Bits quad = (Bits)load(from + q / 2 * sizeof(Vec)) >> q % 2 * 4 & 0x0f0f0f0f;
    if (bits > 4) {
      size_t at = q * (bits - 4);
      Bits upper = (Bits)load(from + (4 + at / 8) * sizeof(Vec));
      upper = at % 8 < 4 ? upper << (4 - at % 8) : upper >> (at % 8 - 4);
      quad |= upper & (bits == 5 ? 0x10101010 : 0x30303030);
    }
    weights[q] = (Ints)quad;
  }
}

// One vector of columns' scales and offsets, for a whole stride or for each half.
typedef struct {
  Vec scales[2], offsets[2];
} Factors;

INLINE Vec load_values(ValueKind kind, const char *values, const char *units, size_t index,
                       size_t unit) {
  if (kind == VALUES_HALF) return load_halves(values + 2 * index);
  if (kind == VALUES_FLOAT) return load(values + 4 * index);
  return load_bytes(values + index) * load_halves(units + 2 * unit);
}

INLINE Factors load_factors(const Coding *coding, int parts, const char *values, const char *units,
                            size_t column) {
  Factors factors;
  UNROLL for (size_t part = 0; part < (size_t)parts; part++) {
    size_t index = part * (coding->offsets ? 2 * PANEL : PANEL) + column;
    factors.scales[part] = load_values(coding->kind, values, units, index, column);
    factors.offsets[part] =
        coding->offsets ? load_values(coding->kind, values, units, index + PANEL, column + PANEL)
                        : factors.scales[part] * (float)-coding->zero;
  }
  return factors;
}

INLINE Vec add_stride(Vec sum, const Ints *weights, const Factors *factors, const InputStride *in,
                      int bits, int parts) {
  // So many quads can be added up in 16 bits, where an instruction set does that.
  int quads = QUADS / parts, run = bits == 8 ? 1 : QUADS >> (bits - 4);
  UNROLL for (int part = 0; part < parts; part++) {
    Ints dot = {0};
    UNROLL for (int q = part * quads; q < (part + 1) * quads; q += run) {
      dot = dot_quads(dot, weights + q, in->levels + (size_t)4 * q, run);
    }
    sum = multiply_add(factors->offsets[part], splat(parts == 1 ? in->sum : in->half_sums[part]),
                       sum);
    sum = multiply_add(__builtin_convertvector(dot, Vec) * splat(in->step), factors->scales[part],
                       sum);
  }
  return sum;
}

// `sums` is [rows][PANEL_VECTORS], and `parts` the groups in a stride.
INLINE void sweep_strides(const Coding *coding, const char *from, int depth, const InputStride *in,
                          int rows, Vec *sums, int bits, int parts) {
  enum { AHEAD = 2048 };
  const size_t vector_bytes = bits * sizeof(Vec), unit_bytes = (coding->offsets ? 4 : 2) * PANEL;
  const size_t group_bytes = unit_bytes / 2 * parts * value_bytes(coding->kind);
  const char *units = from, *values = from;
  for (int r = 0; r < rows * PANEL_VECTORS; r++) sums[r] = splat(0);
  for (int input = 0, next_group = 0; input < depth; input += STRIDE, in += rows) {
    UNROLL for (size_t i = 0; i < PANEL_VECTORS * vector_bytes + 64; i += 64) {
      __builtin_prefetch(from + AHEAD + i, 0, 2);
    }
    if (coding->kind == VALUES_STEPPED && input % WIDEST_BLOCK == 0)
      units = from, from += unit_bytes;
    if (input == next_group)
      values = from, from += group_bytes, next_group += parts * coding->group;
    UNROLL for (size_t v = 0; v < PANEL_VECTORS; v++, from += vector_bytes) {
      Ints weights[QUADS];
      unpack_quads(from, bits, weights);
      Factors factors = load_factors(coding, parts, values, units, v * LANES);
      Vec *sum = sums + v;
      for (const InputStride *row = in; row < in + rows; row++, sum += PANEL_VECTORS)
        *sum = add_stride(*sum, weights, &factors, row, bits, parts);
    }
  }
}

// A lone row is compiled apart, so that its sums stay in registers.
INLINE void sweep_coded(Coding coding, const char *from, int depth, const InputStride *in, int rows,
                        Vec *sums, int bits, int parts) {
  if (rows > 1) {
    sweep_strides(&coding, from, depth, in, rows, sums, bits, parts);
    return;
  }
  Vec held[PANEL_VECTORS];
  sweep_strides(&coding, from, depth, in, 1, held, bits, parts);
  UNROLL for (int v = 0; v < PANEL_VECTORS; v++) sums[v] = held[v];
}

static TARGET __attribute__((noinline)) void multiply_grouped(const Packed *matrix, int panel,
                                                              const InputStride *in, int rows,
                                                              Vec *sums) {
  Coding coding = matrix->codings[panel];
  const char *from = matrix->data + coding.start;
  if (coding.bits == 4)
    sweep_coded(coding, from, matrix->depth, in, rows, sums, 4, 1);
  else if (coding.bits == 5)
    sweep_coded(coding, from, matrix->depth, in, rows, sums, 5, 1);
  else if (coding.bits == 6)
    sweep_coded(coding, from, matrix->depth, in, rows, sums, 6, 2);
  else if (coding.group < STRIDE)
    sweep_coded(coding, from, matrix->depth, in, rows, sums, 8, 2);
  else
    sweep_coded(coding, from, matrix->depth, in, rows, sums, 8, 1);
}
