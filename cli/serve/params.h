// Reads the fields of a request's body. One that is absent leaves its variable as it is. A message
// names its field first, in backticks.
#pragma once

#include "base/error.h"
#include "include/xfrun.h"

#include <jansson.h>

void params_drop_nulls(json_t *body);
// Refuses by name any that is not in the list, unless it is empty. With `searches`, the library's
// search and sampling settings are let through.
bool params_check(const json_t *body, const char *known, bool searches, Error *);

bool param_flag(const json_t *body, const char *name, bool *, Error *);
// A form has only strings, so digits are taken too.
bool param_integer(const json_t *body, const char *name, int least, int most, int *, Error *);
bool param_string(const json_t *body, const char *name, const char **, Error *);
// A string from the list.
bool param_word(const json_t *body, const char *name, const char *words, const char **, Error *);

// A JSON string as an item of a task's input.
static inline xfrun_value param_as_input(const char *name, const json_t *string) {
  return (xfrun_value){name, XFRUN_TEXT, json_string_length(string),
                       .text = json_string_value(string)};
}

// Where one value or a list of them is taken.
static inline size_t param_count(const json_t *value) {
  return json_is_array(value) ? json_array_size(value) : 1;
}
static inline json_t *param_item(const json_t *value, size_t index) {
  return json_is_array(value) ? json_array_get(value, index) : (json_t *)value;
}
