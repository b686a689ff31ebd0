// The ways in: sets the budgets, turns JSON into values and catches failures.
#include "text/chat/jinja/interpreter.h"
#include "text/chat/jinja/parser.h"

#include <stdlib.h>

struct Jinja {
  Chunk *chunks;
  const Node *statements;
};

// Each function that calls setjmp does nothing else, so no local of its own changes meanwhile.
static bool try_parse(Render *render, Slice source, Jinja *jinja) {
  if (setjmp(render->failed)) return false;
  jinja->statements = parser_run(render, lexer_run(render, source));
  return true;
}

static bool parse(Jinja *jinja, Slice source, Error *error) {
  if (source.length > JINJA_MAX_SOURCE)
    return FAIL(error, "the template is longer than %d bytes", JINJA_MAX_SOURCE);
  if (!utf8_is_valid(source)) return FAIL(error, "the template is not UTF-8");
  Render render = {.memory_left = JINJA_MEMORY,
                   .steps_left = JINJA_STEPS,
                   .longest_string = JINJA_MAX_SOURCE,
                   .error = error};
  bool ok = try_parse(&render, source, jinja);
  jinja->chunks = render.chunks;
  return ok;
}

Jinja *jinja_parse(Slice source, Error *error) {
  Jinja *jinja = calloc(1, sizeof *jinja);
  if (jinja ? parse(jinja, source, error) : FAIL_MEMORY(error)) return jinja;
  jinja_free(jinja);
  return NULL;
}

void jinja_free(Jinja *jinja) {
  if (jinja) render_free(jinja->chunks);
  free(jinja);
}

// Where in the variables a value lies.
typedef struct {
  JinjaMarker *marker;
  const char *variable;
  int depth;
  const json_t *owner;
  const char *key;
} Origin;

// The budgets grow with the data, so that a long conversation is no excess.
static void allow_for(Render *render, size_t bytes) {
  render->memory_left += JINJA_MEMORY_A_BYTE * bytes;
  render->steps_left += JINJA_STEPS_A_BYTE * bytes;
  render->longest_string += JINJA_OUTPUT_A_BYTE * bytes;
}

static Value import_string(Render *render, Slice text, Origin origin) {
  allow_for(render, text.length);
  if (!utf8_is_valid(text)) render_fail(render, "'%s' is not UTF-8", origin.variable);
  String string = {.bytes = text.bytes, .length = text.length};
  uint8_t mark =
      origin.marker ? origin.marker(origin.variable, origin.depth, origin.owner, origin.key) : 0;
  if (mark) string.marks = memset(render_allocate(render, text.length, 1), mark, text.length);
  return value_string(string);
}

static Value import_value(Render *, const json_t *, Origin);

static Value import_members(Render *render, const json_t *json, Origin origin) {
  origin =
      (Origin){.marker = origin.marker, .variable = origin.variable, .depth = origin.depth + 1};
  if (json_is_array(json)) {
    Sequence items = {0};
    for (size_t i = 0; i < json_array_size(json); i++)
      sequence_add(render, &items, import_value(render, json_array_get(json, i), origin));
    return value_sequence(render, VALUE_LIST, items);
  }
  Value value = value_mapping(render, VALUE_MAPPING);
  const char *key;
  json_t *member;
  json_object_foreach((json_t *)json, key, member) {
    Origin inside = {origin.marker, origin.variable, origin.depth, json, key};
    sequence_add(render, &value.mapping->keys, import_string(render, slice_of(key), origin));
    sequence_add(render, &value.mapping->values, import_value(render, member, inside));
  }
  return value;
}

static Value import_value(Render *render, const json_t *json, Origin origin) {
  enum { BYTES_A_VALUE = 4 };  // for its quotes, commas and the like
  allow_for(render, BYTES_A_VALUE);
  switch (json_typeof(json)) {
  case JSON_STRING:
    return import_string(render, (Slice){json_string_value(json), json_string_length(json)},
                         origin);
  case JSON_INTEGER: return value_integer(json_integer_value(json));
  case JSON_REAL: return value_real(json_real_value(json));
  case JSON_TRUE:
  case JSON_FALSE: return value_boolean(json_is_true(json));
  case JSON_NULL: return NONE_VALUE;
  default: break;
  }
  if (origin.depth == JINJA_MAX_DEPTH)
    render_fail(render, "'%s' nests more than %d deep", origin.variable, JINJA_MAX_DEPTH);
  return import_members(render, json, origin);
}

static String run(Render *render, const Jinja *jinja, const json_t *variables,
                  JinjaMarker *marker) {
  Scope *scope = scope_open(render, NULL);
  const char *name;
  json_t *variable;
  json_object_foreach((json_t *)variables, name, variable) {
    Origin origin = {.marker = marker, .variable = name};
    scope_set(render, scope, string_of(name), import_value(render, variable, origin));
  }
  String out = EMPTY_STRING;
  interpreter_execute(render, scope, jinja->statements, &out);
  return out;
}

static bool try_run(Render *render, const Jinja *jinja, const json_t *variables,
                    JinjaMarker *marker, String *out) {
  if (setjmp(render->failed)) return false;
  *out = run(render, jinja, variables, marker);
  return true;
}

bool jinja_render(const Jinja *jinja, const json_t *variables, JinjaMarker *marker, Text *text,
                  Text *marks, Error *error) {
  Render render = {.memory_left = JINJA_MEMORY,
                   .steps_left = JINJA_STEPS,
                   .longest_string = JINJA_OUTPUT,
                   .error = error};
  String out;
  text->length = marks->length = 0;
  bool ok = try_run(&render, jinja, variables, marker, &out) &&
            text_add(text, out.bytes, out.length, error) &&
            text_add(marks, out.marks, out.length, error);
  render_free(render.chunks);
  return ok;
}
