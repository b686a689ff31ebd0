// Cutting a line into sentences that can be translated one by one, and joining the results.
#pragma once

#include "base/error.h"

#include <stddef.h>

// Bytes of the line, without the spaces around them.
typedef struct {
  size_t start, length;
} Sentence;

// Whether a text is short enough for the model.
typedef bool (*SentenceFits)(void *context, const char *text, size_t length);

// Cuts UTF-8 text at every sentence end. A sentence that does not fit is cut further: between
// words, and failing that between characters. A single character is kept even if it does not fit.
// `fits` may be NULL. The caller frees `*sentences`; a blank line has none.
bool sentences_split(const char *text, size_t length, SentenceFits fits, void *context,
                     Sentence **sentences, int *count, Error *);

// What goes between two results: " ", or "" if one is empty or the script uses no spaces.
const char *sentences_joint(const char *left, size_t left_length, const char *right,
                            size_t right_length);
