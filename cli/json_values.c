#include "cli/json_values.h"

#include "base/text.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

json_t *json_number_or_null(double value) {
  return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_appended(json_t *array, json_t *value) {
  if (json_array_append_new(array, value) == 0) return array;
  json_decref(array);
  return NULL;
}

json_t *json_ids(IdList ids) {
  json_t *array = json_array();
  for (int i = 0; i < ids.count; i++) array = json_appended(array, json_integer(ids.ids[i]));
  return array;
}

json_t *json_floats(const float *values, int count) {
  json_t *array = json_array();
  for (int i = 0; i < count; i++) array = json_appended(array, json_number_or_null(values[i]));
  return array;
}

json_t *json_lenient_string(const char *text) {
  Text copy = {0};
  Error ignored;
  json_t *string =
      text_add_repaired(&copy, slice_of(text), &ignored) ? json_string(copy.bytes) : NULL;
  free(copy.bytes);
  return string;
}

bool json_print_exact(const json_t *value, FILE *out) {
  char text[32];
  snprintf(text, sizeof text, "%.*g", DBL_DIG, json_real_value(value));
  bool is_short = json_is_real(value) && strtod(text, NULL) == json_real_value(value);
  return json_dumpf(value, out,
                    JSON_ENCODE_ANY | JSON_REAL_PRECISION(is_short ? DBL_DIG : DBL_DECIMAL_DIG)) ==
         0;
}
