// The reference for OP_ATTEND.
#include <stdlib.h>

#include "test/support/ops_reference.h"

// One query row, and the keys of its sequence.
typedef struct {
  int index, keys;  // its place among them, and their count: 0 for an idle row
  int first_key;
  const int32_t *cells;  // NULL: rows of k and v from `first_key` on
  bool outside;          // of every packed sequence
} Query;

static Query query_of(const Rig *rig, const AttendOp *op, int row) {
  const Past *past = &op->past;
  if (op->map.slots) {
    int64_t owner = op->k.data ? state_row(op->map, row) : op->map.slots[row / op->map.beams];
    if (owner < 0) return (Query){0};
    int64_t table = op->chained ? owner / op->map.beams : owner;
    int keys = past->lengths[owner];
    return (Query){keys - 1, keys, 0, past->cells + table * past->cells_stride};
  }
  if (row >= op->query_starts[rig->extent.sequences]) return (Query){.outside = true};
  int s = 0;
  while (row >= op->query_starts[s + 1]) s++;
  if (!past->keys.data)
    return (Query){row - op->query_starts[s], op->key_starts[s + 1] - op->key_starts[s],
                   op->key_starts[s]};
  return (Query){past->lengths[s] - (op->query_starts[s + 1] - row), past->lengths[s], 0,
                 past->cells + (int64_t)past->tables[s] * past->cells_stride};
}

static int key_row(const AttendOp *op, Query query, int key) {
  if (!query.cells) return query.first_key + key;
  int cell = query.cells[key];
  const int32_t *pages = op->past.page_map;
  return pages ? pages[cell / PAGE_CELLS] * PAGE_CELLS + cell % PAGE_CELLS : cell;
}

static bool sees(const AttendOp *op, Query query, int key) {
  return !(op->causal && key > query.index) &&
         !(op->heads.window && abs(key - query.index) >= op->heads.window);
}

static void norm_head(Norm norm, double *x, int size) {
  if (norm.kind == NORM_NONE) return;
  double mean_square = 0;
  for (int i = 0; i < size; i++) mean_square += x[i] * x[i] / size;
  for (int i = 0; i < size; i++) x[i] *= norm.scale[i] / sqrt(mean_square + norm.epsilon);
}

static void rotate_head(const Heads *heads, double *x, int64_t position) {
  for (int i = 0, half = heads->rotary_size / 2; heads->rotation && i < half; i++) {
    const float *angle = heads->rotation + position * heads->rotary_size + i;
    double a = x[i], b = x[half + i];
    x[i] = a * angle[0] - b * angle[half];
    x[half + i] = b * angle[0] + a * angle[half];
  }
}

static void prepare_row(Rig *rig, const Heads *heads, Norm norm, Rows rows, int row, int count,
                        int position) {
  int width = count * heads->size;
  double *x = reference_read(rows, row, width);
  for (double *head = x; head < x + width; head += heads->size) {
    if (!heads->norm_after_rotation) norm_head(norm, head, heads->size);
    rotate_head(heads, head, position);
    if (heads->norm_after_rotation) norm_head(norm, head, heads->size);
  }
  write_row(rig, rows, row, x, width);
  rig_mark(rig, rows_from(rows, row, 0).data, width * dtype_size(rows.type), BYTE_FREE);
}

static void enter_row(Rig *rig, const AttendOp *op, int row) {
  const Heads *heads = &op->heads;
  Query query = query_of(rig, op, row);
  if (query.keys == 0) return;
  if (heads->rotation || heads->key_norm.kind != NORM_NONE) {
    prepare_row(rig, heads, heads->query_norm, op->q, row, heads->count, query.index);
    prepare_row(rig, heads, heads->key_norm, op->k, row, heads->kv_count, query.index);
  }
  if (!query.cells) return;
  int width = heads->kv_count * heads->size, cell = key_row(op, query, query.index);
  write_row(rig, op->past.keys, cell, reference_read(op->k, row, width), width);
  write_row(rig, op->past.values, cell, reference_read(op->v, row, width), width);
}

static float *widened(Rows rows, int count, size_t width) {
  float *all = must_allocate(count * width + 1, sizeof *all);
#pragma omp parallel for if (count > 256)
  for (int r = 0; r < count; r++)
    dtype_to_floats(rows.type, rows_from(rows, r, 0).data, all + r * width, width);
  return all;
}

static double score_of(const Heads *heads, int head, const double *q, const float *k,
                       int distance) {
  double score = 0;
#pragma omp simd reduction(+ : score) simdlen(8)
  for (int i = 0; i < heads->size; i++) score += q[i] * k[i];
  score *= heads->scale;
  if (heads->cap) score = heads->cap * tanh(score / heads->cap);
  int reach = heads->bias_reach;
  distance = distance < -reach ? -reach : distance > reach ? reach : distance;
  return score + (heads->bias ? heads->bias[head * (2 * reach + 1) + reach + distance] : 0);
}

static double *attention(const AttendOp *op, Query query, int row, const float *keys,
                         const float *values) {
  const Heads *heads = &op->heads;
  int64_t size = heads->size, width = heads->kv_count * size;
  double *q = reference_read(op->q, row, heads->count * heads->size);
  double *out = must_allocate(heads->count * size, sizeof *out);
  double *scores = must_allocate(query.keys + 1, sizeof *scores);
  for (int h = 0; h < heads->count; h++) {
    int64_t column = h / (heads->count / heads->kv_count) * size;
    for (int i = 0; i < query.keys; i++)
      scores[i] = sees(op, query, i)
                      ? score_of(heads, h, q + h * size,
                                 keys + key_row(op, query, i) * width + column, i - query.index)
                      : -INFINITY;
    double total = reference_log_sum_exp(scores, query.keys);
    for (int i = 0; i < query.keys; i++) {
      if (!sees(op, query, i)) continue;
      const float *value = values + key_row(op, query, i) * width + column;
      double weight = exp(scores[i] - total);
#pragma omp simd
      for (int d = 0; d < size; d++) out[h * size + d] += weight * value[d];
    }
  }
  free(q);
  free(scores);
  return out;
}

void reference_attend(Rig *rig, const AttendOp *op) {
  int width = op->heads.count * op->heads.size, key_width = op->heads.kv_count * op->heads.size;
  int key_rows = 0;
  for (int r = 0; r < rig->extent.rows; r++) {
    Query query = query_of(rig, op, r);
    if (attention_enters_rows(op)) enter_row(rig, op, r);
    for (int i = 0; i < query.keys; i++)
      if (sees(op, query, i) && key_row(op, query, i) >= key_rows)
        key_rows = key_row(op, query, i) + 1;
  }
  float *keys = widened(op->past.keys.data ? op->past.keys : op->k, key_rows, key_width);
  float *values = widened(op->past.keys.data ? op->past.values : op->v, key_rows, key_width);
#pragma omp parallel for schedule(dynamic)
  for (int r = 0; r < rig->extent.rows; r++) {
    Query query = query_of(rig, op, r);
    if (query.outside) continue;
    write_row(rig, op->out, r, attention(op, query, r, keys, values), width);
    if (op->transient)
      rig_mark(rig, rows_from(op->out, r, 0).data, width * dtype_size(op->out.type), BYTE_FREE);
  }
  free(keys);
  free(values);
}
