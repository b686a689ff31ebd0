// Which words of a translation answer to which of its source.
#pragma once

#include "text/prose/characters.h"

// A token of the translation, and the token of the source that it attends to most; in bytes.
typedef struct {
  size_t source_start, source_end, target_start, target_end;
  float weight;
} WordLink;

// In the order of the translation. Starts zeroed; the owner frees `items`.
typedef struct {
  WordLink *items;
  int count;
} WordLinks;

// The stretch of the translation that best answers to source bytes [start, end), as a link. Its
// weight is 0 if nothing does.
WordLink links_follow(const WordLinks *, size_t start, size_t end);

// Calls `pair` once for each word of the translation that has a link. White space parts words, and
// they count from 0.
typedef void WordPair(void *context, int32_t source_word, int32_t target_word);
bool links_of_words(const WordLinks *, Slice source, Slice target, WordPair *pair, void *context,
                    Error *);
