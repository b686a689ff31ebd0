#include "text/grammar/schema_parts.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MOST_REFERENCES = 64, ALL_TYPES = 2 * TYPE_OBJECT - 1 };

// Writes the way from `from` to the schema at the end of `path`.
static bool locate(json_t *from, const json_t *schema, char *path, size_t size) {
  if (from == schema) return true;
  size_t end = strlen(path), index;
  const char *key;
  json_t *value;
  json_object_foreach(from, key, value) {
    snprintf(path + end, size - end, "/%s", key);
    if (locate(value, schema, path, size)) return true;
  }
  json_array_foreach(from, index, value) {
    snprintf(path + end, size - end, "/%zu", index);
    if (locate(value, schema, path, size)) return true;
  }
  path[end] = 0;
  return false;
}

void schema_blame(SchemaReader *r, const json_t *schema) {
  char path[160] = "#";
  if (r->grammar->failed && schema != r->root && locate(r->root, schema, path, sizeof path))
    error_prepend(&r->grammar->error, "%.*s", (int)utf8_valid_length(slice_of(path)), path);
}

static unsigned named_types(const json_t *type) {
  static const char *const NAMES[] = {"null",   "boolean", "integer", "number",
                                      "string", "array",   "object"};
  unsigned types = 0;
  for (size_t i = 0; i < json_array_size(type); i++) {
    json_t *name = json_array_get(type, i);
    if (i == sizeof NAMES / sizeof *NAMES || !json_is_string(name) || !named_types(name)) return 0;
    types |= named_types(name);
  }
  for (size_t i = 0; json_is_string(type) && i < sizeof NAMES / sizeof *NAMES; i++)
    if (!strcmp(json_string_value(type), NAMES[i])) types = 1U << i;
  return types & TYPE_FRACTION ? types | TYPE_INTEGER : types;
}

static bool is_type(const json_t *value) { return named_types(value); }
static bool is_anything(const json_t *value) { return value; }
static bool is_list(const json_t *value) { return json_is_array(value); }
static bool is_map(const json_t *value) { return json_is_object(value); }
static bool is_text(const json_t *value) { return json_is_string(value); }
static bool is_number(const json_t *value) { return json_is_number(value); }
static bool is_schema(const json_t *value) { return is_map(value) || json_is_boolean(value); }
static bool is_items(const json_t *value) { return is_schema(value) || is_list(value); }
static bool is_bound(const json_t *value) { return is_number(value) || json_is_boolean(value); }

static bool is_count(const json_t *value) {
  double count = json_number_value(value);
  return is_number(value) && count >= 0 && count == floor(count);
}

static bool is_names(const json_t *value) {
  for (size_t i = 0; i < json_array_size(value); i++)
    if (!is_text(json_array_get(value, i))) return false;
  return is_list(value);
}

// Every keyword that constrains in any draft, but `oneOf`. The standard has all others ignored.
static const struct {
  const char *names;
  bool (*suits)(const json_t *);  // NULL: not supported
  const char *wanted;
} KEYWORDS[] = {
    {" type ", is_type, "null, boolean, integer, number, string, array, object or a list of them"},
    {" const ", is_anything, NULL},
    {" enum anyOf allOf prefixItems ", is_list, "a list"},
    {" properties ", is_map, "an object"},
    {" required ", is_names, "a list of names"},
    {" additionalProperties additionalItems ", is_schema, "a schema, true or false"},
    {" items ", is_items, "a schema"},
    {" $ref pattern format ", is_text, "a string"},
    {" minLength maxLength minItems maxItems ", is_count, "a whole number, 0 or more"},
    {" minimum maximum ", is_number, "a number"},
    {" exclusiveMinimum exclusiveMaximum ", is_bound, "a number"},
    {" not if then else multipleOf divisibleBy uniqueItems contains minContains maxContains "
     "minProperties maxProperties patternProperties propertyNames dependencies dependentRequired "
     "dependentSchemas unevaluatedItems unevaluatedProperties $dynamicRef $recursiveRef extends "
     "disallow ",
     NULL, NULL},
};

static bool allows_all(const json_t *schema) {
  return json_is_true(schema) || (is_map(schema) && !json_object_size(schema));
}

// Zod gives every record `propertyNames`, and writes a value that is left out as "not": {}.
static bool is_trivial(const char *name, const json_t *value) {
  if (!strcmp(name, "uniqueItems")) return json_is_false(value);
  if (!strcmp(name, "not")) return allows_all(value);
  bool any_string =
      json_object_size(value) == 1 && named_types(json_object_get(value, "type")) & TYPE_STRING;
  return !strcmp(name, "propertyNames") && (any_string || allows_all(value));
}

// Whether the keyword says anything of the value itself.
static bool check_keyword(SchemaReader *r, json_t *schema, const char *name, const json_t *value) {
  char spaced[32];
  if (strnlen(name, sizeof spaced) > sizeof spaced - 3 || strchr(name, ' ') ||
      is_trivial(name, value))
    return false;
  snprintf(spaced, sizeof spaced, " %.29s ", name);
  for (size_t i = 0; i < sizeof KEYWORDS / sizeof *KEYWORDS; i++) {
    if (!strstr(KEYWORDS[i].names, spaced)) continue;
    if (!KEYWORDS[i].suits)
      return SCHEMA_REFUSE(r, schema, "the keyword \"%s\" is not supported", name);
    if (!KEYWORDS[i].suits(value))
      return SCHEMA_REFUSE(r, schema, "\"%s\" must be %s", name, KEYWORDS[i].wanted);
    return !strstr(" $ref allOf ", spaced);
  }
  return false;
}

// Takes one name off a JSON pointer, in place.
static char *take_name(char **pointer) {
  char *name = strsep(pointer, "/"), *to = name;
  for (const char *from = name; *from; from++) {
    bool escapes = *from == '~' && byte_is_one_of(from[1], "01");
    *to++ = escapes ? "~/"[*++from - '0'] : *from;
  }
  *to = 0;
  return name;
}

static void decode_percents(char *text) {
  char *to = text;
  for (; *text; text++, to++) {
    *to = *text;
    if (*text != '%' || !isxdigit((uint8_t)text[1]) || !isxdigit((uint8_t)text[2])) continue;
    *to = (char)strtol((char[]){text[1], text[2], 0}, NULL, 16);
    text += 2;
  }
  *to = 0;
}

static json_t *follow(SchemaReader *r, json_t *schema, const char *reference) {
  bool local = !strcmp(reference, "#") || !strncmp(reference, "#/", 2);
  char *copy = local ? strdup(reference) : NULL, *pointer = copy, *end;
  json_t *target = copy ? r->root : NULL;
  grammar_has_memory(r->grammar, copy || !local);
  if (copy) decode_percents(copy), take_name(&pointer);
  while (target && pointer) {
    const char *name = take_name(&pointer);
    size_t index = strtoul(name, &end, 10);
    target = is_list(target) && *name && !*end ? json_array_get(target, index)
                                               : json_object_get(target, name);
  }
  free(copy);
  r->refers = true;
  if (!target)
    (void)SCHEMA_REFUSE(
        r, schema, "\"$ref\": \"%.80s\" is no place in this schema, as #/$defs/A is", reference);
  return target;
}

static void append(SchemaReader *r, Parts *parts, json_t *schema) {
  for (int i = 0; i < parts->count; i++)
    if (parts->items[i].schema == schema) return;
  if (parts->count == MAX_PARTS)
    (void)SCHEMA_REFUSE(r, schema, "more than %d schemas apply to one value", MAX_PARTS);
  else
    parts->items[parts->count++] = (SchemaPart){schema};
}

static void add(SchemaReader *r, Parts *parts, json_t *schema, int depth);

// A real number is no tag, since 1.0 equals 1 but is spelt otherwise.
static bool claim_value(Grammar *g, json_t *claimed, const json_t *value) {
  if (!is_text(value) && !json_is_integer(value) && !json_is_boolean(value)) return false;
  char *key = json_dumps(value, JSON_ENCODE_ANY);
  bool is_new = grammar_has_memory(g, key) && key && grammar_spend(g, 16 + (int64_t)strlen(key)) &&
                !json_object_get(claimed, key) &&
                grammar_has_memory(g, !json_object_set_new(claimed, key, json_null()));
  free(key);
  return is_new;
}

// Whether an alternative lists the values of a property, and none that an earlier one has claimed.
static bool claim_values(Grammar *g, json_t *claimed, const Parts *parts, const char *name) {
  for (int i = 0; i < parts->count && grammar_spend(g, 1 + (int64_t)strlen(name)); i++) {
    json_t *own = json_object_get(json_object_get(parts->items[i].schema, "properties"), name);
    json_t *only = json_object_get(own, "const"), *list = json_object_get(own, "enum");
    if (only) return claim_value(g, claimed, only);
    for (size_t j = 0; j < json_array_size(list); j++)
      if (!claim_value(g, claimed, json_array_get(list, j))) return false;
    if (list) return true;
  }
  return false;
}

static bool is_tag(SchemaReader *r, const json_t *choices, const char *name, int depth) {
  json_t *claimed = json_object();
  bool tells = grammar_has_memory(r->grammar, claimed);
  for (size_t i = 0; tells && i < json_array_size(choices); i++) {
    Parts parts = {0};
    add(r, &parts, json_array_get(choices, i), depth + 1);
    tells = claim_values(r->grammar, claimed, &parts, name);
  }
  json_decref(claimed);
  return tells;
}

static const char *find_tag(SchemaReader *r, const json_t *choices, int depth) {
  Parts first = {0};
  add(r, &first, json_array_get(choices, 0), depth + 1);
  const char *name;
  json_t *value;
  for (int i = 0; i < first.count; i++) {
    json_object_foreach(json_object_get(first.items[i].schema, "properties"), name, value) {
      if (!r->grammar->failed && is_tag(r, choices, name, depth)) return name;
    }
  }
  return NULL;
}

// An object that has its union's tag can meet only one alternative, so `anyOf` then says the same
// as `oneOf`. That form is made once, since parts are told apart by their addresses.
static json_t *as_tagged_union(SchemaReader *r, json_t *schema, int depth) {
  char key[32];
  snprintf(key, sizeof key, "%p", (void *)schema);
  json_t *choices = json_object_get(schema, "oneOf"), *made = json_object_get(r->unions, key);
  if (made) return made;
  const char *tag = find_tag(r, choices, depth);
  if (!tag) {
    (void)SCHEMA_REFUSE(r, schema,
                        "the keyword \"oneOf\" is supported only for objects that a property's "
                        "\"const\" or \"enum\" tells apart; use \"anyOf\"");
    return NULL;
  }
  made = json_pack("{ss s[s] sO}", "type", "object", "required", tag, "anyOf", choices);
  return grammar_has_memory(r->grammar, !json_object_set_new(r->unions, key, made)) ? made : NULL;
}

static void add(SchemaReader *r, Parts *parts, json_t *schema, int depth) {
  if (!schema || !grammar_spend(r->grammar, 1 + 8 * (int64_t)json_object_size(schema))) return;
  if (!is_schema(schema)) (void)SCHEMA_REFUSE(r, schema, "a schema is an object, true or false");
  if (depth == MOST_REFERENCES)
    (void)SCHEMA_REFUSE(r, schema, "\"$ref\" leads in a circle, or through more than %d schemas",
                        MOST_REFERENCES);
  parts->impossible |= json_is_false(schema) || allows_all(json_object_get(schema, "not"));
  bool constrains = false;
  const char *name;
  json_t *value;
  json_object_foreach(schema, name, value) {
    constrains |= check_keyword(r, schema, name, value);
    if (!strcmp(name, "required")) grammar_spend(r->grammar, (int64_t)json_array_size(value));
  }
  if (constrains) append(r, parts, schema);
  const char *id = json_string_value(json_object_get(schema, "$id"));
  if (id && *id != '#' && schema != r->root) r->own_base = schema;
  value = json_object_get(schema, "$ref");
  if (is_text(value) && grammar_spend(r->grammar, (int64_t)json_string_length(value)))
    add(r, parts, follow(r, schema, json_string_value(value)), depth + 1);
  size_t index;
  json_array_foreach(json_object_get(schema, "allOf"), index, value)
      add(r, parts, value, depth + 1);
  if (json_object_get(schema, "oneOf")) add(r, parts, as_tagged_union(r, schema, depth), depth + 1);
  if (r->own_base && r->refers)
    (void)SCHEMA_REFUSE(r, r->own_base, "an inner \"$id\" is not supported together with \"$ref\"");
}

void parts_add(SchemaReader *r, Parts *parts, json_t *schema) { add(r, parts, schema, 0); }

static json_t *keyword_of(const Parts *parts, int index, const char *keyword) {
  return json_object_get(parts->items[index].schema, keyword);
}

// `nullable` is OpenAPI's, and OpenAI's JavaScript client writes Zod's nullable() with it. A model
// that may not write null there has to make a value up.
unsigned parts_types(const Parts *parts) {
  unsigned types = ALL_TYPES;
  for (int i = 0; i < parts->count; i++) {
    json_t *type = keyword_of(parts, i, "type");
    bool nullable = json_is_true(keyword_of(parts, i, "nullable"));
    if (type) types &= named_types(type) | (nullable ? TYPE_NULL : 0);
  }
  return types;
}

json_t *parts_find(const Parts *parts, const char *keyword) {
  for (int i = 0; i < parts->count; i++)
    if (keyword_of(parts, i, keyword)) return parts->items[i].schema;
  return NULL;
}

int32_t parts_least(const Parts *parts, const char *keyword) {
  double least = 0;
  for (int i = 0; i < parts->count; i++)
    least = fmax(least, json_number_value(keyword_of(parts, i, keyword)));
  return (int32_t)fmin(least, UNLIMITED);
}

int32_t parts_most(const Parts *parts, const char *keyword) {
  double most = UNLIMITED;
  for (int i = 0; i < parts->count; i++)
    if (keyword_of(parts, i, keyword))
      most = fmin(most, json_number_value(keyword_of(parts, i, keyword)));
  return (int32_t)most;
}

static void tighten(Bound *bound, const json_t *given, bool exclusive, bool upper) {
  if (!json_is_number(given)) return;
  long double value =
      json_is_integer(given) ? (long double)json_integer_value(given) : json_real_value(given);
  if (value == bound->value)
    bound->exclusive |= exclusive;
  else if (upper == (value < bound->value))
    *bound = (Bound){value, exclusive};
}

// In draft 4, `exclusiveMinimum` is a flag beside `minimum`.
Bound parts_bound(const Parts *parts, bool upper) {
  Bound bound = {upper ? INFINITY : -INFINITY, false};
  for (int i = 0; i < parts->count; i++) {
    json_t *exclusive = keyword_of(parts, i, upper ? "exclusiveMaximum" : "exclusiveMinimum");
    tighten(&bound, keyword_of(parts, i, upper ? "maximum" : "minimum"), json_is_true(exclusive),
            upper);
    tighten(&bound, exclusive, true, upper);
  }
  return bound;
}
