// Another translation of one sentence, made in a way that may avoid what was wrong with the first.
//
//   a number changed  -> numbers are protected spans
//   a copy            -> the source goes in small letters, and capitals are put back afterwards
//   a loop            -> no run of tokens may come twice
//   too short         -> the source is cut: into sentences, else at a pause
//
// Each also widens the beam and keeps several hypotheses, of which one may pass.
#pragma once

#include "tasks/part.h"

typedef struct Retry Retry;

// What a translation is made to begin with. The retry takes the text over, and borrows the ids.
typedef struct {
  char *text;        // or NULL
  IdList not_after;  // tokens that may not come right after it
} Lead;

// `sentence` is that of the first part, or one like it.
Retry *retry_begin(const Part *first, Slice sentence, unsigned doubts, Lead, Error *);
// Once its calls have ended: how many translations there are, and one of them.
bool retry_settle(Retry *, int *ranks, unsigned *doubts, Error *);
bool retry_read(const Retry *, int rank, Outcome *, Error *);
// The sentence as this try gave it to the model.
Slice retry_source(const Retry *);
void retry_free(Retry *);
