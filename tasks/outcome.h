// What a search made of a text: one hypothesis, or those of several sentences one after another.
#pragma once

#include "tasks/task.h"

// Starts zeroed.
typedef struct {
  Text text;      // with the target prefix, and cut before a stop string
  Text ids;       // int32_t, without the prefix
  Text top;       // TopToken: `top_logprobs` for each id
  Text logprobs;  // float: with `top`, one for each id
  double logprob, score;
  Finish finish;  // FINISH_NONE counts as FINISH_EOS
  bool stopped;   // a stop string has ended the text, so later sentences are left out
} Outcome;

// A view of a hypothesis, without a text. It is not to be freed.
Outcome outcome_view(const Job *, const Hypothesis *);
// Adds everything but the text.
bool outcome_add(Outcome *, const Outcome *more, Error *);
void outcome_free(Outcome *);
void outcomes_free(Outcome *, int count);

// Adds the fields of the first, and all of them as "hypotheses" if the job asks for that. The
// values borrow from the outcomes.
bool outcomes_read(Task *, const Outcome *, int count, Values *, Error *);
