// wav2vec2 with a CTC head: convolutions over the samples, one more in place of positions, then
// BERT's layers, or in the large models their pre-norm form.
#include "weights/families/wav2vec2.h"

#include "weights/families/family.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

static const Module LAYER[] = {
    {"self.norm", "layer_norm", LAYER_NORM},
    {"self.q", "attention.q_proj", LINEAR},
    {"self.k", "attention.k_proj", LINEAR},
    {"self.v", "attention.v_proj", LINEAR},
    {"self.out", "attention.out_proj", LINEAR},
    {"ff.norm", "final_layer_norm", LAYER_NORM},
    {"ff.up", "feed_forward.intermediate_dense", LINEAR},
    {"ff.down", "feed_forward.output_dense", LINEAR},
    {0},
};

static const char *const UNIMPLEMENTED[] = {"add_adapter", "adapter_attn_dim", NULL};

static void read_sizes(Config *config, const char *key, int count, int *sizes) {
  const json_t *list = config_get(config, key);
  if (json_array_size(list) != (size_t)count || count < 1 || count > MOST_CONVOLUTIONS)
    config_fail(config, "%s must list a size for each convolution, from 1 to %d of them", key,
                MOST_CONVOLUTIONS);
  for (int i = 0; !config->failed && i < count; i++)
    sizes[i] = config_whole(config, json_array_get(list, (size_t)i), key, 1, WIDEST_FILTER);
}

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  (void)class, (void)traits;
  StackSpec *encoder = &spec->encoder;
  CtcSpec *ctc = &spec->ctc;
  config_refuse_if_set(config, UNIMPLEMENTED);
  config_assume(config,
                "{'conv_dim': [512, 512, 512, 512, 512, 512, 512], 'conv_kernel': [10, 3, 3, 3, 3, "
                "2, 2], 'conv_stride': [5, 2, 2, 2, 2, 2, 2]}");
  encoder->input = INPUT_FRAMES;
  encoder->width = config_size(config, "hidden_size", REQUIRED);
  encoder->layers = family_layers(config, "num_hidden_layers");
  encoder->ff_size = config_size(config, "intermediate_size", REQUIRED);
  family_split_heads(encoder, config, "num_attention_heads");
  spec->norm = NORM_LAYER;
  spec->norm_epsilon = (float)config_positive(config, "layer_norm_eps", 1e-5);
  spec->post_norm = !config_flag(config, "do_stable_layer_norm", false);
  spec->activation = config_activation(config, "hidden_act", "gelu");
  ctc->units = config_size(config, "vocab_size", REQUIRED);
  ctc->blank_id = config_id(config, "pad_token_id", 0);
  ctc->convolutions = (int)json_array_size(config_get(config, "conv_dim"));
  read_sizes(config, "conv_dim", ctc->convolutions, ctc->channels);
  read_sizes(config, "conv_kernel", ctc->convolutions, ctc->taps);
  read_sizes(config, "conv_stride", ctc->convolutions, ctc->strides);
  const char *norm = config_string(config, "feat_extract_norm", "group");
  ctc->norm = strcmp(norm, "group") == 0 ? FRONT_NORM_TIME : FRONT_NORM_CHANNELS;
  if (ctc->norm != FRONT_NORM_TIME && strcmp(norm, "layer") != 0)
    config_refuse(config, "feat_extract_norm");
  ctc->front_activation = config_activation(config, "feat_extract_activation", "gelu");
  ctc->position_taps = config_size(config, "num_conv_pos_embeddings", 128);
  ctc->position_groups = config_size(config, "num_conv_pos_embedding_groups", 16);
  if (ctc->position_groups > MOST_POSITION_GROUPS || encoder->width % ctc->position_groups)
    config_refuse(config, "num_conv_pos_embedding_groups");
}

static void import_convolution(Import *import, int index, bool biased) {
  const CtcSpec *ctc = &import->model->spec.ctc;
  char ours[64], theirs[96];
#define NAME(own, their)                                             \
  snprintf(ours, sizeof ours, "encoder.convolution.%d." own, index), \
      snprintf(theirs, sizeof theirs, "feature_extractor.conv_layers.%d." their, index)
  NAME("weight", "conv.weight");
  import_taps(import, ours, theirs, ctc->channels[index], index ? ctc->channels[index - 1] : 1,
              ctc->taps[index], 1);
  NAME("bias", "conv.bias");
  if (biased) import_tensor(import, ours, theirs);
  NAME("norm", "layer_norm");
  if (index == 0 || ctc->norm == FRONT_NORM_CHANNELS)
    import_module(import, (Module){ours, theirs, LAYER_NORM});
#undef NAME
}

// Each tap's weights are stored as a direction, which becomes a factor here, and a length.
static void divide_by_norms(float *lengths, const float *directions, int64_t rows, int taps) {
  for (int tap = 0; tap < taps; tap++) {
    double squares = 0;
    for (int64_t i = tap; i < rows * taps; i += taps)
      squares += (double)directions[i] * directions[i];
    lengths[tap] /= (float)sqrt(squares);
  }
}

static void add_group(Import *import, int group, const float *directions, const float *factors,
                      const float *bias) {
  const ModelSpec *spec = &import->model->spec;
  int64_t size = spec->encoder.width / spec->ctc.position_groups, taps = spec->ctc.position_taps;
  char name[64];
  snprintf(name, sizeof name, "encoder.position.%d.weight", group);
  float *out = import_computed(import, name, size, size * taps);
  directions += group * size * size * taps;
  for (int64_t row = 0; out && row < size * size * taps; row += size * taps)
    for (int64_t i = 0; i < size * taps; i++)
      out[row + i % taps * size + i / taps] = directions[row + i] * factors[i % taps];
  snprintf(name, sizeof name, "encoder.position.%d.bias", group);
  out = import_computed(import, name, 1, size);
  if (out) memcpy(out, bias + group * size, (size_t)size * sizeof *out);
}

static void import_positions(Import *import) {
#define STEM "encoder.pos_conv_embed.conv."
  const ModelSpec *spec = &import->model->spec;
  int width = spec->encoder.width, taps = spec->ctc.position_taps,
      groups = spec->ctc.position_groups;
  bool older = import_find(import, STEM "weight_g");
  float *lengths = import_floats(
      import, older ? STEM "weight_g" : STEM "parametrizations.weight.original0", 1, taps);
  float *directions =
      import_floats(import, older ? STEM "weight_v" : STEM "parametrizations.weight.original1",
                    width, (int64_t)width / groups * taps);
  float *bias = import_floats(import, STEM "bias", 1, width);
  if (lengths && directions && bias) {
    divide_by_norms(lengths, directions, (int64_t)width / groups * width, taps);
    for (int group = 0; group < groups; group++)
      add_group(import, group, directions, lengths, bias);
  }
  free(lengths);
  free(directions);
  free(bias);
#undef STEM
}

static void import(Import *import, Config *config, unsigned traits) {
  (void)traits;
  const ModelSpec *spec = &import->model->spec;
  for (int i = 0; i < spec->ctc.convolutions; i++)
    import_convolution(import, i, config_flag(config, "conv_bias", false));
  import_module(import,
                (Module){"encoder.projection.norm", "feature_projection.layer_norm", LAYER_NORM});
  import_module(import, (Module){"encoder.projection", "feature_projection.projection", LINEAR});
  import_positions(import);
  import_module(import, (Module){spec->post_norm ? "encoder.embedding_norm" : "encoder.final_norm",
                                 "encoder.layer_norm", LAYER_NORM});
  import_layers(import, "encoder", "encoder.layers", spec->encoder.layers, LAYER);
  import_module(import, (Module){"head.ctc", "lm_head", LINEAR});
  import_pass_over(import, "masked_spec_embed");
}

const Family WAV2VEC2_FAMILIES[] = {{"wav2vec2", "wav2vec2.", CLASS_CTC, 0, describe, import}, {0}};

// A token is a string, or an object with one.
static const char *special_token(Config *tokenizer, const char *key, const char *fallback) {
  const json_t *value = config_get(tokenizer, key);
  if (json_is_object(value)) value = json_object_get(value, "content");
  return json_is_string(value) ? json_string_value(value) : fallback;
}

// Tokens beyond the model's outputs are never written.
static void read_names(Config *file, const char **names, int units) {
  const char *name;
  json_t *value;
  json_object_foreach(file->json, name, value) {
    int id = config_whole(file, value, "each token's id", 0, INT32_MAX);
    if (id < units) names[id] = name;
  }
}

static bool add_unit(Model *model, Config *tokenizer, const char *name) {
  Error *error = tokenizer->error;
  if (!strcmp(name, special_token(tokenizer, "word_delimiter_token", "|")))
    name = config_string(tokenizer, "replace_word_delimiter_char", " ");
  if (!config_flag(tokenizer, "do_lower_case", false)) return model_add_label(model, name, error);
  Text lower = {0};
  bool ok = text_add(&lower, "", 0, error);
  for (; ok && *name; name += utf8_size(*name))
    ok = text_add_character(&lower, utf8proc_tolower(utf8_character(name)), error);
  ok = ok && model_add_label(model, lower.bytes, error);
  free(lower.bytes);
  return ok;
}

static bool read_units(Model *model, Config *vocabulary, Config *added, Config *tokenizer) {
  CtcSpec *ctc = &model->spec.ctc;
  if (!json_is_object(vocabulary->json))
    config_fail(vocabulary, "it is missing, or lists no tokens");
  if (vocabulary->failed) return false;
  if ((size_t)ctc->units > 2 * json_object_size(vocabulary->json) + 64)
    return FAIL(vocabulary->error, "vocab.json has far fewer tokens than vocab_size, %d",
                ctc->units);
  const char **names = (const char **)calloc((size_t)ctc->units, sizeof *names);
  if (!names) return FAIL_MEMORY(vocabulary->error);
  read_names(vocabulary, names, ctc->units);
  read_names(added, names, ctc->units);
  bool ok = !vocabulary->failed && !added->failed;
  for (int id = 0; ok && id < ctc->units; id++) {
    const char *name = names[id] ? names[id] : special_token(tokenizer, "unk_token", "<unk>");
    if (!strcmp(name, special_token(tokenizer, "pad_token", "<pad>"))) ctc->blank_id = id;
    ok = add_unit(model, tokenizer, name);
  }
  free((void *)names);
  return ok;
}

// transformers has moved these keys into processor_config.json.
static bool read_extractor(Model *model, const Folder *folder, Error *error) {
  Config file = config_open(folder, "preprocessor_config.json", error);
  bool nested = !file.json && !file.failed;
  if (nested) file = config_open(folder, "processor_config.json", error);
  Config keys = config_enter(&file, nested ? config_get(&file, "feature_extractor") : file.json,
                             "its content");
  model->spec.ctc.normalizes = config_flag(&keys, "do_normalize", true);
  if (config_size(&keys, "sampling_rate", CTC_RATE) != CTC_RATE)
    config_refuse(&keys, "sampling_rate");
  config_leave(&file, &keys);
  return config_close(&file);
}

bool wav2vec2_read_processor(Model *model, const Folder *folder, Error *error) {
  Folder lenient = folder_lenient(folder, true);
  Config files[3] = {config_open(folder, "vocab.json", error)};
  if (!files[0].failed) files[1] = config_open(&lenient, "added_tokens.json", error);
  if (files[1].file && !files[1].failed)
    files[2] = config_open(folder, "tokenizer_config.json", error);
  bool ok = files[2].file && !files[2].failed && read_units(model, files, files + 1, files + 2);
  for (int i = 0; i < 3; i++) ok &= config_close(&files[i]);
  return ok && read_extractor(model, folder, error);
}
