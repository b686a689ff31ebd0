// The ops that are light enough to need no vector code of their own are written out here.
#include "kernels/cpu/stages.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/cpu/experts.h"
#include "kernels/cpu/heads.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/select.h"
#include "kernels/search.h"

static void embed_token(const Kernels *kernels, const EmbedOp *op, int token, int position,
                        float *out) {
  int64_t width = op->table->inputs;
  int64_t place = token == op->pad_token ? token : position + op->position_offset;
  matrix_read_row(kernels, (const Packed *)op->table, token, out);
  for (int i = 0; i < width; i++) {
    out[i] *= op->scale;
    if (op->position_table) out[i] += op->position_table[place * width + i];
    if (op->bias) out[i] += op->bias[i];
  }
}

static void embed_rows(Work *work, int first, int end) {
  const EmbedOp *op = &work->op->embed;
  for (int r = first; r < end; r++) {
    int row = op->map.slots ? state_row(op->map, r) : r;
    int position = row < 0 ? -1 : op->positions[row] - (op->map.slots != NULL);
    if (position < 0)
      memset(row_at(op->out, r), 0, op->table->inputs * sizeof(float));
    else
      embed_token(work->kernels, op, op->tokens[row], position, row_at(op->out, r));
  }
}

static void norm_rows(Work *work, int first, int end) {
  const NormOp *op = &work->op->norm;
  for (int r = first; r < end; r++)
    work->kernels->normalize(&op->norm, row_at(op->in, r), row_at(op->out, r), op->width);
}

static void add_normed_rows(Work *work, int first, int end) {
  const NormOp *op = &work->op->norm;
  float *normed = work->scratch;
  for (int r = first; r < end; r++) {
    float *out = row_at(op->out, r);
    work->kernels->normalize(&op->norm, row_at(op->in, r), normed, op->width);
#pragma omp simd
    for (int i = 0; i < op->width; i++) out[i] += normed[i];
  }
}

static void cap_rows(Work *work, int first, int end) {
  const CapOp *op = &work->op->cap;
  for (int r = first; r < end; r++) {
    float *row = row_at(op->rows, r);
    for (int i = 0; i < op->width; i++)
      row[i] = isfinite(row[i]) ? op->cap * tanhf(row[i] / op->cap) : NAN;
  }
}

static void norm_residual(Work *work, int first, int end) {
  const LinearOp *op = &work->op->linear;
  for (int r = first; r < end; r++)
    work->kernels->normalize(&op->residual_norm, row_at(op->out, r), row_at(op->out, r),
                             op->weight->outputs);
}

static void move_rows(Work *work, int first, int end) {
  const MoveOp *op = &work->op->move;
  for (int r = first; r < end; r++) {
    int from = op->from_index ? op->from_index[r] : r, to = op->to_index ? op->to_index[r] : r;
    if (from < 0 || to < 0) continue;
    const float *in = row_at(op->from, from);
    float *out = row_at(op->to, to);
    if (!op->columns) memmove(out, in, op->width * sizeof *out);
    for (int i = 0; op->columns && i < op->width; i++) out[i] = in[op->columns[i]];
  }
}

static void widen_pixels(Work *work, int first, int end) {
  const PixelsOp *op = &work->op->pixels;
  for (int r = first; r < end; r++) {
    const uint8_t *in = op->in + (size_t)r * op->channels * op->area;
    float *out = row_at(op->out, r);
    for (int c = 0; c < op->channels; c++)
      for (int i = c * op->area; i < (c + 1) * op->area; i++)
        out[i] = op->tokens[r] ? (float)in[i] * op->scale[c] + op->shift[c] : 0;
  }
}

static void unfold_rows(Work *work, int first, int end) {
  const UnfoldOp *op = &work->op->unfold;
  size_t bytes = op->width * sizeof(float);
  for (int r = first; r < end; r++) {
    Reach reach = op->reaches[r];
    float *out = row_at(op->out, r);
    for (int t = 0, at = reach.own - op->before; t < op->tap_count; t++, at++, out += op->width) {
      if (at >= reach.first && at < reach.end)
        memcpy(out, row_at(op->in, at), bytes);
      else
        memset(out, 0, bytes);
    }
  }
}

static void pool_sequence(const PoolOp *op, int first, int count, float *out) {
  if (op->pooling == POOL_LAST) first += count - 1, count = 1;
  memcpy(out, row_at(op->in, first), op->width * sizeof *out);
  for (int r = 1; op->pooling != POOL_FIRST && r < count; r++) {
    const float *in = row_at(op->in, first + r);
    for (int i = 0; i < op->width; i++) {
      if (op->pooling == POOL_MEAN)
        out[i] += in[i];
      else if (in[i] > out[i] || isnan(in[i]))
        out[i] = in[i];
    }
  }
  for (int i = 0; op->pooling == POOL_MEAN && i < op->width; i++) out[i] /= (float)count;
}

static void pool_sequences(Work *work, int first, int end) {
  const PoolOp *op = &work->op->pool;
  for (int s = first; s < end; s++) {
    int count = op->starts[s + 1] - op->starts[s];
    if (count > 0)
      pool_sequence(op, op->starts[s], count, row_at(op->out, s));
    else
      memset(row_at(op->out, s), 0, op->width * sizeof(float));
  }
}

static void score_rows(Work *work, int first, int end) {
  const ScoreOp *op = &work->op->score;
  for (int r = first; r < end; r++) {
    const float *logits = row_at(op->logits, r);
    float best = work->kernels->finite_max(logits, op->vocabulary);
    float rest = logf(work->kernels->sum_exp(logits, op->vocabulary, best, 1));
    op->out[r] = logits[op->targets[r]] - best - rest;
    if (!op->best) continue;
    int32_t token = 0;
    while (token < op->vocabulary - 1 && logits[token] != best) token++;
    op->best[r] = (TopToken){token, -rest};
  }
}

// Keeps the best logits so far in order, and passes quickly over those under the last of them.
static void rank_logits(const Kernels *kernels, const RankOp *op, const float *logits,
                        TopToken *best) {
  for (int token = 0, kept = 0; token < op->vocabulary;) {
    int place = kept < op->count ? kept++ : kept - 1;
    for (; place > 0 && best[place - 1].logprob < logits[token]; place--)
      best[place] = best[place - 1];
    best[place] = (TopToken){token, logits[token]};
    token++;
    if (kept == op->count)
      token = kernels->find_above(logits, token, op->vocabulary, best[kept - 1].logprob);
  }
}

static void rank_rows(Work *work, int first, int end) {
  const RankOp *op = &work->op->rank;
  for (int r = first; r < end; r++) {
    const float *logits = row_at(op->logits, r);
    TopToken *best = op->out + (size_t)r * op->count;
    float top = work->kernels->finite_max(logits, op->vocabulary);
    float rest = logf(work->kernels->sum_exp(logits, op->vocabulary, top, 1));
    if (!isnan(top)) rank_logits(work->kernels, op, logits, best);
    for (TopToken *t = best; t < best + op->count; t++)
      *t = isnan(top) ? (TopToken){0, NAN} : (TopToken){t->token, t->logprob - top - rest};
  }
}

static void align_row(Work *work, int row, int first_key, int count) {
  const AlignOp *op = &work->op->align;
  const Heads *heads = &op->heads;
  float *scores = (float *)work->scratch, *out = row_at(op->out, row);
  if (!op->adds) memset(out, 0, (size_t)count * sizeof *out);
  for (int64_t h = 0; h < heads->count; h++) {
    const float *q = row_at(op->q, row) + h * heads->size;
    float best = -INFINITY, sum = 0;
    for (int j = 0; j < count; j++) {
      const float *k =
          row_at(op->k, first_key + j) + h / (heads->count / heads->kv_count) * heads->size;
      float dot = 0;
#pragma omp simd reduction(+ : dot)
      for (int i = 0; i < heads->size; i++) dot += q[i] * k[i];
      best = fmaxf(best, scores[j] = dot * heads->scale);
    }
    for (int j = 0; j < count; j++) sum += scores[j] = expf(scores[j] - best);
    for (int j = 0; j < count; j++) out[j] += scores[j] / (sum * (float)heads->count);
  }
}

static void align_sequences(Work *work, int first, int end) {
  const AlignOp *op = &work->op->align;
  for (int s = first; s < end; s++)
    for (int row = op->query_starts[s]; row < op->query_starts[s + 1]; row++)
      align_row(work, row, op->key_starts[s], op->key_starts[s + 1] - op->key_starts[s]);
}

static int set_stage(Stage *stage, const Op *op, Routine *routine, int items) {
  stage->routine = routine;
  stage->op = op;
  stage->items = items;
  stage->finished = 0;
  return 1;
}

static int linear_items(const Crew *crew, const LinearOp *op, int rows) {
  const Packed *matrix = (const Packed *)op->weight;
  return rows ? divide_up(rows, block_rows(crew->kernels, matrix, rows, crew->teams)) *
                    matrix->panels
              : 0;
}

static int set_experts_stages(Stage *stages, const Op *op, int rows) {
  _Static_assert((int)EXPERTS_STAGES <= MAX_STAGES, "a plan has room for them");
  Routine *routines[EXPERTS_STAGES];
  int items[EXPERTS_STAGES];
  experts_stages(&op->experts, rows, routines, items);
  for (int i = 0; i < EXPERTS_STAGES; i++) set_stage(stages + i, op, routines[i], items[i]);
  return EXPERTS_STAGES;
}

int op_stages(const Crew *crew, const Op *op, Extent extent, Stage *stages) {
  const Kernels *kernels = crew->kernels;
  int rows = extent.rows, sequences = extent.sequences, count = 0;
  switch (op->kind) {
  case OP_EMBED: return set_stage(stages, op, embed_rows, rows);
  case OP_LINEAR:
    if (op->linear.residual && op->linear.residual_norm.kind != NORM_NONE)
      count = set_stage(stages, op, norm_residual, rows);
    return count +
           set_stage(stages + count, op, kernels->linear, linear_items(crew, &op->linear, rows));
  case OP_EXPERTS: return set_experts_stages(stages, op, rows);
  case OP_NORM: return set_stage(stages, op, op->norm.adds ? add_normed_rows : norm_rows, rows);
  case OP_CAP: return set_stage(stages, op, cap_rows, rows);
  case OP_ATTEND:
    if (op->attend.map.slots)
      return set_stage(stages, op, kernels->attend_step,
                       rows / op->attend.map.beams * op->attend.heads.kv_count);
    if (attention_enters_rows(&op->attend)) count = set_stage(stages, op, enter_rows, rows);
    if (!op->attend.out.data) return count;
    return count +
           set_stage(stages + count, op, kernels->attend, sequences * op->attend.heads.count);
  case OP_MOVE: return set_stage(stages, op, move_rows, rows);
  case OP_PIXELS: return set_stage(stages, op, widen_pixels, rows);
  case OP_FILTER: return set_stage(stages, op, kernels->filter, rows);
  case OP_UNFOLD: return set_stage(stages, op, unfold_rows, rows);
  case OP_RANK: return set_stage(stages, op, rank_rows, rows);
  case OP_POOL: return set_stage(stages, op, pool_sequences, sequences);
  case OP_SCORE: return set_stage(stages, op, score_rows, rows);
  case OP_ALIGN: return set_stage(stages, op, align_sequences, sequences);
  case OP_SELECT: return set_stage(stages, op, select_rows, rows);
  case OP_ADVANCE: return set_stage(stages, op, advance_requests, rows / op->search.map.beams);
  }
  return 0;
}

size_t op_scratch(const Op *op, Extent capacity) {
  switch (op->kind) {
  case OP_EXPERTS: return experts_scratch(&op->experts, capacity.rows);
  case OP_LINEAR: return linear_scratch((const Packed *)op->linear.weight, capacity.rows);
  case OP_ATTEND: return attend_scratch(&op->attend, capacity.longest);
  case OP_NORM: return (size_t)op->norm.width * sizeof(float);
  case OP_ALIGN: return (size_t)capacity.longest * sizeof(float);
  case OP_SELECT: return select_scratch(op->search.search);
  case OP_ADVANCE: return advance_scratch();
  default: return 0;
  }
}

// Only products are costed: what attention reads depends on tables that the run has since changed.
void op_profile(const Op *op, Extent extent, double seconds, Profile *profile) {
  static const char *const KINDS[] = {
      [OP_EMBED] = "embed",     [OP_LINEAR] = "linear", [OP_EXPERTS] = "experts",
      [OP_NORM] = "norm",       [OP_CAP] = "cap",       [OP_ATTEND] = "attend",
      [OP_MOVE] = "move",       [OP_POOL] = "pool",     [OP_PIXELS] = "pixels",
      [OP_SCORE] = "score",     [OP_ALIGN] = "align",   [OP_SELECT] = "select",
      [OP_ADVANCE] = "advance", [OP_FILTER] = "filter", [OP_UNFOLD] = "unfold",
      [OP_RANK] = "rank",
  };
  double bytes = 0, operations = 0;
  if (op->kind == OP_LINEAR) {
    const Matrix *shape = op->linear.weight;
    bytes = (double)((const Packed *)shape)->bytes;
    operations = 2.0 * extent.rows * shape->inputs * shape->outputs * (shape->gated ? 2 : 1);
  }
  char name[sizeof profile->kernels[0].name];
  (void)snprintf(name, sizeof name, "%s: %s", op->label ? op->label : "op", KINDS[op->kind]);
  profile_add(profile, name, seconds, bytes, operations);
}
