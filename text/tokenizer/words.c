// From one word to its tokens by Unigram, WordPiece or the SentencePiece library. BPE is in bpe.c.
#include "text/tokenizer/encoder.h"

#include <math.h>

int32_t word_byte_id(const Encoder *encoder, char byte) {
  static const char DIGITS[] = "0123456789ABCDEF";
  char name[] = {'<', '0', 'x', DIGITS[(uint8_t)byte >> 4], DIGITS[byte & 15], '>'};
  return vocabulary_find(encoder->side->vocabulary, (Slice){name, sizeof name});
}

bool word_has_byte_ids(const Encoder *encoder, Slice text) {
  if (!encoder->tokenizer->words.byte_fallback) return false;
  for (size_t at = 0; at < text.length; at++)
    if (word_byte_id(encoder, text.bytes[at]) < 0) return false;
  return true;
}

static double score_of(const Words *words, int32_t id) {
  double score;
  memcpy(&score, words->scores + (size_t)id * sizeof score, sizeof score);
  return score;
}

bool unigram_open(Tokenizer *tokenizer, Slice scores, Error *error) {
  enum { UNKNOWN_PENALTY = 10 };
  Words *words = &tokenizer->words;
  if (scores.length != (size_t)tokenizer->vocabulary.size * sizeof(double))
    return FAIL(error, "the table of scores has the wrong size");
  words->scores = scores.bytes;
  double lowest = INFINITY;
  for (int32_t id = 0; id < tokenizer->vocabulary.size; id++) {
    double score = score_of(words, id);
    if (!isfinite(score)) return FAIL(error, "the score of token %d is not finite", id);
    if (score < lowest) lowest = score;
  }
  words->unknown_score = lowest - UNKNOWN_PENALTY;
  return true;
}

// The best way found to spell the word up to some byte.
typedef struct {
  double score;
  int32_t id;       // of its last token
  uint32_t length;  // of that token; 0: no way yet
} Path;

static void extend(Path *paths, size_t start, size_t length, int32_t id, double score) {
  Path *path = &paths[start + length];
  score += paths[start].score;
  if (!path->length || score > path->score) *path = (Path){score, id, (uint32_t)length};
}

static void find_paths(const Encoder *encoder, Slice word, Path *paths) {
  const Words *words = &encoder->tokenizer->words;
  for (size_t at = 0, size; at < word.length; at += size) {
    size = utf8_size(word.bytes[at]);
    Slice rest = {word.bytes + at, word.length - at};
    bool known = false;
    for (Prefix token = {0}; vocabulary_next_prefix(encoder->side->vocabulary, rest, &token);) {
      extend(paths, at, token.length, token.id, score_of(words, token.id));
      known = known || token.length == size;
    }
    if (!known) extend(paths, at, size, words->unknown_id, words->unknown_score);
  }
}

// Moves each token of the best path from the byte where it ends to the one where it starts.
static void turn_path(Path *paths, size_t length) {
  Path token = paths[length];
  for (size_t at = length; at > 0;) {
    at -= token.length;
    Path before = paths[at];
    paths[at] = token;
    token = before;
  }
}

static bool emit_unknown(Encoder *encoder, Piece word, size_t start, size_t end) {
  Slice text = {word.text.bytes + start, end - start};
  int32_t id = vocabulary_find(encoder->side->vocabulary, text);
  if (id >= 0 || !word_has_byte_ids(encoder, text))
    return encoder_emit(encoder, id, word, start, end);
  for (size_t at = start; at < end; at++)
    if (!encoder_emit(encoder, word_byte_id(encoder, word.text.bytes[at]), word, at, at + 1))
      return false;
  return true;
}

static bool unigram_encode(Encoder *encoder, Piece word) {
  size_t length = word.text.length, size = (length + 1) * sizeof(Path);
  encoder->scratch.length = 0;
  if (!text_reserve(&encoder->scratch, size, encoder->error)) return false;
  Path *paths = memset(encoder->scratch.bytes, 0, size);
  find_paths(encoder, word.text, paths);
  turn_path(paths, length);
  int32_t unknown_id = encoder->tokenizer->words.unknown_id;
  for (size_t at = 0, end; at < length; at = end) {
    end = at + paths[at].length;
    bool unknown = paths[at].id == unknown_id;
    while (unknown && end < length && paths[end].id == unknown_id) end += paths[end].length;
    if (!(unknown ? emit_unknown(encoder, word, at, end)
                  : encoder_emit(encoder, paths[at].id, word, at, end)))
      return false;
  }
  return true;
}

// The longest token that goes on from byte `at`, with the length that it covers in the word.
static bool find_wordpiece(Encoder *encoder, Slice word, size_t at, Prefix *token) {
  const Vocabulary *vocabulary = encoder->side->vocabulary;
  Slice mark = at ? encoder->tokenizer->words.continuation : slice_of("");
  size_t rest = word.length - at;
  Text *marked = &encoder->scratch;
  marked->length = 0;
  if (!text_add(marked, mark.bytes, mark.length, encoder->error) ||
      !text_add(marked, word.bytes + at, rest < vocabulary->longest ? rest : vocabulary->longest,
                encoder->error))
    return false;
  *token = vocabulary_longest_prefix(vocabulary, text_slice(marked));
  token->length = token->length > mark.length ? token->length - mark.length : 0;
  return true;
}

// A word that is too long, or that has any part without a token, is unknown as a whole.
static bool wordpiece_encode(Encoder *encoder, Piece word) {
  Tokens *tokens = encoder->tokens;
  int count = tokens->count, unknown = tokens->unknown;
  size_t at = 0, length = word.text.length;
  bool too_long = utf8_count(word.text) > (size_t)encoder->tokenizer->words.longest_word;
  for (Prefix token; !too_long && at < length; at += token.length) {
    if (!find_wordpiece(encoder, word.text, at, &token)) return false;
    if (!token.length) break;
    if (!encoder_emit(encoder, token.id, word, at, at + token.length)) return false;
  }
  if (at == length) return true;
  tokens->count = count;
  tokens->unknown = unknown;
  return encoder_emit(encoder, -1, word, 0, length);
}

typedef struct {
  Encoder *encoder;
  Piece whole;
  size_t at;  // how much of it the pieces so far stand for
} Cutting;

static bool is_space_at(Slice text, size_t at) {
  return at < text.length && utf8_is_space(utf8_character(text.bytes + at));
}

// The library's pieces are normalised, so they are counted off the text by characters. Where that
// slips, the next word's mark sets it right.
static size_t pass_piece(Cutting *cutting, Slice piece) {
  Slice text = cutting->whole.text, mark = slice_of("▁");
  size_t *at = &cutting->at, count = utf8_count(piece);
  if (slice_starts_with(piece, mark)) {
    count--;
    while (*at && *at < text.length && !is_space_at(text, *at)) *at += utf8_size(text.bytes[*at]);
    while (is_space_at(text, *at)) *at += utf8_size(text.bytes[*at]);
  }
  size_t start = *at;
  for (; count && *at < text.length && !is_space_at(text, *at); count--)
    *at += utf8_size(text.bytes[*at]);
  return start;
}

static bool emit_piece(void *context, Slice piece) {
  Cutting *cutting = context;
  Encoder *encoder = cutting->encoder;
  size_t start = encoder->spans ? pass_piece(cutting, piece) : 0;
  return encoder_emit(encoder, vocabulary_find(encoder->side->vocabulary, piece), cutting->whole,
                      start, cutting->at);
}

// The library only cuts the text. The ids are the vocabulary's.
static bool library_encode(Encoder *encoder, Piece whole) {
  Slice text = whole.text;
  Cutting cutting = {encoder, whole};
  const char *tag_end = NULL;
  if (encoder->tokenizer->words.tags && slice_starts_with(text, slice_of(">>")))
    tag_end = memmem(text.bytes, text.length, "<<", 2);
  size_t tag = tag_end ? (size_t)(tag_end + 2 - text.bytes) : 0;
  if (tag && !emit_piece(&cutting, (Slice){text.bytes, tag})) return false;
  return sentencepiece_encode(encoder->side->sentencepiece,
                              (Slice){text.bytes + tag, text.length - tag}, emit_piece, &cutting,
                              encoder->error);
}

bool word_encode(Encoder *encoder, Piece word) {
  switch (encoder->tokenizer->words.kind) {
  case WORDS_BPE: return bpe_encode(encoder, word);
  case WORDS_UNIGRAM: return unigram_encode(encoder, word);
  case WORDS_WORDPIECE: return wordpiece_encode(encoder, word);
  default: return library_encode(encoder, word);
  }
}
