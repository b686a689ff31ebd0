// The rules of OP_SELECT for a speech model. SpeechRules says what they are for.
#pragma once

#include "kernels/search.h"

// Every lane of a team gets the result. A card's kernels have included device.cuh.
#ifdef __CUDACC__
#define SEARCH_GREATEST(value) block_max(value)
#define SEARCH_TOTAL(value) block_sum(value)
#else
#define SEARCH_GREATEST(value) (value)
#define SEARCH_TOTAL(value) (value)
#endif

SEARCH_RULE bool speech_opens(const Slot *slot) {
  return slot->length - slot->prompt_length < slot->rules.speech.opening_count;
}

SEARCH_RULE int32_t speech_opening_token(const Slot *slot, const float *logits) {
  const SpeechRules *r = &slot->rules.speech;
  int32_t token = r->opening[slot->length - slot->prompt_length];
  if (token != LIKELIEST_LANGUAGE) return token;
  token = r->first_language;
  for (int32_t other = token + 1; other < r->first_language + r->language_count; other++)
    if (logits[other] > logits[token]) token = other;
  return token;
}

SEARCH_RULE void speech_note_silence(const Search *s, const Slot *slot, int row,
                                     const float *logits, float lse, Team team) {
  int32_t id = slot->rules.speech.silence_id;
  if (!id || slot->length != slot->prompt_length) return;
  if (row % s->beams == 0 && team.lane == 0) s->silences[row / s->beams] = expf(logits[id] - lse);
  SEARCH_SYNC();  // the token is about to be banned
}

SEARCH_RULE void speech_ban(float *logits, uint8_t *touched, int first, int end, Team team) {
  for (int token = first + team.lane; token < end; token += team.lanes) logits[token] = -INFINITY;
  for (int tile = first / LOGIT_TILE + team.lane; touched && first < end && tile * LOGIT_TILE < end;
       tile += team.lanes)
    touched[tile] = 1;
}

// With four running values, four loads are in flight.
SEARCH_RULE float speech_greatest(const float *logits, int first, int end, Team team) {
  float best[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
  for (int at = first + team.lane; at < end; at += 4 * team.lanes)
    for (int i = 0; i < 4; i++) {
      float logit = logits[at + i * team.lanes < end ? at + i * team.lanes : at];
      best[i] = logit > best[i] ? logit : best[i];
    }
  return SEARCH_GREATEST(fmaxf(fmaxf(best[0], best[1]), fmaxf(best[2], best[3])));
}

// Whether all times in [first, end) together are likelier than the best token under `text_end`.
SEARCH_RULE bool speech_wants_time(const float *logits, int text_end, int first, int end,
                                   Team team) {
  float best = speech_greatest(logits, first, end, team), sum = 0;
  if (best == -INFINITY) return false;
  for (int token = first + team.lane; token < end; token += team.lanes)
    sum += expf(logits[token] - best);
  float all = best + logf(SEARCH_TOTAL(sum));
  return all > speech_greatest(logits, 0, text_end, team);
}

// A window is segments, each a time, text, and a later time. The whole team calls this last of all
// edits, since it weighs what they have left.
SEARCH_RULE void speech_edit(const Search *s, const Slot *slot, int row, float *logits,
                             uint8_t *touched, Team team) {
  const SpeechRules *r = &slot->rules.speech;
  int zero = r->first_time, opened = slot->prompt_length + r->opening_count;
  if (!zero) return;
  const int32_t *ids = row_history(s, row) + opened;
  int count = slot->length - opened, last = count - 1;
  while (last >= 0 && ids[last] < zero) last--;
  bool after_time = count > 0 && last == count - 1;
  bool closed = after_time && count > 1 && ids[count - 2] < zero;
  // What may come: text from `text` on, and the times in [first, end).
  int text = count == 0 ? zero : closed ? slot->rules.end_ids[0] : 0;
  int first = last < 0 ? zero : ids[last] + !closed, end = s->vocabulary;
  if (after_time && !closed) first = end;
  if (count == 0 && r->latest_start < end - zero) end = zero + r->latest_start + 1;
  speech_ban(logits, touched, 0, text, team);
  speech_ban(logits, touched, zero - 1, first, team);  // the token before is "no timestamps"
  speech_ban(logits, touched, end, s->vocabulary, team);
  SEARCH_SYNC();
  if (count > 0 && speech_wants_time(logits, zero, first, end, team))
    speech_ban(logits, touched, text, zero, team);
}
