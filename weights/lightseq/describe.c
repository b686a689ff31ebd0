// A LightSeq file's sizes and settings as a description and search defaults. The file has no
// reliable shapes, so sizes come from element counts.
#include "weights/lightseq/cut.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const Place MODEL_CONF = {PART_SETTINGS, 0};

static bool measure(Source *source, Part part, const char *name, int unit, int *size,
                    Error *error) {
  return source_measure(source, (Place){part, 0}, name, unit, size, error);
}

// `embedding` is PART_SOURCE or PART_TARGET; its layers are the next part.
static bool describe_stack(Source *source, Part embedding, StackSpec *stack, Error *error) {
  Part layers = embedding + 1;
  stack->layers = source->layers[layers];
  if (stack->layers == 0 && embedding == PART_SOURCE && source_has_two_stacks(source))
    return FAIL(error, "this is a decoder-only export, which needs an encoder's results as input");
  if (stack->layers == 0 || stack->layers > MAX_LAYERS)
    return FAIL(error, "%s has %d layers, not 1 to %d", PART_NAMES[layers], stack->layers,
                MAX_LAYERS);
  bool has_tokens = source->schema != SCHEMA_VIT;
  if (!has_tokens) stack->vocabulary = IMAGE_VOCABULARY;
  if (!measure(source, embedding, "norm_scale", 1, &stack->width, error) ||
      (has_tokens &&
       !measure(source, embedding, "token_embedding", stack->width, &stack->vocabulary, error)) ||
      !measure(source, layers, "ffn_first_kernel", stack->width, &stack->ff_size, error) ||
      !source_integer(source, "head_num", 1, stack->width, &stack->heads, error))
    return false;
  if (stack->width % stack->heads != 0)
    return FAIL(error, "%d heads do not divide the width %d", stack->heads, stack->width);
  stack->kv_heads = stack->heads;
  stack->head_size = stack->width / stack->heads;
  // Only the int8 Transformer's tables are saved without their scale.
  if (source->quantized && source_has_two_stacks(source))
    stack->embedding_scale = sqrtf((float)stack->width);
  if (source_is_t5(source))
    return source_integer(source, "max_step", 2, INT_MAX, &stack->max_positions, error);
  return measure(source, embedding, "position_embedding", stack->width, &stack->max_positions,
                 error);
}

static bool read_flag(Source *source, const char *name, bool *flag, Error *error) {
  double value = *flag;
  if (!source_real(source, MODEL_CONF, name, &value, error)) return false;
  *flag = value != 0;
  return true;
}

// `side` is "encoder" or "decoder".
static bool describe_experts(Source *source, const char *side, StackSpec *stack, Error *error) {
  Name name = name_of("moe_list_%s", side);
  Array list;
  LayerSpec layer = {.chosen = source->hard_gate};
  if (!source_numbers(source, MODEL_CONF, name.text, &list, error)) return false;
  if (list.count == 0) return true;
  if (!source_integer(source, name_of("expert_num_%s", side).text, 1, MOST_EXPERTS, &layer.experts,
                      error) ||
      (!source->hard_gate && !source_integer(source, name_of("moe_topk_%s", side).text, 1,
                                             layer.experts > 1 ? 2 : 1, &layer.chosen, error)))
    return false;
  for (int64_t i = 0; i < list.count; i++) {
    double index = array_value(&list, i);
    if (!is_index(index, stack->layers))
      return FAIL(error, "model_conf/%s names layer %g of %d", name.text, index, stack->layers);
    stack->layer[(int)index] = layer;
  }
  stack->chosen_sum_to_one = layer.chosen == 2;
  if (stack->layer[0].experts) stack->ff_size /= layer.experts;
  return stack->ff_size > 0 || FAIL(error, "ffn_first_kernel is too short for its experts");
}

static bool describe_gates(Source *source, ModelSpec *spec, Error *error) {
  int type = 0;
  if (!source_integer(source, "gate_type", 0, 1, &type, error)) return false;
  source->hard_gate = type == 1;
  if (source->hard_gate && !spec->languages)
    return FAIL(error, "a hard gate needs languages, but model_conf/multilg_type is 0");
  return describe_experts(source, "encoder", &spec->encoder, error) &&
         describe_experts(source, "decoder", &spec->decoder, error);
}

// In a MoE, LightSeq's kernels treat type 3 as type 2.
static bool describe_languages(Source *source, ModelSpec *spec, Error *error) {
  static const LanguageRows TYPES[] = {LANGUAGES_NONE, LANGUAGES_ADDED, LANGUAGES_LEAD,
                                       LANGUAGES_TARGET_LEADS};
  int type = 0;
  if (!source_integer(source, "multilg_type", 0, 3, &type, error)) return false;
  spec->languages = TYPES[source->schema == SCHEMA_MOE && type == 3 ? 2 : type];
  return !type || (source->schema <= SCHEMA_MOE && !source->quantized) ||
         FAIL(error, "only a Transformer or a MoE can be multilingual");
}

static bool describe_layers(Source *source, const StackSpec *stack, ModelSpec *spec, Error *error) {
  Schema schema = source->schema;
  bool gelu = schema == SCHEMA_GPT, post_norm = false, unscaled = false;
  if (!read_flag(source, "use_gelu", &gelu, error) ||
      !read_flag(source, "is_post_ln", &post_norm, error) ||
      !read_flag(source, "no_scale_embedding", &unscaled, error))
    return false;
  spec->activation = gelu || schema == SCHEMA_MT5 ? ACTIVATION_GELU_TANH : ACTIVATION_RELU;
  if (schema == SCHEMA_T5 || (schema <= SCHEMA_MOE && !unscaled && !source->quantized))
    spec->output_scale = 1 / sqrtf((float)stack->width);
  if (source_is_t5(source)) {  // whose exporters set is_post_ln, and whose engines ignore it
    spec->norm = NORM_RMS;
    spec->norm_epsilon = 1e-6F;
    spec->relative_max_distance = 128;
    spec->overflows_fp16 = true;
    return true;
  }
  spec->norm = NORM_LAYER;
  spec->norm_epsilon = schema == SCHEMA_BERT_CRF ? 1e-8F : 1e-12F;
  spec->post_norm = post_norm && schema != SCHEMA_GPT;
  spec->encoder.attention_scale = spec->decoder.attention_scale =
      1 / sqrtf((float)stack->head_size);
  spec->head = schema == SCHEMA_BERT_CRF ? HEAD_CRF : HEAD_NONE;
  return true;
}

static bool describe_padding(Source *source, ModelSpec *spec, Error *error) {
  int id = 0;
  if (!source_integer(source, "src_padding_id", INT_MIN, INT_MAX, &id, error)) return false;
  spec->masked_id = id >= 0 && id < spec->encoder.vocabulary ? id : -1;
  return true;
}

static bool continues_text(const Source *source) {
  return source->schema == SCHEMA_GPT || source->schema == SCHEMA_LLAMA;
}

// In GPT's and Llama's settings, 0 stands for the default.
static bool read_real(Source *source, const char *name, float gpt_default, float *value,
                      Error *error) {
  double real = 0;
  if (!source_real(source, MODEL_CONF, name, &real, error)) return false;
  *value = real == 0 && continues_text(source) ? gpt_default : (float)real;
  return true;
}

static bool read_count(Source *source, const char *name, int gpt_default, int most, int *value,
                       Error *error) {
  bool gpt = continues_text(source);
  *value = 0;
  if (!source_integer(source, name, !gpt, most, value, error)) return false;
  if (*value == 0) *value = gpt_default;
  return true;
}

static bool read_method(Source *source, char *method, size_t size, Error *error) {
  Array codes;
  const char *name = source->schema == SCHEMA_LLAMA ? "generate_method" : "sampling_method";
  if (!source->find(source, MODEL_CONF, name, &codes, error)) return false;
  if (codes.count == 0) return true;
  if (codes.kind == ELEMENT_OTHER)
    return FAIL(error, "model_conf/%s is not an array of character codes", name);
  if (codes.kind == ELEMENT_TEXT) codes.kind = ELEMENT_UNSIGNED;
  size_t length = (size_t)codes.count < size ? (size_t)codes.count : size - 1;
  for (size_t i = 0; i < length; i++) {
    double code = array_value(&codes, (int64_t)i);
    method[i] = (char)(code >= 0 && code < 128 ? code : '?');
  }
  method[length] = 0;
  return true;
}

// The length penalty is kept whatever the method, for those who turn to beams with --beam.
static bool describe_method(Source *source, const char *method, Settings *search, Error *error) {
  if (!read_real(source, "length_penalty", 1, &search->length_penalty, error)) return false;
  search->length_penalty = fmaxf(search->length_penalty, 0);  // a negative one means none
  search->beam_rule = BEAM_LIGHTSEQ;
  if (strcmp(method, "beam_search") == 0) {
    if (!read_real(source, "diverse_lambda", 0, &search->diversity_penalty, error)) return false;
    if (search->diversity_penalty < 0) return FAIL(error, "model_conf/diverse_lambda is negative");
    return read_count(source, "beam_size", 1, MAX_BEAMS, &search->beams, error);
  }
  if (strcmp(method, "topk_greedy") == 0) {
    search->beam_rule = BEAM_LIGHTSEQ_GREEDY;
    return read_count(source, "beam_size", 1, MAX_BEAMS, &search->beams, error);
  }
  if (strcmp(method, "topk") == 0) {
    int k;
    if (!read_count(source, "topk", source->schema == SCHEMA_LLAMA ? 1 : 4, INT_MAX, &k, error))
      return false;
    search->sample = k > 1;
    if (search->sample) search->top_k = k;
    return true;
  }
  if (strcmp(method, "topp") == 0) {
    search->sample = true;
    search->top_k = 0;
    return read_real(source, "topp", 0.75F, &search->top_p, error) &&
           ((search->top_p >= 0 && search->top_p <= 1) ||
            FAIL(error, "model_conf/topp is not from 0 to 1"));
  }
  return strcmp(method, "ppl") == 0 || FAIL(error, "unknown sampling_method \"%s\"", method);
}

static bool describe_gpt_search(Source *source, Model *model, int32_t *end_id, Error *error) {
  char method[32] = "topk";
  int extra = 0;
  if (!read_method(source, method, sizeof method, error) ||
      !describe_method(source, method, &model->search, error) ||
      !source_integer(source, "extra_decode_length", INT_MIN, INT_MAX, &extra, error))
    return false;
  int most = model->spec.decoder.max_positions;  // a Llama may name none
  if (most || extra > 0)
    model->search.extra_length = extra > 0 && (extra < most || !most) ? extra : most;
  return source_integer(source, "eos_id", 0, INT_MAX, end_id, error);
}

static bool describe_translation_search(Source *source, Model *model, int32_t *end_id,
                                        Error *error) {
  Settings *search = &model->search;
  int last = model->spec.decoder.vocabulary - 1, most = model->spec.decoder.max_positions;
  int extra = 0;
  char method[32] = "beam_search";
  search->start_id = 0;
  if (!read_method(source, method, sizeof method, error) ||
      !describe_method(source, method, search, error) ||
      !source_integer(source, "extra_decode_length", 0, INT_MAX, &extra, error) ||
      !source_integer(source, "trg_start_id", 0, last, &search->start_id, error) ||
      !source_integer(source, "trg_end_id", 0, last, end_id, error))
    return false;
  if (*end_id == 0) *end_id = last;
  if (strcmp(method, "beam_search") == 0)
    search->extra_length = (extra < most ? extra : most) + has_leading_row(&model->spec);
  else
    search->max_length = most;
  return true;
}

static bool describe_search(Source *source, Model *model, Error *error) {
  int32_t end_id = 0;
  return (continues_text(source) ? describe_gpt_search(source, model, &end_id, error)
                                 : describe_translation_search(source, model, &end_id, error)) &&
         model_copy_ids(model, &end_id, 1, &model->search.end_ids, error);
}

static bool name_family(const Source *source, Model *model, Error *error) {
  static const char *const NAMES[] = {[SCHEMA_TRANSFORMER] = "Transformer",
                                      [SCHEMA_MOE] = "Moe",
                                      [SCHEMA_LLAMA] = "Llama",
                                      [SCHEMA_VIT] = "Vit",
                                      [SCHEMA_T5] = "T5",
                                      [SCHEMA_MT5] = "MT5",
                                      [SCHEMA_GPT] = "Gpt",
                                      [SCHEMA_BERT] = "Bert",
                                      [SCHEMA_BERT_CRF] = "BertCrf"};
  char family[64];
  snprintf(family, sizeof family, "LightSeq %s%s", source->quantized ? "Quant" : "",
           NAMES[source->schema]);
  model->format = source->format;
  model->family = model_copy_string(model, family, error);
  return model->family != NULL;
}

bool source_describe(Source *source, Model *model, Error *error) {
  ModelSpec *spec = &model->spec;
  if (!name_family(source, model, error) || !describe_languages(source, spec, error)) return false;
  if (source->schema == SCHEMA_LLAMA)
    return source_describe_llama(source, spec, error) && describe_search(source, model, error);
  // Our 8-bit products round their inputs differently from LightSeq's, which would add a second,
  // unrelated error. The dequantised model is what both approximate.
  spec->dequantize = source->quantized;
  StackSpec *first = source->schema == SCHEMA_GPT ? &spec->decoder : &spec->encoder;
  if (!describe_stack(source, PART_SOURCE, first, error)) return false;
  if (source_has_two_stacks(source)) {
    if (!describe_stack(source, PART_TARGET, &spec->decoder, error)) return false;
    if (spec->decoder.width != first->width)
      return FAIL(error, "src_embedding/norm_scale has %d values but trg_embedding/norm_scale %d",
                  first->width, spec->decoder.width);
  }
  if (source->schema == SCHEMA_MOE && !describe_gates(source, spec, error)) return false;
  if (!describe_layers(source, first, spec, error)) return false;
  if (source->schema == SCHEMA_VIT) return source_describe_image(source, spec, error);
  return describe_padding(source, spec, error) &&
         (spec->decoder.vocabulary == 0 || describe_search(source, model, error));
}
