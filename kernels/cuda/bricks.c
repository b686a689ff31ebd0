#include "kernels/cuda/bricks.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/machine.h"

// Scales are read only where their storage does not say.
static bool has_half_scales(const Tensor *part) {
  if (!part->group || part->half_scales) return true;
  size_t groups = (size_t)(part->columns / part->group), columns = (size_t)part->columns;
  float *scales = malloc(2 * groups * sizeof *scales + columns);
  bool exact = scales != NULL;
  for (int64_t row = 0; exact && row < part->rows; row++) {
    tensor_read_levels(part, row, (uint8_t *)(scales + 2 * groups), scales, scales + groups);
    dtype_from_floats(DTYPE_F16, scales, scales + 2 * groups, groups);
    dtype_to_floats(DTYPE_F16, scales + 2 * groups, scales + groups, groups);
    exact = memcmp(scales, scales + groups, groups * sizeof *scales) == 0;
  }
  free(scales);
  return exact;
}

Bricks bricks_choose(const MatrixSource *source, DType *type) {
  bool rounded = source->quantize == DTYPE_I4 && !source->parts[0]->group, offsets = false;
  if (source->quantize == DTYPE_NONE || !(rounded || source->parts[0]->group)) return (Bricks){0};
  DType widest = rounded ? DTYPE_I4 : source->parts[0]->type;
  int shift = rounded ? 5 : 6;
  for (int i = 0; !rounded && i < source->count; i++) {
    const Tensor *part = source->parts[i];
    if (!part->group || (part->type == DTYPE_FP8) != (widest == DTYPE_FP8)) return (Bricks){0};
    if (part->type == DTYPE_I8) widest = DTYPE_I8;
    while (part->group % (1 << shift)) shift--;
    offsets |= tensor_has_offsets(part);
  }
  if (widest != DTYPE_I8 && shift < 5) return (Bricks){0};
  Bricks bricks = {.scales_start = (int)dtype_bytes(widest, (size_t)BRICK_ROWS * BRICK_INPUTS),
                   .shift = shift,
                   .half = widest == DTYPE_I4 && !offsets && shift == 5};
  for (int i = 0; !rounded && bricks.half && i < source->count; i++)
    bricks.half = has_half_scales(source->parts[i]);
  int scale_bytes = (BRICK_ROWS * BRICK_INPUTS >> shift) * (bricks.half ? 2 : 4);
  bricks.offsets_start = offsets ? bricks.scales_start + scale_bytes : 0;
  bricks.bytes = bricks.scales_start + (scale_bytes << offsets);
  *type = widest;
  return bricks;
}

// One row on its way. Levels past the last column are zeros.
typedef struct {
  float *values, *scales, *offsets;
  uint8_t *levels;
  int group, columns;
} Row;

// The part that holds a row of the matrix, which becomes the row in that part; NULL past the end.
static const Tensor *find_part(const MatrixSource *source, int64_t *row) {
  if (source->gated) {
    const Tensor *half = source->parts[*row % 2];
    return (*row /= 2) < half->rows ? half : NULL;
  }
  for (int i = 0; i < source->count; *row -= source->parts[i++]->rows)
    if (*row < source->parts[i]->rows) return source->parts[i];
  return NULL;
}

// Returns whether it is finite.
static bool read_row(const Tensor *part, int64_t index, bool rounded, DType type, Row *row) {
  size_t columns = (size_t)row->columns;
  row->group = rounded ? INT4_GROUP : part->group;
  size_t groups = columns / (size_t)row->group;
  if (rounded) {
    tensor_read_rows(part, index, 1, row->values);
    dtype_quantize_int4(row->values, row->levels, row->scales, columns);
    return floats_are_finite(row->scales, groups);
  }
  tensor_read_levels(part, index, row->levels, row->scales, row->offsets);
  if (type == DTYPE_I8 && part->type == DTYPE_I4 && !tensor_has_offsets(part)) {
    for (size_t i = 0; i < columns; i++) row->levels[i] -= 8;
    memset(row->offsets, 0, groups * sizeof *row->offsets);
  }
  bool finite = floats_are_finite(row->scales, groups) && floats_are_finite(row->offsets, groups);
  for (size_t i = 0; type == DTYPE_FP8 && i < columns; i++)
    finite &= (row->levels[i] & 0x7f) != 0x7f;
  return finite;
}

static inline void place_levels(bool nibbles, const uint8_t *levels, int place, uint32_t *brick) {
  uint32_t *own = brick + brick_word(nibbles, place, 0);
  int shift = brick_bit(nibbles, place, 0);
#pragma GCC unroll 64
  for (int i = 0; i < BRICK_INPUTS; i++)
    own[brick_word(nibbles, 0, i)] |= (uint32_t)levels[i] << brick_bit(nibbles, 0, i) << shift;
}

static void place_row(const Row *row, DType type, Bricks bricks, int place, char *brick) {
  for (int first = 0; first < row->columns; first += BRICK_INPUTS, brick += bricks.bytes) {
    if (type == DTYPE_I4)
      place_levels(true, row->levels + first, place, (uint32_t *)brick);
    else
      place_levels(false, row->levels + first, place, (uint32_t *)brick);
    DType scale_type = bricks.half ? DTYPE_F16 : DTYPE_F32;
    for (int i = 0; i < BRICK_INPUTS && first + i < row->columns; i += 1 << bricks.shift) {
      int group = (first + i) / row->group, index = brick_scale(bricks.shift, place, i);
      dtype_from_floats(scale_type, row->scales + group,
                        brick + bricks.scales_start + dtype_bytes(scale_type, (size_t)index), 1);
      if (bricks.offsets_start)
        ((float *)(brick + bricks.offsets_start))[index] = row->offsets[group];
    }
  }
}

// Returns a part that is not finite, if it meets one.
static const Tensor *fill_strip(const MatrixSource *source, DType type, Bricks bricks, int strip,
                                Row *row, char *out) {
  for (int place = 0; place < BRICK_ROWS; place++) {
    int64_t index = (int64_t)strip * BRICK_ROWS + place;
    const Tensor *part = find_part(source, &index);
    if (!part) break;
    if (!read_row(part, index, !source->parts[0]->group, type, row)) return part;
    place_row(row, type, bricks, place, out);
  }
  return NULL;
}

bool bricks_fill(const MatrixSource *source, DType type, Bricks bricks, int first, int count,
                 void *out, Error *error) {
  int columns = (int)source->parts[0]->columns;
  size_t across = ((size_t)columns + BRICK_INPUTS - 1) / BRICK_INPUTS;
  size_t padded = across * BRICK_INPUTS, groups = padded / LEAST_GROUP;
  _Atomic(const Tensor *) spoilt = NULL;
  atomic_bool short_of_memory = false;
#pragma omp parallel for schedule(dynamic) num_threads(machine_threads()) if (count > 1)
  for (int i = 0; i < count; i++) {
    char *strip = memset((char *)out + i * across * bricks.bytes, 0, across * bricks.bytes);
    float *memory = calloc(2 * (padded + groups), sizeof *memory);
    if (!memory) {
      short_of_memory = true;
      continue;
    }
    Row row = {memory, memory + padded, memory + padded + groups,
               (uint8_t *)(memory + padded + 2 * groups), .columns = columns};
    const Tensor *part = fill_strip(source, type, bricks, first + i, &row, strip);
    if (part) spoilt = part;
    free(memory);
  }
  if (short_of_memory) return FAIL_MEMORY(error);
  const Tensor *part = spoilt;
  return !part || (tensor_check_finite(part, error) &&
                   FAIL(error, "tensor %s holds a value too large for int4", part->name));
}
