// Text to token ids and back, as transformers' AutoTokenizer does it. A tokenizer is built from a
// model's assets (docs/tokenizers.md) and never changes, so any number of threads may share one.
#pragma once

#include "base/text.h"
#include "engine/model/model.h"

enum { MAX_TEXT_BYTES = 1 << 26 };  // in one call of tokenizer_encode

typedef struct Tokenizer Tokenizer;

bool tokenizer_present(const Model *);
// The model must outlive the tokenizer. Without one, the message points to --ids and --tokenizer.
Tokenizer *tokenizer_open(const Model *, Error *);
void tokenizer_close(Tokenizer *);

// For people: "BPE", "Unigram", "WordPiece" or "SentencePiece".
const char *tokenizer_kind(const Tokenizer *);
// One more than the highest id. A model's embedding may have more rows than this.
int tokenizer_size(const Tokenizer *);
// -1 if no text is unknown to it, as with byte-level BPE.
int32_t tokenizer_unknown_id(const Tokenizer *);

// What a choice of languages means for a request. text/language.h makes one.
typedef struct {
  const Preset *preset;               // if not NULL, its search settings replace the model's
  const char *prefix;                 // text that tokenizer_encode puts before each input, or NULL
  int32_t source_id, target_id;       // the languages' tokens, for the templates; -1: none
  int32_t start_id, forced_first_id;  // for the request's Settings; -1: leave them
} Direction;

typedef enum {
  TEXT_INPUT,          // the model's exact input: prefix, text and the template's tokens
  TEXT_BARE,           // the text's own tokens and nothing else, as the decoder would write them
  TEXT_TARGET_PREFIX,  // the same, after the target language's token if the decoder must write it
  TEXT_TARGET,         // a whole output, to be scored: with an encoder, up to its end token
} TextRole;

typedef struct {
  TextRole role;
  const Direction *direction;  // may be NULL for a model that needs no language
  bool spans;
} EncodeOptions;

// Code points [start, end) of the text as given, without spaces at either end. Empty for a token
// that is only space, or that the text did not make.
typedef struct {
  int32_t start, end;
} Span;

// Starts zeroed, and may be used again and again.
typedef struct {
  int32_t *ids;
  Span *spans;  // only if asked for
  int count, capacity;
  int opening, closing;  // how many ids at each end are the template's
  int unknown;           // how many ids are the unknown token
  int second_segment;    // of a pair: the first id that has segment 1; 0: none has
  bool cuts_left;        // the tokenizer truncates a text at its start
} Tokens;

// Replaces the contents of `tokens`. Text that is not UTF-8 fails. An empty prompt for a model
// without an encoder becomes its start token. A line that names no target language, for a model
// that takes one either from --to or as ">>xxx<<" in the text, is FAULT_USAGE.
bool tokenizer_encode(const Tokenizer *, const char *text, size_t length, EncodeOptions, Tokens *,
                      Error *);
// Fails, saying why, if the model cannot take a pair of texts.
bool tokenizer_check_pairs(const Tokenizer *, Error *);
// The model's exact input for two texts, without spans. `*dropped` of their tokens are left out, so
// that at most `limit` ids remain: the longer text's, or with `keeps_second` only the first's.
bool tokenizer_encode_pair(const Tokenizer *, Slice first, Slice second, int limit,
                           bool keeps_second, Tokens *, int *dropped, Error *);
// Drops a single text's last tokens, or with `cuts_left` its first, until at most `limit` ids are
// left. The template's stay. Returns whether any were dropped.
bool tokens_truncate(Tokens *, int limit);
// For a list without spans.
bool tokens_append(Tokens *, int32_t id, Error *);
bool tokens_append_all(Tokens *, IdList, Error *);
void tokens_free(Tokens *);

static inline IdList tokens_ids(const Tokens *tokens) {
  return (IdList){tokens->ids, tokens->count};
}

typedef struct {
  // What the ids continue, in a model without an encoder. Only the text after it is given, with
  // the space in between if there is one.
  IdList prompt;
  bool keep_special;  // write special tokens, which are otherwise skipped
  // More ids will follow, so hold back what they might change, such as half a character. The
  // result is then the start of every later one: a streaming caller prints what is new.
  bool partial;
} DecodeOptions;

// Replaces the contents of `text` with valid UTF-8. Ids without a token give no text.
bool tokenizer_decode(const Tokenizer *, IdList ids, DecodeOptions, Text *, Error *);

// What each of the first `count` ids adds to an output, for Settings.token_texts.
bool tokenizer_token_texts(const Tokenizer *, int count, TokenTexts *, Error *);
void token_texts_free(TokenTexts *);
