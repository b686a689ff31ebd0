// The "logprobs" of a choice, which chat and plain completions lay out differently.
#pragma once

#include "cli/serve/openai/answer.h"

// Either the hypothesis or the echo may be NULL.
json_t *logprobs_write(const Ask *, xfrun_model *, const xfrun_value *hypothesis, const Echo *,
                       Error *);
