// Fills the holes that a model left in its translations of one sentence. Each way to fill each hole
// is a short scoring request, and the model's own score chooses.
#pragma once

#include "tasks/task.h"
#include "text/prose/holes.h"

// One hypothesis as text, before its spans are put back.
typedef struct {
  Text text;
  size_t head;  // bytes of it that are the target prefix
  enum { DRAFT_SOUND, DRAFT_HAS_HOLE, DRAFT_LOST_SPAN } flaw;
} Draft;

// Starts zeroed.
typedef struct {
  struct Guess *guesses;
  int count, waiting;
} Capitals;

// Makes the calls for a sound draft of `source`'s, or marks it if one of its holes can be no
// capital. The calls get `source`'s owner.
bool capitals_ask(Capitals *, Draft *, const Call *source, Error *);
// Takes the score of such a call, and frees the call.
void capitals_hear(Capitals *, Call *);
// Once none is waiting: fills each hole, or marks its draft.
bool capitals_fill(Capitals *, Error *);
void capitals_free(Capitals *);
