// A model takes its languages in one of three ways: as a task with a text prefix, as tokens in its
// templates, or as a tag in front of the text, which a model for one pair does without.
#include "text/language.h"

#include "text/language_codes.h"
#include "text/tokenizer/recipe.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

Direction language_none(void) {
  return (Direction){.source_id = -1, .target_id = -1, .start_id = -1, .forced_first_id = -1};
}

// How well a model's code answers what was asked: 0 not at all, and the higher the better.
static int agreement(const char *asked, const char *code) {
  if (strcasecmp(asked, code) == 0) return 4;
  LanguageCode a = language_code_parse(asked), b = language_code_parse(code);
  if (!a.base[0] || strcmp(a.base, b.base) != 0) return 0;
  if (strcasecmp(a.variant, b.variant) == 0) return 3;
  if (a.variant[0]) return 0;
  return strcmp(b.variant, "Hans") == 0 ? 2 : 1;  // "zh" alone means the simplified script
}

static int language_agreement(const char *asked, const Language *language) {
  return strcmp(asked, language->token) == 0 ? 4 : agreement(asked, language->code);
}

static int best_agreement(const Languages *languages, const char *asked) {
  int best = 0;
  for (int i = 0; i < languages->count; i++) {
    int level = language_agreement(asked, &languages->list[i]);
    if (level > best) best = level;
  }
  return best;
}

static bool add_item(Text *text, const char *separator, const char *item, Error *error) {
  return text_add_string(text, text->length ? separator : "", error) &&
         text_add_string(text, item, error);
}

// Lists the codes that agree with `asked` at all, or with NULL every code.
static bool list_codes(const Languages *languages, const char *asked, Text *text, Error *error) {
  for (int i = 0; i < languages->count; i++)
    if ((!asked || language_agreement(asked, &languages->list[i])) &&
        !add_item(text, ", ", languages->list[i].code, error))
      return false;
  return true;
}

// Adds the choices to the message already there, unless memory ran out while listing them, and
// frees them. Two hundred codes do not all fit.
static bool fail_with_choices(Text *choices, Error *error) {
  enum { ROOM = 700 };
  Error first = *error;
  Slice list = text_slice(choices);
  bool cut = list.length > ROOM;
  const char *comma = cut ? memrchr(list.bytes, ',', ROOM) : NULL;
  if (cut) list.length = comma ? (size_t)(comma - list.bytes) : ROOM;
  if (first.fault == FAULT_USAGE)
    error_format(error, FAULT_USAGE, "%.200s; choose from %.*s%s", first.message, (int)list.length,
                 list.bytes, cut ? " and more, which `xfrun inspect` lists" : "");
  free(choices->bytes);
  return false;
}

static bool fail_language(const Languages *languages, const char *flag, const char *asked,
                          Error *error) {
  if (!asked)
    (void)FAIL_USAGE(error, "this model needs %s", flag);
  else
    (void)FAIL_USAGE(error, "%s %s: this model has %s such language", flag, asked,
                     best_agreement(languages, asked) ? "more than one" : "no");
  // Where only the script or region is in doubt, the choices are those of that language.
  LanguageCode code = language_code_parse(asked ? asked : "");
  bool known = code.base[0] && best_agreement(languages, code.base);
  Text choices = {0};
  list_codes(languages, known ? code.base : NULL, &choices, error);
  return fail_with_choices(&choices, error);
}

static const Language *find_language(const Languages *languages, const char *flag,
                                     const char *asked, Error *error) {
  int best = asked ? best_agreement(languages, asked) : 0, count = 0;
  const Language *found = NULL;
  for (int i = 0; best && i < languages->count; i++) {
    if (language_agreement(asked, &languages->list[i]) != best) continue;
    found = &languages->list[i];
    count++;
  }
  if (count == 1) return found;
  fail_language(languages, flag, asked, error);
  return NULL;
}

static const Language *language_with_id(const Languages *languages, int32_t id) {
  for (int i = 0; i < languages->count; i++)
    if (languages->list[i].id == id) return &languages->list[i];
  return NULL;
}

static bool direct_by_tokens(const Model *model, const Languages *languages, const char *from,
                             const char *to, bool decoding, Direction *direction, Error *error) {
  const Language *source = find_language(languages, "`from`", from, error);
  if (!source) return false;
  direction->source_id = source->id;
  // A checkpoint tuned for one target language has it among its search settings.
  bool starts = languages->use == TARGET_START_TOKEN;
  int32_t own = starts ? model->search.start_id : model->search.forced_first_id;
  const Language *target = to ? NULL : language_with_id(languages, own);
  if (!target && !to && !decoding) return true;
  if (!target) target = find_language(languages, "`to`", to, error);
  if (!target) return false;
  direction->target_id = target->id;
  *(starts ? &direction->start_id : &direction->forced_first_id) = target->id;
  return true;
}

static bool is_single(const char *code) { return code && language_code_is_single(code); }

// A model for a family of languages does not say which they are, so then any is let through.
static bool check_side(const char *side, const char *asked, const char *own, Error *error) {
  if (!asked || !is_single(own) || agreement(asked, own)) return true;
  return FAIL_USAGE(error, "`%s` %s: this model translates only %s %s", side, asked, side, own);
}

static bool direct_by_tag(const Languages *languages, const char *from, const char *to,
                          Direction *direction, Error *error) {
  if (!check_side("from", from, languages->source, error)) return false;
  if (!to) return true;
  if (!languages->count) return check_side("to", to, languages->target, error);
  bool own = is_single(languages->target) && agreement(to, languages->target);
  if (own && !best_agreement(languages, to)) return true;
  const Language *target = find_language(languages, "`to`", to, error);
  if (target) direction->prefix = target->token;
  return target != NULL;
}

typedef struct {
  char from[32], to[32];
} Pair;

static bool task_pair(const Task *task, Pair *pair) {
  static const char START[] = "translation_", MIDDLE[] = "_to_";
  if (!slice_starts_with(slice_of(task->name), slice_of(START))) return false;
  const char *from = task->name + strlen(START), *middle = strstr(from, MIDDLE);
  if (!middle) return false;
  snprintf(pair->from, sizeof pair->from, "%.*s", (int)(middle - from), from);
  snprintf(pair->to, sizeof pair->to, "%s", middle + strlen(MIDDLE));
  return true;
}

static bool list_pairs(const Model *model, Text *text, Error *error) {
  Pair pair;
  for (int i = 0; i < model->task_count; i++)
    if (task_pair(&model->tasks[i], &pair) &&
        !(add_item(text, ", ", pair.from, error) && add_item(text, " to ", pair.to, error)))
      return false;
  return true;
}

static bool direct_by_task(const Model *model, const char *from, const char *to,
                           Direction *direction, Error *error) {
  int pairs = 0, matches = 0;
  for (int i = 0; i < model->task_count; i++) {
    Pair pair;
    if (!task_pair(&model->tasks[i], &pair)) continue;
    pairs++;
    if ((from && !agreement(from, pair.from)) || (to && !agreement(to, pair.to))) continue;
    matches++;
    direction->task = &model->tasks[i];
    direction->prefix = model->tasks[i].prefix;
  }
  if (matches == 1) return true;
  if (!pairs)
    return FAIL_USAGE(error, "%s: this model names no languages", from ? "`from`" : "`to`");
  if (matches)
    (void)FAIL_USAGE(error, "this model needs both `from` and `to`");
  else
    (void)FAIL_USAGE(error, "this model does not translate%s%s%s%s", from ? " from " : "",
                     from ? from : "", to ? " to " : "", to ? to : "");
  Text choices = {0};
  list_pairs(model, &choices, error);
  return fail_with_choices(&choices, error);
}

static bool direct(const Model *model, const Tokenizer *tokenizer, const char *from, const char *to,
                   bool decoding, Direction *direction, Error *error) {
  *direction = language_none();
  if (!language_translates(tokenizer))
    return (!from && !to) || direct_by_task(model, from, to, direction, error);
  const Languages *languages = &tokenizer->languages;
  if (languages->use == TARGET_TAG) return direct_by_tag(languages, from, to, direction, error);
  return direct_by_tokens(model, languages, from, to, decoding, direction, error);
}

bool language_direction(const Model *model, const Tokenizer *tokenizer, const char *from,
                        const char *to, Direction *direction, Error *error) {
  return direct(model, tokenizer, from, to, model->spec.decoder.vocabulary > 0, direction, error);
}

bool language_input_direction(const Model *model, const Tokenizer *tokenizer, const char *from,
                              const char *to, Direction *direction, Error *error) {
  return direct(model, tokenizer, from, to, false, direction, error);
}

bool language_prefix(const Tokenizer *tokenizer, const Direction *direction, Slice text,
                     const char **prefix, Error *error) {
  const Languages *languages = &tokenizer->languages;
  *prefix = direction->prefix ? direction->prefix : "";
  if (languages->use != TARGET_TAG) return true;
  for (int i = 0; i < languages->count; i++) {
    if (!slice_starts_with(text, slice_of(languages->list[i].token))) continue;
    *prefix = "";
    return true;
  }
  bool optional = languages->count < 2 || is_single(languages->target);
  return **prefix || optional || fail_language(languages, "`to`", NULL, error);
}

bool language_translates(const Tokenizer *tokenizer) {
  return tokenizer && tokenizer->languages.present;
}

bool language_describe(const Model *model, const Tokenizer *tokenizer, Text *text, Error *error) {
  text->length = 0;
  if (!text_add(text, "", 0, error)) return false;
  if (!language_translates(tokenizer)) return list_pairs(model, text, error);
  const Languages *languages = &tokenizer->languages;
  Text codes = {0};
  bool ok = list_codes(languages, NULL, &codes, error);
  const char *targets = codes.length || !languages->target ? codes.bytes : languages->target;
  if (ok && languages->source && targets)
    ok = text_add_string(text, languages->source, error) && text_add_string(text, " to ", error);
  ok = ok && (!targets || text_add_string(text, targets, error));
  free(codes.bytes);
  return ok;
}

// OPUS-MT names a model by two-letter codes where they exist, and a group by a name of its own.
static bool add_opus_name(const char *flag, const char *asked, Text *id, Error *error) {
  static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-";
  if (!asked) return FAIL_USAGE(error, "without -m, both `from` and `to` are needed");
  if (strcspn(asked, "_-") < 2 || asked[strspn(asked, LETTERS)])
    return FAIL_USAGE(error, "%s %s: not a language code", flag, asked);
  LanguageCode code = language_code_parse(asked);
  return add_item(id, "-", code.base[0] ? code.base : asked, error);
}

bool language_opus_model(const char *from, const char *to, char *id, size_t size, Error *error) {
  Text name = {0};
  bool ok = text_add_string(&name, "Helsinki-NLP/opus-mt", error) &&
            add_opus_name("`from`", from, &name, error) &&
            add_opus_name("`to`", to, &name, error) &&
            (name.length < size || FAIL_USAGE(error, "`from` and `to` are too long"));
  if (ok) memcpy(id, name.bytes, name.length + 1);
  free(name.bytes);
  return ok;
}
