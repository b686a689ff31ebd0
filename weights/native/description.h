// Everything in a Model but its tensors and assets, as named fields with text values. One table of
// fields serves both containers and `inspect`.
#pragma once

#include "engine/model/model.h"

typedef struct {
  const char *name, *value;
} Field;

// The strings last only for the call.
typedef bool (*FieldSink)(void *context, Field, Error *);

// Hands over each field whose value is not the format's default for it.
bool description_write(const Model *, FieldSink, void *context, Error *);

// Sets a fresh model's description from fields with distinct names, in any order. An unknown name
// is an error. Ranges are left to model_check.
bool description_read(Model *, const Field *, int count, Error *);
