// From whatever the user names to a checked Model.
#pragma once

#include "engine/model/model.h"

typedef struct {
  const char *tokenizer;  // a file or folder whose tokenizer replaces the model's, or NULL
  // Optional: told of each download as it goes. `total` is 0 while unknown.
  void (*progress)(void *context, const char *file, int64_t done, int64_t total);
  void *context;
} LoadOptions;

// `name` is a weight file of any supported format (recognised by content), a Hugging Face folder
// or a hub id.
Model *model_load(const char *name, const LoadOptions *, Error *);
