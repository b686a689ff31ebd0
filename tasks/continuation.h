// One search from the model's exact input, with nothing cut or repaired.
#pragma once

#include "tasks/outcome.h"

// Starts zeroed. Without a call it reads as an empty text.
typedef struct {
  Call *call;
  Outcome *outcomes;
  int count;
} Continuation;

// Takes the tokens over.
bool continuation_begin(Continuation *, Task *, Tokens *input, bool streams, Error *);
bool continuation_read(Continuation *, Task *, Values *, Error *);
bool continuation_read_so_far(Task *, Text *, Error *);
void continuation_end(Continuation *);
