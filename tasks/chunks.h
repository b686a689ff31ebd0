// Cuts a long text into chunks that each fit the model: as many whole sentences as there is room
// for, and of a sentence that is too long alone, whole words.
#pragma once

#include "tasks/job.h"

typedef struct {
  Tokens tokens;  // the model's input for this chunk alone, with the prefix
  Span span;
} Chunk;

// `*chunks` starts NULL. The caller frees it and its tokens, even if this fails.
bool chunks_cut(const Job *, Slice text, Chunk **chunks, int *count, Error *);
