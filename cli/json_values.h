// JSON values for xfrun's outputs. Each function gives NULL if memory runs out.
#pragma once

#include "engine/model/settings.h"
#include "include/xfrun.h"

#include <jansson.h>

// null for a value that is not finite.
json_t *json_number_or_null(double value);
// Frees the array on any failure, so that a loop need not check each step.
json_t *json_appended(json_t *array, json_t *value);
json_t *json_ids(IdList);
json_t *json_floats(const float *values, int count);
// A path, a message or a label may have bytes that JSON cannot hold; these are replaced.
json_t *json_lenient_string(const char *text);

json_t *json_of_value(const xfrun_value *);

// Prints a value so that it reads back the same, and a number such as 0.1 as it was written.
bool json_print_exact(const json_t *, FILE *);
