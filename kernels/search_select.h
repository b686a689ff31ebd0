// The rules of OP_SELECT. A back end does this for each state row whose length is not 0:
//
//   1. lse = log-sum-exp of the logits. If any is NaN or infinite: select_not_finite, and stop.
//   2. If select_forced offers tokens, stop.
//   3. select_edit changes a few logits.
//   4. base = lse, or with `renormalize` the log-sum-exp of the edited logits.
//   5. select_offer the `keep` greatest edited logits, best first, ties to the lower id; NO_TOKEN
//      where only minus infinity is left.
//      Sampling offers one token instead. Among those at or above the top_k-th greatest logit (all
//      if top_k is 0), with probabilities softmax(logit / temperature), it keeps each token whose
//      betters sum to less than top_p, and always the best. The kept token with the greatest
//      logit / temperature + select_noise is an exact draw from their distribution.
#pragma once

#include "kernels/search.h"

enum { LOGIT_TILE = 64 };

SEARCH_RULE void select_not_finite(const Search *s, int row) {
  s->candidates[(int64_t)row * s->keep].token = NOT_FINITE;
}

// A forced token counts as certain, whatever bans there are.
SEARCH_RULE bool select_forced(const Search *s, const Slot *slot, int row, const float *logits,
                               float lse, Team team) {
  bool last = s->forced_last_count > 0 && slot->length == slot->max_length - 1;
  if (!last && !(slot->forced_first_id >= 0 && slot->length == 1)) return false;
  int count = last ? s->forced_last_count : 1;
  for (int i = team.lane; i < s->keep; i += team.lanes) {
    Candidate candidate = {NO_TOKEN, -INFINITY, 0};
    if (i < count) {
      candidate.token = last ? s->forced_last_ids[i] : slot->forced_first_id;
      candidate.value = s->renormalize ? -logf((float)count) : 0;
      candidate.logprob = logits[candidate.token] - lse;
    }
    s->candidates[(int64_t)row * s->keep + i] = candidate;
  }
  return true;
}

// `touched`, if not NULL, gets a 1 for each tile of LOGIT_TILE logits that changes.
SEARCH_RULE void select_set(float *logits, uint8_t *touched, int32_t token, float value) {
  logits[token] = value;
  if (touched) touched[token / LOGIT_TILE] = 1;
}

// Beam search penalises log-probabilities, which are never positive; other searches, raw logits.
// Every occurrence of a token computes the same value, so it is penalised once.
SEARCH_RULE void select_penalize(const Search *s, int length, int row, float *logits, float lse,
                                 uint8_t *touched, Team team) {
  const int32_t *history = s->history + (int64_t)row * s->capacity;
  float *saved = s->saved_logits + (int64_t)row * s->capacity;
  float zero = s->beams > 1 ? lse : 0, penalty = s->repetition_penalty;
  for (int i = team.lane; i < length; i += team.lanes) saved[i] = logits[history[i]];
  SEARCH_SYNC();
  for (int i = team.lane; i < length; i += team.lanes) {
    float value = saved[i] - zero;
    select_set(logits, touched, history[i], (value < 0 ? value * penalty : value / penalty) + zero);
  }
  SEARCH_SYNC();
}

SEARCH_RULE bool same_ids(const int32_t *a, const int32_t *b, int count) {
  for (int i = 0; i < count; i++)
    if (a[i] != b[i]) return false;
  return true;
}

SEARCH_RULE void select_ban_sequences(const Search *s, int length, int row, float *logits,
                                      uint8_t *touched, Team team) {
  const int32_t *history = s->history + (int64_t)row * s->capacity;
  int n = s->no_repeat_ngram;
  for (int i = team.lane; n > 0 && i <= length - n; i += team.lanes)
    if (same_ids(history + i, history + length - (n - 1), n - 1))
      select_set(logits, touched, history[i + n - 1], -INFINITY);
  for (int i = team.lane; i < s->banned_count; i += team.lanes) {
    const int32_t *ids = s->banned + s->banned_starts[i];
    int count = s->banned_starts[i + 1] - s->banned_starts[i];
    if (count <= length && same_ids(ids, history + length - (count - 1), count - 1))
      select_set(logits, touched, ids[count - 1], -INFINITY);
  }
}

SEARCH_RULE void select_ban_ids(const int32_t *ids, int count, float *logits, uint8_t *touched,
                                Team team) {
  for (int i = team.lane; i < count; i += team.lanes)
    select_set(logits, touched, ids[i], -INFINITY);
}

// The whole team calls this, and must synchronise before it reads the logits again.
SEARCH_RULE void select_edit(const Search *s, const Slot *slot, int row, float *logits, float lse,
                             uint8_t *touched, Team team) {
  if (s->repetition_penalty != 1) select_penalize(s, slot->length, row, logits, lse, touched, team);
  select_ban_sequences(s, slot->length, row, logits, touched, team);
  select_ban_ids(s->suppressed, s->suppressed_count, logits, touched, team);
  if (slot->length < slot->min_length)
    select_ban_ids(s->end_ids, s->end_count, logits, touched, team);
  bool after_forced = slot->prompt_length == 1 && slot->forced_first_id >= 0;
  if (slot->length == slot->prompt_length + after_forced)
    select_ban_ids(s->first_suppressed, s->first_suppressed_count, logits, touched, team);
}

// Makes `token`, whose edited logit is `logit`, the row's candidate of that rank.
SEARCH_RULE void select_offer(const Search *s, const Slot *slot, int row, int rank, int32_t token,
                              float logit, float lse, float base) {
  Candidate candidate = {token, token < 0 ? -INFINITY : logit - base, logit - lse};
  int64_t first = (int64_t)row * s->capacity;
  for (int i = 0; s->repetition_penalty != 1 && i < slot->length; i++)
    if (s->history[first + i] == token) candidate.logprob = s->saved_logits[first + i] - lse;
  s->candidates[(int64_t)row * s->keep + rank] = candidate;
}

SEARCH_RULE uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
  x = (x ^ x >> 27) * 0x94d049bb133111ebU;
  return x ^ x >> 31;
}

SEARCH_RULE uint64_t select_noise_key(const Slot *slot) {
  const uint64_t odd = 0x9e3779b97f4a7c15U;
  uint64_t step = (uint64_t)(slot->length - slot->prompt_length);
  return scramble(scramble(scramble(slot->seed + odd) + slot->stream * odd) + step * odd);
}

// Gumbel noise, between -2.9 and 16.7.
SEARCH_RULE float select_noise(uint64_t key, int32_t token) {
  uint32_t bits = (uint32_t)(scramble(key + (uint64_t)token * 0x9e3779b97f4a7c15U) >> 41);
  float uniform = ((float)bits + 0.5F) / (1 << 23);
#ifdef __CUDACC__
  // The quick logarithm is off by up to 2^-21, which near 1 is as much as the result.
  float v = 1 - uniform;
  return -__logf(v < 0.03F ? v * (1 + v * (0.5F + v * (1 / 3.0F + v / 4))) : -__logf(uniform));
#else
  return -logf(-logf(uniform));
#endif
}
