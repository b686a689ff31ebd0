// The input ids of a cell: random, or cut from a text file.
#pragma once

#include "cli/bench/cell.h"
#include "text/tokenizer/tokenizer.h"

typedef struct {
  const Model *model;
  uint64_t seed;
  // The rest serves real text alone.
  const Tokenizer *tokenizer;
  const Direction *direction;
  const char *prefix;  // may be NULL
  char **lines;
  int line_count;
} Inputs;

// Keeps the first lines that are not blank, more than any sweep needs.
bool inputs_read(Inputs *, const char *path, Error *);
void inputs_free(Inputs *);

// The cell's rows of ids, one after another, for the caller to free. A row of text begins at a
// line, runs on into the next ones and is cut to length inside the model's template.
int32_t *inputs_make(const Inputs *, Cell, Error *);
