// A model never sees a protected span. It sees a stand-in such as "ZX1", which models copy, and
// the span is put back afterwards. A translation in which that cannot be done exactly is refused.
#pragma once

#include "text/prose/passage.h"

enum { MAX_STANDINS = 32 };

// Spans [first, last] of the passage, with nothing but spaces between them.
typedef struct {
  int first, last;
  bool tight_before, tight_after;  // the source has no space there, though the model is given one
  bool spent;                      // the target prefix has it already
} Standin;

// The stand-ins of one sentence. Starts zeroed; the owner frees `items`.
typedef struct {
  const char *stem;  // "ZX"; NULL if the sentence has spans and they cannot have stand-ins
  Standin *items;
  int count;
} Standins;

// Each `style`, from 0, is another spelling that the model can both read and write.
bool standins_choose(Standins *, const Passage *, Sentence, const Alphabet *, int style, Error *);

// Adds the sentence as the model is to see it, with quotes and dashes that it can read. Without a
// stem the spans are left out.
bool standins_mask(const Standins *, const Passage *, Sentence, const Alphabet *, Text *, Error *);
// Adds a target prefix with stand-ins for the spans that it has, and marks those as spent.
bool standins_mask_prefix(Standins *, const Passage *, Slice prefix, Text *, Error *);

// Whether a translation has each stand-in once, with markup still nested and "%s" still in order.
bool standins_check(const Standins *, const Passage *, Slice translation);
// Adds a translation with its spans put back. If it fails the check, they all go to its end.
bool standins_restore(const Standins *, const Passage *, Slice translation, Text *, Error *);
