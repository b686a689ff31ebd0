#include "cli/serve/openai/ask.h"

#include "base/text.h"
#include "cli/json_settings.h"
#include "cli/serve/openai/tools.h"
#include "cli/serve/params.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_CHOICES = 64, MOST_TOP = 20, MOST_PHRASE_BYTES = 4096 };

// Those that change no answer are among them.
#define COMMON "model n stream stream_options logprobs response_format user "
static const char CHAT_FIELDS[] = COMMON
    "messages tools tool_choice parallel_tool_calls chat_template_kwargs modalities "
    "metadata store service_tier prediction safety_identifier prompt_cache_key "
    "prompt_cache_options prompt_cache_retention";
static const char COMPLETION_FIELDS[] = COMMON "prompt echo best_of";

static bool is_word(const json_t *value, const char *word) {
  return json_is_string(value) && !strcmp(json_string_value(value), word);
}

// A part may name a URL or a file, and no template is to see it.
static bool check_messages(const json_t *messages, Error *error) {
  if (!json_array_size(messages))
    return FAIL_USAGE(error, "`messages` takes a list of at least one message");
  for (size_t i = 0; i < json_array_size(messages); i++) {
    const json_t *parts = json_object_get(json_array_get(messages, i), "content");
    for (size_t j = 0; j < json_array_size(parts); j++) {
      const char *type = json_string_value(json_object_get(json_array_get(parts, j), "type"));
      if (type && strcmp(type, "text") != 0)
        return FAIL_USAGE(error, "`messages`[%zu] has a part of type %.40s; only text is supported",
                          i, type);
    }
  }
  return true;
}

static bool read_chat(Ask *ask, Error *error) {
  const json_t *body = ask->body, *modalities = json_object_get(body, "modalities");
  for (size_t i = 0; modalities && i < param_count(modalities); i++)
    if (!is_word(param_item(modalities, i), "text"))
      return FAIL_USAGE(error, "`modalities` other than text are not supported");
  bool lists = false;
  int top = 0;
  if (!param_flag(body, "logprobs", &lists, error) ||
      !param_integer(body, "top_logprobs", 0, MOST_TOP, &top, error))
    return false;
  if (top && !lists) return FAIL_USAGE(error, "`top_logprobs` needs \"logprobs\": true");
  if (lists) ask->top = top;
  return check_messages(json_object_get(body, "messages"), error) && tools_read(ask, error);
}

static bool read_completion(Ask *ask, Error *error) {
  const json_t *body = ask->body, *most = json_object_get(body, "max_tokens");
  int drawn = ask->choices;
  if (!param_flag(body, "echo", &ask->echoes, error) ||
      !param_integer(body, "best_of", 1, INT32_MAX, &drawn, error))
    return false;
  ask->only_echoes = ask->echoes && json_is_integer(most) && !json_integer_value(most);
  return (drawn <= ask->choices || FAIL_USAGE(error, "`best_of` above n is not supported")) &&
         (json_is_false(json_object_get(body, "logprobs")) ||
          param_integer(body, "logprobs", 0, MOST_TOP, &ask->top, error));
}

static bool has_beams(const json_t *body) {
  return json_object_get(body, "beam") || json_object_get(body, "num_beams");
}

bool ask_read(Ask *ask, const json_t *body, bool chats, Error *error) {
  *ask = (Ask){body, chats, .choices = 1, .top = -1, .created = time(NULL)};
  if (!params_check(body, chats ? CHAT_FIELDS : COMPLETION_FIELDS, true, error) ||
      !param_flag(body, "stream", &ask->streams, error) ||
      !param_integer(body, "n", 1, MOST_CHOICES, &ask->choices, error))
    return false;
  ask->reports_usage =
      json_is_true(json_object_get(json_object_get(body, "stream_options"), "include_usage"));
  const json_t *temperature = json_object_get(body, "temperature");
  ask->repeats = temperature && json_number_value(temperature) == 0 && !has_beams(body);
  return chats ? read_chat(ask, error) : read_completion(ask, error);
}

static bool set_integer(xfrun_settings *settings, const char *name, uint64_t value, Error *error) {
  char text[24];
  snprintf(text, sizeof text, "%llu", (unsigned long long)value);
  return xfrun_set(settings, name, text, error);
}

// Each step of the whole batch waits while these are matched.
static bool check_phrases(const char *name, const json_t *value, Error *error) {
  return (strcmp(name, "stop") != 0 && strcmp(name, "ban") != 0) ||
         json_dumpb(value, NULL, 0, JSON_ENCODE_ANY | JSON_COMPACT) <= MOST_PHRASE_BYTES ||
         FAIL_USAGE(error, "`%s` is longer than the limit of %d bytes", name, MOST_PHRASE_BYTES);
}

static bool set_search(const Ask *ask, xfrun_settings *settings, Error *error) {
  const char *typed;
  json_t *value;
  json_object_foreach((json_t *)ask->body, typed, value) {
    xfrun_type type;
    const char *name = xfrun_search_setting(typed, &type);
    if (!name || (ask->chats && !strcmp(typed, "top_logprobs"))) continue;
    if (!strcmp(name, "n_best") || !strcmp(name, "top_logprobs"))
      return FAIL_USAGE(error, "`%s` is not supported; see n and logprobs", typed);
    if ((ask->only_echoes && !strcmp(name, "max_tokens")) ||
        (type == XFRUN_LIST && is_word(value, "")))
      continue;
    if (!check_phrases(name, value, error)) return false;
    // OpenAI's seeds are signed.
    bool ok = !strcmp(name, "seed") && json_is_integer(value)
                  ? set_integer(settings, name, (uint64_t)json_integer_value(value), error)
                  : json_set_setting(settings, name, value, error);
    if (!ok) return false;
  }
  if (ask->top >= 0 && !set_integer(settings, "top_logprobs", ask->top ? ask->top : 1, error))
    return false;
  return ask->choices == 1 || ask->repeats ||
         (set_integer(settings, "n_best", ask->choices, error) &&
          (has_beams(ask->body) || xfrun_set(settings, "sample", "true", error)));
}

static bool set_template_arguments(const Ask *ask, xfrun_settings *settings, Error *error) {
  json_t *arguments = json_object_get(ask->body, "chat_template_kwargs"), *value;
  if (arguments && !json_is_object(arguments))
    return FAIL_USAGE(error, "`chat_template_kwargs` takes an object");
  const char *name;
  json_object_foreach(arguments, name, value) {
    // A text that ends in _token could spell a control token, as nothing from a request may.
    if (strchr(name, '=') || strstr(name, "_token"))
      return FAIL_USAGE(error, "`chat_template_kwargs` cannot set %.80s", name);
    char *text = json_dumps(value, JSON_ENCODE_ANY), *assignment;
    int size = text ? asprintf(&assignment, "%s=%s", name, text) : -1;
    free(text);
    if (size < 0) return FAIL_MEMORY(error);
    bool ok = xfrun_set(settings, "template_arg", assignment, error);
    free(assignment);
    if (!ok) return false;
  }
  return true;
}

bool ask_has_format(const Ask *ask) {
  const json_t *format = json_object_get(ask->body, "response_format");
  return format && !is_word(json_object_get(format, "type"), "text");
}

// Leaves `*schema` NULL for plain text. Clients of llama.cpp and others put their schema right
// beside the type json_object.
static bool read_format(const Ask *ask, json_t **schema, Error *error) {
  const json_t *format = json_object_get(ask->body, "response_format"),
               *type = json_object_get(format, "type");
  if (!ask_has_format(ask)) return true;
  json_t *given = json_object_get(json_object_get(format, "json_schema"), "schema");
  if (!given) given = json_object_get(format, "schema");
  if (is_word(type, "json_object") && (!given || json_is_null(given)))
    *schema = json_pack("{ss}", "type", "object");
  else if ((is_word(type, "json_object") || is_word(type, "json_schema")) && json_is_object(given))
    *schema = json_incref(given);
  return *schema || FAIL_USAGE(error,
                               "`response_format` takes the type text, json_object, or "
                               "json_schema with a json_schema.schema");
}

static const char *cause_of_schema(const Ask *ask) {
  if (ask->must_call || ask->only_calls_are_constrained) return "tools";
  return ask_has_format(ask) ? "response_format" : NULL;
}

static bool set_schema(const Ask *ask, xfrun_settings *settings, Error *error) {
  if (ask->tools && !ask->must_call && !ask_has_format(ask) && !*ask->tool_style)
    return FAIL_USAGE(
        error,
        "`tools` need a chat template with calls in the style of Hermes or Llama 3. "
        "If it shows tools in another style, give a tool_choice that requires a call");
  const char *cause = cause_of_schema(ask);
  if (!cause) return true;
  static const char *const RIVALS[] = {"json_schema", "regex", "choice"};
  for (size_t i = 0; i < sizeof RIVALS / sizeof *RIVALS; i++)
    if (json_object_get(ask->body, RIVALS[i]))
      return FAIL_USAGE(error, "`%s` does not go with this %s", RIVALS[i], cause);
  json_t *schema = NULL;
  if (!read_format(ask, &schema, error)) return false;
  if (ask->tools) schema = tools_schema(ask, schema);
  bool ok = schema ? json_set_setting(settings, "json_schema", schema, error) : FAIL_MEMORY(error);
  json_decref(schema);
  return ok && (!ask->only_calls_are_constrained ||
                xfrun_set(settings, "constrains_calls", "true", error));
}

bool ask_blame(const Ask *ask, Error *error) {
  static const char SETTING[] = "`json_schema`: ";
  const char *cause = cause_of_schema(ask);
  if (!cause || !slice_starts_with(slice_of(error->message), slice_of(SETTING))) return false;
  Error given = *error;
  error_format(error, given.fault, "`%s`: %s", cause, given.message + strlen(SETTING));
  return false;
}

xfrun_settings *ask_settings(const Ask *ask, Error *error) {
  xfrun_settings *settings = xfrun_settings_create(error);
  if (settings && set_search(ask, settings, error) &&
      set_template_arguments(ask, settings, error) && set_schema(ask, settings, error))
    return settings;
  xfrun_settings_free(settings);
  return NULL;
}

xfrun_task *ask_chat_task(const Ask *ask, const xfrun_job *job, Error *error) {
  char *messages = json_dumps(json_object_get(ask->body, "messages"), JSON_COMPACT);
  char *tools = ask->tools ? json_dumps(ask->tools, JSON_COMPACT) : strdup("null");
  xfrun_settings *settings = NULL;
  xfrun_task *task = NULL;
  if ((messages && tools) ? (settings = ask_settings(ask, error)) != NULL : FAIL_MEMORY(error)) {
    xfrun_value input[] = {xfrun_text("messages", messages),
                           {"number", XFRUN_INTEGER, .number = ask->number},
                           {"streams", XFRUN_FLAG, .number = ask_trickles(ask)},
                           xfrun_text("tools", tools)};
    task = xfrun_task_create(job, input, ask->tools ? 4 : 3, settings, error);
    if (!task) ask_blame(ask, error);
  }
  xfrun_settings_free(settings);
  free(messages);
  free(tools);
  return task;
}
