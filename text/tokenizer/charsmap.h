// SentencePiece's table of replacements for characters. It is a 32-bit byte count, a double-array
// trie of that size, and the replacements, each closed by a NUL.
#pragma once

#include "base/text.h"

typedef struct {
  const char *units;
  Slice replacements;
} Charsmap;

// Checks that no search can leave the table, which the map then borrows.
bool charsmap_open(Charsmap *, Slice table, Error *);

// The replacement for the shortest key that the text starts with, or NULL.
const char *charsmap_find(const Charsmap *, Slice text);
