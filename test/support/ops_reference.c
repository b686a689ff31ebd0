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

void write_row(Rig *rig, Rows rows, int64_t row, double *values, int width) {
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

double reference_log_sum_exp(const double *values, int count) {
  double best = -INFINITY, sum = 0;
  for (int i = 0; i < count; i++) best = fmax(best, values[i]);
  for (int i = 0; i < count; i++) sum += exp(values[i] - best);
  return best + log(sum);
}

static void move_row(Rig *rig, const MoveOp *op, int r) {
  int from = op->from_index ? op->from_index[r] : r, to = op->to_index ? op->to_index[r] : r;
  if (from < 0 || to < 0) return;
  double *in = reference_read(op->from, from, op->width), *out = zeros(op->width);
  for (int i = 0; i < op->width; i++) out[i] = in[op->columns ? op->columns[i] : i];
  free(in);
  write_row(rig, op->to, to, out, op->width);
}

static void pixels_row(Rig *rig, const PixelsOp *op, int r) {
  int width = op->channels * op->area;
  double *out = zeros(width);
  for (int i = 0; op->tokens[r] && i < width; i++)
    out[i] = (double)op->in[r * width + i] * op->scale[i / op->area] + op->shift[i / op->area];
  write_row(rig, op->out, r, out, width);
}

static void pool_sequence(Rig *rig, const PoolOp *op, int s) {
  double *out = zeros(op->width);
  for (int r = 0, count = op->starts[s + 1] - op->starts[s]; r < count; r++) {
    double *in = reference_read(op->in, op->starts[s] + r, op->width);
    for (int i = 0; i < op->width; i++) {
      if (op->pooling == POOL_MEAN)
        out[i] += in[i] / count;
      else if (r == 0 || op->pooling == POOL_LAST || (op->pooling == POOL_MAX && in[i] > out[i]))
        out[i] = in[i];
    }
    free(in);
  }
  write_row(rig, op->out, s, out, op->width);
}

static void score_row(Rig *rig, const ScoreOp *op, int r) {
  double *logits = reference_read(op->logits, r, op->vocabulary), *out = zeros(1);
  *out = logits[op->targets[r]] - reference_log_sum_exp(logits, op->vocabulary);
  int best = 0;
  for (int i = 0; i < op->vocabulary; i++) {
    if (!isfinite(logits[i])) *out = NAN;
    if (logits[i] > logits[best]) best = i;
  }
  if (op->best) {
    op->best[r] = (TopToken){best, (float)(*out + logits[best] - logits[op->targets[r]])};
    rig_mark(rig, op->best + r, sizeof(TopToken), isnan(*out) ? BYTE_FREE : BYTE_WRITTEN);
  }
  free(logits);
  write_row(rig, (Rows){op->out, 1, DTYPE_F32}, r, out, 1);
}

static void rank_row(Rig *rig, const RankOp *op, int r) {
  double *logits = reference_read(op->logits, r, op->vocabulary);
  double total = reference_log_sum_exp(logits, op->vocabulary);
  for (int i = 0; i < op->vocabulary; i++)
    if (!isfinite(logits[i])) total = NAN;
  TopToken *out = op->out + (size_t)r * op->count;
  for (int place = 0; place < op->count; place++) {
    int best = 0;
    for (int i = 0; !isnan(total) && i < op->vocabulary; i++)
      if (logits[i] > logits[best]) best = i;
    out[place] = (TopToken){best, (float)(logits[best] - total)};
    logits[best] = -INFINITY;
  }
  rig_mark(rig, out, op->count * sizeof *out, BYTE_WRITTEN);
  free(logits);
}

static double *reached_row(Rows in, Reach reach, int offset, int width, const float *padding) {
  int at = reach.own + offset;
  if (at >= reach.first && at < reach.end) return reference_read(in, at, width);
  return padding ? reference_read((Rows){(void *)padding, 0, DTYPE_F32}, 0, width) : zeros(width);
}

static void filter_row(Rig *rig, const FilterOp *op, int r) {
  int width = op->width;
  Reach reach = op->reaches ? op->reaches[r] : (Reach){r, r, r + 1};
  double *out = zeros(width);
  for (int t = 0; t < op->tap_count; t++) {
    double *x = reached_row(op->in, reach, t - op->before, width << op->gated, op->padding);
    for (int i = 0; i < width; i++)
      out[i] += x[i] * (op->gated ? 1 / (1 + exp(-x[width + i])) : 1) *
                (op->taps ? op->taps[t * width + i] : 1);
    free(x);
  }
  for (int i = 0; op->bias && i < width; i++) out[i] += op->bias[i];
  normalized(op->norm, out, width);
  for (int i = 0; i < width; i++) out[i] = activated(op->activation, out[i]);
  write_row(rig, op->out, r, out, width);
}

static void unfold_row(Rig *rig, const UnfoldOp *op, int r) {
  for (int t = 0; t < op->tap_count; t++)
    write_row(rig, rows_from(op->out, 0, (int64_t)t * op->width), r,
              reached_row(op->in, op->reaches[r], t - op->before, op->width, NULL), op->width);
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
  double *values = normalized(op->norm, reference_read(op->in, r, op->width), op->width);
  double *old = op->adds ? reference_read(op->out, r, op->width) : zeros(op->width);
  for (int i = 0; i < op->width; i++) values[i] += old[i];
  free(old);
  write_row(rig, op->out, r, values, op->width);
}

static void cap_row(Rig *rig, const CapOp *op, int r) {
  double *values = reference_read(op->rows, r, op->width);
  for (int i = 0; i < op->width; i++)
    values[i] = isfinite(values[i]) ? op->cap * tanh(values[i] / op->cap) : NAN;
  write_row(rig, op->rows, r, values, op->width);
}

// Adds `weight` times what one expert makes of `in`.
static void add_expert(const ExpertsOp *op, int64_t expert, double weight, const double *in,
                       double *out) {
  int size = op->up->outputs, width = op->up->inputs;
  bool gated = op->up->gated;
  LinearOp up = {.weight = op->up, .scale = 1, .bias = op->up_bias},
           down = {.weight = op->down, .scale = 1, .bias = op->down_bias};
  double *hidden = zeros(size);
  for (int64_t i = 0, first = expert * size << gated; i < size; i++)
    hidden[i] = activated(op->activation, product(&up, in, first + i)) *
                (gated ? product(&up, in, first + size + i) : 1);
  for (int i = 0; i < width; i++) out[i] += weight * product(&down, hidden, expert * width + i);
  free(hidden);
}

// A weight for each expert, which is 0 unless it is chosen.
static double *expert_weights(const ExpertsOp *op, int r) {
  int count = op->up->experts;
  double *weights = zeros(count), total = 0;
  double *scores = reference_read(op->scores, r, count);
  for (int e = 0; e < count; e++) {
    int rank = 0;
    for (int other = 0; other < count; other++)
      rank += scores[other] > scores[e] || (scores[other] == scores[e] && other < e);
    if (rank < op->chosen) weights[e] = exp(scores[e]);
    total += op->renormalize ? weights[e] : exp(scores[e]);
  }
  for (int e = 0; e < count; e++) weights[e] /= total;
  free(scores);
  return weights;
}

static void experts_row(Rig *rig, const ExpertsOp *op, int r) {
  int width = op->up->inputs;
  double *in = normalized(op->norm, reference_read(op->stream, r, width), width);
  double *out = normalized(op->residual_norm, reference_read(op->stream, r, width), width);
  double *weights = expert_weights(op, r);
  for (int e = 0; e < op->up->experts; e++)
    if (weights[e] != 0) add_expert(op, e, weights[e], in, out);
  free(weights);
  free(in);
  write_row(rig, op->stream, r, out, width);
}

static void run_by_rows(Rig *rig, const Op *op) {
  int count =
      op->kind == OP_POOL || op->kind == OP_ALIGN ? rig->extent.sequences : rig->extent.rows;
#pragma omp parallel for schedule(dynamic) if (count > 1)
  for (int r = 0; r < count; r++) {
    if (op->kind == OP_EMBED) embed_row(rig, &op->embed, r);
    if (op->kind == OP_LINEAR) linear_row(rig, &op->linear, r);
    if (op->kind == OP_EXPERTS) experts_row(rig, &op->experts, r);
    if (op->kind == OP_NORM) norm_row(rig, &op->norm, r);
    if (op->kind == OP_CAP) cap_row(rig, &op->cap, r);
    if (op->kind == OP_MOVE) move_row(rig, &op->move, r);
    if (op->kind == OP_PIXELS) pixels_row(rig, &op->pixels, r);
    if (op->kind == OP_FILTER) filter_row(rig, &op->filter, r);
    if (op->kind == OP_UNFOLD) unfold_row(rig, &op->unfold, r);
    if (op->kind == OP_RANK) rank_row(rig, &op->rank, r);
    if (op->kind == OP_POOL) pool_sequence(rig, &op->pool, r);
    if (op->kind == OP_ALIGN) align_sequence(rig, &op->align, r);
    if (op->kind == OP_SCORE) score_row(rig, &op->score, r);
  }
}

void reference_run(Rig *rig) {
  for (const Op *op = rig->ops; op < rig->ops + rig->op_count; op++) {
    switch (op->kind) {
    case OP_ATTEND: reference_attend(rig, &op->attend); break;
    case OP_SELECT: reference_select(rig, &op->search); break;
    case OP_ADVANCE: reference_advance(rig, &op->search); break;
    default: run_by_rows(rig, op); break;
    }
  }
}
