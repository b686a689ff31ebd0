// The languages of a model, as a list of values.
#include "base/plain_locale.h"
#include "tasks/model.h"
#include "text/chat/chat.h"
#include "text/language.h"
#include "text/language_codes.h"

static void add_language(void *values, const char *code, bool source, bool target) {
  const LanguageNames *names = language_code_names(code);
  values_open_record(values, NULL);
  values_text(values, "code", slice_of(code));
  values_text(values, "name", slice_of(names ? names->english : code));
  values_flag(values, "from", source);
  values_flag(values, "to", target);
  values_close(values);
}

// A chat model is asked by a language's name, so it has all that have one.
static void add_named_languages(Values *values) {
  for (char code[] = "aa"; code[0] <= 'z'; code[0]++)
    for (code[1] = 'a'; code[1] <= 'z'; code[1]++) {
      const LanguageNames *names = language_code_names(code);
      if (names && !strcmp(names->code, code)) add_language(values, code, true, true);
    }
}

static bool list_languages(xfrun_model *held, const Tokenizer *tokenizer, Error *error) {
  const Model *model = held->model;
  ValuesDraft draft;
  values_begin(&held->languages, &draft);
  values_open_list(&held->languages, "languages");
  if (!model->spec.encoder.vocabulary && chat_has_template(model))
    add_named_languages(&held->languages);
  else
    language_list(model, tokenizer, add_language, &held->languages);
  values_close(&held->languages);
  return values_end(&held->languages, error);
}

const xfrun_value *xfrun_model_languages(xfrun_model *held, Error *error) {
  IN_PLAIN_LOCALE;
  const Tokenizer *tokenizer = model_tokenizer(held, error);
  if (!tokenizer) return NULL;
  pthread_mutex_lock(&held->lock);
  bool ok = held->languages.root.count || list_languages(held, tokenizer, error);
  pthread_mutex_unlock(&held->lock);
  return ok ? held->languages.root.items : NULL;
}
