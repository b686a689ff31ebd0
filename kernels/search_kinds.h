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

typedef struct {
  int32_t token;
  float logprob;
} TopToken;
