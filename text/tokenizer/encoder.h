// The state of one call of tokenizer_encode. The text flows through the recipe's steps depth first:
// each step rewrites or cuts a piece and passes the results on, and what leaves the last step is a
// word, which becomes tokens.
#pragma once

#include "text/tokenizer/guard.h"
#include "text/tokenizer/recipe.h"

// Valid UTF-8, and never empty.
typedef struct {
  Slice text;
  const Span *origins;  // for each byte, where it came from; NULL if spans were not asked for
  bool first;           // nothing precedes it in the input
} Piece;

// A step's copy of a piece, made only once something in it is replaced.
typedef struct {
  Text text, origins;
  size_t done;  // bytes of the piece that are accounted for
  bool changed;
} Rewrite;

typedef struct {
  const Tokenizer *tokenizer;
  const Side *side;
  Tokens *tokens;
  bool spans;
  const Guard *guard;  // or NULL; with one, origins are authors
  Text *normalized;    // if set, it takes the normalised text and no tokens are made
  size_t budget;       // the bytes that may still pass between steps
  Matcher matcher;
  Rewrite rewrites[MAX_STEPS];
  Text scratch, more_scratch;  // for use between two calls of encoder_pass
  Error *error;
} Encoder;

// Empties the tokens and checks the text.
bool encoder_begin(Slice text, Tokens *, Error *);
// Takes a whole text through the steps from `first` on. `origins` may be NULL.
bool encoder_run(Encoder *, const Step *first, Slice text, const Span *origins);
// Hands a piece to a step, or past the last step to the word model. An empty one is dropped.
bool encoder_pass(Encoder *, const Step *, Piece);
// Adds a token that stands for bytes [from, to) of a piece. An id of -1 is the unknown token.
bool encoder_emit(Encoder *, int32_t id, Piece, size_t from, size_t to);
// The recipe's normalising steps alone, for added tokens that are sought after them.
bool encoder_normalize(const Tokenizer *, Slice text, Text *normalized, Error *);

Piece piece_part(Piece, size_t from, size_t to);
Span piece_span(Piece, size_t from, size_t to);

// steps.c
bool step_run(Encoder *, const Step *, Piece);
// Replaces bytes [from, to) of a step's piece. Calls go from left to right.
bool step_replace(Encoder *, const Step *, Piece, size_t from, size_t to, Slice with);
// The printable character that byte-level BPE writes for a byte, and back (-1 for any other).
int32_t byte_to_character(uint8_t byte);
int byte_from_character(int32_t character);

// guard.c
bool guard_bars(const Encoder *, int32_t id, Piece, size_t from, size_t to);
// A word model's own vocabulary may hold control tokens too, as Unigram's does.
bool guard_encode_word(Encoder *, Piece word);

// unicode_forms.c
bool unicode_form_apply(Encoder *, const Step *, Piece);

// bpe.c
bool bpe_open(Tokenizer *, Slice merges, Error *);
bool bpe_encode(Encoder *, Piece word);

// words.c
bool unigram_open(Tokenizer *, Slice scores, Error *);
bool word_encode(Encoder *, Piece word);
int32_t word_byte_id(const Encoder *, char byte);  // of the token "<0x41>", or -1
bool word_has_byte_ids(const Encoder *, Slice text);
