#include "text/grammar/schema_scalars.h"

#include "base/list.h"
#include "text/grammar/character_set.h"
#include "text/grammar/regex.h"

#include <math.h>
#include <stdlib.h>

#define YEAR "[1-9]\\d{3}"
#define LEAP_YEAR "([1-9]\\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
#define DATE                                                                             \
  "(" YEAR                                                                               \
  "-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)" \
  "|" LEAP_YEAR "-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,6})?(Z|[+-]" CLOCK ")"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define UNITS(a, b, c) "\\d{1,6}(" a "(\\d{1,6}" b "(\\d{1,6}" c ")?)?|" b "(\\d{1,6}" c ")?|" c ")"
#define HOURS "T" UNITS("H", "M", "S")
#define HEX "[0-9a-fA-F]"

// To the standard a format is an annotation, but programs parse these, and fail on other text.
static const char *const FORMATS[][2] = {
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration", "P(" UNITS("Y", "M", "D") "(" HOURS ")?|" HOURS "|\\d{1,6}W)"},
    {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
    {"ipv4", OCTET "(\\." OCTET "){3}"},
    {"email", "[\\w+-]+(\\.[\\w+-]+)*@([a-zA-Z0-9]+(-[a-zA-Z0-9]+)*\\.)+[a-zA-Z]{2,24}"},
};

static Slice string_of(const json_t *string) {
  return (Slice){json_string_value(string), json_string_length(string)};
}

static int32_t add_characters(SchemaReader *r, const Parts *parts, int32_t next) {
  Grammar *g = r->grammar;
  json_t *owner = parts_find(parts, "pattern"), *pattern = json_object_get(owner, "pattern");
  for (int i = 0; i < parts->count; i++) {
    json_t *other = json_object_get(parts->items[i].schema, "pattern");
    if (other && grammar_spend(g, (int64_t)json_string_length(other)) &&
        !json_equal(other, pattern))
      return SCHEMA_REFUSE(r, owner, "a second \"pattern\" for one string is not supported");
  }
  if (pattern && !g->failed) {
    int32_t first = regex_compile(g, string_of(pattern), REGEX_WITHIN_IN_JSON, next);
    if (g->failed) error_prepend(&g->error, "\"pattern\"");
    schema_blame(r, owner);
    return first;
  }
  const char *format = json_string_value(json_object_get(parts_find(parts, "format"), "format"));
  for (size_t i = 0; format && i < sizeof FORMATS / sizeof *FORMATS; i++)
    if (!strcmp(format, FORMATS[i][0]))
      return regex_compile(g, slice_of(FORMATS[i][1]), REGEX_WHOLE_IN_JSON, next);
  return regex_any_string(g, next);
}

int32_t scalars_string(SchemaReader *r, const Parts *parts) {
  Grammar *g = r->grammar;
  int32_t least = parts_least(parts, "minLength"), most = parts_most(parts, "maxLength");
  bool bounded = least > 0 || most != UNLIMITED;
  int32_t end = grammar_add(g, NODE_BYTE, '"', RETURN);
  if (bounded) end = grammar_add(g, NODE_AT_LEAST, least, end);
  int32_t first = add_characters(r, parts, end);
  return grammar_add(g, NODE_BYTE, '"',
                     bounded ? grammar_bound_length(g, first, end, most) : first);
}

static unsigned type_of(const json_t *value) {
  double number = json_number_value(value);
  if (json_is_number(value)) return number == floor(number) ? TYPE_INTEGER : TYPE_FRACTION;
  return json_is_object(value)   ? TYPE_OBJECT
         : json_is_array(value)  ? TYPE_ARRAY
         : json_is_string(value) ? TYPE_STRING
         : json_is_null(value)   ? TYPE_NULL
                                 : TYPE_BOOLEAN;
}

// What it costs to compare a value, or to write it.
static int64_t weigh(json_t *value) {
  int64_t weight = 2 + (int64_t)json_string_length(value) / 8;
  const char *key;
  size_t index;
  json_t *item;
  json_object_foreach(value, key, item) weight += 2 + (int64_t)strlen(key) / 8 + weigh(item);
  json_array_foreach(value, index, item) weight += weigh(item);
  return weight;
}

static bool is_listed(Grammar *g, const json_t *schema, json_t *value, const json_t *source) {
  int64_t weight = weigh(value);
  json_t *only = json_object_get(schema, "const"), *list = json_object_get(schema, "enum");
  if (only && !json_equal(only, value)) return false;
  for (size_t i = 0; list != source && i < json_array_size(list) && grammar_spend(g, weight); i++)
    if (json_equal(json_array_get(list, i), value)) return true;
  return !list || list == source;
}

// It would take a whole validator to hold a listed value against these.
static bool check_beside_list(SchemaReader *r, const Parts *parts, unsigned type) {
  static const struct {
    unsigned type;
    const char *name;
  } HARD[] = {{TYPE_STRING, "pattern"},    {TYPE_ARRAY, "items"},
              {TYPE_ARRAY, "prefixItems"}, {TYPE_OBJECT, "properties"},
              {TYPE_OBJECT, "required"},   {TYPE_OBJECT, "additionalProperties"}};
  for (size_t i = 0; i < sizeof HARD / sizeof *HARD; i++)
    if (type == HARD[i].type && parts_find(parts, HARD[i].name))
      return SCHEMA_REFUSE(r, parts_find(parts, HARD[i].name),
                           "\"%s\" is not supported beside \"enum\" or \"const\"", HARD[i].name);
  return true;
}

static bool is_within(const Parts *parts, const json_t *value) {
  if (json_is_number(value)) {
    long double number =
        json_is_integer(value) ? (long double)json_integer_value(value) : json_real_value(value);
    Bound least = parts_bound(parts, false), most = parts_bound(parts, true);
    return (least.exclusive ? number > least.value : number >= least.value) &&
           (most.exclusive ? number < most.value : number <= most.value);
  }
  bool is_text = json_is_string(value);
  size_t size = is_text ? utf8_count(string_of(value)) : json_array_size(value);
  return !(is_text || json_is_array(value)) ||
         (size >= (size_t)parts_least(parts, is_text ? "minLength" : "minItems") &&
          size <= (size_t)parts_most(parts, is_text ? "maxLength" : "maxItems"));
}

// With the fewest digits that keep the value, so that 0.1 stays 0.1.
static char *spell(const json_t *value) {
  char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
  json_t *again = text ? json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL) : NULL;
  bool same = json_equal(again, value);
  json_decref(again);
  if (same) return text;
  free(text);
  return json_dumps(value, JSON_ENCODE_ANY);
}

int32_t scalars_listed(SchemaReader *r, const Parts *parts) {
  Grammar *g = r->grammar;
  json_t *only = json_object_get(parts_find(parts, "const"), "const");
  json_t *list = only ? NULL : json_object_get(parts_find(parts, "enum"), "enum");
  unsigned types = parts_types(parts);
  Slice *texts = NULL;
  int count = 0;
  for (size_t i = 0; i < (only ? 1 : json_array_size(list)) && !g->failed; i++) {
    json_t *value = only ? only : json_array_get(list, i);
    bool fits = grammar_spend(g, (16 + weigh(value)) * parts->count) && types & type_of(value) &&
                check_beside_list(r, parts, type_of(value)) && is_within(parts, value);
    for (int j = 0; fits && j < parts->count; j++)
      fits = is_listed(g, parts->items[j].schema, value, list);
    char *text = fits ? spell(value) : NULL;
    if (!fits || !grammar_has_memory(g, text) || !text) continue;
    Slice spelt = slice_of(text);
    grammar_spend(g, (int64_t)spelt.length);
    if (!grammar_has_memory(g, LIST_APPEND(texts, count, &spelt, &g->error))) free(text);
  }
  int32_t first = grammar_literals(g, texts, count, RETURN);
  for (int i = 0; i < count; i++) free((void *)texts[i].bytes);
  free(texts);
  return first;
}

int32_t scalars_name(Grammar *g, Slice name, int32_t next) {
  json_t *string = json_stringn(name.bytes, name.length);
  char *text = json_dumps(string, JSON_ENCODE_ANY);
  grammar_has_memory(g, text);
  int32_t first = text ? grammar_literal(g, slice_of(text), next) : NOTHING;
  free(text);
  json_decref(string);
  return first;
}

static int compare_names(const void *left, const void *right) {
  return strcmp(*(const char *const *)left, *(const char *const *)right);
}

typedef struct {
  int32_t close, free;  // the closing quote; any rest of a name, and then that quote
} NameEnds;

// Sorted names that agree before `at`. A name stays among them until a character sets it free.
static int32_t add_other(Grammar *g, const char **names, int count, size_t at, NameEnds ends) {
  enum { LONGEST_FOLLOWED = 256 };  // bytes; a name that agrees for so long must differ next
  bool taken = count && !names[0][at];
  int32_t all = taken ? NOTHING : ends.close;
  CharacterSet seen = {0};
  set_add(g, &seen, 0, 0);
  for (int first = taken, end; first < count && !g->failed; first = end) {
    int32_t character = utf8_character(names[first] + at);
    for (end = first + 1; end < count && utf8_character(names[end] + at) == character;) end++;
    grammar_spend(g, end - first);
    set_add(g, &seen, character, character);
    if (at > LONGEST_FOLLOWED) continue;
    int32_t rest = add_other(g, names + first, end - first, at + utf8_size(names[first][at]), ends);
    CharacterSet own = {0};
    set_add(g, &own, character, character);
    all = grammar_either(g, all, set_node(g, set_keep(g, &own, false), true, rest));
  }
  return grammar_either(g, all, set_node(g, set_keep(g, &seen, true), true, ends.free));
}

int32_t scalars_other_name(Grammar *g, json_t *names, int32_t next) {
  const char **sorted = (const char **)calloc(json_object_size(names) + 1, sizeof *sorted), *name;
  if (!sorted) return grammar_has_memory(g, NULL), NOTHING;
  int count = 0;
  json_t *value;
  json_object_foreach(names, name, value) sorted[count++] = name;
  qsort((void *)sorted, (size_t)count, sizeof *sorted, compare_names);
  int32_t close = grammar_add(g, NODE_BYTE, '"', next), free_rest = regex_any_string(g, close);
  int32_t first = count ? add_other(g, sorted, count, 0, (NameEnds){close, free_rest}) : free_rest;
  free((void *)sorted);
  return grammar_add(g, NODE_BYTE, '"', first);
}
