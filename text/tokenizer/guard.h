// Encoding a text in which only some parts may spell control tokens.
#pragma once

#include "text/tokenizer/tokenizer.h"

// Who wrote a byte, from the most trusted to the least.
typedef enum { BY_TEMPLATE, BY_ASSISTANT, BY_USER } Author;

// Starts zeroed; the owner frees `barred_from`.
typedef struct {
  uint8_t *barred_from;  // for each id, the first Author who may not write it; 0: all may
  int count;
} Guard;

// Special tokens, and added ones of the form <|name|>, are for the template alone. Other tags that
// `source` names, such as <think>, are also for the assistant, since a model's reply holds them as
// text. Call it for each of a model's templates.
bool guard_learn(Guard *, const Tokenizer *, Slice source, Error *);

// The text's own tokens and nothing else, as the model's input. `authors` has an Author for each
// byte. A token that one of its bytes' authors may not write is encoded as ordinary text.
bool guard_encode(const Guard *, const Tokenizer *, Slice text, const uint8_t *authors, Tokens *,
                  Error *);
