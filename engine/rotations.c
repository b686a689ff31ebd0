#include "engine/rotations.h"

#include <math.h>
#include <stdlib.h>

static const float *tabulate(Arena *arena, const Tensor *frequencies, int row, float scale,
                             int positions) {
  int64_t pairs = frequencies->columns;
  float *table = malloc(((size_t)positions * 2 + 1) * (size_t)pairs * sizeof *table);
  if (!table) {
    arena->ok = FAIL_MEMORY(arena->error);
    return NULL;
  }
  float *radians = table + 2 * pairs * positions;
  tensor_read_rows(frequencies, row, 1, radians);
  for (int64_t position = 0; position < positions; position++)
    for (int64_t i = 0; i < pairs; i++) {
      table[2 * position * pairs + i] = cosf((float)position * radians[i]) * scale;
      table[(2 * position + 1) * pairs + i] = sinf((float)position * radians[i]) * scale;
    }
  const float *uploaded =
      arena_upload(arena, table, 2 * (size_t)pairs * (size_t)positions, sizeof *table);
  free(table);
  return uploaded;
}

Rotations rotations_make(Arena *arena, const ModelSpec *spec, const Stack *stack, int positions) {
  const Tensor *frequencies = stack->rotary_frequencies;
  Rotations rotations = {0};
  for (int row = 0; arena->ok && frequencies && row < frequencies->rows; row++)
    rotations.tables[row] = tabulate(arena, frequencies, row, spec->rotary_scale, positions);
  return rotations;
}
