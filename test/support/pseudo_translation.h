// Stand-ins for a model, to test what documents do with any translation.
#pragma once

#include "text/documents/document.h"

typedef enum {
  PSEUDO_SAME,      // the text itself
  PSEUDO_CAPITALS,  // in ASCII capitals, but for the placeholders
  PSEUDO_HOSTILE,   // its words shuffled, lost and repeated, among the syntax of every format
} PseudoKind;

bool pseudo_translate(const Document *, PseudoKind, uint64_t seed, Text *file, Error *);
