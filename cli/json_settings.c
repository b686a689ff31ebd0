#include "cli/json_settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool set_text(xfrun_settings *settings, const char *name, const json_t *value,
                     Error *error) {
  if (!json_is_string(value) || strlen(json_string_value(value)) != json_string_length(value))
    return FAIL(error, "\"%s\" must be a string, without NUL", name);
  return xfrun_set(settings, name, json_string_value(value), error);
}

static bool set_number(xfrun_settings *settings, const char *name, const json_t *value,
                       Error *error) {
  if (!json_is_number(value)) return FAIL(error, "\"%s\" must be a number", name);
  char text[32];
  if (json_is_integer(value))
    snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
  else
    snprintf(text, sizeof text, "%.15g", json_real_value(value));
  return xfrun_set(settings, name, text, error);
}

static bool set_schema(xfrun_settings *settings, const json_t *value, Error *error) {
  char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
  bool ok = text ? xfrun_set(settings, "json_schema", text, error) : FAIL_MEMORY(error);
  free(text);
  return ok;
}

bool json_set_setting(xfrun_settings *settings, const char *name, const json_t *value,
                      Error *error) {
  xfrun_type type = XFRUN_TEXT;
  const char *proper = xfrun_search_setting(name, &type);
  if (proper && !strcmp(proper, "json_schema") && !json_is_string(value))
    return set_schema(settings, value, error);
  if (type == XFRUN_NUMBER) return set_number(settings, name, value, error);
  if (type == XFRUN_FLAG && !json_is_string(value))
    return (json_is_boolean(value) || FAIL(error, "\"%s\" must be true, false or a word", name)) &&
           xfrun_set(settings, name, json_is_true(value) ? "true" : "false", error);
  if (type != XFRUN_LIST || !json_is_array(value)) return set_text(settings, name, value, error);
  bool ok = xfrun_set(settings, name, NULL, error);
  for (size_t i = 0; ok && i < json_array_size(value); i++)
    ok = set_text(settings, name, json_array_get(value, i), error);
  return ok;
}
