// Checks a model against the list of tensors in model.h, so that the engine need not.
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/model/model.h"

enum { MAX_VOCABULARY = 1 << 20, MAX_WIDTH = 1 << 16, MAX_FF = 1 << 18, MAX_HEAD_SIZE = 512 };
enum { ANY = -1 };

typedef struct {
  const Model *model;
  bool *seen;  // for each tensor
  Error *error;
  bool ok;
} Check;

typedef enum { OPTIONAL, REQUIRED } Presence;

// Returns the tensor if it is there and right. After the first fault nothing more is checked.
__attribute__((format(printf, 5, 6))) static const Tensor *expect(Check *check, Presence presence,
                                                                  int64_t rows, int64_t columns,
                                                                  const char *format, ...) {
  char name[128];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(name, sizeof name, format, arguments);
  va_end(arguments);
  const Tensor *tensor = model_tensor(check->model, "%s", name);
  if (!check->ok || (!tensor && presence == OPTIONAL)) return NULL;
  if (!tensor) {
    check->ok = FAIL(check->error, "tensor %s is missing", name);
    return NULL;
  }
  check->seen[tensor - check->model->tensors] = true;
  if (tensor->rows < 1 || tensor->columns < 1 || tensor->rows > 1 << 24 || tensor->columns > MAX_FF)
    check->ok = FAIL(check->error, "tensor %s is empty or too large", name);
  else if ((rows != ANY && tensor->rows != rows) || (columns != ANY && tensor->columns != columns))
    check->ok = FAIL(check->error, "tensor %s is %lld x %lld, but the model needs %lld x %lld",
                     name, (long long)tensor->rows, (long long)tensor->columns,
                     (long long)(rows == ANY ? tensor->rows : rows),
                     (long long)(columns == ANY ? tensor->columns : columns));
  else if (tensor->type < DTYPE_F32 || tensor->type > DTYPE_FP8 ||
           dtype_is_8bit(tensor->type) != (tensor->scales != NULL))
    check->ok = FAIL(check->error, "tensor %s has a wrong type, or lacks its scales", name);
  return check->ok ? tensor : NULL;
}

static void expect_norm(Check *check, Presence presence, int width, const char *stem,
                        const char *name) {
  if (expect(check, presence, 1, width, "%s.%s.scale", stem, name))
    expect(check, OPTIONAL, 1, width, "%s.%s.bias", stem, name);
}

// Returns the number of outputs, or 0.
static int expect_product(Check *check, Presence presence, int outputs, int inputs,
                          const char *stem, const char *name) {
  const Tensor *weight = expect(check, presence, outputs, inputs, "%s.%s.weight", stem, name);
  if (!weight) return 0;
  expect(check, OPTIONAL, 1, weight->rows, "%s.%s.bias", stem, name);
  return (int)weight->rows;
}

static void expect_attention(Check *check, const StackSpec *stack, int key_width,
                             const char *stem) {
  expect_norm(check, REQUIRED, stack->width, stem, "norm");
  expect_product(check, REQUIRED, stack->heads * stack->head_size, stack->width, stem, "q");
  expect_product(check, REQUIRED, stack->kv_heads * stack->head_size, key_width, stem, "k");
  expect_product(check, REQUIRED, stack->kv_heads * stack->head_size, key_width, stem, "v");
  expect_product(check, REQUIRED, stack->width, stack->heads * stack->head_size, stem, "out");
}

static void expect_layer(Check *check, const StackSpec *stack, const char *side, int layer) {
  const ModelSpec *spec = &check->model->spec;
  char stem[64];
  snprintf(stem, sizeof stem, "%s.%d.self", side, layer);
  expect_attention(check, stack, stack->width, stem);
  snprintf(stem, sizeof stem, "%s.%d.cross", side, layer);
  if (stack == &spec->decoder && spec->encoder.vocabulary)
    expect_attention(check, stack, spec->encoder.width, stem);
  snprintf(stem, sizeof stem, "%s.%d.ff", side, layer);
  expect_norm(check, REQUIRED, stack->width, stem, "norm");
  expect_product(check, REQUIRED, stack->ff_size, stack->width, stem, "up");
  expect_product(check, OPTIONAL, stack->ff_size, stack->width, stem, "gate");
  expect_product(check, REQUIRED, stack->width, stack->ff_size, stem, "down");
}

static void require(Check *check, bool condition, const char *side, const char *what) {
  if (check->ok && !condition) check->ok = FAIL(check->error, "the %s's %s", side, what);
}

static bool within(int value, int least, int most) { return value >= least && value <= most; }

static void check_sizes(Check *check, const StackSpec *stack, const char *side) {
  require(check, within(stack->vocabulary, 1, MAX_VOCABULARY), side,
          "vocabulary must be from 1 to 1048576");
  require(check, within(stack->width, 1, MAX_WIDTH), side, "width must be from 1 to 65536");
  require(check, within(stack->layers, stack == &check->model->spec.decoder, 1024), side,
          "number of layers is out of range");
  require(check,
          within(stack->max_positions, 0, 1 << 24) && within(stack->position_offset, 0, 1 << 24),
          side, "number of positions is out of range");
  require(check, isfinite(stack->embedding_scale), side, "embedding scale is not finite");
  require(check, isfinite(stack->attention_scale), side, "attention scale is not finite");
  if (stack->layers == 0) return;
  require(check, within(stack->head_size, 1, MAX_HEAD_SIZE), side,
          "head size must be from 1 to 512");
  require(check,
          within(stack->heads, 1, 1024) && within(stack->kv_heads, 1, stack->heads) &&
              stack->heads % stack->kv_heads == 0,
          side, "heads must be a multiple of its key heads, and at most 1024");
  require(check, within(stack->ff_size, 1, MAX_FF), side,
          "feed-forward size must be from 1 to 262144");
}

static void expect_positions(Check *check, const StackSpec *stack, const char *side) {
  const ModelSpec *spec = &check->model->spec;
  int rows = stack->position_offset + stack->max_positions;
  if (expect(check, OPTIONAL, rows, stack->width, "%s.positions", side))
    require(check, stack->max_positions > 0 && spec->position_pad_id < rows, side,
            "position table is too short");
  const Tensor *bias = expect(check, OPTIONAL, ANY, stack->heads, "%s.relative_bias", side);
  if (bias)
    require(
        check,
        bias->rows >= 4 && within(spec->relative_max_distance,
                                  (int)bias->rows / (stack == &spec->encoder ? 4 : 2) + 1, 1 << 14),
        side, "relative buckets do not fit their maximum distance");
  const Tensor *rotary = expect(check, OPTIONAL, 1, ANY, "%s.rotary_frequencies", side);
  if (rotary)
    require(check, 2 * rotary->columns <= stack->head_size, side, "rotation is wider than a head");
}

// Segments are folded into the position table, so positions may have no other use.
static void expect_segments(Check *check) {
  const Model *model = check->model;
  if (expect(check, OPTIONAL, 1, model->spec.encoder.width, "encoder.second_segment"))
    require(check,
            model_tensor(model, "encoder.embedding_bias") &&
                model_tensor(model, "encoder.positions") &&
                !model_tensor(model, "encoder.relative_bias") &&
                !model_tensor(model, "encoder.rotary_frequencies"),
            "encoder", "second segment needs a first, and positions from a table alone");
}

static void expect_stack(Check *check, const StackSpec *stack, const char *side) {
  const ModelSpec *spec = &check->model->spec;
  check_sizes(check, stack, side);
  if (!check->ok) return;
  bool can_share = stack == &spec->decoder && stack->vocabulary == spec->encoder.vocabulary &&
                   stack->width == spec->encoder.width;
  expect(check, can_share ? OPTIONAL : REQUIRED, stack->vocabulary, stack->width, "%s.embedding",
         side);
  expect(check, OPTIONAL, 1, stack->width, "%s.embedding_bias", side);
  expect_positions(check, stack, side);
  expect_norm(check, OPTIONAL, stack->width, side, "embedding_norm");
  expect_norm(check, OPTIONAL, stack->width, side, "final_norm");
  for (int layer = 0; check->ok && layer < stack->layers; layer++)
    expect_layer(check, stack, side, layer);
}

static void expect_head(Check *check) {
  const ModelSpec *spec = &check->model->spec;
  if (spec->head == HEAD_NONE) return;
  require(check, spec->encoder.vocabulary > 0, "model", "head needs an encoder");
  int width = spec->encoder.width;
  if (spec->head == HEAD_VECTOR || spec->head == HEAD_SEQUENCE) {
    Presence presence = spec->head == HEAD_VECTOR ? REQUIRED : OPTIONAL;
    int outputs = expect_product(check, presence, ANY, width, "head", "dense");
    if (outputs) width = outputs;
  }
  if (spec->head == HEAD_VECTOR) return;
  int labels = expect_product(check, REQUIRED, ANY, width, "head", "output");
  require(check, check->model->label_count == 0 || check->model->label_count == labels, "model",
          "labels are not as many as its head's outputs");
  if (spec->head != HEAD_CRF) return;
  expect(check, REQUIRED, 1, labels, "head.crf.start");
  expect(check, REQUIRED, 1, labels, "head.crf.end");
  expect(check, REQUIRED, labels, labels, "head.crf.transitions");
}

static void check_description(Check *check) {
  const ModelSpec *spec = &check->model->spec;
  require(check, spec->encoder.vocabulary || spec->decoder.vocabulary, "model",
          "description has neither an encoder nor a decoder");
  require(check,
          (spec->norm == NORM_LAYER || spec->norm == NORM_RMS) && isfinite(spec->norm_epsilon) &&
              spec->norm_epsilon > 0,
          "model", "norm is unknown, or its epsilon is not above 0");
  require(check,
          spec->activation <= ACTIVATION_TANH && spec->head_activation <= ACTIVATION_TANH &&
              spec->head <= HEAD_CRF && spec->pooling <= POOL_MAX,
          "model", "activation, head or pooling is unknown");
  require(check, isfinite(spec->output_scale) && isfinite(spec->rotary_scale), "model",
          "scales are not all finite");
  require(check,
          spec->position_pad_id >= -1 && spec->masked_id >= -1 && spec->max_input_tokens >= 0,
          "model", "padding id or input limit is negative");
}

bool model_check(const Model *model, Error *error) {
  const ModelSpec *spec = &model->spec;
  Check check = {model, calloc((size_t)model->tensor_count + 1, sizeof(bool)), error, true};
  if (!check.seen) return FAIL_MEMORY(error);
  check_description(&check);
  if (spec->encoder.vocabulary) expect_stack(&check, &spec->encoder, "encoder");
  if (spec->encoder.vocabulary) expect_segments(&check);
  if (spec->decoder.vocabulary) {
    expect_stack(&check, &spec->decoder, "decoder");
    expect(&check, OPTIONAL, spec->decoder.vocabulary, spec->decoder.width,
           "decoder.output.weight");
    expect(&check, OPTIONAL, 1, spec->decoder.vocabulary, "decoder.output.bias");
  }
  expect_head(&check);
  for (int i = 0; check.ok && i < model->tensor_count; i++)
    if (!check.seen[i])
      check.ok = FAIL(error, "tensor %s has no place in this model", model->tensors[i].name);
  free(check.seen);
  return check.ok;
}
