// Checks a model against the list of tensors in parameters.c, so that the engine need not.
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/parameters.h"

enum { MAX_VOCABULARY = 1 << 20, MAX_WIDTH = 1 << 16, MAX_FF = 1 << 18, MAX_HEAD_SIZE = 512 };
enum { ANY = ANY_SIZE };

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
  else if (!tensor_is_well_formed(tensor))
    check->ok = FAIL(check->error, "tensor %s has a wrong type, or lacks its scales", name);
  return check->ok ? tensor : NULL;
}

// Some optional parts come only with another: a norm on k with one on q, and an expert's gate with
// the first expert's.
static bool check_company(const Model *model, const Parameter *part, Error *error) {
  const char *side = part->stack == &model->spec.encoder ? "encoder" : "decoder";
  const char *other = !strcmp(part->role, "self.k_norm")                   ? "self.q_norm.scale"
                      : part->expert > 0 && !strcmp(part->role, "ff.gate") ? "ff.0.gate.weight"
                                                                           : NULL;
  if (other &&
      !parameter_tensor(model, part) != !model_tensor(model, "%s.%d.%s", side, part->layer, other))
    return FAIL(error, "%s and %s.%d.%s must come together", part->name, side, part->layer, other);
  bool of_heads = !strcmp(part->role, "self.q_norm") || !strcmp(part->role, "self.k_norm");
  return !of_heads || !parameter_tensor(model, part) ||
         (model->spec.norm == NORM_RMS && !model_tensor(model, "%s.bias", part->name)) ||
         FAIL(error, "%s must be an RMS norm without a bias", part->name);
}

static bool holds_own_indexes(const Tensor *order) {
  bool ok = order->type == DTYPE_F32;
  for (int64_t i = 0; ok && i < order->columns; i++) {
    float index;
    memcpy(&index, (const char *)order->data + i * sizeof index, sizeof index);
    ok = index >= 0 && index < (float)order->columns && index == floorf(index);
  }
  return ok;
}

// Products that share an input are run as one, so they must take it in one order.
static bool check_order(Check *check, const Parameter *part) {
  const Tensor *order = expect(check, OPTIONAL, 1, part->columns, "%s.order", part->name);
  if (!check->ok) return false;
  bool sorts = part->stack->input == INPUT_TOKENS && part->layer >= 0 && part->expert < 0 &&
               strcmp(part->role, "ff.router") != 0 && strncmp(part->role, "cross.", 6) != 0;
  if (order && !sorts)
    return FAIL(check->error, "xfrun does not implement act-order for %s", part->name);
  if (order && !holds_own_indexes(order))
    return FAIL(check->error, "tensor %s must hold the numbers of inputs, in fp32", order->name);
  const char *leader = !strcmp(part->role, "self.k") || !strcmp(part->role, "self.v") ? "q"
                       : !strcmp(part->role, "ff.gate")                               ? "up"
                                                                                      : NULL;
  if (!leader) return true;
  int stem = (int)(strrchr(part->name, '.') - part->name);
  const Tensor *other = model_tensor(check->model, "%.*s.%s.order", stem, part->name, leader);
  return (order && other ? !memcmp(order->data, other->data, tensor_bytes(order))
                         : order == other) ||
         FAIL(check->error, "%s and %.*s.%s share an input, so they must share its act-order",
              part->name, stem, part->name, leader);
}

static bool expect_part(void *context, const Parameter *part) {
  Check *check = context;
  const Tensor *tensor = expect(check, part->required ? REQUIRED : OPTIONAL, part->rows,
                                part->columns, "%s%s", part->name, parameter_suffix(part));
  if (tensor && part->kind != PARAMETER_TABLE)
    expect(check, OPTIONAL, 1, part->kind == PARAMETER_NORM ? tensor->columns : tensor->rows,
           "%s.bias", part->name);
  if (tensor && part->kind == PARAMETER_PRODUCT) check->ok = check_order(check, part);
  return check->ok = check->ok && check_company(check->model, part, check->error);
}

// Returns the number of outputs, or 0.
static int expect_product(Check *check, Presence presence, int outputs, int inputs,
                          const char *stem, const char *name) {
  const Tensor *weight = expect(check, presence, outputs, inputs, "%s.%s.weight", stem, name);
  if (!weight) return 0;
  expect(check, OPTIONAL, 1, weight->rows, "%s.%s.bias", stem, name);
  return (int)weight->rows;
}

static void require(Check *check, bool condition, const char *side, const char *what) {
  if (check->ok && !condition) check->ok = FAIL(check->error, "the %s's %s", side, what);
}

static bool within(int value, int least, int most) { return value >= least && value <= most; }

static bool is_cap(float cap) { return isfinite(cap) && cap >= 0; }

static void check_layer(Check *check, const LayerSpec *layer, const char *side) {
  require(check, layer->window >= 0 && within(layer->rotation, NO_ROTATION, MAX_ROTATIONS - 1),
          side, "windows or rotations are out of range");
  require(check, within(layer->ff_size, 0, MAX_FF), side, "feed-forward sizes are out of range");
  require(check,
          within(layer->experts, 0, MOST_EXPERTS) && layer->chosen <= MOST_CHOSEN &&
              within(layer->chosen, layer->experts > 0, layer->experts),
          side, "layers may have up to 1024 experts, and choose from 1 to 16 of them");
}

static void check_sizes(Check *check, const StackSpec *stack, const char *side) {
  if (!stack_exists(stack)) return;
  if (stack->input == INPUT_TOKENS)
    require(check, within(stack->vocabulary, 1, MAX_VOCABULARY), side,
            "vocabulary must be from 1 to 1048576");
  else
    require(check, stack == &check->model->spec.encoder && !stack->vocabulary, side,
            "input must be tokens");
  require(check, within(stack->width, 1, MAX_WIDTH), side, "width must be from 1 to 65536");
  require(check, within(stack->layers, stack == &check->model->spec.decoder, MAX_LAYERS), side,
          "number of layers is out of range");
  require(check,
          within(stack->max_positions, 0, 1 << 24) && within(stack->position_offset, 0, 1 << 24),
          side, "number of positions is out of range");
  require(check, isfinite(stack->embedding_scale), side, "embedding scale is not finite");
  require(check, isfinite(stack->attention_scale), side, "attention scale is not finite");
  require(check, is_cap(stack->attention_cap), side, "attention cap is negative or not finite");
  for (int i = 0; check->ok && i < stack->layers; i++) check_layer(check, &stack->layer[i], side);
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

static void check_rotations(Check *check, const StackSpec *stack, const char *side) {
  const Tensor *rotary = model_tensor(check->model, "%s.rotary_frequencies", side);
  int rows = rotary ? (int)rotary->rows : 1;
  require(check, !rotary || 2 * rotary->columns <= stack->head_size, side,
          "rotation is wider than a head");
  require(check, rows <= MAX_ROTATIONS, side, "rotations are more than 2");
  require(check,
          !stack->long_after ||
              (stack->long_after > 0 && rows > 1 && !stack_exists(&check->model->spec.encoder)),
          side, "long sequences need a rotation of their own, and a model without an encoder");
  for (int i = 0; i < stack->layers; i++)
    require(check, stack->layer[i].rotation < rows, side, "layers name a rotation that it lacks");
}

static void check_positions(Check *check, const StackSpec *stack, const char *side) {
  if (!check->ok || !stack_exists(stack)) return;
  const ModelSpec *spec = &check->model->spec;
  int rows = stack->position_offset + stack->max_positions;
  if (model_tensor(check->model, "%s.positions", side))
    require(check, stack->max_positions > 0 && spec->position_pad_id < rows, side,
            "position table is too short");
  const Tensor *bias = model_tensor(check->model, "%s.relative_bias", side);
  if (bias)
    require(
        check,
        bias->rows >= 4 && within(spec->relative_max_distance,
                                  (int)bias->rows / (stack == &spec->encoder ? 4 : 2) + 1, 1 << 14),
        side, "relative buckets do not fit their maximum distance");
  check_rotations(check, stack, side);
}

// Segments are folded into the position table, so positions may have no other use.
static void check_segments(Check *check) {
  const Model *model = check->model;
  if (model_has_segments(model))
    require(check,
            model_tensor(model, "encoder.embedding_bias") &&
                model_tensor(model, "encoder.positions") &&
                !model_tensor(model, "encoder.relative_bias") &&
                !model_tensor(model, "encoder.rotary_frequencies"),
            "encoder", "second segment needs a first, and positions from a table alone");
}

static void check_image(Check *check) {
  const ModelSpec *spec = &check->model->spec;
  const ImageSpec *image = &spec->image;
  if (!image->patch) return;
  require(check,
          within(image->patch, 1, 256) && within(image->height, image->patch, MAX_MODEL_SIDE) &&
              within(image->width, image->patch, MAX_MODEL_SIDE) &&
              (image->channels == 1 || image->channels == 3),
          "image",
          "sides must be from a patch's to 4096, a patch's at most 256, and its channels 1 or 3");
  bool by_shorter = image->shorter_side != 0;
  require(
      check,
      image->filter == FILTER_NONE ||
          (within(by_shorter ? image->shorter_side : image->resized_height, image->height,
                  1 << 14) &&
           within(by_shorter ? image->shorter_side : image->resized_width, image->width, 1 << 14)),
      "image", "size after resizing is less than the model's, or too large");
  for (int i = 0; check->ok && i < image->channels; i++)
    require(check, isfinite(image->mean[i]) && isnormal(image->deviation[i]), "image",
            "mean or deviation is not finite, or the deviation is 0");
  require(check,
          check->ok && spec->encoder.vocabulary == IMAGE_VOCABULARY && spec->masked_id < 0 &&
              spec->encoder.max_positions == 1 + image_patch_count(image) &&
              !stack_exists(&spec->decoder) && spec->head < HEAD_TOKEN,
          "model", "images need an encoder alone, with a position for each patch");
}

static void check_languages(Check *check) {
  const Model *model = check->model;
  const ModelSpec *spec = &model->spec;
  if (!check->ok || !spec->languages) return;
  require(check,
          spec->encoder.vocabulary > 1 &&
              within(model->search.start_id, 0, spec->decoder.vocabulary - 1),
          "model", "languages need two stacks of tokens, and a start token");
  const Tensor *experts = model_tensor(model, "encoder.language_experts");
  if (check->ok && experts)
    require(check, experts->columns == model_tensor(model, "encoder.languages")->rows, "model",
            "experts by language are not as many as its languages");
}

static void expect_head(Check *check) {
  const ModelSpec *spec = &check->model->spec;
  if (spec->head == HEAD_NONE) return;
  require(check, stack_exists(&spec->encoder), "model", "head needs an encoder");
  bool is_vector = spec->head == HEAD_VECTOR;
  bool reads_decoder = spec->head == HEAD_SEQUENCE && stack_exists(&spec->decoder);
  int width = (reads_decoder ? spec->decoder : spec->encoder).width;
  for (int i = 0; i < (is_vector ? MAX_DENSE : 1); i++) {
    Presence presence = is_vector && i == 0 ? REQUIRED : OPTIONAL;
    int outputs = expect_product(check, presence, ANY, width, "head", dense_name(i));
    if (!outputs) break;
    width = outputs;
  }
  if (is_vector) return;
  if (expect(check, OPTIONAL, 1, width, "head.norm.scale"))
    expect(check, OPTIONAL, 1, width, "head.norm.bias");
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
  require(check, stack_exists(&spec->encoder) || stack_exists(&spec->decoder), "model",
          "description has neither an encoder nor a decoder");
  require(check,
          (spec->norm == NORM_LAYER || spec->norm == NORM_RMS) && isfinite(spec->norm_epsilon) &&
              spec->norm_epsilon > 0,
          "model", "norm is unknown, or its epsilon is not above 0");
  require(check,
          spec->activation <= ACTIVATION_TANH && spec->head_activation <= ACTIVATION_TANH &&
              spec->head <= HEAD_CRF && spec->pooling <= POOL_LAST,
          "model", "activation, head or pooling is unknown");
  require(check,
          isfinite(spec->output_scale) && isfinite(spec->rotary_scale) && is_cap(spec->output_cap),
          "model", "scales are not all finite");
  require(check,
          spec->position_pad_id >= -1 && spec->masked_id >= -1 && spec->max_input_tokens >= 0 &&
              spec->vector_width >= 0,
          "model", "padding id, input limit or vector width is negative");
}

bool model_check(const Model *model, Error *error) {
  const ModelSpec *spec = &model->spec;
  Check check = {model, calloc((size_t)model->tensor_count + 1, sizeof(bool)), error, true};
  if (!check.seen) return FAIL_MEMORY(error);
  check_description(&check);
  check_image(&check);
  check_sizes(&check, &spec->encoder, "encoder");
  check_sizes(&check, &spec->decoder, "decoder");
  check.ok = check.ok && speech_check(model, error) && ctc_check(model, error);
  if (check.ok) parameters_visit(spec, expect_part, &check);
  check_positions(&check, &spec->encoder, "encoder");
  check_positions(&check, &spec->decoder, "decoder");
  check_segments(&check);
  check_languages(&check);
  expect_head(&check);
  for (int i = 0; check.ok && i < model->tensor_count; i++)
    if (!check.seen[i])
      check.ok = FAIL(error, "tensor %s has no place in this model", model->tensors[i].name);
  free(check.seen);
  return check.ok;
}
