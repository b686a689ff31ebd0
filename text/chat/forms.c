#include "text/chat/forms.h"

#include <stdlib.h>

#define WANTED "probe7f3a"
#define UNWANTED "extra7f3a"

// Takes over `messages`. The flaws are a part that is not text, JSON quoted twice, and Python's
// syntax.
static bool writes_well(const Jinja *jinja, json_t *variables, json_t *messages) {
  static const char *const FLAWS[] = {UNWANTED, "\\\"" WANTED, "'" WANTED "'", "None"};
  Text text = {0}, marks = {0};
  Error ignored;
  bool well = json_object_set_new(variables, "messages", messages) == 0 &&
              jinja_render(jinja, variables, NULL, &text, &marks, &ignored) &&
              strstr(text.bytes, WANTED);
  for (size_t i = 0; i < sizeof FLAWS / sizeof *FLAWS; i++)
    well = well && !strstr(text.bytes, FLAWS[i]);
  free(text.bytes);
  free(marks.bytes);
  return well;
}

static bool set_no_text(json_t *message, NoText form) {
  json_object_del(message, "content");
  return form == NO_TEXT_ABSENT ||
         !json_object_set_new(message, "content",
                              form == NO_TEXT_NULL ? json_null() : json_string(""));
}

static json_t *sample_call(NoText form, bool as_string) {
  json_t *arguments =
      as_string ? json_string("{\"a\": \"" WANTED "\"}") : json_pack("{ss}", "a", WANTED);
  json_t *message =
      json_pack("{ss s[{ss ss s{ss so}}]}", "role", "assistant", "tool_calls", "id", "call00001",
                "type", "function", "function", "name", "f", "arguments", arguments);
  set_no_text(message, form);
  return json_pack("[{ss ss} o]", "role", "user", "content", "Hi", message);
}

Forms forms_probe(const Jinja *jinja, const char *source, json_t *variables) {
  // No sample would tell, as many templates write out whatever role they are given.
  Forms forms = {.developer = strstr(source, "'developer'") || strstr(source, "\"developer\"")};
  forms.string =
      writes_well(jinja, variables, json_pack("[{ss ss}]", "role", "user", "content", WANTED));
  forms.parts = writes_well(jinja, variables,
                            json_pack("[{ss s[{ss ss ss}]}]", "role", "user", "content", "type",
                                      "text", "text", WANTED, "other", UNWANTED));
  // A template that fails on both samples may have run out of steps, so it gets no more.
  if (!forms.string && !forms.parts) return forms;
  for (NoText form = 0; form < NO_TEXT_FORMS; form++) {
    for (int as_string = 0; as_string < 2; as_string++) {
      if (!writes_well(jinja, variables, sample_call(form, as_string))) continue;
      forms.no_text[form] = true;
      *(as_string ? &forms.string_arguments : &forms.object_arguments) = true;
    }
  }
  return forms;
}

static const char *text_in(const json_t *object, const char *name) {
  const char *text = json_string_value(json_object_get(object, name));
  return text ? text : "";
}

static bool replace_field(json_t *object, const char *name, json_t *value, Error *error) {
  return json_object_set_new(object, name, value) == 0 || FAIL_MEMORY(error);
}

static bool adapt_arguments(const Forms *forms, json_t *call, Error *error) {
  json_t *function = json_object_get(call, "function");
  if (!function) function = call;
  const json_t *arguments = json_object_get(function, "arguments");
  if (json_is_string(arguments) && forms->object_arguments && !forms->string_arguments) {
    // What a model wrote need not be JSON, and then stays as it is.
    const char *text = json_string_value(arguments);
    json_t *parsed = json_loads(*text ? text : "{}", 0, NULL);
    return !parsed || replace_field(function, "arguments", parsed, error);
  }
  if (!json_is_object(arguments) || forms->object_arguments || !forms->string_arguments)
    return true;
  char *text = json_dumps(arguments, 0);
  bool ok = replace_field(function, "arguments", json_string(text), error);
  free(text);
  return ok;
}

static bool adapt_assistant(const Forms *forms, json_t *message, Error *error) {
  const json_t *content = json_object_get(message, "content");
  const json_t *calls = json_object_get(message, "tool_calls");
  for (size_t i = 0; i < json_array_size(calls); i++)
    if (!adapt_arguments(forms, json_array_get(calls, i), error)) return false;
  // Clients send an empty list or null, which many templates take for a call.
  if (calls && !json_array_size(calls) && (json_is_array(calls) || json_is_null(calls)))
    json_object_del(message, "tool_calls");
  NoText form = !content ? NO_TEXT_ABSENT : json_is_null(content) ? NO_TEXT_NULL : NO_TEXT_EMPTY;
  if (form == NO_TEXT_EMPTY && (!json_is_string(content) || json_string_length(content)))
    return true;
  bool calls_tool = json_object_get(message, "tool_calls");
  if (calls_tool && forms->no_text[form]) return true;
  form = NO_TEXT_EMPTY;
  while (calls_tool && form < NO_TEXT_FORMS && !forms->no_text[form]) form++;
  return set_no_text(message, form < NO_TEXT_FORMS ? form : NO_TEXT_EMPTY) || FAIL_MEMORY(error);
}

static bool join_parts(const json_t *parts, Text *joined, Error *error) {
  for (size_t i = 0; i < json_array_size(parts); i++) {
    const json_t *text = json_object_get(json_array_get(parts, i), "text");
    if (!json_is_string(text))
      return FAIL(error, "part %zu of its content has no \"text\", and the model reads only text",
                  i + 1);
    if (!text_add(joined, "\n", i > 0, error) ||
        !text_add(joined, json_string_value(text), json_string_length(text), error))
      return false;
  }
  return true;
}

static bool adapt_content(const Forms *forms, json_t *message, Error *error) {
  json_t *content = json_object_get(message, "content");
  const char *role = text_in(message, "role");
  bool only_parts = forms->parts && !forms->string;
  if (json_is_string(content)) {
    json_t *parts = only_parts ? json_pack("[{ss sO}]", "type", "text", "text", content) : NULL;
    return !only_parts || replace_field(message, "content", parts, error);
  }
  if (!content || json_is_null(content))
    return strcmp(role, "assistant") == 0 || FAIL(error, "it has no \"content\"");
  // A tool's result may be any JSON.
  bool is_result = strcmp(role, "tool") == 0 || strcmp(role, "ipython") == 0;
  if (is_result && strcmp(text_in(json_array_get(content, 0), "type"), "text") != 0) return true;
  if (!json_is_array(content)) return FAIL(error, "its \"content\" is not a string or a list");
  // Some templates read parts from the user alone.
  bool keep = only_parts || (forms->parts && strcmp(role, "user") == 0);
  Text joined = {0};
  bool ok = join_parts(content, &joined, error) &&
            (keep || replace_field(message, "content",
                                   json_stringn(text_slice(&joined).bytes, joined.length), error));
  free(joined.bytes);
  return ok;
}

bool forms_adapt(const Forms *forms, json_t *message, Error *error) {
  if (!forms->developer && strcmp(text_in(message, "role"), "developer") == 0 &&
      !replace_field(message, "role", json_string("system"), error))
    return false;
  bool from_assistant = strcmp(text_in(message, "role"), "assistant") == 0;
  return (!from_assistant || adapt_assistant(forms, message, error)) &&
         adapt_content(forms, message, error);
}
