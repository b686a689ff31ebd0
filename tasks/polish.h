// What is done to a sentence's translation once the model has written it:
//
//   choose  among `mbr` candidates
//   check   and if in doubt try once more (retry.h)
//   terms   where a glossary's terms are missing, search again with them written into the source.
//           For each that is still missing, keep the translation up to the word that stands for it,
//           force the term there, and have the search go on from it. If that makes a compound
//           of the term, search again without the tokens that did
//   align   if that was asked for
#pragma once

#include "tasks/retry.h"
#include "text/prose/links.h"

// Starts zeroed.
typedef struct {
  enum {
    POLISH_NEW,
    POLISH_RETRYING,
    POLISH_HINTING,
    POLISH_SEEKING,
    POLISH_FORCING,
    POLISH_ALIGNING,
    POLISH_DONE
  } stage;
  Outcome best;
  unsigned doubts, remedies;  // about the best, and those that it was made with
  Retry *retry;
  Call *aligning;
  WordLinks links;  // from the sentence to the best
  size_t forced;    // bytes at the best's start that must stay
  Tokens endings;   // that the model has glued to the term forced last
  int rounds, glued_rounds;
} Polish;

// Goes on until it has made a call or is done. All earlier calls of the part must have ended. When
// it is done, the part's first outcome is the best.
bool polish_step(Polish *, Part *, bool aligns, Error *);
void polish_free(Polish *);
