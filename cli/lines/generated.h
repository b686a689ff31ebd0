// What translate and generate made of a line: its pieces' hypotheses, joined and decoded.
#pragma once

#include "cli/lines/window.h"

typedef struct {
  Tokens ids;  // without the target prefix
  Text text;   // with it, and cut before a stop string; empty if the work writes no text
  double logprob, score;
  Finish finish;
} Generated;

// How many hypotheses every piece has; 1 for a blank line.
int generated_count(const Line *);

// Joins the hypotheses of one rank. Free the result even if this fails.
bool generated_join(const Work *, const Line *, int rank, Generated *, Error *);
void generated_free(Generated *);

// The text of an unfinished piece, as far as later tokens cannot change it.
bool generated_so_far(const Work *, const Piece *, IdList ids, Text *, Error *);
