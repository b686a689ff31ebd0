// Results and errors in OpenAI's forms.
#pragma once

#include "cli/serve/openai/ask.h"

// What `echo` puts in front of each choice.
typedef struct {
  const xfrun_value *text, *ids;
  const xfrun_value *scored;  // the result of scoring the ids, if log-probabilities are wanted
} Echo;

typedef struct {
  json_t *choices;
  json_int_t input_tokens, output_tokens;
} Answer;

// Adds the choices of one prompt. The task is NULL if it only echoes, and the echo if it does not.
bool answer_add(Answer *, const Ask *, xfrun_model *, xfrun_task *, const Echo *, Error *);
json_t *answer_usage(const Answer *);
// A whole answer, or a chunk of a stream. It takes both values over, and `usage` may be NULL.
json_t *answer_wrap(const Ask *, json_t *choices, json_t *usage);

json_t *answer_error(int status, const char *message);
