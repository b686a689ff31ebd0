// A model takes its languages in one of three ways: as a task with a text prefix, as tokens in its
// templates, or as a tag in front of the text, which a model for one pair does without.
#include "text/language.h"

#include "engine/model/language_pair.h"
#include "text/language_codes.h"
#include "text/tokenizer/recipe.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

Direction language_none(void) {
  return (Direction){.source_id = -1, .target_id = -1, .start_id = -1, .forced_first_id = -1};
}

// What --from or --to asks for. `code` is NULL if it was left out.
typedef struct {
  const char *side, *code;
} Wish;

static Wish source_wish(const char *code) { return (Wish){"from", code}; }
static Wish target_wish(const char *code) { return (Wish){"to", code}; }

static int agreement(Wish wish, const char *code) {
  return language_code_agreement(wish.code, code, strcmp(wish.side, "from") == 0);
}

static int language_agreement(Wish wish, const Language *language) {
  return strcmp(wish.code, language->token) == 0 ? INT_MAX : agreement(wish, language->code);
}

// The language that agrees best, or NULL. `*rivals` says that another is as good. Two spellings of
// one code, such as "pt_BR" and "pt_br", are no rivals.
static const Language *best_language(const Languages *languages, Wish wish, bool *rivals) {
  const Language *found = NULL;
  int best = 0;
  *rivals = false;
  for (int i = 0; wish.code && i < languages->count; i++) {
    const Language *language = &languages->list[i];
    int level = language_agreement(wish, language);
    if (found && level == best && strcasecmp(language->code, found->code) != 0) *rivals = true;
    if (level > best) best = level, found = language, *rivals = false;
  }
  return found;
}

static bool offers(const Languages *languages, Wish wish) {
  bool rivals;
  return best_language(languages, wish, &rivals) != NULL;
}

static bool add_item(Text *text, const char *separator, const char *item, Error *error) {
  return text_add_string(text, text->length ? separator : "", error) &&
         text_add_string(text, item, error);
}

// Lists the codes that agree with `asked` at all, or with NULL every code.
static bool list_codes(const Languages *languages, const char *asked, Text *text, Error *error) {
  for (int i = 0; i < languages->count; i++)
    if ((!asked || language_agreement(source_wish(asked), &languages->list[i])) &&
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

static bool fail_language(const Languages *languages, Wish wish, Error *error) {
  if (!wish.code)
    (void)FAIL_USAGE(error, "this model needs `%s`", wish.side);
  else
    (void)FAIL_USAGE(error, "`%s` %s: this model has %s such language", wish.side, wish.code,
                     offers(languages, wish) ? "more than one" : "no");
  // Where only the script or region is in doubt, the choices are those of that language.
  LanguageCode code = language_code_parse(wish.code ? wish.code : "");
  bool known = code.base[0] && offers(languages, source_wish(code.base));
  Text choices = {0};
  list_codes(languages, known ? code.base : NULL, &choices, error);
  return fail_with_choices(&choices, error);
}

static const Language *find_language(const Languages *languages, Wish wish, Error *error) {
  bool rivals;
  const Language *found = best_language(languages, wish, &rivals);
  if (found && !rivals) return found;
  fail_language(languages, wish, error);
  return NULL;
}

static const Language *language_with_id(const Languages *languages, int32_t id) {
  for (int i = 0; i < languages->count; i++)
    if (languages->list[i].id == id) return &languages->list[i];
  return NULL;
}

static bool direct_by_tokens(const Model *model, const Languages *languages, const char *from,
                             const char *to, bool decoding, Direction *direction, Error *error) {
  const Language *source = find_language(languages, source_wish(from), error);
  if (!source) return false;
  direction->source_id = source->id;
  // A checkpoint tuned for one target language has it among its search settings.
  bool starts = languages->use == TARGET_START_TOKEN;
  int32_t own = starts ? model->search.start_id : model->search.forced_first_id;
  const Language *target = to ? NULL : language_with_id(languages, own);
  if (!target && !to && !decoding) return true;
  if (!target) target = find_language(languages, target_wish(to), error);
  if (!target) return false;
  direction->target_id = target->id;
  *(starts ? &direction->start_id : &direction->forced_first_id) = target->id;
  return true;
}

static bool is_single(const char *code) { return code && language_code_is_single(code); }

// A model for a family of languages does not say which they are, so then any is let through.
static bool check_side(Wish wish, const char *own, Error *error) {
  // The model's code names no script, so it may be any. Only for Chinese is it known.
  LanguageCode code = language_code_parse(wish.code ? wish.code : "");
  Wish plain = strcmp(code.base, "zh") == 0 ? wish : source_wish(wish.code);
  if (!wish.code || !is_single(own) || agreement(plain, own)) return true;
  return FAIL_USAGE(error, "`%s` %s: this model translates only %s %s", wish.side, wish.code,
                    wish.side, own);
}

// A model for one language may still have a tag for each script or dialect, and was trained with
// one before every text.
static bool has_own_tag(const Languages *languages) {
  if (languages->count < 2 || !is_single(languages->target)) return false;
  LanguageCode own = language_code_parse(languages->target);
  return offers(languages, target_wish(own.base));
}

static bool direct_by_tag(const Languages *languages, const char *from, const char *to,
                          Direction *direction, Error *error) {
  if (!check_side(source_wish(from), languages->source, error)) return false;
  if (!to) {
    if (!has_own_tag(languages)) return true;
    bool rivals;
    LanguageCode own = language_code_parse(languages->target);
    const Language *target = best_language(languages, target_wish(own.base), &rivals);
    if (!rivals) direction->prefix = target->prefix;
    return true;
  }
  Wish wish = target_wish(to);
  if (!languages->count) return check_side(wish, languages->target, error);
  bool own = is_single(languages->target) && agreement(wish, languages->target);
  if (own && !offers(languages, wish)) return true;
  const Language *target = find_language(languages, wish, error);
  if (target) direction->prefix = target->prefix;
  return target != NULL;
}

typedef struct {
  char from[32], to[32];
} Pair;

static bool preset_pair(const Preset *preset, Pair *pair) {
  static const char START[] = "translation_", MIDDLE[] = "_to_";
  if (!slice_starts_with(slice_of(preset->name), slice_of(START))) return false;
  const char *from = preset->name + strlen(START), *middle = strstr(from, MIDDLE);
  if (!middle) return false;
  snprintf(pair->from, sizeof pair->from, "%.*s", (int)(middle - from), from);
  snprintf(pair->to, sizeof pair->to, "%s", middle + strlen(MIDDLE));
  return true;
}

static bool list_pairs(const Model *model, Text *text, Error *error) {
  Pair pair;
  for (int i = 0; i < model->preset_count; i++)
    if (preset_pair(&model->presets[i], &pair) &&
        !(add_item(text, ", ", pair.from, error) && add_item(text, " to ", pair.to, error)))
      return false;
  return true;
}

static bool direct_by_task(const Model *model, const char *from, const char *to,
                           Direction *direction, Error *error) {
  int pairs = 0, matches = 0;
  for (int i = 0; i < model->preset_count; i++) {
    Pair pair;
    if (!preset_pair(&model->presets[i], &pair)) continue;
    pairs++;
    // A task names no script, so on both sides any will do.
    if ((from && !agreement(source_wish(from), pair.from)) ||
        (to && !agreement(source_wish(to), pair.to)))
      continue;
    matches++;
    direction->preset = &model->presets[i];
    direction->prefix = model->presets[i].prefix;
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
  if (model->spec.languages) return language_pair_check(model, from, to, error);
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

bool language_check(const Model *model, const Tokenizer *tokenizer, const char *from,
                    const char *to, Error *error) {
  Direction direction = language_none();
  if (model->spec.languages || !language_translates(tokenizer))
    return direct(model, tokenizer, from, to, false, &direction, error) || direction.preset;
  const Languages *languages = &tokenizer->languages;
  if (languages->use == TARGET_TAG) return direct_by_tag(languages, from, to, &direction, error);
  return (!from || find_language(languages, source_wish(from), error)) &&
         (!to || find_language(languages, target_wish(to), error));
}

void language_omit_own_tag(const Tokenizer *tokenizer, Direction *direction) {
  if (tokenizer && has_own_tag(&tokenizer->languages)) direction->prefix = "";
}

size_t language_leading_tag(const Tokenizer *tokenizer, Slice text) {
  const Languages *languages = &tokenizer->languages;
  for (int i = 0; languages->use == TARGET_TAG && i < languages->count; i++) {
    Slice token = slice_of(languages->list[i].token);
    if (slice_starts_with(text, token))
      return token.length + (text.length > token.length && text.bytes[token.length] == ' ');
  }
  return 0;
}

bool language_prefix(const Tokenizer *tokenizer, const Direction *direction, Slice text,
                     const char **prefix, Error *error) {
  const Languages *languages = &tokenizer->languages;
  bool tagged = language_leading_tag(tokenizer, text) > 0;
  *prefix = direction->prefix && !tagged ? direction->prefix : "";
  if (tagged || direction->prefix || languages->use != TARGET_TAG || languages->count < 2)
    return true;
  return (is_single(languages->target) && !has_own_tag(languages)) ||
         fail_language(languages, target_wish(NULL), error);
}

bool language_translates(const Tokenizer *tokenizer) {
  return tokenizer && tokenizer->languages.present;
}

bool language_is_listed(const Tokenizer *tokenizer, const char *code) {
  for (int i = 0; tokenizer && i < tokenizer->languages.count; i++) {
    const Language *language = &tokenizer->languages.list[i];
    if (strcmp(code, language->code) == 0 || strcmp(code, language->token) == 0) return true;
  }
  return false;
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

// "deu_Latn" is "de", but "zho_Hant" is "zh-Hant".
static void visit_listed(const Languages *languages, const Language *language,
                         LanguageVisitor *visit, void *context) {
  LanguageCode code = language_code_parse(language->code);
  char scripted[16];
  code.script[0] = (char)toupper((unsigned char)code.script[0]);
  snprintf(scripted, sizeof scripted, "%s-%s", code.base, code.script);
  const char *names[] = {code.base, *code.script ? scripted : "", language->code};
  const char **name = names;
  for (bool rivals; name < names + 2; name++)
    if (**name && best_language(languages, target_wish(*name), &rivals) == language && !rivals)
      break;
  visit(context, *name, languages->use != TARGET_TAG, true);
}

void language_list(const Model *model, const Tokenizer *tokenizer, LanguageVisitor *visit,
                   void *context) {
  Pair pair;
  for (int i = 0; i < model->preset_count; i++) {
    if (!preset_pair(&model->presets[i], &pair)) continue;
    visit(context, pair.from, true, false);
    visit(context, pair.to, false, true);
  }
  if (!language_translates(tokenizer)) return;
  const Languages *languages = &tokenizer->languages;
  if (is_single(languages->source))
    visit(context, language_code_parse(languages->source).base, true, false);
  if (is_single(languages->target))
    visit(context, language_code_parse(languages->target).base, false, true);
  for (int i = 0; i < languages->count; i++)
    visit_listed(languages, &languages->list[i], visit, context);
}

// OPUS-MT names a model by two-letter codes where they exist, and a group by a name of its own.
static bool add_opus_name(const char *flag, const char *asked, Text *id, Error *error) {
  static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-.0123456789";
  if (!asked) return FAIL_USAGE(error, "without -m, both `from` and `to` are needed");
  if (strcspn(asked, "_-") < 2 || asked[strspn(asked, LETTERS)] || !isalpha((unsigned char)*asked))
    return FAIL_USAGE(error, "%s %s: not a language code", flag, asked);
  LanguageCode code = language_code_parse(asked);
  return add_item(id, "-", code.base[0] ? code.base : asked, error);
}

bool language_opus_model(const char *from, const char *to, bool big, char *id, size_t size,
                         Error *error) {
  Text name = {0};
  bool ok =
      text_add_string(&name, big ? "Helsinki-NLP/opus-mt-tc-big" : "Helsinki-NLP/opus-mt", error) &&
      add_opus_name("`from`", from, &name, error) && add_opus_name("`to`", to, &name, error) &&
      (name.length < size || FAIL_USAGE(error, "`from` and `to` are too long"));
  if (ok) memcpy(id, name.bytes, name.length + 1);
  free(name.bytes);
  return ok;
}
