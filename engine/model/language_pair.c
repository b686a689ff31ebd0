#include "engine/model/language_pair.h"

#include <ctype.h>
#include <stdlib.h>

// In fp32 the softmax of scores this far apart is exactly 1 and 0.
static const float CERTAIN = 200;

static int language_count(const Model *model, const char *side) {
  return (int)model_tensor(model, "%s.languages", side)->rows;
}

// A model of the third kind looks its target up on both sides.
static int target_count(const Model *model) {
  int own = language_count(model, "decoder"), other = language_count(model, "encoder");
  return model->spec.languages == LANGUAGES_TARGET_LEADS && other < own ? other : own;
}

static long number_of(const char *text) {
  char *end;
  long number = strtol(text, &end, 10);
  return isdigit((unsigned char)*text) && !*end ? number : -1;
}

static bool explain(const Model *model, Error *error) {
  return FAIL_USAGE(error,
                    "this model knows its languages by number: it needs `from`, 0 to %d, and `to`, "
                    "0 to %d",
                    language_count(model, "encoder") - 1, target_count(model) - 1);
}

// Gives the tensor fp32 values of its own, which the caller may change.
static float *open_up(Model *model, const Tensor *found, Error *error) {
  Tensor *tensor = &model->tensors[found - model->tensors];
  Tensor own = {tensor->name, DTYPE_F32, tensor->rows, tensor->columns};
  float *values = model_allocate(model, tensor_bytes(&own), error);
  if (!values) return NULL;
  tensor_read_rows(tensor, 0, tensor->rows, values);
  own.data = values;
  *tensor = own;
  return values;
}

// The language's row is added at every position, or takes the place of the first token's.
static bool fold(Model *model, const StackSpec *stack, const char *side, int language,
                 int32_t first_token, Error *error) {
  const Tensor *positions = model_tensor(model, "%s.positions", side);
  const Tensor *tokens = model_tensor(model, "%s.embedding", side);
  int64_t width = stack->width, rows = positions->rows;
  float *table = open_up(model, positions, error);
  float *row = table ? model_allocate(model, 2 * (size_t)width * sizeof *row, error) : NULL;
  if (!row) return false;
  tensor_read_rows(model_tensor(model, "%s.languages", side), language, 1, row);
  if (has_leading_row(&model->spec)) {
    tensor_read_rows(tokens ? tokens : model_tensor(model, "encoder.embedding"), first_token, 1,
                     row + width);
    table += stack->position_offset * width;
    rows = 1;
  }
  for (int64_t i = 0; i < rows * width; i++)
    table[i] += row[i % width] - row[width + i % width] * stack->embedding_scale;
  return true;
}

static bool route(Model *model, const StackSpec *stack, const char *side, int from, float expert,
                  Error *error) {
  for (int i = 0; i < stack->layers; i++) {
    const Tensor *bias = model_tensor(model, "%s.%d.ff.router.bias", side, i);
    if (!bias) continue;
    if (!(expert >= 0 && expert < (float)bias->columns))
      return FAIL_USAGE(error, "this model has no expert for `from=%d`", from);
    float *scores = open_up(model, bias, error);
    if (!scores) return false;
    scores[(int)expert] = CERTAIN;
  }
  return true;
}

static bool choose_expert(Model *model, int from, Error *error) {
  const Tensor *table = model_tensor(model, "encoder.language_experts");
  const float *experts = table ? open_up(model, table, error) : NULL;
  return !table ||
         (experts && route(model, &model->spec.encoder, "encoder", from, experts[from], error) &&
          route(model, &model->spec.decoder, "decoder", from, experts[from], error));
}

bool language_pair_choose(Model *model, const char *from, const char *to, Error *error) {
  const ModelSpec *spec = &model->spec;
  long source = from ? number_of(from) : -1, target = to ? number_of(to) : -1;
  if (source < 0 || source >= language_count(model, "encoder") || target < 0 ||
      target >= target_count(model))
    return explain(model, error);
  model->pair = (LanguagePair){true, (int)source, (int)target};
  int leading = spec->languages == LANGUAGES_TARGET_LEADS ? model->pair.to : model->pair.from;
  return fold(model, &spec->encoder, "encoder", leading, leading_id(spec), error) &&
         fold(model, &spec->decoder, "decoder", model->pair.to, model->search.start_id, error) &&
         choose_expert(model, model->pair.from, error);
}

bool language_pair_check(const Model *model, const char *from, const char *to, Error *error) {
  LanguagePair pair = model->pair;
  if (!pair.chosen) return explain(model, error);
  return ((!from || number_of(from) == pair.from) && (!to || number_of(to) == pair.to)) ||
         FAIL_USAGE(error,
                    "this model was opened for `from=%d` and `to=%d`, and serves no other pair",
                    pair.from, pair.to);
}
