#include "weights/checkpoint/generation.h"

#include <string.h>

enum { MAX_TASKS = 1024 };

// Settings that change the output when they are set at all, and those that do unless they are 1.
static const char *const UNIMPLEMENTED[] = {
    "constraints",     "dola_layers",         "encoder_no_repeat_ngram_size",
    "epsilon_cutoff",  "eta_cutoff",          "exponential_decay_length_penalty",
    "force_words_ids", "forced_decoder_ids",  "max_time",
    "min_p",           "penalty_alpha",       "remove_invalid_values",
    "sequence_bias",   "stop_strings",        "token_healing",
    "top_h",           "watermarking_config", NULL,
};
static const char *const UNIMPLEMENTED_UNLESS_ONE[] = {
    "encoder_repetition_penalty", "guidance_scale", "num_beam_groups", "typical_p", NULL};

static int32_t *allocate_ids(Model *model, Config *config, size_t count, IdList *list) {
  if (config->failed) return NULL;
  int32_t *ids = model_allocate(model, count * sizeof *ids, config->error);
  config->failed = !ids;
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

static void read_banned(Model *model, Config *config, IdList *list) {
  const char *key = "bad_words_ids";
  const json_t *words = config_get(config, key);
  if (!words) return;
  size_t total = 0;
  bool lists = json_is_array(words);
  for (size_t i = 0; i < json_array_size(words); i++) {
    size_t length = json_array_size(json_array_get(words, i));
    lists &= length > 0;
    total += length + 1;
  }
  if (!lists) config_fail(config, "%s must be a list of lists of ids", key);
  int32_t *ids = allocate_ids(model, config, total, list);
  for (size_t i = 0; ids && i < json_array_size(words); i++) {
    const json_t *word = json_array_get(words, i);
    for (size_t j = 0; j < json_array_size(word); j++)
      *ids++ = config_whole(config, json_array_get(word, j), key, 0, INT32_MAX);
    *ids++ = -1;
  }
}

static void read_beams(Config *config, SearchSettings *s) {
  s->beams = config_size(config, "num_beams", s->beams);
  if (s->beams > MAX_BEAMS) config_refuse(config, "num_beams");
  s->length_penalty = (float)config_number(config, "length_penalty", s->length_penalty);
  const char *word = json_string_value(config_get(config, "early_stopping"));
  if (word && strcmp(word, "never") == 0)
    s->early_stopping = EARLY_STOPPING_NEVER;
  else if (config_get(config, "early_stopping"))
    s->early_stopping =
        config_flag(config, "early_stopping", false) ? EARLY_STOPPING_TRUE : EARLY_STOPPING_FALSE;
}

static void read_sampling(Config *config, SearchSettings *s) {
  s->sample = config_flag(config, "do_sample", s->sample);
  s->top_k = config_count(config, "top_k", s->top_k);
  s->top_p = (float)config_number(config, "top_p", s->top_p);
  s->temperature = (float)config_number(config, "temperature", s->temperature);
}

// Puts the settings that `config` has on top of those in `s`.
static void read_search(Model *model, Config *config, SearchSettings *s) {
  config_refuse_if_set(config, UNIMPLEMENTED);
  for (const char *const *key = UNIMPLEMENTED_UNLESS_ONE; *key; key++)
    if (config_number(config, *key, 1) != 1) config_refuse(config, *key);
  read_beams(config, s);
  read_sampling(config, s);
  s->min_tokens = config_count(config, "min_new_tokens", s->min_tokens);
  s->max_tokens = config_size(config, "max_new_tokens", s->max_tokens);
  s->min_length = config_count(config, "min_length", s->min_length);
  s->max_length = config_size(config, "max_length", s->max_length);
  s->no_repeat_ngram = config_count(config, "no_repeat_ngram_size", s->no_repeat_ngram);
  s->repetition_penalty =
      (float)config_positive(config, "repetition_penalty", s->repetition_penalty);
  s->renormalize = config_flag(config, "renormalize_logits", s->renormalize);
  s->forced_first_id = config_id(config, "forced_bos_token_id", s->forced_first_id);
  if (model->spec.encoder.vocabulary) {
    if (s->start_id < 0) s->start_id = config_id(config, "bos_token_id", -1);
    s->start_id = config_id(config, "decoder_start_token_id", s->start_id);
  }
  read_ids(model, config, "eos_token_id", &s->end_ids);
  read_ids(model, config, "forced_eos_token_id", &s->forced_last_ids);
  read_ids(model, config, "suppress_tokens", &s->suppressed_ids);
  read_ids(model, config, "begin_suppress_tokens", &s->first_suppressed_ids);
  read_banned(model, config, &s->banned);
}

// Entries without a prefix were settings for transformers' pipelines, not tasks that the model
// tells apart, and generate() has never read them.
static void read_tasks(Model *model, Config *config) {
  json_t *tasks = config_get(config, "task_specific_params"), *entry;
  const char *name;
  if (json_object_size(tasks) > MAX_TASKS) config_fail(config, "more than %d tasks", MAX_TASKS);
  json_object_foreach(tasks, name, entry) {
    Config inner = config_enter(config, entry, name);
    Task task = {name, config_string(&inner, "prefix", ""), model->search};
    if (*task.prefix) {
      read_search(model, &inner, &task.search);
      inner.failed = inner.failed || !model_add_task(model, task, inner.error);
    }
    config_leave(config, &inner);
  }
}

void generation_read(Model *model, const Folder *folder, Config *config) {
  if (config->failed) return;
  Config own = config_open(folder, "generation_config.json", config->error);
  Config *source = own.json || own.failed ? &own : config;
  if (!json_is_object(source->json)) config_fail(source, "not a JSON object");
  read_search(model, source, &model->search);
  if (model->spec.encoder.vocabulary && model->search.start_id < 0)
    config_fail(source, "decoder_start_token_id is missing");
  // The shape of the output is the caller's to choose, not the checkpoint's.
  if (config_size(source, "num_return_sequences", 1) > 1 && !source->failed)
    source->failed = !model_add_warning(
        model, "num_return_sequences is not applied: ask for more outputs with `n_best`",
        source->error);
  config->failed |= !config_close(&own);
  read_tasks(model, config);
}
