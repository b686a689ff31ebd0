// Search settings, as a checkpoint stores them and a caller overrides them.
#pragma once

#include "base/error.h"
#include "kernels/search_kinds.h"

#include <stdint.h>

// A borrowed list of token ids.
typedef struct {
  const int32_t *ids;
  int count;
} IdList;

typedef struct {
  int beams, n_best;
  BeamRule beam_rule;
  float length_penalty;
  EarlyStopping early_stopping;
  float diversity_penalty;

  // 0 means not set. The `_tokens` pair counts new tokens and wins over the `_length` pair, which
  // counts the decoder's prompt or start token too.
  int min_tokens, max_tokens, min_length, max_length;
  // LightSeq's allowance beyond the source length, used when no other limit is set; -1: not set.
  int extra_length;

  int no_repeat_ngram;
  float repetition_penalty;
  bool renormalize;  // take the log-softmax again after bans and penalties

  bool sample;
  int top_k;  // 0: no limit
  float top_p, temperature;

  int32_t start_id;         // the decoder's first input; -1 without an encoder
  int32_t forced_first_id;  // -1: none
  IdList end_ids, forced_last_ids;
  IdList suppressed_ids, first_suppressed_ids;
  IdList banned;  // sequences of ids, each closed by -1: transformers' bad_words_ids
} SearchSettings;

// transformers' defaults: one beam, no sampling, top-k 50, no ids.
SearchSettings search_defaults(void);

// Checks ranges, ids and combinations. A message names the command-line flag where there is one.
bool search_settings_check(const SearchSettings *, int vocabulary, Error *);
