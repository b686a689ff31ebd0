// The rules of OP_SELECT. A back end does this for each state row whose length is not 0:
//
//   1. lse = log-sum-exp of the logits. If any is NaN or infinite: select_not_finite, and stop.
//   2. select_top the `top_count` greatest logits, in the order of step 6.
//   3. If select_forced offers tokens, stop.
//   4. select_edit changes a few logits. A guided slot then bans the tokens that its mask lacks.
//   5. base = lse, or with `renormalize` the log-sum-exp of the edited logits.
//   6. select_offer the `keep` greatest edited logits, best first, ties to the lower id; NO_TOKEN
//      where only minus infinity is left.
//      Sampling offers one token instead. Each filter sees probabilities softmax(logit /
//      temperature) over the tokens that those before it have kept:
//        top_k      keeps those at or above the top_k-th greatest logit (all if top_k is 0);
//        top_p      each whose betters sum to less than top_p, and always the best;
//        deepest    those whose logit / temperature is at most that far under the greatest;
//        typical_p  as top_p, where the better is the one whose -log p is nearer to the entropy.
//      The kept token with the greatest logit / temperature + select_noise is an exact draw.
#pragma once

#include <string.h>

#include "kernels/search_speech.h"

SEARCH_RULE void select_not_finite(const Search *s, int row) {
  s->candidates[(int64_t)row * s->keep].token = NOT_FINITE;
}

SEARCH_RULE void select_top(const Search *s, const Slot *slot, int row, int rank, int32_t token,
                            float logit, float lse) {
  int64_t place = sequence_row(s, row) * s->capacity + slot->length - slot->prompt_length;
  TopToken top = {token, token < 0 ? -INFINITY : logit - lse};
  s->tops[place * s->top_capacity + rank] = top;
}

SEARCH_RULE bool select_is_forced(const Slot *slot) {
  return slot->length < slot->known_length || forces_end(slot) || speech_opens(slot) ||
         (slot->rules.forced_first_id >= 0 && slot->length == 1);
}

// A forced token counts as certain, whatever bans there are.
SEARCH_RULE bool select_forced(const Search *s, const Slot *slot, int row, const float *logits,
                               float lse, Team team) {
  if (s->silences) speech_note_silence(s, slot, row, logits, lse, team);
  if (!select_is_forced(slot)) return false;
  const Rules *r = &slot->rules;
  bool known = slot->length < slot->known_length;
  bool last = !known && forces_end(slot);
  int32_t only = known ? row_history(s, row)[slot->length] : r->forced_first_id;
  bool opens = s->silences && !known && speech_opens(slot);
  if (opens && team.lane == 0) only = speech_opening_token(slot, logits);
  int count = last ? r->forced_last_count : 1;
  FOR_TEAM (i, r->keep, team) {
    Candidate candidate = {NO_TOKEN, -INFINITY, 0};
    if (i < count) {
      candidate.token = last ? r->forced_last_ids[i] : only;
      candidate.value = r->renormalize ? -logf((float)count) : 0;
      candidate.logprob = opens ? 0 : logits[candidate.token] - lse;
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

SEARCH_RULE bool same_ids(const int32_t *a, const int32_t *b, int count) {
  for (int i = 0; i < count; i++)
    if (a[i] != b[i]) return false;
  return true;
}

// Whether the history ends with all but the last of these ids.
SEARCH_RULE bool leads_up_to(const int32_t *history, int length, const int32_t *ids, int count) {
  return count <= length && same_ids(ids, history + length - (count - 1), count - 1);
}

SEARCH_RULE int32_t biased_token(const int32_t *list, Sublist biased, int i) {
  return list[list[biased.first + i + 1] - 2];
}

// The first of the sequences that end in one token adds up the biases of them all.
SEARCH_RULE void select_bias(const Search *s, const Slot *slot, int row, float *logits,
                             uint8_t *touched, Team team) {
  const int32_t *history = row_history(s, row);
  const int32_t *list = slot_list(s, row / s->beams);
  float *saved = s->saved_logits + row * SAVED_STRIDE(s) + 2 * (int64_t)s->capacity;
  Sublist biased = slot->rules.biased;
  FOR_TEAM (i, biased.count, team) {
    int32_t token = biased_token(list, biased, i);
    if (i > 0 && biased_token(list, biased, i - 1) == token) continue;
    float sum = 0;
    for (int j = i; j < biased.count && biased_token(list, biased, j) == token; j++) {
      int first = list[biased.first + j], end = list[biased.first + j + 1] - 1;
      float bias;
      memcpy(&bias, list + end, sizeof bias);
      if (leads_up_to(history, slot->length, list + first, end - first)) sum += bias;
    }
    saved[i] = logits[token];
    select_set(logits, touched, token, saved[i] + sum);
  }
  SEARCH_SYNC();
}

// Beam search penalises log-probabilities, which are never positive; other searches, raw logits.
SEARCH_RULE float repeated(const Search *s, const Rules *r, float logit, float lse) {
  float zero = s->beam_search ? lse : 0, value = logit - zero, penalty = r->repetition_penalty;
  return penalty == 1 ? logit : (value < 0 ? value * penalty : value / penalty) + zero;
}

// Every occurrence of a token computes the same value, so it is penalised once. Only the frequency
// penalty adds up, and as its terms are equal their order does not matter.
SEARCH_RULE void select_reweigh(const Search *s, const Slot *slot, int row, float *logits,
                                float lse, uint8_t *touched, Team team) {
  const Rules *r = &slot->rules;
  const int32_t *history = row_history(s, row);
  float *saved = s->saved_logits + row * SAVED_STRIDE(s);
  int length = slot->length;
  for (int i = team.lane; i < length; i += team.lanes) saved[i] = logits[history[i]];
  SEARCH_SYNC();
  if (r->biased.count) {
    select_bias(s, slot, row, logits, touched, team);
    saved += s->capacity;
    for (int i = team.lane; i < length; i += team.lanes) saved[i] = logits[history[i]];
    SEARCH_SYNC();
  }
  for (int i = team.lane; r->repetition_penalty != 1 && i < length; i += team.lanes)
    select_set(logits, touched, history[i], repeated(s, r, saved[i], lse));
  SEARCH_SYNC();
  if (r->presence_penalty == 0 && r->frequency_penalty == 0) return;
  for (int i = slot->prompt_length + team.lane; i < length; i += team.lanes)
    select_set(logits, touched, history[i], repeated(s, r, saved[i], lse) - r->presence_penalty);
  SEARCH_SYNC();
  for (int i = slot->prompt_length + team.lane; i < length; i += team.lanes)
    SEARCH_ADD(logits + history[i], -r->frequency_penalty);
  SEARCH_SYNC();
}

SEARCH_RULE void select_ban_sequences(const Search *s, const Slot *slot, int row,
                                      const int32_t *list, float *logits, uint8_t *touched,
                                      Team team) {
  const int32_t *history = row_history(s, row);
  int n = slot->rules.no_repeat_ngram, length = slot->length;
  FOR_TEAM (i, n > 0 ? length - n + 1 : 0, team)
    if (same_ids(history + i, history + length - (n - 1), n - 1))
      select_set(logits, touched, history[i + n - 1], -INFINITY);
  Sublist banned = slot->rules.banned;
  FOR_TEAM (i, banned.count, team) {
    int first = list[banned.first + i], end = list[banned.first + i + 1];
    if (leads_up_to(history, length, list + first, end - first))
      select_set(logits, touched, list[end - 1], -INFINITY);
  }
}

SEARCH_RULE void select_ban_ids(const int32_t *ids, int count, float *logits, uint8_t *touched,
                                Team team) {
  FOR_TEAM (i, count, team) select_set(logits, touched, ids[i], -INFINITY);
}

// The whole team calls this, and must synchronise before it reads the logits again.
SEARCH_RULE void select_edit(const Search *s, const Slot *slot, int row, const int32_t *list,
                             float *logits, float lse, uint8_t *touched, Team team) {
  const Rules *r = &slot->rules;
  if (s->saved_logits && r->reweighs) select_reweigh(s, slot, row, logits, lse, touched, team);
  select_ban_sequences(s, slot, row, list, logits, touched, team);
  select_ban_ids(list + r->suppressed.first, r->suppressed.count, logits, touched, team);
  if (slot->length < r->min_length) select_ban_ids(r->end_ids, r->end_count, logits, touched, team);
  bool after_forced = slot->prompt_length == 1 && r->forced_first_id >= 0;
  if (slot->length == slot->prompt_length + after_forced + r->speech.opening_count)
    select_ban_ids(list + r->first_suppressed.first, r->first_suppressed.count, logits, touched,
                   team);
  if (s->silences) speech_edit(s, slot, row, logits, touched, team);
}

// The logit that a token had before select_reweigh made it `logit`.
SEARCH_RULE float own_logit(const Search *s, const Slot *slot, int row, int32_t token,
                            float logit) {
  const float *saved = s->saved_logits + row * SAVED_STRIDE(s);
  const int32_t *list = slot_list(s, row / s->beams);
  for (int i = 0; i < slot->rules.biased.count; i++)
    if (biased_token(list, slot->rules.biased, i) == token)
      return saved[2 * (int64_t)s->capacity + i];
  for (int i = 0; i < slot->length; i++)
    if (row_history(s, row)[i] == token) logit = saved[i];
  return logit;
}

// Makes `token`, whose edited logit is `logit`, the row's candidate of that rank.
SEARCH_RULE void select_offer(const Search *s, const Slot *slot, int row, int rank, int32_t token,
                              float logit, float lse, float base) {
  Candidate candidate = {token, token < 0 ? -INFINITY : logit - base, logit - lse};
  if (s->saved_logits && slot->rules.reweighs)
    candidate.logprob = own_logit(s, slot, row, token, logit) - lse;
  s->candidates[(int64_t)row * s->keep + rank] = candidate;
}

SEARCH_RULE uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
  x = (x ^ x >> 27) * 0x94d049bb133111ebU;
  return x ^ x >> 31;
}

// The first of a request's samples is the one that it would draw alone.
SEARCH_RULE uint64_t select_noise_key(const Slot *slot, int beam) {
  const uint64_t odd = 0x9e3779b97f4a7c15U;
  uint64_t step = (uint64_t)(slot->length - slot->prompt_length) + ((uint64_t)beam << 32);
  return scramble(scramble(scramble(slot->rules.seed + odd) + slot->rules.stream * odd) +
                  step * odd);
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
