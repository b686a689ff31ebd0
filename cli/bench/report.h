// A sweep's results: gathered as the JSON document, and printed as that or as tables.
#pragma once

#include "cli/bench/cell.h"
#include "cli/options.h"

#include <jansson.h>

typedef struct {
  json_t *document;
  json_t *baselines;  // each file's document, by the name that its columns get
  Rates rates;
} Results;

// Reads --baseline, so that a bad file is refused before any work. Free even after a failure.
bool results_begin(Results *, const Options *, Error *);
void results_free(Results *);

// Measures the device's rates, and names the device and the model. Fails for a baseline that is
// of another model.
bool results_describe(Results *, const Trial *, const char *model_name, Error *);
bool results_add(Results *, const Trial *, Cell, const Measurement *, Error *);

// The rows so far, and their kernels under --profile, in the --format asked for.
void results_print(const Results *, const Options *);
// The kernels alone, as a table, if there are any.
void results_print_kernels(const Results *, const Options *);
