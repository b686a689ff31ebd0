// Translates a text sentence by sentence, and joins the results.
#pragma once

#include "tasks/polish.h"

// Starts zeroed.
typedef struct {
  Source source;
  Part *parts;       // the sentences under way
  Polish *polishes;  // one for each
  int part_count;
  int begun;    // sentences so far
  size_t done;  // bytes of the text that `outcomes` stand for
  Outcome *outcomes;
  int ranks;        // of those, how many differ
  bool aligns;      // set beforehand
  WordLinks links;  // from the passage to the first outcome
} Translation;

// With `raw`, nothing is protected or repaired.
bool translation_begin(Translation *, Task *, Slice text, bool raw, Error *);
bool translation_resume(Translation *, Call *, Error *);
bool translation_read(Translation *, Values *, Error *);
void translation_end(Translation *);

// generate.c: takes the links out of a task that has been read, if they refer to this very text.
WordLinks generation_take_links(Task *, Slice source);
