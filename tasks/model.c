#include "tasks/model.h"

#include "base/plain_locale.h"
#include "engine/model/language_pair.h"
#include "text/language.h"
#include "weights/load.h"
#include "weights/native/description.h"
#include "weights/native/record.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

static void tell(const xfrun_settings *settings, xfrun_news news, const char *text,
                 double fraction) {
  if (settings->listener) settings->listener(settings->context, news, text, fraction);
}

static void tell_download(void *settings, const char *file, int64_t done, int64_t total) {
  char text[512];
  if (total > 0)
    snprintf(text, sizeof text, "%.1f of %.1f MB  %s", (double)done / 1e6, (double)total / 1e6,
             file);
  else
    snprintf(text, sizeof text, "%.1f MB  %s", (double)done / 1e6, file);
  tell(settings, XFRUN_PROGRESS, text, total > 0 ? (double)done / (double)total : -1);
}

// A language that the model lacks is refused before its weights are downloaded. What may be left
// to a task or to a text's own tag is not missed here.
static bool check_languages(void *settings, const Model *model, Error *error) {
  const Wishes *wishes = &((const xfrun_settings *)settings)->wishes;
  if ((!wishes->from && !wishes->to) || model_hears(model)) return true;
  Tokenizer *tokenizer = tokenizer_present(model) ? tokenizer_open(model, error) : NULL;
  bool ok = (tokenizer || !tokenizer_present(model)) &&
            language_check(model, tokenizer, wishes->from, wishes->to, error);
  tokenizer_close(tokenizer);
  return ok;
}

static bool is_for(const Wishes *wishes, const char *kind) {
  return wishes->task && strcmp(wishes->task, kind) == 0;
}

// One number serves for all channels.
static bool set_channels(const Model *model, const char *name, const char *text, bool positive,
                         float *values, Error *error) {
  if (!text) return true;
  if (!model->spec.image.patch) return FAIL_USAGE(error, "`%s` is for a model of images", name);
  int count = 0, channels = model->spec.image.channels;
  char *end = NULL;
  bool ok = true;
  while (ok && count < channels && (!end || *end == ',')) {
    const char *at = end ? end + 1 : text;
    float value = values[count++] = strtof(at, &end);
    ok = end != at && (positive ? isnormal(value) && value > 0 : isfinite(value));
  }
  for (int i = count; count == 1 && i < channels; i++) values[i] = values[0];
  return (ok && end && !*end && (count == 1 || count == channels)) ||
         FAIL_USAGE(error, "`%s` takes one number%s, or one for each of %d channels", name,
                    positive ? " above 0" : "", channels);
}

// Such a model can be inspected and converted without a pair.
static bool choose_pair(Model *model, const Wishes *wishes, Error *error) {
  bool wanted = wishes->from || wishes->to || is_for(wishes, "translate") ||
                is_for(wishes, "generate") || is_for(wishes, "score");
  return !model->spec.languages || !wanted ||
         language_pair_choose(model, wishes->from, wishes->to, error);
}

static Model *load(const char *name, const xfrun_settings *settings, Miss *miss, Error *error) {
  const Wishes *wishes = &settings->wishes;
  bool encodes = is_for(wishes, "embed") || is_for(wishes, "classify");
  LoadOptions options = {
      .tokenizer = wishes->tokenizer,
      .ignores_search = encodes || is_for(wishes, "score") || is_for(wishes, "tokenize"),
      .ignores_text = wishes->ids && !encodes && !wishes->from && !wishes->to,
      .needs_chat = !wishes->task || is_for(wishes, "chat") || is_for(wishes, "translate") ||
                    wishes->to || wishes->chat,
      .miss = miss,
      .preview = check_languages,
      .progress = tell_download,
      .context = (void *)settings};
  Model *model = model_load(name, &options, error);
  ImageSpec *image = model ? &model->spec.image : NULL;
  if (model && set_channels(model, "image_mean", wishes->image_mean, false, image->mean, error) &&
      set_channels(model, "image_std", wishes->image_std, true, image->deviation, error) &&
      choose_pair(model, wishes, error))
    return model;
  model_destroy(model);
  return NULL;
}

static bool load_opus(xfrun_model *held, const xfrun_settings *settings, bool big, Miss *miss,
                      Error *error) {
  const Wishes *wishes = &settings->wishes;
  *miss = MISS_NONE;
  if (!language_opus_model(wishes->from, wishes->to, big, held->pair_name, sizeof held->pair_name,
                           error))
    return false;
  char note[256];
  snprintf(note, sizeof note,
           big ? "that one is not to be had: using %s" : "no model given: using %s",
           held->pair_name);
  tell(settings, XFRUN_NOTE, note, 0);
  held->model = load(held->pair_name, settings, miss, error);
  return held->model != NULL;
}

static bool load_for_pair(xfrun_model *held, const xfrun_settings *settings, Error *error) {
  Miss usual, big;
  if (load_opus(held, settings, false, &usual, error)) return true;
  if (usual == MISS_NONE) return false;
  Error first = *error;
  if (load_opus(held, settings, true, &big, error)) return true;
  if (big != MISS_NONE && usual == MISS_OUT_OF_REACH) *error = first;
  if (big != MISS_NO_SUCH_MODEL || usual != MISS_NO_SUCH_MODEL) return false;
  return FAIL(error,
              "the hub has no OPUS-MT model from %s to %s; name one for many languages, as in "
              "`model=facebook/m2m100_418M`",
              settings->wishes.from, settings->wishes.to);
}

xfrun_model *model_adopt(Model *model, Error *error) {
  xfrun_model *held = malloc(sizeof *held);
  if (held) {
    *held = (xfrun_model){.model = model, .lock = PTHREAD_MUTEX_INITIALIZER};
  } else {
    model_destroy(model);
    (void)FAIL_MEMORY(error);
  }
  return held;
}

xfrun_model *xfrun_model_open(const char *name, const xfrun_settings *settings, Error *error) {
  IN_PLAIN_LOCALE;
  settings = wishes_or_none(settings);
  xfrun_model *held = model_adopt(NULL, error);
  if (!held) return NULL;
  if (name) held->model = load(name, settings, NULL, error);
  if (name ? !held->model : !load_for_pair(held, settings, error)) {
    xfrun_model_close(held);
    return NULL;
  }
  for (int i = 0; i < held->model->warning_count; i++)
    tell(settings, XFRUN_WARNING, held->model->warnings[i], 0);
  return held;
}

void xfrun_model_close(xfrun_model *held) {
  if (!held) return;
  values_free(&held->languages);
  protect_rule_free(held->builtin_rule);
  alphabet_close(held->alphabet);
  constraints_free(held->constraints);
  token_texts_free(&held->token_texts);
  tokenizer_close(held->tokenizer);
  model_destroy(held->model);
  free(held);
}

const Tokenizer *model_tokenizer(xfrun_model *held, Error *error) {
  pthread_mutex_lock(&held->lock);
  if (!held->tokenizer) held->tokenizer = tokenizer_open(held->model, error);
  const Tokenizer *tokenizer = held->tokenizer;
  pthread_mutex_unlock(&held->lock);
  return tokenizer;
}

const TokenTexts *model_token_texts(xfrun_model *held, Error *error) {
  const Tokenizer *tokenizer = model_tokenizer(held, error);
  if (!tokenizer) return NULL;
  pthread_mutex_lock(&held->lock);
  bool ok = held->token_texts.starts ||
            tokenizer_token_texts(tokenizer, model_output_vocabulary(held->model),
                                  &held->token_texts, error);
  pthread_mutex_unlock(&held->lock);
  return ok ? &held->token_texts : NULL;
}

Constraints *model_constraints(xfrun_model *held, Error *error) {
  enum { ROOM = 64 << 20 };
  const TokenTexts *texts = model_token_texts(held, error);
  if (!texts) return NULL;
  pthread_mutex_lock(&held->lock);
  if (!held->constraints) held->constraints = constraints_create(texts, ROOM, error);
  Constraints *constraints = held->constraints;
  pthread_mutex_unlock(&held->lock);
  return constraints;
}

bool xfrun_model_token(xfrun_model *held, int32_t id, xfrun_value *bytes, Error *error) {
  IN_PLAIN_LOCALE;
  const TokenTexts *texts = model_token_texts(held, error);
  if (!texts) return false;
  if (id < 0 || id >= texts->count) return FAIL_USAGE(error, "id %d is outside the vocabulary", id);
  *bytes = (xfrun_value){"token", XFRUN_TEXT, (size_t)(texts->starts[id + 1] - texts->starts[id]),
                         .text = texts->bytes + texts->starts[id]};
  return true;
}

bool model_protector(xfrun_model *held, Protector *protector, Error *error) {
  const Tokenizer *tokenizer = model_tokenizer(held, error);
  if (!tokenizer) return false;
  pthread_mutex_lock(&held->lock);
  if (!held->alphabet) held->alphabet = alphabet_open(tokenizer, error);
  if (!held->builtin_rule) held->builtin_rule = protect_rule_builtin(error);
  protector->alphabet = held->alphabet;
  protector->builtin = held->builtin_rule;
  pthread_mutex_unlock(&held->lock);
  return protector->alphabet && protector->builtin;
}

int model_input_vocabulary(const Model *model) {
  const ModelSpec *spec = &model->spec;
  return spec->encoder.vocabulary ? spec->encoder.vocabulary : spec->decoder.vocabulary;
}

int model_output_vocabulary(const Model *model) {
  const ModelSpec *spec = &model->spec;
  if (model_is_ctc(spec)) return spec->ctc.units;
  return spec->decoder.vocabulary ? spec->decoder.vocabulary : spec->encoder.vocabulary;
}

static uLong sum_text(uLong sum, const char *text) {
  return crc32_z(sum, (const Bytef *)text, strlen(text) + 1);
}

static bool sum_field(void *context, Field field, Error *error) {
  (void)error;
  uLong *sum = context;
  *sum = sum_text(sum_text(*sum, field.name), field.value);
  return true;
}

// Tensors and assets are added up, since their order differs between the formats of one model.
bool xfrun_model_checksum(const xfrun_model *held, uint32_t *checksum, Error *error) {
  IN_PLAIN_LOCALE;
  const Model *model = held->model;
  uLong sum = 0;
  if (!description_write(model, sum_field, &sum, error)) return false;
  for (const Asset *asset = model->assets; asset < model->assets + model->asset_count; asset++)
    sum += crc32_z(sum_text(0, asset->name), asset->data, asset->size);
  for (int i = 0; i < model->tensor_count; i++) {
    Record record = {.kind = RECORD_TENSOR, .content = model->tensors[i]};
    if (!records_checksum(&record, 1, &record.checksum, error)) return false;
    sum += record.checksum;
  }
  *checksum = (uint32_t)sum;
  return true;
}
