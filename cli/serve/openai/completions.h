// What /v1/chat/completions and /v1/completions share with their streams.
#pragma once

#include "cli/serve/exchange.h"
#include "cli/serve/openai/answer.h"

// An exchange's `state`. Its first tasks generate, one for each prompt, and any further ones score.
typedef struct {
  Ask ask;
  size_t prompts;
  bool has_begun;
  size_t sent[];  // bytes of each prompt's text that a stream has passed on
} Completion;

// Once all tasks are done. The caller frees the answer's choices, even if this fails.
bool completion_answer(Exchange *, Answer *, Error *);

// For events_begin.
bool completion_advance(Exchange *, Error *);
