// Signs that a model has failed at a sentence, which need no knowledge of either language.
#pragma once

#include "text/prose/protect.h"

typedef enum {
  DOUBT_SPAN = 1,  // not found here: a protected span had to be put in by force
  DOUBT_TERM = 2,  // nor this: a glossary's term is missing
  DOUBT_DIGITS = 4,
  DOUBT_LOOP = 8,
  DOUBT_COPY = 16,
  DOUBT_SHORT = 32,
  DOUBT_LAST = DOUBT_SHORT
} Doubt;

// A sentence for people.
const char *doubt_message(Doubt);

// The doubts about a translation. One that was cut off on purpose is not `whole`. It is short if it
// has less than `least_share` of the source's length.
unsigned checks_judge(Slice source, Slice translation, bool whole, double least_share);

// The first number from `at` on, with its separators. Empty if there is none.
Protected checks_next_number(Slice text, size_t at);
// Whether there are several words, all in capitals. Models misread those even if they do not copy.
bool checks_is_shouted(Slice text);
