#include "test/support/ops_rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/search_select.h"
#include "test/support/ops_groups.h"

enum { ARENA_BYTES = 512 << 20, GUARD_BYTES = 1024, PARALLEL_VALUES = 1 << 15 };

static _Noreturn void run_out_of(const char *what) {
  (void)fprintf(stderr, "the test rig ran out of %s\n", what);
  abort();
}

void *must_allocate(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  if (!memory) run_out_of("memory");
  return memory;
}

void rig_reset(Rig *rig, DType type, DType weights, uint64_t seed) {
  for (int i = 0; i < rig->matrix_count; i++) {
    free(rig->matrices[i].values);
    free(rig->matrices[i].stored);
    free(rig->matrices[i].scales);
  }
  static _Alignas(256) char arena[ARENA_BYTES];
  static uint8_t fates[ARENA_BYTES];
  *rig = (Rig){.type = type, .weights = weights, .random = seed, .arena = arena, .fates = fates};
  rig->steps = 1;
  rig_words(rig, "the start of memory", 0);
}

static uint64_t next_key(Rig *rig) { return scramble(rig->random += 0x9e3779b97f4a7c15U); }

int rig_below(Rig *rig, int limit) { return (int)(next_key(rig) % (uint64_t)limit); }

void rig_shuffle(Rig *rig, int32_t *values, int count) {
  for (int i = 0; i < count; i++) {
    int other = rig_below(rig, i + 1);
    values[i] = values[other];
    values[other] = i;
  }
}

// The sum of three uniform numbers: mean 0 and variance 1.
static float bell(uint64_t key, int64_t index) {
  uint64_t bits = scramble(key + (uint64_t)index * 0x9e3779b97f4a7c15U), mask = (1 << 21) - 1;
  return (float)(int32_t)((bits & mask) + (bits >> 21 & mask) + (bits >> 42 & mask)) / (1 << 20) -
         3;
}

static void *add_buffer(Rig *rig, const char *name, DType type, size_t bytes, int64_t stride) {
  bytes = (bytes + stride * dtype_size(type) + GUARD_BYTES) / 256 * 256;
  if (rig->buffer_count == RIG_BUFFERS || rig->used + bytes > ARENA_BYTES) run_out_of("buffers");
  rig->buffers[rig->buffer_count++] = (RigBuffer){name, type, rig->used, bytes, stride};
  memset(rig->arena + rig->used, 0xff, bytes);
  memset(rig->fates + rig->used, BYTE_KEPT, bytes);
  rig->used += bytes;
  return rig->arena + rig->used - bytes;
}

void *rig_words(Rig *rig, const char *name, size_t bytes) {
  return add_buffer(rig, name, DTYPE_NONE, bytes, 1);
}

int32_t *rig_integers(Rig *rig, const char *name, int count, int limit) {
  int32_t *values = rig_words(rig, name, count * sizeof *values);
  for (int i = 0; i < count; i++) values[i] = rig_below(rig, limit);
  return values;
}

Rows rig_rows(Rig *rig, const char *name, DType type, int rows, int64_t stride) {
  return (Rows){add_buffer(rig, name, type, rows * stride * dtype_size(type), stride), stride,
                type};
}

Rows rows_from(Rows rows, int64_t row, int64_t column) {
  rows.data = (char *)rows.data + (row * rows.stride + column) * dtype_size(rows.type);
  return rows;
}

void rig_fill(Rig *rig, Rows to, int rows, int width, float centre, float spread) {
  uint64_t key = next_key(rig);
#pragma omp parallel for if (rows > 1 && rows * width > PARALLEL_VALUES)
  for (int64_t r = 0; r < rows; r++) {
    float *values = must_allocate(width, sizeof *values);
    for (int i = 0; i < width; i++) values[i] = centre + spread * bell(key, r * width + i);
    dtype_from_floats(to.type, values, rows_from(to, r, 0).data, width);
    free(values);
  }
}

Rows rig_random_rows(Rig *rig, const char *name, DType type, int rows, int width) {
  Rows made = rig_rows(rig, name, type, rows, width);
  rig_fill(rig, made, rows, width, 0, 1);
  return made;
}

float *rig_vector(Rig *rig, const char *name, int count, float centre, float spread) {
  Rows made = rig_rows(rig, name, DTYPE_F32, count, 1);
  rig_fill(rig, made, 1, count, centre, spread);
  return made.data;
}

Norm rig_norm(Rig *rig, NormKind kind, int width) {
  if (kind == NORM_NONE) return (Norm){0};
  // The epsilon is large enough that leaving it out shows.
  Norm norm = {kind, 0.02F, rig_vector(rig, "norm scale", width, 1, 0.2F), NULL};
  if (kind == NORM_LAYER && rig_below(rig, 8))
    norm.bias = rig_vector(rig, "norm bias", width, 0, 0.3F);
  return norm;
}

// Draws one row, and rounds it to `type` by way of its stored form.
static void draw_weights(RigMatrix *matrix, DType type, uint64_t key, int64_t row) {
  int inputs = matrix->shape.inputs;
  float *values = matrix->values + row * inputs;
  float spread = (1 + bell(~key, row) / 6) / sqrtf((float)inputs);
  char *stored = (char *)matrix->stored + row * inputs * dtype_size(type);
  for (int i = 0; i < inputs; i++) values[i] = spread * bell(key, row * inputs + i);
  Tensor tensor = {.type = type, .rows = 1, .columns = inputs, .data = stored};
  if (dtype_is_8bit(type)) {
    matrix->scales[row] = dtype_quantize_row(type, values, stored, inputs);
    tensor.scales = matrix->scales + row;
  } else {
    dtype_from_floats(type, values, stored, inputs);
  }
  tensor_read_rows(&tensor, 0, 1, values);
}

// A part is given either in the type that it was rounded to or as fp32.
static Tensor make_part(Rig *rig, const RigMatrix *matrix, int64_t first, int64_t end) {
  int64_t inputs = matrix->shape.inputs;
  Tensor part = {"weight", DTYPE_F32, end - first, inputs, matrix->values + first * inputs, 0, 0};
  if (rig_below(rig, 3) == 0) return part;
  part.type = rig->weights;
  part.data = (char *)matrix->stored + first * inputs * dtype_size(part.type);
  part.scales = dtype_is_8bit(part.type) ? matrix->scales + first : NULL;
  return part;
}

static Matrix *draw_matrix(Rig *rig, int outputs, int inputs, bool gated, int parts) {
  if (rig->matrix_count == RIG_MATRICES) run_out_of("matrices");
  RigMatrix *matrix = &rig->matrices[rig->matrix_count++];
  int64_t rows = gated ? 2 * outputs : outputs;
  *matrix = (RigMatrix){.shape = {outputs, inputs, gated},
                        .values = must_allocate(rows * inputs, sizeof(float)),

                        .scales = must_allocate(rows, sizeof(float)),
                        .part_count = parts};
  if (rig->grouped) {
    rig->unsuited |= !rig_draw_groups(rig, matrix);
    return &matrix->shape;
  }
  matrix->stored = must_allocate(rows * inputs, dtype_size(rig->weights));
  uint64_t key = next_key(rig);
#pragma omp parallel for if (rows * inputs > PARALLEL_VALUES)
  for (int64_t row = 0; row < rows; row++) draw_weights(matrix, rig->weights, key, row);
  for (int i = 0, count = matrix->part_count; i < count; i++)
    matrix->parts[i] = make_part(rig, matrix, rows * i / count, rows * (i + 1) / count);
  return &matrix->shape;
}

const Matrix *rig_matrix(Rig *rig, int outputs, int inputs, bool gated) {
  return draw_matrix(rig, outputs, inputs, gated, gated ? 2 : 1 + rig_below(rig, RIG_PARTS));
}

const Matrix *rig_experts(Rig *rig, int experts, int outputs, int inputs, bool gated) {
  Matrix *matrix = draw_matrix(rig, experts * outputs << gated, inputs, false, 1);
  *matrix = (Matrix){outputs, inputs, gated, .experts = experts};
  return matrix;
}

void rig_add(Rig *rig, Op op) {
  if (rig->op_count == RIG_OPS) run_out_of("ops");
  op.label = "test";
  rig->ops[rig->op_count++] = op;
}

Heads rig_heads(Rig *rig, HeadShape shape, int positions) {
  Heads heads = {.count = shape.count,
                 .kv_count = shape.kv_count,
                 .size = shape.size,
                 .scale = 1.5F / sqrtf((float)shape.size),
                 .bias_reach = shape.bias_reach,
                 .rotary_size = shape.rotary_size};
  if (shape.bias_reach)
    heads.bias = rig_vector(rig, "position bias", shape.count * (2 * shape.bias_reach + 1), 0, 1);
  if (!shape.rotary_size) return heads;
  float *angles = rig_rows(rig, "rotation", DTYPE_F32, positions, shape.rotary_size).data;
  heads.rotation = angles;
  for (int p = 0, half = shape.rotary_size / 2; p < positions; p++, angles += shape.rotary_size) {
    for (int i = 0; i < half; i++) {
      float angle = (float)p * powf(10000, -(float)i / (float)half);
      angles[i] = cosf(angle);
      angles[half + i] = sinf(angle);
    }
  }
  return heads;
}

void rig_mark(Rig *rig, const void *at, size_t bytes, ByteFate fate) {
  memset(rig->fates + ((const char *)at - rig->arena), (int)fate, bytes);
}
