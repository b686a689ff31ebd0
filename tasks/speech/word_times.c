#include "tasks/speech/word_times.h"

#include "base/list.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

enum { REACH = 3 };  // of the median filter, to each side

typedef enum { FROM_BOTH, FROM_TOKEN, FROM_POSITION } Move;

#define ORDER(a, b)        \
  do {                     \
    float low = MIN(a, b); \
    (b) = MAX(a, b);       \
    (a) = low;             \
  } while (0)

// Thirteen exchanges leave the median of seven in the middle, without a branch.
static inline float median(const float *at) {
  float a = at[0], b = at[1], c = at[2], d = at[3], e = at[4], f = at[5], g = at[6];
  ORDER(a, f);
  ORDER(a, d);
  ORDER(b, g);
  ORDER(c, e);
  ORDER(a, b);
  ORDER(d, f);
  ORDER(c, g);
  ORDER(c, d);
  ORDER(d, g);
  ORDER(e, f);
  ORDER(b, e);
  ORDER(b, d);
  ORDER(d, e);
  return d;
}

// The mean over the tokens at each position, and the inverse of their deviation.
static void find_moments(Attention a, const float *head, float *means, float *scales) {
  for (int p = 0; p < a.positions; p++) {
    double sum = 0, squares = 0;
    for (int t = 0; t < a.tokens; t++) sum += head[t * a.stride + p];
    double mean = sum / a.tokens;
    for (int t = 0; t < a.tokens; t++) squares += pow(head[t * a.stride + p] - mean, 2);
    means[p] = (float)mean;
    scales[p] = squares > 1e-70 ? (float)(1 / sqrt(squares / a.tokens)) : 0;
  }
}

// Takes one head's standardised and filtered weights off the costs.
static void add_head(Attention a, const float *head, float *costs, float *scratch) {
  float *means = scratch, *scales = means + a.positions, *row = scales + a.positions + REACH;
  find_moments(a, head, means, scales);
  for (int t = 0; t < a.tokens; t++, head += a.stride, costs += a.positions) {
    for (int p = 0; p < a.positions; p++) row[p] = (head[p] - means[p]) * scales[p];
    if (a.positions <= REACH) {
      for (int p = 0; p < a.positions; p++) costs[p] -= row[p] / (float)a.heads;
      continue;
    }
    for (int i = 1; i <= REACH; i++)
      row[-i] = row[i], row[a.positions - 1 + i] = row[a.positions - 1 - i];
#pragma omp simd
    for (int p = 0; p < a.positions; p++) costs[p] -= median(row + p - REACH) / (float)a.heads;
  }
}

// Dynamic time warping. Each cost becomes that of the cheapest path to it.
static void warp(float *costs, int tokens, int positions, uint8_t *moves) {
  for (int t = 0; t < tokens; t++, costs += positions, moves += positions)
    for (int p = 0; p < positions; p++) {
      float both = t && p ? costs[p - 1 - positions] : t || p ? INFINITY : 0;
      float token = t ? costs[p - positions] : INFINITY, position = p ? costs[p - 1] : INFINITY;
      moves[p] = both < token && both < position    ? FROM_BOTH
                 : token < both && token < position ? FROM_TOKEN
                                                    : FROM_POSITION;
      costs[p] += moves[p] == FROM_BOTH ? both : moves[p] == FROM_TOKEN ? token : position;
    }
}

bool find_token_ends(Attention a, int *ends, Error *error) {
  size_t cells = (size_t)a.tokens * (size_t)a.positions;
  float *costs = calloc(cells + 3 * (size_t)a.positions + 2 * REACH, sizeof *costs);
  uint8_t *moves = calloc(cells + 1, 1);
  bool ok = costs && moves;
  memset(ends, 0, (size_t)a.tokens * sizeof *ends);
  for (int h = 0; ok && h < a.heads; h++)
    add_head(a, a.weights + h * a.head_stride, costs, costs + cells);
  if (ok) warp(costs, a.tokens, a.positions, moves);
  for (int t = a.tokens - 1, p = a.positions - 1; ok && t >= 0 && p >= 0;) {
    Move move = moves[(size_t)t * (size_t)a.positions + (size_t)p];
    ends[t] = p;
    t -= move != FROM_POSITION;
    p -= move != FROM_TOKEN;
  }
  free(costs);
  free(moves);
  return ok || FAIL_MEMORY(error);
}

static Slice text_of(const Transcript *transcript, TimedText span) {
  return (Slice){text_slice(&transcript->text).bytes + span.first, span.last - span.first};
}

// Whether the text is only characters of the set, after one space at most.
static bool consists_of(Slice text, const char *set) {
  size_t at = text.length && *text.bytes == ' ';
  if (at == text.length || !utf8_is_valid(text)) return false;
  for (size_t size; at < text.length; at += size)
    if (!memmem(set, strlen(set), text.bytes + at, size = utf8_size(text.bytes[at]))) return false;
  return true;
}

static bool starts_word(Slice word, Slice next, bool has_spaces) {
  static const char OPENING[] = "\"'“¡¿([{-«「『（",
                    CLOSING[] = "\"'.。,，!！?？:：;；”)]}、»」』）…";
  if (!transcript_trim(word).length || utf8_continues(*next.bytes)) return false;
  if (consists_of(word, OPENING) && (*word.bytes == ' ' || !has_spaces)) return false;
  // French sets some marks off by a space. A quote after a space opens.
  if (consists_of(next, *next.bytes == ' ' ? "!?:;»" : CLOSING)) return false;
  return *next.bytes == ' ' || !has_spaces;
}

bool add_words(Transcript *transcript, const TimedToken *tokens, int count, bool has_spaces,
               Error *error) {
  TimedText *word = NULL;
  for (const TimedToken *token = tokens; token < tokens + count; token++) {
    if (token->first == token->last) continue;
    if (word && !starts_word(text_of(transcript, *word), text_of(transcript, *token), has_spaces)) {
      word->end = token->end;
      word->last = token->last;
      continue;
    }
    if (!LIST_APPEND(transcript->words, transcript->word_count, token, error)) return false;
    word = &transcript->words[transcript->word_count - 1];
  }
  return true;
}
