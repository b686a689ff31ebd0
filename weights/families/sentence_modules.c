#include "weights/families/sentence_modules.h"

#include "weights/checkpoint/config.h"
#include "weights/families/import.h"

#include <stdio.h>
#include <string.h>

static const char *last_part(const char *dotted) {
  const char *dot = strrchr(dotted, '.');
  return dot ? dot + 1 : dotted;
}

static bool tokenizer_lowers_case(const Folder *folder, Config *asker) {
  Config config = config_open(folder, "tokenizer_config.json", asker->error);
  bool lowers = config_flag(&config, "do_lower_case", false);
  asker->failed |= !config_close(&config);
  return lowers;
}

// These override the tokenizer's own settings, and `max_seq_length` too.
static void read_tokenizer_arguments(ModelSpec *spec, Config *config, const char *key) {
  Config arguments = config_enter(config, config_get(config, key), key);
  spec->max_input_tokens = config_size(&arguments, "model_max_length", spec->max_input_tokens);
  spec->truncates_left |= strcmp(config_string(&arguments, "truncation_side", ""), "left") == 0;
  config_leave(config, &arguments);
}

static void add_prompt(Model *model, Config *config, const char *name, const char *text) {
  Preset preset = {name, text, settings_defaults()};
  config->failed = config->failed || !model_add_preset(model, preset, config->error);
}

// The default is kept a second time, without a name.
static void read_prompts(Model *model, Config *config) {
  Config prompts = config_enter(config, config_get(config, "prompts"), "prompts");
  const char *usual = config_string(config, "default_prompt_name", NULL), *name;
  json_t *value;
  if (json_object_size(prompts.json) > 1024) config_fail(&prompts, "there are over 1024 prompts");
  json_object_foreach(prompts.json, name, value) {
    if (*name) add_prompt(model, &prompts, name, config_string(&prompts, name, ""));
  }
  if (usual && !json_object_get(prompts.json, usual))
    config_fail(&prompts, "default_prompt_name is '%.80s', which is not among the prompts", usual);
  if (usual) add_prompt(model, &prompts, "", config_string(&prompts, usual, ""));
  config_leave(config, &prompts);
}

static bool has_prompt(const Model *model) {
  for (int i = 0; i < model->preset_count; i++)
    if (*model->presets[i].prefix) return true;
  return false;
}

static bool read_input_rules(Model *model, const Folder *folder, Error *error) {
  Config config = config_open(folder, "sentence_bert_config.json", error);
  model->spec.max_input_tokens = config_size(&config, "max_seq_length", 0);
  read_tokenizer_arguments(&model->spec, &config, "tokenizer_args");
  read_tokenizer_arguments(&model->spec, &config, "processor_kwargs");
  const json_t *processing = config_get(&config, "processing_kwargs");
  if (json_object_size(json_object_get(processing, "text")) ||
      json_object_size(json_object_get(processing, "common")))
    config_refuse(&config, "processing_kwargs");
  if (config_flag(&config, "do_lower_case", false) && !tokenizer_lowers_case(folder, &config))
    config_refuse(&config, "do_lower_case");
  if (!config_close(&config)) return false;

  config = config_open(folder, "config_sentence_transformers.json", error);
  model->spec.vector_width = config_size(&config, "truncate_dim", 0);
  read_prompts(model, &config);
  return config_close(&config);
}

// The mode is a word, or in older folders one of several flags.
static void read_pooling(Model *model, Config *config) {
  static const struct {
    const char *word, *flag;
    Pooling pooling;
  } MODES[] = {{"mean", "pooling_mode_mean_tokens", POOL_MEAN},
               {"cls", "pooling_mode_cls_token", POOL_FIRST},
               {"max", "pooling_mode_max_tokens", POOL_MAX},
               {"lasttoken", "pooling_mode_lasttoken", POOL_LAST}};
  config_refuse_if_set(config, (const char *const[]){"pooling_mode_mean_sqrt_len_tokens",
                                                     "pooling_mode_weightedmean_tokens", NULL});
  if (!config_flag(config, "include_prompt", true) && has_prompt(model))
    config_refuse(config, "include_prompt");
  const char *word = config_string(config, "pooling_mode", "");
  int chosen = 0;
  for (size_t i = 0; i < sizeof MODES / sizeof *MODES; i++) {
    if (*word ? strcmp(word, MODES[i].word) != 0 : !config_flag(config, MODES[i].flag, false))
      continue;
    model->spec.pooling = MODES[i].pooling;
    chosen++;
  }
  if (*word && !chosen) config_refuse(config, "pooling_mode");
  if (chosen != 1) config_fail(config, "xfrun needs exactly one pooling mode, not %d", chosen);
}

static void read_dense(Model *model, const Folder *folder, const char *subfolder, Config *config) {
  const char *activation = last_part(config_string(config, "activation_function", "Tanh"));
  bool tanh = strcmp(activation, "Tanh") == 0;
  if (!tanh && strcmp(activation, "Identity") != 0) config_refuse(config, "activation_function");
  config_refuse_if_set(config, (const char *const[]){"use_residual", NULL});
  int index = 0;
  while (index < MAX_DENSE && model_tensor(model, "head.%s.weight", dense_name(index))) index++;
  if (index == MAX_DENSE) {
    config_fail(config, "xfrun implements up to %d dense layers", MAX_DENSE);
    return;
  }
  ModelSpec *spec = &model->spec;
  spec->head = HEAD_VECTOR;
  *(index ? &spec->later_activations[index - 1] : &spec->head_activation) =
      tanh ? ACTIVATION_TANH : ACTIVATION_NONE;
  char name[32];
  snprintf(name, sizeof name, "head.%s", dense_name(index));
  ModuleKind kind = config_flag(config, "bias", true) ? LINEAR : LINEAR_NO_BIAS;

  StateDict dict = {.model = model};
  if (!config->failed)
    config->failed = !state_dict_read_folder(&dict, folder, subfolder, config->error);
  if (config->failed) return;
  Import import = {.model = model, .dict = &dict, .prefix = "", .error = config->error};
  import_module(&import, (Module){name, "linear", kind});
  config->failed = import.failed;
}

// The modules that xfrun implements, in the only order in which it does. Dense may repeat.
enum { TRANSFORMER, POOLING, DENSE, NORMALIZE, KINDS };

static bool read_module(Model *model, const Folder *folder, int kind, const char *path,
                        Error *error) {
  if (kind == TRANSFORMER && *path)
    return FAIL(error, "modules.json: xfrun does not implement an encoder in subfolder %s", path);
  if (kind == TRANSFORMER) return read_input_rules(model, folder, error);
  if (kind == NORMALIZE) {
    model->spec.normalize = true;
    return true;
  }
  char subfolder[NAME_MAX + 2], file[PATH_MAX];
  snprintf(subfolder, sizeof subfolder, "%.*s/", NAME_MAX, path);
  snprintf(file, sizeof file, "%sconfig.json", subfolder);
  Config config = config_open(folder, file, error);
  if (!config.json) config_fail(&config, "this file is missing");
  if (kind == POOLING) read_pooling(model, &config);
  if (kind == DENSE) read_dense(model, folder, subfolder, &config);
  return config_close(&config);
}

bool sentence_modules_read(Model *model, const Folder *folder, Error *error) {
  static const char *const NAMES[KINDS] = {"Transformer", "Pooling", "Dense", "Normalize"};
  Config list = config_open(folder, "modules.json", error);
  if (list.json && !json_is_array(list.json)) config_fail(&list, "not a list");
  int kind = 0;
  for (size_t i = 0; i < json_array_size(list.json) && !list.failed; i++, kind += kind != DENSE) {
    Config module = config_enter(&list, json_array_get(list.json, i), "a module");
    const char *type = config_string(&module, "type", "");
    const char *path = config_string(&module, "path", "");
    while (kind < KINDS && strcmp(last_part(type), NAMES[kind]) != 0) kind++;
    if (kind == KINDS)
      config_fail(&module, "xfrun does not implement %.80s as module %zu", type, i);
    list.failed = module.failed || !read_module(model, folder, kind, path, error);
  }
  return config_close(&list);
}

bool sentence_modules_pool(const Folder *folder) {
  Error ignored;
  Config list = config_open(folder, "modules.json", &ignored);
  bool pools = false;
  for (size_t i = 0; i < json_array_size(list.json); i++) {
    const char *type = json_string_value(json_object_get(json_array_get(list.json, i), "type"));
    pools |= type && strcmp(last_part(type), "Pooling") == 0;
  }
  config_close(&list);
  return pools;
}
