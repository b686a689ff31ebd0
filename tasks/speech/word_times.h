// The times of words, from where the decoder looked while it read each token.
#pragma once

#include "tasks/speech/transcript.h"

typedef struct {
  // Head h's weight for position p at token t is at t * stride + h * head_stride + p.
  const float *weights;
  int tokens, heads, positions;
  int64_t stride, head_stride;
} Attention;

// The position at which each token ends: the path through the weights that never goes back.
bool find_token_ends(Attention, int *ends, Error *);

// A token of a segment, whose text has just been added to the transcript.
typedef TimedText TimedToken;

// Groups tokens into the transcript's words. In a script without spaces, each token that ends a
// character ends a word. Punctuation joins its neighbour.
bool add_words(Transcript *, const TimedToken *, int count, bool has_spaces, Error *);
