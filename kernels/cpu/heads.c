#include "kernels/cpu/heads.h"

#include <math.h>

static void norm_head(const Norm *norm, float *head, int size) {
  if (norm->kind == NORM_NONE) return;
  float squares = 0;
  for (int i = 0; i < size; i++) squares += head[i] * head[i];
  float factor = 1 / sqrtf(squares / (float)size + norm->epsilon);
  for (int i = 0; i < size; i++) head[i] = head[i] * factor * norm->scale[i];
}

static void rotate_head(const Heads *heads, int position, float *head) {
  if (!heads->rotation) return;
  const float *angles = heads->rotation + (int64_t)position * heads->rotary_size;
  for (int i = 0, half = heads->rotary_size / 2; i < half; i++) {
    float cosine = angles[i], sine = angles[half + i], a = head[i], b = head[half + i];
    head[i] = a * cosine - b * sine;
    head[half + i] = b * cosine + a * sine;
  }
}

static void prepare_heads(const Heads *heads, const Norm *norm, int position, float *row, int first,
                          int end) {
  for (int64_t h = first; h < end; h++) {
    float *head = row + h * heads->size;
    if (!heads->norm_after_rotation) norm_head(norm, head, heads->size);
    rotate_head(heads, position, head);
    if (heads->norm_after_rotation) norm_head(norm, head, heads->size);
  }
}

static void store_columns(Rows cache, int64_t cell, const float *row, int first, int end) {
  char *to = (char *)cache.data + (cell * cache.stride + first) * dtype_size(cache.type);
  dtype_from_floats(cache.type, row + first, to, end - first);
}

void enter_position(const AttendOp *op, int row, int position, int cell, int first, int end) {
  const Heads *heads = &op->heads;
  int sharing = heads->count / heads->kv_count, size = heads->size;
  prepare_heads(heads, &heads->query_norm, position, row_at(op->q, row), first * sharing,
                end * sharing);
  prepare_heads(heads, &heads->key_norm, position, row_at(op->k, row), first, end);
  if (!op->past.keys.data) return;
  cell = cell_row(&op->past, cell);
  store_columns(op->past.keys, cell, row_at(op->k, row), first * size, end * size);
  store_columns(op->past.values, cell, row_at(op->v, row), first * size, end * size);
}

void enter_rows(Work *work, int first, int end) {
  const AttendOp *op = &work->op->attend;
  const Past *past = &op->past;
  const int32_t *starts = op->query_starts;
  end = least(end, starts[work->extent.sequences]);
  for (int row = greatest(first, starts[0]), s = 0; row < end; row++) {
    while (row >= starts[s + 1]) s++;
    int position = past->keys.data ? past->lengths[s] - (starts[s + 1] - row) : op->positions[row];
    int cell =
        past->keys.data ? past->cells[(int64_t)past->tables[s] * past->cells_stride + position] : 0;
    enter_position(op, row, position, cell, 0, op->heads.kv_count);
  }
}
