#include "weights/checkpoint/generation.h"

#include "weights/checkpoint/speech.h"

#include <math.h>
#include <string.h>

enum { MAX_TASKS = 1024 };

// Settings that change the output when they are set at all, and those that do unless they are 1.
static const char *const UNIMPLEMENTED[] = {
    "constraints",
    "dola_layers",
    "encoder_no_repeat_ngram_size",
    "exponential_decay_length_penalty",
    "force_words_ids",
    "forced_decoder_ids",
    "max_time",
    "penalty_alpha",
    "remove_invalid_values",
    "token_healing",
    "watermarking_config",
    NULL,
};
static const char *const UNIMPLEMENTED_UNLESS_ONE[] = {"encoder_repetition_penalty",
                                                       "guidance_scale", "num_beam_groups", NULL};
// These matter only to a run that samples.
static const char *const UNIMPLEMENTED_FILTERS[] = {"epsilon_cutoff", "eta_cutoff", "top_h", NULL};

static void *allocate(Model *model, Config *config, size_t bytes) {
  void *memory = config->failed ? NULL : model_allocate(model, bytes, config->error);
  config->failed = !memory;
  return memory;
}

static int32_t *allocate_ids(Model *model, Config *config, size_t count, IdList *list) {
  int32_t *ids = allocate(model, config, count * sizeof *ids);
  if (ids) *list = (IdList){ids, (int)count};
  return ids;
}

// One id, or a list of them.
static void read_ids(Model *model, Config *config, const char *key, IdList *list) {
  const json_t *value = config_get(config, key);
  bool many = json_is_array(value);
  int32_t *ids =
      value ? allocate_ids(model, config, many ? json_array_size(value) : 1, list) : NULL;
  for (int i = 0; ids && i < list->count; i++)
    ids[i] = config_whole(config, many ? json_array_get(value, i) : value, key, 0, INT32_MAX);
}

// The ids of an entry that is a list of them, or with `paired` a list of that and a number.
static const json_t *sequence_at(const json_t *entries, size_t index, bool paired) {
  const json_t *entry = json_array_get(entries, index);
  if (!paired) return entry;
  bool whole = json_array_size(entry) == 2 && json_is_number(json_array_get(entry, 1));
  return whole ? json_array_get(entry, 0) : NULL;
}

static void read_sequences(Model *model, Config *config, const char *key, bool paired,
                           IdList *list) {
  const json_t *entries = config_get(config, key);
  size_t total = 0;
  bool lists = json_is_array(entries);
  for (size_t i = 0; i < json_array_size(entries); i++) {
    size_t length = json_array_size(sequence_at(entries, i, paired));
    lists &= length > 0;
    total += length + 1;
  }
  if (!lists)
    config_fail(config, "%s must be a list of %s", key, paired ? "[ids, bias]" : "lists of ids");
  int32_t *ids = allocate_ids(model, config, total, list);
  for (size_t i = 0; ids && i < json_array_size(entries); i++) {
    const json_t *word = sequence_at(entries, i, paired);
    for (size_t j = 0; j < json_array_size(word); j++)
      *ids++ = config_whole(config, json_array_get(word, j), key, 0, INT32_MAX);
    *ids++ = -1;
  }
}

static void read_biases(Model *model, Config *config, const char *key, Settings *s) {
  const json_t *entries = config_get(config, key);
  read_sequences(model, config, key, true, &s->biased);
  float *values = allocate(model, config, json_array_size(entries) * sizeof *values);
  if (!values) return;
  s->biases = (Reals){values, (int)json_array_size(entries)};
  for (int i = 0; i < s->biases.count; i++) {
    double bias = json_number_value(json_array_get(json_array_get(entries, (size_t)i), 1));
    values[i] = (float)fmin(fmax(bias, -1e30), 1e30);
  }
}

// One string, or a list of them.
static void read_strings(Model *model, Config *config, const char *key, Strings *list) {
  const json_t *value = config_get(config, key);
  bool many = json_is_array(value);
  size_t count = many ? json_array_size(value) : 1, size = 0;
  for (size_t i = 0; i < count; i++) {
    size_t length = json_string_length(many ? json_array_get(value, i) : value);
    if (!length) config_fail(config, "%s must be some text, or a list of such", key);
    size += length + 1;
  }
  char *bytes = allocate(model, config, size);
  if (bytes) *list = (Strings){bytes, (int)size};
  for (size_t i = 0; bytes && i < count; i++)
    bytes = stpcpy(bytes, json_string_value(many ? json_array_get(value, i) : value)) + 1;
}

// Its first two words are false and true.
static int read_word(Config *config, const Setting *row) {
  const char *word = json_string_value(config_get(config, row->checkpoint));
  for (int i = 2; word && row->words[i]; i++)
    if (strcmp(word, row->words[i]) == 0) return i;
  return config_flag(config, row->checkpoint, false);
}

static int read_integer(Config *config, const Setting *row) {
  const char *key = row->checkpoint;
  // Servers write -1 for a filter that is off.
  if (row->implies_sampling && json_number_value(config_get(config, key)) == -1) return 0;
  int value = row->least > 0 ? config_size(config, key, 1) : config_count(config, key, 0);
  if (value > row->most && row->most < MAX_SEQUENCE) config_refuse(config, key);
  return value;
}

static void read_setting(Model *model, Config *config, const Setting *row, Settings *s) {
  const char *key = row->checkpoint;
  void *member = setting_member(row, s);
  switch (row->type) {
  case SETTING_FLAG: *(bool *)member = config_flag(config, key, false); break;
  case SETTING_INTEGER: *(int *)member = read_integer(config, row); break;
  case SETTING_REAL:
    *(float *)member = (float)(row->least > 0 ? config_positive : config_number)(config, key, 1);
    break;
  case SETTING_WORD: *(int *)member = read_word(config, row); break;
  case SETTING_TEXTS: read_strings(model, config, key, member); break;
  case SETTING_ID: *(int32_t *)member = config_id(config, key, -1); break;
  case SETTING_IDS: read_ids(model, config, key, member); break;
  case SETTING_SEQUENCES: read_sequences(model, config, key, false, member); break;
  case SETTING_REALS: read_biases(model, config, key, s); break;
  default: config_refuse(config, key);
  }
}

// Puts the settings that `config` has on top of those in `s`.
static void read_search(Model *model, Config *config, Settings *s) {
  config_refuse_if_set(config, UNIMPLEMENTED);
  for (const char *const *key = UNIMPLEMENTED_UNLESS_ONE; *key; key++)
    if (config_number(config, *key, 1) != 1) config_refuse(config, *key);
  for (const char *const *key = UNIMPLEMENTED_FILTERS; *key; key++)
    if (config_number(config, *key, 0) != 0) s->unknown_filter = *key;
  bool has_encoder = stack_exists(&model->spec.encoder);
  if (has_encoder && s->start_id < 0) s->start_id = config_id(config, "bos_token_id", -1);
  for (const Setting *row = SETTINGS; row < SETTINGS + SETTING_COUNT; row++) {
    bool unused = row->offset == offsetof(Settings, n_best) ||
                  (row->offset == offsetof(Settings, start_id) && !has_encoder);
    if (row->checkpoint && !unused && config_get(config, row->checkpoint))
      read_setting(model, config, row, s);
  }
}

// Entries without a prefix were settings for transformers' pipelines, not tasks that the model
// tells apart, and generate() has never read them.
static void read_tasks(Model *model, Config *config) {
  json_t *tasks = config_get(config, "task_specific_params"), *entry;
  const char *name;
  if (json_object_size(tasks) > MAX_TASKS) config_fail(config, "more than %d tasks", MAX_TASKS);
  json_object_foreach(tasks, name, entry) {
    Config inner = config_enter(config, entry, name);
    Preset preset = {name, config_string(&inner, "prefix", ""), model->search};
    if (*preset.prefix) {
      read_search(model, &inner, &preset.search);
      inner.failed = inner.failed || !model_add_preset(model, preset, inner.error);
    }
    config_leave(config, &inner);
  }
}

void generation_read(Model *model, const Folder *folder, Config *config) {
  if (config->failed) return;
  Config own = config_open(folder, "generation_config.json", config->error);
  Config *source = own.json || own.failed ? &own : config;
  if (!json_is_object(source->json)) config_fail(source, "not a JSON object");
  if (model->spec.encoder.input == INPUT_AUDIO) speech_read(model, source, source == &own);
  read_search(model, source, &model->search);
  if (stack_exists(&model->spec.encoder) && model->search.start_id < 0)
    config_fail(source, "decoder_start_token_id is missing");
  // The shape of the output is the caller's to choose, not the checkpoint's.
  if (config_size(source, "num_return_sequences", 1) > 1 && !source->failed)
    source->failed = !model_add_warning(
        model, "num_return_sequences is not applied: ask for more outputs with `n_best`",
        source->error);
  config->failed |= !config_close(&own);
  read_tasks(model, config);
}
