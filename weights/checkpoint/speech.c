#include "weights/checkpoint/speech.h"

#include "text/spoken_languages.h"

#include <stdio.h>
#include <string.h>

// Older checkpoints name few of the ids. Every published vocabulary ends with the same tokens, and
// then so many times; only the English ones are smaller than this.
enum { TIMES = 1501, MULTILINGUAL_VOCABULARY = 51865 };

// The tasks follow the languages, which are always in one order.
static void read_languages(SpeechSpec *speech, Config *config) {
  speech->first_language_id = config_id(config, "decoder_start_token_id", 0) + 1;
  speech->language_count = speech->translate_id - speech->first_language_id;
  json_t *languages = config_get(config, "lang_to_id"), *id;
  const char *token;
  json_object_foreach(languages, token, id) {
    int index = config_whole(config, id, "lang_to_id", 0, INT32_MAX) - speech->first_language_id;
    const char *code = index < speech->language_count ? spoken_language_at(index) : NULL;
    char usual[16];
    snprintf(usual, sizeof usual, "<|%s|>", code ? code : "");
    if (strcmp(token, usual) != 0)
      config_fail(
          config,
          "lang_to_id has %.40s, which is not one of Whisper's languages in its usual place",
          token);
  }
}

// A model that was tuned for one language or task may say so, in either of two ways.
static void read_habits(SpeechSpec *speech, Config *config) {
  json_t *forced = config_get(config, "forced_decoder_ids");
  const char *language = config_string(config, "language", NULL);
  const char *task = config_string(config, "task", NULL);
  speech->translates = task && strcmp(task, "translate") == 0;
  for (size_t i = 0; !language && !task && i < json_array_size(forced); i++) {
    double id = json_number_value(json_array_get(json_array_get(forced, i), 1));
    if (id >= speech->first_language_id && id < speech->translate_id)
      speech->language_id = (int32_t)id;
    speech->translates |= id == speech->translate_id;
  }
  if (!language) return;
  char bare[32] = "";
  const char *code =
      spoken_language_code(sscanf(language, "<|%31[a-z]", bare) == 1 ? bare : language);
  for (int i = 0; code && i < speech->language_count && spoken_language_at(i); i++)
    if (strcmp(code, spoken_language_at(i)) == 0)
      speech->language_id = speech->first_language_id + i;
  if (!speech->language_id) config_refuse(config, "language");
}

static void read_alignment_heads(Model *model, Config *config) {
  static const char KEY[] = "alignment_heads";
  const json_t *pairs = config_get(config, KEY);
  size_t count = 2 * json_array_size(pairs);
  if (!count || config->failed) return;
  int32_t *ids = model_allocate(model, count * sizeof *ids, config->error);
  config->failed = !ids;
  const StackSpec *decoder = &model->spec.decoder;
  bool fit = true;
  for (size_t i = 0; ids && i < count; i++) {
    ids[i] = config_whole(config, json_array_get(json_array_get(pairs, i / 2), i % 2), KEY, 0,
                          INT32_MAX);
    fit &= ids[i] < (i % 2 ? decoder->heads : decoder->layers);
  }
  // Some distilled models still list their teacher's heads, and are of use without word times.
  if (ids && fit) model->spec.speech.alignment_heads = (IdList){ids, (int)count};
}

void speech_read(Model *model, Config *config, bool is_own) {
  SpeechSpec *speech = &model->spec.speech;
  int vocabulary = model->spec.decoder.vocabulary;
  int32_t untimed = config_id(config, "no_timestamps_token_id", vocabulary - TIMES - 1);
  speech->untimed_id = untimed;
  speech->silence_id = untimed - 1;
  speech->hint_id = config_id(config, "prev_sot_token_id", untimed - 2);
  speech->latest_start = config_count(config, "max_initial_timestamp_index", is_own ? TIMES : 50);
  if (config_flag(config, "is_multilingual", vocabulary >= MULTILINGUAL_VOCABULARY)) {
    Config tasks = config_enter(config, config_get(config, "task_to_id"), "task_to_id");
    speech->transcribe_id = config_id(&tasks, "transcribe", untimed - 4);
    speech->translate_id = config_id(&tasks, "translate", untimed - 5);
    config_leave(config, &tasks);
    read_languages(speech, config);
    if (is_own) read_habits(speech, config);
  }
  read_alignment_heads(model, config);
  json_object_del(config->json, "forced_decoder_ids");
}
