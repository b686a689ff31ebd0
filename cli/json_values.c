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

// Results nest three deep at most.
// NOLINTNEXTLINE(misc-no-recursion)
json_t *json_of_value(const xfrun_value *value) {
  switch (value->type) {
  case XFRUN_NULL: return json_null();
  case XFRUN_FLAG: return json_boolean(value->number != 0);
  case XFRUN_INTEGER: return json_integer((json_int_t)value->number);
  case XFRUN_NUMBER: return json_number_or_null(value->number);
  case XFRUN_IDS: return json_ids((IdList){value->ids, (int)value->count});
  case XFRUN_FLOATS: return json_floats(value->floats, (int)value->count);
  case XFRUN_TEXT: {
    json_t *text = json_stringn(value->text, value->count);
    return text ? text : json_lenient_string(value->text);
  }
  default: break;
  }
  json_t *all = value->type == XFRUN_LIST ? json_array() : json_object();
  for (const xfrun_value *item = value->items; all && item < value->items + value->count; item++) {
    json_t *inner = json_of_value(item);
    if ((json_is_array(all) ? json_array_append_new(all, inner)
                            : json_object_set_new_nocheck(all, item->name, inner)) == 0)
      continue;
    json_decref(all);
    return NULL;
  }
  return all;
}
