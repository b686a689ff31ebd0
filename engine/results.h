// Turns the rows that a device computed for one request into its `values` and `tags`.
#pragma once

#include "engine/lane.h"

// `rows` has a row for each token that was not masked if `per_token`, else one row.
// Returns the failure, if there is one.
const char *results_read(const Model *, Request *, const float *rows, int64_t stride, int columns,
                         bool per_token);

// Scales a vector to length 1.
void results_normalize(float *vector, int count);
