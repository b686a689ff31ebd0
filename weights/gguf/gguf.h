// llama.cpp's GGUF files: a decoder with its tokenizer and chat template.
#pragma once

#include "base/bytes.h"
#include "engine/model/model.h"

#include <limits.h>

// `content` is the mapped file at `path`. The first file of a split model brings in the others.
// The caller runs model_check afterwards.
bool gguf_read(Model *, const char *path, Bytes content, Error *);

// The path of a split model's file of that number, by the name of its first. False past the last.
bool gguf_later_file(const char *first, int number, char path[PATH_MAX]);
