// The choices and limits of search, for code that names them without running a search.
#pragma once

#include <stdint.h>

enum { MAX_BEAMS = 64, MAX_END_IDS = 7, MAX_TOP_TOKENS = 20 };

typedef enum {
  BEAM_TRANSFORMERS,
  BEAM_LIGHTSEQ,
  BEAM_LIGHTSEQ_GREEDY,  // `topk_greedy`: the best first tokens, each continued greedily
} BeamRule;

typedef enum { EARLY_STOPPING_FALSE, EARLY_STOPPING_TRUE, EARLY_STOPPING_NEVER } EarlyStopping;

typedef enum { FINISH_NONE, FINISH_EOS, FINISH_LENGTH, FINISH_STOP } Finish;

enum { MAX_OPENING_IDS = 3, LIKELIEST_LANGUAGE = -1 };

// For a speech model, and all 0 for any other.
typedef struct {
  int32_t silence_id;  // its probability at the first step is reported
  // The first tokens are given, or are the likeliest language. They do not count for a beam's
  // score.
  int32_t opening_count, opening[MAX_OPENING_IDS];
  int32_t first_language, language_count;
  // With the first, text comes in segments between times, the ids from that on. The second bounds
  // the time at which it all starts.
  int32_t first_time, latest_start;
} SpeechRules;

typedef struct TopToken {
  int32_t token;
  float logprob;
} TopToken;
