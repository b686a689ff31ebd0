// A model that learnt from text with letters that its vocabulary lacks writes the unknown token for
// them, and decoding would drop it: "ffnen" for "Öffnen". Where the hole may be a capital, this
// lists the ways to fill it, so that the model's own score for each can choose.
#pragma once

#include "text/prose/alphabet.h"

#define HOLE "\x1A"  // stands for the unknown token in a decoded text

// Turns control characters into spaces, so that the layout of a translation is that of its source.
void holes_blank_controls(Text *, size_t start);
// Like tokenizer_decode and then that, but with a HOLE for each run of unknown tokens.
bool holes_decode(const Tokenizer *, IdList ids, Text *, Error *);

typedef struct {
  size_t at;
  int32_t letters[MAX_CAPITALS + 1];  // small ones, and last 0 for "this is no letter"
  int count;                          // 0: no capital can stand here
} Hole;

// Finds the first hole from `start` on.
bool holes_next(const Alphabet *, Slice text, size_t start, Hole *);
// Replaces `probe` with the text as far as the word after the hole's, with a small letter, or
// none, in the hole and the others left out.
bool holes_probe(Slice text, const Hole *, int32_t letter, Text *probe, Error *);
// Puts the letter's capital into the hole at `at`.
bool holes_fill(Text *, size_t at, int32_t letter, Error *);
