// OP_EXPERTS, from one row, where every pair has an expert to itself, to many tiles an expert.
#include <math.h>

#include "test/support/ops_cases.h"

enum {
  QWEN = 0,       // gated, with renormalised weights
  UNGATED = 1,    // ReLU with biases, behind a layer norm
  POST_NORM = 2,  // the residual is normalised too
  RAW = 4,        // the weights are those of the softmax over all experts
  SKEWED = 8,     // most rows agree, and some scores tie
  WITH_NAN = 16,  // one row has a score that is NaN
  ROUTED = 32,    // a product comes after it, and then the layer again
  BIASED = 64,
};

typedef struct {
  int flags, rows, width, size, experts, chosen, form;
} ExpertsShape;

static void make_choices(Rig *rig, const ExpertsShape *shape, ExpertsOp *op) {
  int rows = rig->extent.rows;
  op->scores = rig_rows(rig, "scores", DTYPE_F32, rows, padded_to_64(shape->experts));
  rig_fill(rig, op->scores, rows, shape->experts, 1, 2);
  for (int r = 0; shape->form & SKEWED && r < rows; r++) {
    float *scores = rows_from(op->scores, r, 0).data;
    for (int e = 0; e < shape->experts; e++) scores[e] = roundf(scores[e]) + (e == 2 ? 5.0F : 0);
  }
  if (shape->form & WITH_NAN) *(float *)rows_from(op->scores, 1, 3).data = NAN;
}

static void build_experts(Rig *rig, const void *data) {
  const ExpertsShape *shape = data;
  int width = shape->width, size = shape->size, form = shape->form;
  bool gated = !(form & UNGATED);
  ExpertsOp op = {.chosen = shape->chosen,
                  .renormalize = !(form & RAW),
                  .activation = gated ? ACTIVATION_SILU : ACTIVATION_RELU};
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  op.stream = rig_rows(rig, "stream", DTYPE_F32, rig->extent.rows, width);
  // A small stream, so that the experts' share of the sum is not lost in it.
  rig_fill(rig, op.stream, rig->extent.rows, width, 0.05F, 0.2F);
  op.norm = rig_norm(rig, gated ? NORM_RMS : NORM_LAYER, width);
  if (form & POST_NORM) op.residual_norm = op.norm;
  make_choices(rig, shape, &op);
  op.up = rig_experts(rig, shape->experts, size, width, gated);
  op.down = rig_experts(rig, shape->experts, width, size, false);
  if (form & (UNGATED | BIASED)) {
    op.up_bias = rig_vector(rig, "up bias", shape->experts * size << gated, 0, 0.5F);
    op.down_bias = rig_vector(rig, "down bias", shape->experts * width, 0, 0.5F);
  }
  rig->rows_stand_alone = !(form & ROUTED);
  rig_add(rig, (Op){.kind = OP_EXPERTS, .experts = op});
  if (!(form & ROUTED)) return;
  LinearOp next = {op.stream, op.norm, rig_matrix(rig, 128, width, false), 1,
                   .out = rig_rows(rig, "out", rig->type, shape->rows, 128)};
  rig_add(rig, (Op){.kind = OP_LINEAR, .linear = next});
  make_choices(rig, shape, &op);
  rig_add(rig, (Op){.kind = OP_EXPERTS, .experts = op});
  rig->chained = true;
}

static const ExpertsShape SHAPES[] = {
    {CASE_SMALL, 1, 64, 32, 4, 2, QWEN},
    {CASE_SMALL, 5, 37, 21, 5, 2, UNGATED | POST_NORM},
    {0, 7, 24, 9, 6, 3, BIASED | WITH_NAN},
    {0, 3, 72, 32, 20, 11, RAW},
    {0, 2, 36, 32, 6, 2, ROUTED},
    {0, 4, 128, 64, 8, 1, UNGATED | RAW},
    {0, 9, 64, 96, 3, 1, UNGATED},
    {CASE_REPEAT, 3, 128, 32, 150, 8, ROUTED},
    {CASE_SMALL, 40, 96, 64, 8, 2, SKEWED | BIASED},
    {0, 70, 64, 32, 40, 8, RAW | SKEWED},
    {CASE_REPEAT, 230, 160, 96, 6, 2, SKEWED | ROUTED},
    {CASE_BIG, 1, 2048, 768, 10, 8, QWEN},
    {CASE_BIG, 24, 1152, 320, 8, 2, QWEN},
    {CASE_BIG, 900, 512, 384, 16, 4, SKEWED},
};

void add_experts_cases(Cases *table) {
  for (const ExpertsShape *s = SHAPES; s < SHAPES + COUNT_OF(SHAPES); s++)
    add_case(table, s->flags | CASE_WEIGHTS | CASE_EACH, build_experts, s,
             "experts rows=%d width=%d size=%d %d of %d form=%d", s->rows, s->width, s->size,
             s->chosen, s->experts, s->form);
}
