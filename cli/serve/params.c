#include "cli/serve/params.h"

#include "base/word_list.h"

#include <stdlib.h>

void params_drop_nulls(json_t *body) {
  const char *name;
  json_t *value;
  void *next;
  json_object_foreach_safe(body, next, name, value) {
    if (json_is_null(value)) json_object_del(body, name);
  }
}

static bool is_empty(const json_t *value) {
  return (json_is_object(value) || json_is_array(value) || json_is_string(value)) &&
         !json_object_size(value) && !json_array_size(value) && !json_string_length(value);
}

bool params_check(const json_t *body, const char *known, bool searches, Error *error) {
  const char *name;
  json_t *value;
  xfrun_type type;
  json_object_foreach((json_t *)body, name, value) {
    if (!is_listed_exactly(slice_of(name), known) && !is_empty(value) &&
        !(searches && xfrun_search_setting(name, &type)))
      return FAIL_USAGE(error, "`%.80s` is not supported", name);
  }
  return true;
}

bool param_flag(const json_t *body, const char *name, bool *flag, Error *error) {
  const json_t *value = json_object_get(body, name);
  if (json_is_boolean(value)) *flag = json_is_true(value);
  return !value || json_is_boolean(value) || FAIL_USAGE(error, "`%s` takes true or false", name);
}

bool param_integer(const json_t *body, const char *name, int least, int most, int *integer,
                   Error *error) {
  const json_t *value = json_object_get(body, name);
  if (!value) return true;
  const char *text = json_string_value(value);
  char *end = NULL;
  double number = text ? strtod(text, &end) : json_number_value(value);
  if (!(text ? *text && !*end : json_is_number(value)) || !(number >= least && number <= most) ||
      number != (int)number)
    return FAIL_USAGE(error, "`%s` takes a whole number from %d to %d", name, least, most);
  *integer = (int)number;
  return true;
}

bool param_string(const json_t *body, const char *name, const char **string, Error *error) {
  const json_t *value = json_object_get(body, name);
  if (!value) return true;
  *string = json_string_value(value);
  return (*string && strlen(*string) == json_string_length(value)) ||
         FAIL_USAGE(error, "`%s` takes a string, without NUL", name);
}

bool param_word(const json_t *body, const char *name, const char *words, const char **word,
                Error *error) {
  return !json_object_get(body, name) ||
         (param_string(body, name, word, error) && is_listed_exactly(slice_of(*word), words)) ||
         FAIL_USAGE(error, "`%s` takes one of: %s", name, words);
}
