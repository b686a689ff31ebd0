#include "test/support/ops_reference.h"

#include <stdlib.h>
#include <string.h>

double *reference_read(Rows rows, int64_t row, int width) {
  float *floats = must_allocate(width, sizeof *floats);
  double *values = must_allocate(width, sizeof *values);
  dtype_to_floats(rows.type, rows_from(rows, row, 0).data, floats, width);
  for (int i = 0; i < width; i++) values[i] = floats[i];
  free(floats);
  return values;
}

// Frees the values.
static void write_row(Rig *rig, Rows rows, int64_t row, double *values, int width) {
  float *floats = must_allocate(width, sizeof *floats);
  for (int i = 0; i < width; i++) floats[i] = (float)values[i];
  void *to = rows_from(rows, row, 0).data;
  dtype_from_floats(rows.type, floats, to, width);
  rig_mark(rig, to, width * dtype_size(rows.type), BYTE_WRITTEN);
  free(floats);
  free(values);
}

static double *zeros(int width) { return must_allocate(width, sizeof(double)); }

static double *normalized(Norm norm, double *x, int width) {
  if (norm.kind == NORM_NONE) return x;
  double mean = 0, variance = 0;
  for (int i = 0; norm.kind == NORM_LAYER && i < width; i++) mean += x[i] / width;
  for (int i = 0; i < width; i++) variance += (x[i] - mean) * (x[i] - mean) / width;
  double deviation = sqrt(variance + norm.epsilon);
  for (int i = 0; i < width; i++)
    x[i] = (x[i] - mean) / deviation * norm.scale[i] + (norm.bias ? norm.bias[i] : 0);
  return x;
}

static double activated(Activation activation, double x) {
  switch (activation) {
  case ACTIVATION_NONE: break;
  case ACTIVATION_RELU: return x < 0 ? 0 : x;
  case ACTIVATION_GELU: return x * (1 + erf(x / sqrt(2))) / 2;
  case ACTIVATION_GELU_TANH: return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
  case ACTIVATION_SILU: return x / (1 + exp(-x));
  case ACTIVATION_TANH: return tanh(x);
  }
  return x;
}

static double dot(const double *a, const float *b, int count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(8)
  for (int i = 0; i < count; i++) sum += a[i] * b[i];
  return sum;
}

static void embed_row(Rig *rig, const EmbedOp *op, int r) {
  int width = op->table->inputs, row = op->map.slots ? state_row(op->map, r) : r;
  double *out = zeros(width);
  if (!op->map.slots || (row >= 0 && op->positions[row] > 0)) {
    int64_t token = op->tokens[row], position = op->positions[row] - (op->map.slots ? 1 : 0);
    position = token == op->pad_token ? token : position + op->position_offset;
    for (int i = 0; i < width; i++)
      out[i] = (double)((const RigMatrix *)op->table)->values[token * width + i] * op->scale +
               (op->position_table ? op->position_table[position * width + i] : 0) +
               (op->bias ? op->bias[i] : 0);
  }
  write_row(rig, op->out, r, out, width);
}

static double product(const LinearOp *op, const double *in, int64_t output) {
  const float *weights = ((const RigMatrix *)op->weight)->values + output * op->weight->inputs;
  return op->scale * dot(in, weights, op->weight->inputs) + (op->bias ? op->bias[output] : 0);
}

static void linear_row(Rig *rig, const LinearOp *op, int r) {
  int inputs = op->weight->inputs, outputs = op->weight->outputs, padded = (outputs + 63) / 64 * 64;
  double *in = normalized(op->norm, reference_read(op->in, r, inputs), inputs);
  double *out = op->residual
                    ? normalized(op->residual_norm, reference_read(op->out, r, outputs), outputs)
                    : zeros(outputs);
  for (int i = 0; i < outputs; i++)
    out[i] += activated(op->activation, product(op, in, i)) *
              (op->weight->gated ? product(op, in, outputs + i) : 1);
  free(in);
  if (op->out.type == DTYPE_F32 && padded <= op->out.stride)
    rig_mark(rig, rows_from(op->out, r, 0).data, padded * sizeof(float), BYTE_FREE);
  write_row(rig, op->out, r, out, outputs);
  if (op->transient)
    rig_mark(rig, rows_from(op->out, r, 0).data, outputs * dtype_size(op->out.type), BYTE_FREE);
}

// Rotates `count` heads of a row, and rounds them to the row's type.
static double *rotated(const Heads *heads, Rows rows, int64_t row, int count, int position) {
  double *x = reference_read(rows, row, count * heads->size);
  for (int h = 0, half = heads->rotary_size / 2; heads->rotation && h < count; h++) {
    const float *angles = heads->rotation + (int64_t)position * heads->rotary_size;
    for (int i = 0; i < half; i++) {
      double *a = &x[h * heads->size + i], *b = a + half;
      float pair[2] = {(float)(*a * angles[i] - *b * angles[half + i]),
                       (float)(*b * angles[i] + *a * angles[half + i])},
            stored[2];
      dtype_from_floats(rows.type, pair, stored, 2);
      dtype_to_floats(rows.type, stored, pair, 2);
      *a = pair[0], *b = pair[1];
    }
  }
  return x;
}

double reference_log_sum_exp(const double *values, int count) {
  double best = -INFINITY, sum = 0;
  for (int i = 0; i < count; i++) best = fmax(best, values[i]);
  for (int i = 0; i < count; i++) sum += exp(values[i] - best);
  return best + log(sum);
}

// The keys and values that one query sees.
typedef struct {
  const float *keys, *values;  // every row of their buffers
  int count;
  const int32_t *rows;  // NULL: from `first` on
  int first;
} Memory;

// Key i is at position i. Frees the query.
static double *attention(const Heads *heads, double *query, int position, Memory memory) {
  int64_t size = heads->size, width = heads->kv_count * size, reach = heads->bias_reach;
  double *out = zeros(heads->count * heads->size), *scores = zeros(memory.count);
  for (int h = 0; h < heads->count; h++) {
    int64_t column = h / (heads->count / heads->kv_count) * size;
    for (int i = 0; i < memory.count; i++) {
      int64_t row = memory.rows ? memory.rows[i] : memory.first + i, distance = i - position;
      distance = distance < -reach ? -reach : distance > reach ? reach : distance;
      scores[i] =
          heads->scale * dot(query + h * size, memory.keys + row * width + column, (int)size) +
          (heads->bias ? heads->bias[h * (2 * reach + 1) + reach + distance] : 0);
    }
    double total = reference_log_sum_exp(scores, memory.count);
    for (int i = 0; i < memory.count; i++) {
      int64_t row = memory.rows ? memory.rows[i] : memory.first + i;
      double weight = exp(scores[i] - total);
#pragma omp simd
      for (int d = 0; d < size; d++)
        out[h * size + d] += weight * memory.values[row * width + column + d];
    }
  }
  free(query);
  free(scores);
  return out;
}

static float *widened(Rows rows, int count, size_t width) {
  float *all = must_allocate(count * width, sizeof *all);
#pragma omp parallel for if (count > 256)
  for (int r = 0; r < count; r++)
    dtype_to_floats(rows.type, rows_from(rows, r, 0).data, all + r * width, width);
  return all;
}

static void attend(Rig *rig, const AttendOp *op) {
  const Heads *heads = &op->heads;
  int sequences = rig->extent.sequences, rows = op->query_starts[sequences];
  int width = heads->count * heads->size, key_width = heads->kv_count * heads->size;
  for (int r = 0; heads->rotation && r < rig->extent.rows; r++) {
    if (r < rows) {
      write_row(rig, op->q, r, rotated(heads, op->q, r, heads->count, op->positions[r]), width);
      write_row(rig, op->k, r, rotated(heads, op->k, r, heads->kv_count, op->positions[r]),
                key_width);
    } else {
      rig_mark(rig, rows_from(op->q, r, 0).data, width * dtype_size(rig->type), BYTE_FREE);
      rig_mark(rig, rows_from(op->k, r, 0).data, key_width * dtype_size(rig->type), BYTE_FREE);
    }
  }
  float *keys = widened(op->k, op->key_starts[sequences], key_width);
  float *values = widened(op->v, op->key_starts[sequences], key_width);
#pragma omp parallel for schedule(dynamic)
  for (int r = 0; r < rows; r++) {
    int s = 0;
    while (r >= op->query_starts[s + 1]) s++;
    int position = r - op->query_starts[s], first = op->key_starts[s];
    int count = op->causal ? position + 1 : op->key_starts[s + 1] - first;
    Memory memory = {keys, values, count, NULL, first};
    write_row(rig, op->out, r, attention(heads, reference_read(op->q, r, width), position, memory),
              width);
  }
  free(keys);
  free(values);
}

// The cells that row r reads.
static Memory cells_of(const AttendCacheOp *op, int r) {
  int64_t index = op->k.data ? state_row(op->map, r) : op->map.slots[r / op->map.beams];
  if (index < 0) return (Memory){0};
  return (Memory){.count = op->lengths[index], .rows = op->cells + index * op->cells_stride};
}

static void attend_cache(Rig *rig, const AttendCacheOp *op) {
  const Heads *heads = &op->heads;
  int width = heads->count * heads->size, key_width = heads->kv_count * heads->size, cells = 0;
  for (int r = 0; r < rig->extent.rows; r++) {
    Memory memory = cells_of(op, r);
    for (int i = 0; i < memory.count; i++)
      if (memory.rows[i] >= cells) cells = memory.rows[i] + 1;
    if (!op->k.data || memory.count == 0) continue;
    int position = memory.count - 1, cell = memory.rows[position];
    write_row(rig, op->keys, cell, rotated(heads, op->k, r, heads->kv_count, position), key_width);
    write_row(rig, op->values, cell, reference_read(op->v, r, key_width), key_width);
  }
  float *keys = widened(op->keys, cells, key_width),
        *values = widened(op->values, cells, key_width);
#pragma omp parallel for schedule(dynamic)
  for (int r = 0; r < rig->extent.rows; r++) {
    Memory memory = cells_of(op, r);
    memory.keys = keys, memory.values = values;
    int position = memory.count - 1;
    double *out = memory.count ? attention(heads, rotated(heads, op->q, r, heads->count, position),
                                           position, memory)
                               : zeros(width);
    write_row(rig, op->out, r, out, width);
    if (op->transient)
      rig_mark(rig, rows_from(op->out, r, 0).data, width * dtype_size(op->out.type), BYTE_FREE);
  }
  free(keys);
  free(values);
}

static void move_row(Rig *rig, const MoveOp *op, int r) {
  int from = op->from_index ? op->from_index[r] : r, to = op->to_index ? op->to_index[r] : r;
  if (from >= 0 && to >= 0)
    write_row(rig, op->to, to, reference_read(op->from, from, op->width), op->width);
}

static void pool_sequence(Rig *rig, const PoolOp *op, int s) {
  double *out = zeros(op->width);
  for (int r = 0, count = op->starts[s + 1] - op->starts[s]; r < count; r++) {
    double *in = reference_read(op->in, op->starts[s] + r, op->width);
    for (int i = 0; i < op->width; i++) {
      if (op->pooling == POOL_MEAN)
        out[i] += in[i] / count;
      else if (r == 0 || (op->pooling == POOL_MAX && in[i] > out[i]))
        out[i] = in[i];
    }
    free(in);
  }
  write_row(rig, op->out, s, out, op->width);
}

static void score_row(Rig *rig, const ScoreOp *op, int r) {
  double *logits = reference_read(op->logits, r, op->vocabulary), *out = zeros(1);
  *out = logits[op->targets[r]] - reference_log_sum_exp(logits, op->vocabulary);
  for (int i = 0; i < op->vocabulary; i++)
    if (!isfinite(logits[i])) *out = NAN;
  free(logits);
  write_row(rig, (Rows){op->out, 1, DTYPE_F32}, r, out, 1);
}

static void align_sequence(Rig *rig, const AlignOp *op, int s) {
  const Heads *heads = &op->heads;
  int count = op->key_starts[s + 1] - op->key_starts[s], size = heads->size;
  for (int r = op->query_starts[s]; r < op->query_starts[s + 1]; r++) {
    double *out = op->adds ? reference_read(op->out, r, count) : zeros(count);
    double *q = reference_read(op->q, r, heads->count * size), *scores = zeros(count);
    for (int h = 0; h < heads->count; h++) {
      for (int j = 0; j < count; j++) {
        double *k = reference_read(op->k, op->key_starts[s] + j, heads->kv_count * size);
        scores[j] = 0;
        for (int i = 0; i < size; i++)
          scores[j] +=
              heads->scale * q[h * size + i] * k[h * heads->kv_count / heads->count * size + i];
        free(k);
      }
      double total = reference_log_sum_exp(scores, count);
      for (int j = 0; j < count; j++) out[j] += exp(scores[j] - total) / heads->count;
    }
    free(q);
    free(scores);
    write_row(rig, op->out, r, out, count);
  }
}

static void norm_row(Rig *rig, const NormOp *op, int r) {
  write_row(rig, op->out, r, normalized(op->norm, reference_read(op->in, r, op->width), op->width),
            op->width);
}

static void run_by_rows(Rig *rig, const Op *op) {
  int count =
      op->kind == OP_POOL || op->kind == OP_ALIGN ? rig->extent.sequences : rig->extent.rows;
#pragma omp parallel for schedule(dynamic) if (count > 1)
  for (int r = 0; r < count; r++) {
    if (op->kind == OP_EMBED) embed_row(rig, &op->embed, r);
    if (op->kind == OP_LINEAR) linear_row(rig, &op->linear, r);
    if (op->kind == OP_NORM) norm_row(rig, &op->norm, r);
    if (op->kind == OP_MOVE) move_row(rig, &op->move, r);
    if (op->kind == OP_POOL) pool_sequence(rig, &op->pool, r);
    if (op->kind == OP_ALIGN) align_sequence(rig, &op->align, r);
    if (op->kind == OP_SCORE) score_row(rig, &op->score, r);
  }
}

void reference_run(Rig *rig) {
  for (const Op *op = rig->ops; op < rig->ops + rig->op_count; op++) {
    switch (op->kind) {
    case OP_ATTEND: attend(rig, &op->attend); break;
    case OP_ATTEND_CACHE: attend_cache(rig, &op->attend_cache); break;
    case OP_SELECT: reference_select(rig, &op->search); break;
    case OP_ADVANCE: reference_advance(rig, &op->search); break;
    default: run_by_rows(rig, op); break;
    }
  }
}
