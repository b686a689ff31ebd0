// A Hugging Face checkpoint as published: its configuration, weights and tokenizer.
#pragma once

#include "engine/model/model.h"
#include "weights/checkpoint/folder.h"

// Fills a model fresh from model_create. `weights` is a file to read in place of the folder's own
// weights, or NULL. With options->tokenizer the folder's own is left out, and the caller attaches
// that one. The caller runs model_check afterwards.
bool checkpoint_read(Model *, const Folder *, const char *weights, const LoadOptions *, Error *);
