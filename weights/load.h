// From whatever the user names to a checked Model.
#pragma once

#include "engine/model/model.h"

// Why a hub id gave no model, where another id is worth trying.
typedef enum {
  MISS_NONE,
  MISS_NO_SUCH_MODEL,
  MISS_OUT_OF_REACH,  // it is not cached, and the hub cannot be asked or denies access
} Miss;

typedef struct {
  const char *tokenizer;  // a file or folder whose tokenizer replaces the model's, or NULL
  // What the caller will not use. A cached model then loads even if it cannot be learnt whether
  // the hub has the files for that.
  bool ignores_search, ignores_text;
  bool needs_chat;  // and the other way round for chat templates, which few runs read
  Miss *miss;       // optional
  // Optional: shown the model, without its tensors, before they are downloaded. It may refuse.
  bool (*preview)(void *context, const Model *, Error *);
  // Optional: told of each download as it goes. `total` is 0 while unknown.
  void (*progress)(void *context, const char *file, int64_t done, int64_t total);
  void *context;
} LoadOptions;

// `name` is a weight file of any supported format (recognised by content), a Hugging Face folder,
// a hub id, or "shape:NAME" for random weights.
Model *model_load(const char *name, const LoadOptions *, Error *);
