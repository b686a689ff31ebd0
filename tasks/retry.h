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

// `sentence` is that of the first part, or one like it. With a `lead`, which the retry then owns,
// the translation is made to begin with that text.
Retry *retry_begin(const Part *first, Slice sentence, unsigned doubts, char *lead, Error *);
// Once its calls have ended: how many translations there are, and one of them.
bool retry_settle(Retry *, int *ranks, unsigned *doubts, Error *);
bool retry_read(const Retry *, int rank, Outcome *, Error *);
void retry_free(Retry *);
