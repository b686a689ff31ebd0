// Authors travel through the tokenizer's steps as origins: a byte's is the span from 0 to its
// author, so that the span of several bytes ends at the least trusted of them.
#include "text/tokenizer/encoder.h"

#include <stdlib.h>

static bool is_barred_tag(Slice token) {
  return token.length > 4 && token.bytes[token.length - 1] == '>' &&
         (slice_starts_with(token, slice_of("<|")) || slice_starts_with(token, slice_of("<｜")));
}

static bool start_guard(Guard *guard, const Tokenizer *tokenizer, Error *error) {
  const Vocabulary *added = &tokenizer->added.vocabulary;
  guard->barred_from = calloc((size_t)added->size + 1, 1);
  if (!guard->barred_from) return FAIL_MEMORY(error);
  guard->count = added->size;
  for (int32_t id = 0; id < added->size; id++)
    if (token_flags(tokenizer, id) & TOKEN_SPECIAL || is_barred_tag(vocabulary_token(added, id)))
      guard->barred_from[id] = BY_ASSISTANT;
  return true;
}

bool guard_learn(Guard *guard, const Tokenizer *tokenizer, Slice source, Error *error) {
  enum { SHORTEST_TAG = 3, LONGEST_TAG = 64 };
  if (!guard->barred_from && !start_guard(guard, tokenizer, error)) return false;
  for (size_t at = 0; at < source.length; at++) {
    if (source.bytes[at] != '<' && source.bytes[at] != '[') continue;
    size_t rest = source.length - at;
    Slice ahead = {source.bytes + at, rest < LONGEST_TAG ? rest : LONGEST_TAG};
    for (Prefix tag = {0}; vocabulary_next_prefix(&tokenizer->added.vocabulary, ahead, &tag);)
      if (tag.length >= SHORTEST_TAG && !guard->barred_from[tag.id])
        guard->barred_from[tag.id] = BY_USER;
  }
  return true;
}

bool guard_bars(const Encoder *encoder, int32_t id, Piece piece, size_t from, size_t to) {
  const Guard *guard = encoder->guard;
  if (!guard || id >= guard->count || !guard->barred_from[id]) return false;
  Span authors = piece_span(piece, from, to);
  return authors.start != authors.end && authors.end >= guard->barred_from[id];
}

// The first id from `start` on that the word's authors may not write, or -1.
static int32_t barred_since(const Encoder *encoder, int start, Piece word, int32_t except) {
  const Guard *guard = encoder->guard;
  int32_t author = piece_span(word, 0, word.text.length).end;
  for (int i = start; i < encoder->tokens->count; i++) {
    int32_t id = encoder->tokens->ids[i];
    if (id != except && id < guard->count && guard->barred_from[id] &&
        author >= guard->barred_from[id])
      return id;
  }
  return -1;
}

// Cuts the word after the first character of each barred token in it.
static bool encode_in_parts(Encoder *encoder, Piece word) {
  const Vocabulary *added = &encoder->tokenizer->added.vocabulary;
  Slice text = word.text;
  size_t done = 0;
  for (size_t at = 0, end; at < text.length; at = end) {
    end = at + utf8_size(text.bytes[at]);
    bool barred = false;
    Slice rest = {text.bytes + at, text.length - at};
    for (Prefix token = {0}; !barred && vocabulary_next_prefix(added, rest, &token);)
      barred = guard_bars(encoder, token.id, word, at, at + token.length);
    if (!barred && end < text.length) continue;
    if (!word_encode(encoder, piece_part(word, done, end))) return false;
    done = end;
  }
  return true;
}

bool guard_encode_word(Encoder *encoder, Piece word) {
  Tokens *tokens = encoder->tokens;
  int count = tokens->count, unknown = tokens->unknown;
  if (!word_encode(encoder, word)) return false;
  if (barred_since(encoder, count, word, -1) < 0) return true;
  tokens->count = count;
  tokens->unknown = unknown;
  if (!encode_in_parts(encoder, word)) return false;
  int32_t id = barred_since(encoder, count, word, encoder->tokenizer->words.unknown_id);
  return id < 0 || FAIL(encoder->error,
                        "the tokenizer has only the control token %d for part of the text", id);
}

bool guard_encode(const Guard *guard, const Tokenizer *tokenizer, Slice text,
                  const uint8_t *authors, Tokens *tokens, Error *error) {
  if (!encoder_begin(text, tokens, error)) return false;
  Span *origins = calloc(text.length + 1, sizeof *origins);
  if (!origins) return FAIL_MEMORY(error);
  for (size_t at = 0; at < text.length; at++) origins[at].end = authors[at];
  Encoder encoder = {.tokenizer = tokenizer,
                     .side = &tokenizer->source,
                     .tokens = tokens,
                     .guard = guard,
                     .error = error};
  bool ok = encoder_run(&encoder, tokenizer->encoding.steps, text, origins);
  free(origins);
  return ok;
}
