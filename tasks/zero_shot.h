// classify with labels that the user names. An entailment model reads the text with a hypothesis
// for each label, and the label that follows best from the text wins.
#pragma once

#include "tasks/task.h"

typedef struct {
  Slice name;
  double score;
  const float *logits;
} Candidate;

bool zero_shot_check(const Job *, Error *);
// Lists the job's labels. The caller frees `*candidates`, even if this fails.
bool zero_shot_begin(Task *, Input *, Candidate **candidates, int *count, Error *);
// Fills in the scores and logits, for a task that has made its calls.
void zero_shot_score(const Task *, Candidate *, int count);
