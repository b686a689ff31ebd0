#include "tasks/speech/whisper_settings.h"

#include "text/spoken_languages.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

const char *whisper_language_code(const SpeechSpec *speech, int32_t id) {
  return speech->language_count ? spoken_language_at(id - speech->first_language_id) : "en";
}

static bool refuse_language(const SpeechSpec *speech, const char *asked, Error *error) {
  char known[512] = "";
  for (int i = 0; i < speech->language_count && spoken_language_at(i); i++)
    snprintf(known + strlen(known), sizeof known - strlen(known), " %s", spoken_language_at(i));
  return FAIL_USAGE(error, "`from`: the model does not know the language '%.40s'; it has%s", asked,
                    *known ? known : " only en");
}

static bool choose_language(const SpeechSpec *speech, const char *from, int32_t *id, Error *error) {
  *id = speech->language_id ? speech->language_id : LIKELIEST_LANGUAGE;
  if (!from) return true;
  *id = LIKELIEST_LANGUAGE;
  if (strcasecmp(from, "auto") == 0) return true;
  const char *code = spoken_language_code(from);
  for (int i = 0; code && i < MAX(speech->language_count, 1); i++) {
    const char *own = whisper_language_code(speech, *id = speech->first_language_id + i);
    if (own && strcmp(own, code) == 0) return true;
  }
  return refuse_language(speech, from, error);
}

static bool choose_task(const Job *job, bool *translates, Error *error) {
  const char *to = job->wishes.to ? spoken_language_code(job->wishes.to) : NULL;
  const char *from = job->wishes.from ? spoken_language_code(job->wishes.from) : NULL;
  bool same = to && from && strcmp(to, from) == 0;
  *translates = job->wishes.to ? !same : job->model->spec.speech.translates;
  return !job->wishes.to || same || (to && strcmp(to, "en") == 0) ||
         FAIL_USAGE(error, "`to` takes only en: Whisper translates into no other language");
}

// The hint may take half of the decoder's positions, and loses its start if it is longer.
static bool encode_hint(const Job *job, Tokens *hint, Error *error) {
  const ModelSpec *spec = &job->model->spec;
  Slice text = slice_of(job->wishes.prefix ? job->wishes.prefix : "");
  if (!utf8_is_valid(text)) return FAIL_USAGE(error, "`prefix` is not UTF-8");
  text = utf8_trim(text);
  if (!text.length) return true;
  if (!job->tokenizer) return FAIL_USAGE(error, "`prefix` needs a tokenizer");
  Text spaced = {0};
  bool ok = text_add_string(&spaced, " ", error) &&
            text_add(&spaced, text.bytes, text.length, error) &&
            job_encode_output(job, text_slice(&spaced), TEXT_BARE, hint, error);
  free(spaced.bytes);
  for (int i = 0; ok && i < hint->count; i++)
    if (hint->ids[i] >= job->settings.end_ids.ids[0])
      return FAIL_USAGE(error, "`prefix` holds one of the model's special tokens");
  hint->cuts_left = true;
  tokens_truncate(hint, MAX(spec->decoder.max_positions / 2 - 1, 1));
  return ok;
}

bool whisper_read_wishes(const Job *job, WhisperWishes *wishes, Error *error) {
  *wishes = (WhisperWishes){0};
  return choose_language(&job->model->spec.speech, job->wishes.from, &wishes->language_id, error) &&
         choose_task(job, &wishes->translates, error) && encode_hint(job, &wishes->hint, error);
}

bool whisper_check(Job *job, Error *error) {
  if (!job_choose_search(job, error)) return false;
  const Settings *s = &job->settings;
  const char *unfit = s->n_best > 1            ? "n_best"
                      : s->top_logprobs        ? "top_logprobs"
                      : settings_have_stops(s) ? "stop"
                      : s->target_prefix       ? "target_prefix"
                                               : NULL;
  if (unfit) return FAIL_USAGE(error, "`%s` is not for transcribing", unfit);
  if (job->wishes.timestamps == TIMESTAMPS_WORD && !job->model->spec.speech.alignment_heads.count)
    return FAIL_USAGE(error,
                      "`timestamps=word` needs alignment_heads, which this model's "
                      "generation_config.json lacks");
  WhisperWishes wishes;
  bool ok = whisper_read_wishes(job, &wishes, error);
  tokens_free(&wishes.hint);
  return ok && (!job->writes_text || model_token_texts(job->held, error));
}

// The search writes the language and the task itself, so that one pass of the encoder serves both
// to find the language and to transcribe.
SpeechRules whisper_rules(const SpeechSpec *speech, const WhisperWishes *wishes, bool timed) {
  SpeechRules rules = {.silence_id = speech->silence_id,
                       .first_language = speech->first_language_id,
                       .language_count = speech->language_count,
                       .first_time = timed ? speech->untimed_id + 1 : 0,
                       .latest_start = speech->latest_start};
  if (speech->language_count) {
    rules.opening[rules.opening_count++] = wishes->language_id;
    rules.opening[rules.opening_count++] =
        wishes->translates ? speech->translate_id : speech->transcribe_id;
  }
  if (!timed) rules.opening[rules.opening_count++] = speech->untimed_id;
  return rules;
}

// The job's limits count the text alone.
static void limit_length(Settings *s, int prompt, int positions) {
  int opening = s->speech.opening_count;
  if (s->min_tokens) s->min_tokens += opening;
  int length = s->max_tokens ? s->max_tokens : s->max_length ? s->max_length : positions;
  s->max_length = MIN(MIN(length, positions) + prompt + opening, positions);
  s->max_tokens = 0;
}

bool whisper_prepare(const Job *job, const WhisperWishes *wishes, WhisperTry how, Settings *s,
                     Tokens *prompt, Error *error) {
  const ModelSpec *spec = &job->model->spec;
  *s = job->settings;
  s->speech = whisper_rules(&spec->speech, wishes, how.timed);
  if (how.temperature > 0) {
    s->beams = 1;
    s->sample = true;
    s->temperature = how.temperature;
  }
  if (wishes->hint.count && !how.only_language) {
    s->start_id = spec->speech.hint_id;
    if (!tokens_append_all(prompt, tokens_ids(&wishes->hint), error) ||
        !tokens_append(prompt, job->settings.start_id, error))
      return false;
  }
  limit_length(s, 1 + prompt->count, spec->decoder.max_positions);
  if (how.only_language) s->max_tokens = 1, s->min_tokens = 0;
  return true;
}
