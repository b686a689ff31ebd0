#include "kernels/cpu/grouped.h"

#include <math.h>
#include <string.h>

enum { HALF = STRIDE / 2 };
static const uint32_t EACH_BYTE = 0x01010101;

bool grouped_suits(const MatrixSource *source) {
  const Tensor *first = source->parts[0];
  if (!first->group) return source->quantize == DTYPE_I4;
  return source->quantize != DTYPE_NONE && source->quantize != DTYPE_FP8 &&
         first->columns % STRIDE == 0;
}

static int bits_of(const Tensor *row) {
  return row->blocks ? row->blocks->bits : row->group && row->type == DTYPE_I8 ? 8 : 4;
}

// What makes a row's levels the unsigned ones of a panel. Whole bytes are as the instruction wants.
static int level_shift(const Kernels *kernels, const Tensor *row) {
  int bits = bits_of(row);
  if (bits == 8) return kernels->weight_offset;
  return bits == 4 || tensor_has_offsets(row) ? 0 : 1 << (bits - 1);
}

static Coding coding_of_row(const Kernels *kernels, const Tensor *row) {
  if (!row->group) return (Coding){4, INT4_GROUP, false, 8, VALUES_HALF, 0};
  Coding coding = {bits_of(row), row->group % STRIDE ? HALF : row->group, tensor_has_offsets(row)};
  coding.zero = coding.bits == 4 ? 8 : level_shift(kernels, row);
  // The shift goes into the offsets of whole bytes, which then need all their digits.
  if (row->blocks)
    coding.kind = row->blocks->read_units ? VALUES_STEPPED : VALUES_HALF;
  else if (!row->half_scales || (coding.offsets && coding.bits == 8))
    coding.kind = VALUES_FLOAT;
  return coding;
}

Coding grouped_coding(const Kernels *kernels, const Tensor *rows) {
  Coding all = coding_of_row(kernels, rows);
  for (const Tensor *row = rows; row < rows + kernels->panel; row++) {
    if (row->rows == 0) continue;
    Coding one = coding_of_row(kernels, row);
    if (one.bits != all.bits || one.group != all.group || one.offsets != all.offsets ||
        one.kind != all.kind)
      return (Coding){8, HALF, true, 0, VALUES_FLOAT, 0};
  }
  return all;
}

// Where one stride's parts lie in its panel. Those that it lacks are the latest before it.
typedef struct {
  size_t units, values, levels, end;
} Place;

// Scales and offsets that begin in a stride, for each column.
static int values_in(const Coding *coding) {
  return (coding->group == HALF ? 2 : 1) * (coding->offsets ? 2 : 1);
}

static void next_place(const Kernels *kernels, const Coding *coding, int input, Place *place) {
  size_t panel = (size_t)kernels->panel;
  if (coding->kind == VALUES_STEPPED && input % WIDEST_BLOCK == 0) {
    place->units = place->end;
    place->end += panel * (coding->offsets ? 4 : 2);
  }
  if (input % coding->group == 0) {
    place->values = place->end;
    place->end += panel * values_in(coding) * value_bytes(coding->kind);
  }
  place->levels = place->end;
  place->end += panel * STRIDE / 8 * coding->bits;
}

size_t grouped_panel_bytes(const Kernels *kernels, const Coding *coding, int depth) {
  Place place = {0};
  for (int input = 0; input < depth; input += STRIDE) next_place(kernels, coding, input, &place);
  return place.end;
}

// A column's levels are `bits` words, one in each vector.
static size_t first_word(const Kernels *kernels, const Coding *coding, int column) {
  return 4 * (size_t)(column / kernels->lanes * kernels->lanes * coding->bits +
                      column % kernels->lanes);
}

static void split_quads(const uint32_t *quads, int bits, uint32_t *words) {
  if (bits == 8) {
    memcpy(words, quads, QUADS * sizeof *words);
    return;
  }
  for (size_t i = 0; i < 4; i++)
    words[i] = (quads[2 * i] & 15 * EACH_BYTE) | (quads[2 * i + 1] & 15 * EACH_BYTE) << 4;
  words[4] = words[5] = 0;
  for (int q = 0, upper = bits - 4; upper && q < QUADS; q++)
    words[4 + q * upper / 8] |= (quads[q] >> 4 & 3 * EACH_BYTE) << q * upper % 8;
}

static void join_quads(const uint32_t *words, int bits, uint32_t *quads) {
  for (int q = 0, upper = bits - 4; q < QUADS; q++) {
    quads[q] = bits == 8 ? words[q] : words[q / 2] >> q % 2 * 4 & 15 * EACH_BYTE;
    if (bits == 5 || bits == 6)
      quads[q] |= (words[4 + q * upper / 8] >> q * upper % 8 & (2 * upper - 1) * EACH_BYTE) << 4;
  }
}

static void put_value(ValueKind kind, float value, float unit, char *values, size_t index) {
  if (kind == VALUES_STEPPED)
    ((int8_t *)values)[index] = (int8_t)(unit == 0 ? 0 : value / unit);
  else
    dtype_from_floats(kind == VALUES_HALF ? DTYPE_F16 : DTYPE_F32, &value,
                      values + index * value_bytes(kind), 1);
}

static float get_value(ValueKind kind, float unit, const char *values, size_t index) {
  if (kind == VALUES_STEPPED) return unit * (float)((const int8_t *)values)[index];
  float value = 0;
  dtype_to_floats(kind == VALUES_HALF ? DTYPE_F16 : DTYPE_F32, values + index * value_bytes(kind),
                  &value, 1);
  return value;
}

// A row as a panel holds it.
typedef struct {
  uint8_t *levels;
  float *scales, *offsets;
  int group;
} Levels;

static bool read_levels(const Kernels *kernels, const Tensor *row, float *scratch, Levels *out) {
  size_t count = (size_t)row->columns;
  float *scales = scratch + count, *offsets = scales + count / LEAST_GROUP;
  uint8_t *levels = (uint8_t *)(offsets + count / LEAST_GROUP);
  *out = (Levels){levels, scales, offsets, row->group ? row->group : INT4_GROUP};
  size_t groups = count / out->group;
  if (!row->group) {
    tensor_read_rows(row, 0, 1, scratch);
    dtype_quantize_int4(scratch, levels, scales, count);
    return floats_are_finite(scales, groups);
  }
  tensor_read_levels(row, 0, levels, scales, offsets);
  int shift = level_shift(kernels, row);
  for (size_t i = 0; shift && i < count; i++) levels[i] += shift;
  for (size_t i = 0; shift && i < groups; i++) offsets[i] -= (float)shift * scales[i];
  return floats_are_finite(scales, groups) && floats_are_finite(offsets, groups);
}

bool grouped_pack_row(const Kernels *kernels, const Coding *coding, const Tensor *row,
                      float *scratch, char *panel, int column) {
  Levels from;
  if (!read_levels(kernels, row, scratch, &from)) return false;
  size_t width = (size_t)kernels->panel, word = first_word(kernels, coding, column);
  int kinds = coding->offsets ? 2 : 1;
  float units[2] = {0};
  Place place = {0};
  for (int input = 0; input < row->columns; input += STRIDE) {
    next_place(kernels, coding, input, &place);
    if (coding->kind == VALUES_STEPPED && input % WIDEST_BLOCK == 0) {
      row->blocks->read_units(
          (const uint8_t *)row->data + (size_t)(input / WIDEST_BLOCK) * row->blocks->bytes,
          &units[0], &units[1]);
      for (int i = 0; i < kinds; i++)
        put_value(VALUES_HALF, units[i], 0, panel + place.units, i * width + column);
    }
    for (int i = 0; input % coding->group == 0 && i < values_in(coding); i++) {
      const float *values = i % kinds ? from.offsets : from.scales;
      put_value(coding->kind, values[(input + i / kinds * HALF) / from.group], units[i % kinds],
                panel + place.values, i * width + column);
    }
    uint32_t quads[QUADS], words[QUADS];
    memcpy(quads, from.levels + input, sizeof quads);
    split_quads(quads, coding->bits, words);
    for (int i = 0; i < coding->bits; i++)
      memcpy(panel + place.levels + word + (size_t)4 * i * kernels->lanes, &words[i], 4);
  }
  return true;
}

void grouped_read_row(const Kernels *kernels, const Coding *coding, const char *panel, int column,
                      int depth, float *out) {
  size_t width = (size_t)kernels->panel, word = first_word(kernels, coding, column);
  int kinds = coding->offsets ? 2 : 1;
  bool is_signed = coding->bits == 8 && kernels->weight_offset == 0;
  Place place = {0};
  for (int input = 0; input < depth; input += STRIDE) {
    next_place(kernels, coding, input, &place);
    uint32_t words[QUADS] = {0}, quads[QUADS];
    for (int i = 0; i < coding->bits; i++)
      memcpy(&words[i], panel + place.levels + word + (size_t)4 * i * kernels->lanes, 4);
    join_quads(words, coding->bits, quads);
    for (int half = 0; half < 2; half++) {
      float values[2] = {0};
      for (int i = 0; i < kinds; i++) {
        float unit = get_value(VALUES_HALF, 0, panel + place.units, i * width + column);
        size_t index = (coding->group == HALF ? half * kinds : 0) + i;
        values[i] = get_value(coding->kind, unit, panel + place.values, index * width + column);
      }
      int zero = coding->offsets ? 0 : coding->zero;
      for (int i = half * HALF; i < (half + 1) * HALF; i++) {
        uint8_t level = ((const uint8_t *)quads)[i];
        out[input + i] =
            (float)((is_signed ? (int8_t)level : level) - zero) * values[0] + values[1];
      }
    }
  }
}
