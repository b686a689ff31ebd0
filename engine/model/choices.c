#include "engine/model/choices.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <stdlib.h>
#include <strings.h>

static bool parse_digits(const char *text, uint64_t *number) {
  char *end;
  errno = 0;
  *number = strtoull(text, &end, 10);
  return isdigit((unsigned char)*text) && !*end && errno == 0;
}

static bool parse_word(const Setting *setting, const char *text, int *value) {
  for (int i = (int)setting->least; i <= (int)setting->most; i++) {
    if (strcasecmp(text, setting->words[i]) != 0) continue;
    *value = i;
    return true;
  }
  return false;
}

static bool parse_real(const Setting *setting, const char *text, float *real) {
  char *end;
  double value = strtod(text, &end);
  if (end == text || *end || !(value >= setting->least && value <= setting->most)) return false;
  *real = (float)value;
  return true;
}

static bool parse_size(const char *text, size_t *size) {
  static const char units[] = "KMGT";
  char *end;
  double bytes = strtod(text, &end);
  const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
  if (unit) {
    bytes *= (double)(1ULL << 10 * (unit - units + 1));
    end += 1 + (end[1] == 'i');
  }
  if (*end == 'B' || *end == 'b') end++;
  if (*end || !(bytes >= 1 && bytes < (double)(SIZE_MAX / 2))) return false;
  *size = (size_t)bytes;
  return true;
}

static bool parse(const Setting *setting, const char *text, void *member) {
  uint64_t number;
  if (setting->type == SETTING_WORD) return parse_word(setting, text, member);
  if (setting->type == SETTING_REAL) return parse_real(setting, text, member);
  if (setting->type == SETTING_SIZE) return parse_size(text, member);
  if (setting->type == SETTING_FLAG) {
    bool on = !strcasecmp(text, "true");
    if (!on && strcasecmp(text, "false") != 0) return false;
    *(bool *)member = on;
    return true;
  }
  if (!parse_digits(text, &number)) return false;
  if (setting->type == SETTING_SEED)
    *(uint64_t *)member = number;
  else if ((double)number >= setting->least && (double)number <= setting->most)
    *(int *)member = (int)number;
  else
    return false;
  return true;
}

// The room doubles, so that many texts take no longer than one as long as all.
static bool add_text(Strings *list, const char *text, Error *error) {
  size_t size = (size_t)list->size + strlen(text) + 1, room = 64;
  if (size > MAX_CHOICE_BYTES)
    return FAIL_USAGE(error, "more than %d bytes of text", MAX_CHOICE_BYTES);
  while (room < size) room *= 2;
  char *bytes = realloc((void *)list->bytes, room);
  if (!bytes) return FAIL_MEMORY(error);
  memcpy(bytes + list->size, text, size - (size_t)list->size);
  *list = (Strings){bytes, (int)size};
  return true;
}

static bool set_text(const char **member, const char *text, Error *error) {
  char *copy = strdup(text);
  if (!copy) return FAIL_MEMORY(error);
  free((void *)*member);
  *member = copy;
  return true;
}

bool setting_store(const Setting *setting, void *values, const char *value, Error *error) {
  void *member = setting_member(setting, values);
  if (setting->type == SETTING_TEXTS && (!value || *value)) {
    if (value && !add_text(member, value, error)) return FAIL_IN(error, "`%s`", setting->name);
  } else if (setting->type == SETTING_TEXT && value) {
    if (!set_text(member, value, error)) return false;
  } else if (setting->type == SETTING_TEXTS || !value || !parse(setting, value, member)) {
    char wanted[80];
    setting_describe(setting, wanted, sizeof wanted);
    return FAIL_USAGE(error, "`%s` takes %s, not '%.80s'", setting->name, wanted,
                      value ? value : "");
  }
  return true;
}

bool setting_copy(const Setting *setting, void *to, const void *from, Error *error) {
  void *member = setting_member(setting, to);
  const void *original = setting_member(setting, from);
  if (setting->type == SETTING_TEXT) return set_text(member, *(const char *const *)original, error);
  if (setting->type != SETTING_TEXTS) return memcpy(member, original, setting_size(setting));
  FOR_STRINGS(text, *(const Strings *)original) {
    if (!add_text(member, text, error)) return false;
  }
  return true;
}

void setting_release(const Setting *setting, void *values) {
  void *member = setting_member(setting, values);
  if (setting->type == SETTING_TEXT) free(*(void **)member);
  if (setting->type == SETTING_TEXTS) free((void *)((Strings *)member)->bytes);
}

bool choices_set(Choices *choices, const Setting *setting, const char *value, Error *error) {
  if (!setting_store(setting, &choices->values, value, error)) return false;
  choices->given |= (uint64_t)1 << (setting - SETTINGS);
  return true;
}

void choices_free(Choices *choices) {
  for (const Setting *row = SETTINGS; choices->given && row < SETTINGS + SETTING_COUNT; row++)
    setting_release(row, &choices->values);
  *choices = (Choices){0};
}

bool choices_have_member(const Choices *choices, size_t offset) {
  for (int i = 0; i < SETTING_COUNT; i++)
    if (SETTINGS[i].offset == offset) return choices_have(choices, &SETTINGS[i]);
  return false;
}

Settings choices_base(const Settings *stored) {
  // A few bytes in a weight file must not be able to ask for hours of work. The user still can.
  enum { MOST = 4096 };
  Settings s = *stored;
  int *lengths[] = {&s.min_tokens, &s.max_tokens, &s.min_length, &s.max_length, &s.extra_length};
  for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
    if (*lengths[i] > MOST) *lengths[i] = MOST;
  s.n_best = 1;  // the shape of the output is the caller's to choose
  if (s.temperature == 0) {
    s.sample = false;
    s.temperature = 1;
  }
  return s;
}

// A filter asks for sampling, and a beam for none, unless the same layer says otherwise. As in
// transformers, filters beside `sample` set to false do nothing.
static bool apply_sampling(const Choices *choices, Settings *s, Error *error) {
  const Settings *own = &choices->values;
  bool stated = CHOICES_HAVE(choices, sample), beam = CHOICES_HAVE(choices, beams), filters = false;
  for (int i = 0; i < SETTING_COUNT; i++)
    filters |= SETTINGS[i].implies_sampling && choices_have(choices, &SETTINGS[i]);
  bool asked = stated ? own->sample : filters,
       cold = s->temperature >= 0 && s->temperature < FLT_MIN;
  if (asked && own->no_sample && !cold)
    return FAIL_USAGE(error,
                      "`no_sample` contradicts `sample`, `temperature`, `top_k` and their like");
  if (asked && !beam) s->beams = 1;
  if (asked || stated || own->no_sample || beam) s->sample = asked && !cold;
  return true;
}

static bool check_beam_rule(const Choices *choices, const Settings *s, Error *error) {
  bool length = CHOICES_HAVE(choices, length_penalty);
  if (s->beam_rule == BEAM_LIGHTSEQ_GREEDY && (length || CHOICES_HAVE(choices, diversity_penalty)))
    return FAIL_USAGE(error,
                      "this file's topk_greedy search has no `%s_penalty`; choose a `beam_rule`",
                      length ? "length" : "diversity");
  if (CHOICES_HAVE(choices, early_stopping) && s->beam_rule != BEAM_TRANSFORMERS)
    return FAIL_USAGE(
        error, "the lightseq beam rule has no `early_stopping`; `beam_rule=transformers` has");
  return true;
}

bool choices_apply(const Choices *choices, Settings *s, Error *error) {
  const Settings *own = &choices->values;
  if (!choices->given) return true;
  for (const Setting *row = SETTINGS; row < SETTINGS + SETTING_COUNT; row++)
    if (choices_have(choices, row))
      memcpy(setting_member(row, s), setting_member(row, own), setting_size(row));
  if (CHOICES_HAVE(choices, min_tokens)) s->min_length = 0;
  if (own->max_tokens && own->min_tokens > own->max_tokens)
    return FAIL_USAGE(error, "`min_tokens=%d` is above `max_tokens=%d`", own->min_tokens,
                      own->max_tokens);
  return apply_sampling(choices, s, error) && check_beam_rule(choices, s, error);
}
