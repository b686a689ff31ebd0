// Translates a text sentence by sentence, and joins the results.
#pragma once

#include "tasks/part.h"

// Starts zeroed.
typedef struct {
  Source source;
  Part *parts;  // the sentences under way
  int part_count;
  int begun;    // sentences so far
  size_t done;  // bytes of the text that `outcomes` stand for
  Outcome *outcomes;
  int ranks;  // of those, how many differ
} Translation;

// With `raw`, nothing is protected or repaired. `given` are further spans to protect.
bool translation_begin(Translation *, Task *, Slice text, bool raw, const ProtectedList *given,
                       Error *);
bool translation_resume(Translation *, Call *, Error *);
bool translation_read(Translation *, Values *, Error *);
void translation_end(Translation *);
