#include "cli/serve/openai/tools.h"

#include "cli/json_values.h"
#include "cli/serve/params.h"

#include <stdio.h>
#include <sys/param.h>

static const char OPENING[] = "<tool_call>", CLOSING[] = "</tool_call>", SPACES[] = " \t\r\n";
enum { LEADING_VALUE = JSON_DISABLE_EOF_CHECK | JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL };

static json_t *function_at(const json_t *tools, size_t index) {
  return json_object_get(json_array_get(tools, index), "function");
}

static const json_t *function_named(const json_t *tools, const json_t *name) {
  for (size_t i = 0; i < json_array_size(tools); i++)
    if (json_equal(json_object_get(function_at(tools, i), "name"), name))
      return function_at(tools, i);
  return NULL;
}

static bool is_strict(const json_t *function) {
  return json_is_true(json_object_get(function, "strict"));
}

bool tools_read(Ask *ask, Error *error) {
  const json_t *tools = json_object_get(ask->body, "tools"),
               *choice = json_object_get(ask->body, "tool_choice");
  bool sound = !tools || json_is_array(tools);
  for (size_t i = 0; i < json_array_size(tools); i++)
    sound = sound && json_is_string(json_object_get(function_at(tools, i), "name"));
  if (!sound) return FAIL_USAGE(error, "`tools` takes a list of functions, each with a name");
  const char *word = "auto";
  if (json_is_object(choice)) {
    word = "required";
    if (json_object_get(choice, "allowed_tools"))
      return FAIL_USAGE(error, "`tool_choice` with allowed_tools is not supported");
    ask->chosen =
        function_named(tools, json_object_get(json_object_get(choice, "function"), "name"));
    if (!ask->chosen) return FAIL_USAGE(error, "`tool_choice` names no function of the tools");
  } else if (!param_word(ask->body, "tool_choice", "auto none required", &word, error)) {
    return false;
  }
  ask->must_call = !strcmp(word, "required");
  ask->may_call_several = true;
  if (json_array_size(tools) && strcmp(word, "none") != 0) ask->tools = tools;
  for (size_t i = 0; i < json_array_size(ask->tools); i++)
    ask->only_calls_are_constrained |=
        is_strict(function_at(tools, i)) && !ask->must_call && !ask_has_format(ask);
  return (ask->tools || !ask->must_call || FAIL_USAGE(error, "`tool_choice` needs tools")) &&
         param_flag(ask->body, "parallel_tool_calls", &ask->may_call_several, error);
}

// A schema's references start at its own root, which now lies at `root`. Jansson limits the depth.
static void move_references(json_t *value, const char *root) {
  json_t *reference = json_object_get(value, "$ref"), *inner;
  const char *target = json_string_value(reference), *key;
  if (target && *target == '#')
    json_object_set_new(value, "$ref", json_sprintf("%s%s", root, target + 1));
  json_object_foreach(value, key, inner) move_references(inner, root);
  for (size_t i = 0; i < json_array_size(value); i++)
    move_references(json_array_get(value, i), root);
}

// Keeps a copy among the definitions, and gives a reference to it.
static json_t *define(json_t *definitions, const json_t *schema) {
  static const char HOME[] = "#/$defs/";
  char root[48];
  snprintf(root, sizeof root, "%spart%zu", HOME, json_object_size(definitions));
  json_t *copy = json_deep_copy(schema);
  move_references(copy, root);
  json_object_set_new(definitions, root + strlen(HOME), copy);
  return json_pack("{ss}", "$ref", root);
}

// Arguments are an object, whatever else their schema allows. An empty schema means that there are
// none, as a missing one does.
static json_t *define_arguments(json_t *definitions, const json_t *function) {
  const json_t *schema = json_object_get(function, "parameters");
  if (!schema || json_is_null(schema) || (json_is_object(schema) && !json_object_size(schema)))
    return json_pack("{ss sb}", "type", "object", "additionalProperties", false);
  return json_pack("{ss s[o]}", "type", "object", "allOf", define(definitions, schema));
}

static bool has_bare_calls(const Ask *ask) { return !strcmp(ask->tool_style, "llama3"); }

json_t *tools_schema(const Ask *ask, json_t *answer) {
  const char *key = has_bare_calls(ask) ? "parameters" : "arguments";
  json_t *options = json_array(), *definitions = json_object();
  for (size_t i = 0; i < json_array_size(ask->tools); i++) {
    const json_t *function = function_at(ask->tools, i);
    if (ask->chosen && function != ask->chosen) continue;
    json_t *arguments = ask->must_call || is_strict(function)
                            ? define_arguments(definitions, function)
                            : json_pack("{ss}", "type", "object");
    options = json_appended(
        options, json_pack("{ss s{s{sO} so} s[ss] sb}", "type", "object", "properties", "name",
                           "const", json_object_get(function, "name"), key, arguments, "required",
                           "name", key, "additionalProperties", false));
  }
  if (answer && !ask->must_call) options = json_appended(options, define(definitions, answer));
  json_decref(answer);
  return json_pack("{so so}", "anyOf", options, "$defs", definitions);
}

static void skip(Slice *text, size_t count) {
  *text = (Slice){text->bytes + count, text->length - count};
}

static void skip_any(Slice *text, const char *bytes) {
  while (text->length && byte_is_one_of(*text->bytes, bytes)) skip(text, 1);
}

static json_t *take_value(Slice *text) {
  json_error_t where;
  json_t *value = json_loadb(text->bytes, text->length, LEADING_VALUE, &where);
  if (value) skip(text, (size_t)where.position);
  return value;
}

// A member of a valid object as it was written, so that its numbers keep every digit.
static json_t *member_source(Slice object, const char *name) {
  skip(&object, 1);
  for (bool found = false;;) {
    json_t *key = take_value(&object);
    if (!key) return NULL;
    found = !strcmp(json_string_value(key), name);
    json_decref(key);
    skip_any(&object, ": \t\r\n");
    const char *start = object.bytes;
    json_decref(take_value(&object));
    if (found) return json_stringn(start, (size_t)(object.bytes - start));
    skip_any(&object, ", \t\r\n");
  }
}

// Moves past a call, if the text begins with one. Without tags, only a known name makes it one.
static bool take_call(const Ask *ask, Slice *text, bool tagged, json_t *calls) {
  Slice start = *text;
  skip_any(&start, SPACES);
  Slice end = start;
  json_t *call = take_value(&end), *name = json_object_get(call, "name");
  const char *key = json_object_get(call, "parameters") ? "parameters" : "arguments";
  json_t *given = json_object_get(call, key);
  // In the style of Hermes, the constraint has taken what has no tags for prose.
  bool unchecked = ask->only_calls_are_constrained && !has_bare_calls(ask);
  bool is_call = json_is_string(name) &&
                 (tagged || (function_named(ask->tools, name) && !unchecked)) &&
                 (!given || json_is_object(given) || json_is_string(given));
  if (is_call) {
    json_t *arguments = json_is_object(given) ? member_source(start, key)
                        : given               ? json_incref(given)
                                              : json_string("{}");
    json_array_append_new(calls, json_pack("{sO so}", "name", name, "arguments", arguments));
    *text = end;
  }
  json_decref(call);
  return is_call;
}

static bool is_bare_calls(const Ask *ask, Slice text, json_t *calls) {
  while (take_call(ask, &text, false, calls)) skip_any(&text, "; \t\r\n");
  if (text.length) json_array_clear(calls);
  return json_array_size(calls);
}

bool tools_find_calls(const Ask *ask, Slice text, json_t *calls, Text *rest, Error *error) {
  if (is_bare_calls(ask, text, calls)) return true;
  for (const char *tag; (tag = memmem(text.bytes, text.length, OPENING, strlen(OPENING)));) {
    Slice before = {text.bytes, (size_t)(tag - text.bytes)};
    skip(&text, before.length + strlen(OPENING));
    if (take_call(ask, &text, true, calls)) {
      skip_any(&text, SPACES);
      if (slice_starts_with(text, slice_of(CLOSING))) skip(&text, strlen(CLOSING));
    } else {
      before.length += strlen(OPENING);
    }
    if (!text_add(rest, before.bytes, before.length, error)) return false;
  }
  if (!text_add(rest, text.bytes, text.length, error)) return false;
  if (json_array_size(calls)) rest->length = utf8_trim_end(text_slice(rest)).length;
  return true;
}

size_t tools_plain_length(Slice text) {
  if (slice_starts_with(utf8_trim(text), slice_of("{"))) return 0;
  size_t at = 0;
  while (at < text.length &&
         memcmp(text.bytes + at, OPENING, MIN(text.length - at, strlen(OPENING))) != 0)
    at++;
  return utf8_trim_end((Slice){text.bytes, at}).length;
}
