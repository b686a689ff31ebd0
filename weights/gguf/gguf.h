// llama.cpp's GGUF files: a decoder with its tokenizer and chat template.
#pragma once

#include "base/bytes.h"
#include "engine/model/model.h"

// `content` is the mapped file at `path`. The first file of a split model brings in the others.
// The caller runs model_check afterwards.
bool gguf_read(Model *, const char *path, Bytes content, Error *);
