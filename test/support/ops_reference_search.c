// OP_SELECT by a plain sort, with the bans and penalties written out afresh; only the random
// numbers are the shared ones. OP_ADVANCE has nothing but shared rules, so its reference is those
// rules run by one thread, which shows that a device's team of threads does the same.
#include <stdlib.h>
#include <string.h>

#include "kernels/search_advance.h"
#include "kernels/search_select.h"
#include "test/support/ops_reference.h"

typedef struct {
  double logit;
  int token;
} Ranked;

static int by_rank(const void *left, const void *right) {
  const Ranked *a = left, *b = right;
  return a->logit != b->logit ? (a->logit < b->logit ? 1 : -1) : a->token - b->token;
}

static void ban_ids(double *logits, const int32_t *ids, int count) {
  for (int i = 0; i < count; i++) logits[ids[i]] = -INFINITY;
}

// Bans the last of `count` ids if the history ends with the others.
static void ban_ending(double *logits, const int32_t *history, int length, const int32_t *ids,
                       int count) {
  if (count <= length &&
      memcmp(ids, history + length - (count - 1), (count - 1) * sizeof *ids) == 0)
    logits[ids[count - 1]] = -INFINITY;
}

static void edit(const Search *s, const Slot *slot, const int32_t *history, const double *raw,
                 double lse, double *logits) {
  double zero = s->beams > 1 ? lse : 0, penalty = s->repetition_penalty;
  for (int i = 0; penalty != 1 && i < slot->length; i++) {
    double value = raw[history[i]] - zero;
    logits[history[i]] = zero + (value < 0 ? value * penalty : value / penalty);
  }
  for (int i = 0; s->no_repeat_ngram && i + s->no_repeat_ngram <= slot->length; i++)
    ban_ending(logits, history, slot->length, history + i, s->no_repeat_ngram);
  for (int i = 0; i < s->banned_count; i++)
    ban_ending(logits, history, slot->length, s->banned + s->banned_starts[i],
               s->banned_starts[i + 1] - s->banned_starts[i]);
  ban_ids(logits, s->suppressed, s->suppressed_count);
  if (slot->length < slot->min_length) ban_ids(logits, s->end_ids, s->end_count);
  int first_free = slot->prompt_length == 1 && slot->forced_first_id >= 0 ? 2 : slot->prompt_length;
  if (slot->length == first_free) ban_ids(logits, s->first_suppressed, s->first_suppressed_count);
}

// Sets the forced tokens to 0 and all others to minus infinity, if there are any.
static bool force(const Search *s, const Slot *slot, double *logits) {
  bool last = s->forced_last_count && slot->length == slot->max_length - 1;
  if (!last && (slot->forced_first_id < 0 || slot->length != 1)) return false;
  for (int i = 0; i < s->vocabulary; i++) logits[i] = -INFINITY;
  for (int i = 0; last && i < s->forced_last_count; i++) logits[s->forced_last_ids[i]] = 0;
  if (!last) logits[slot->forced_first_id] = 0;
  return true;
}

static Ranked sample(const Search *s, const Slot *slot, const Ranked *ranked) {
  int count = s->top_k && s->top_k < s->vocabulary ? s->top_k : s->vocabulary;
  while (count < s->vocabulary && ranked[count].logit == ranked[count - 1].logit) count++;
  double total = 0, betters = 0, best = -INFINITY;
  for (int i = 0; i < count; i++)
    total += exp((ranked[i].logit - ranked[0].logit) / s->temperature);
  Ranked drawn = ranked[0];
  for (int i = 0; i < count && (i == 0 || s->top_p >= 1 || betters < s->top_p); i++) {
    betters += exp((ranked[i].logit - ranked[0].logit) / s->temperature) / total;
    double noisy =
        ranked[i].logit / s->temperature + select_noise(select_noise_key(slot), ranked[i].token);
    if (noisy > best) best = noisy, drawn = ranked[i];
  }
  return drawn;
}

static void offer(Rig *rig, Candidate *to, Ranked pick, double base, double logprob) {
  bool none = pick.logit == -INFINITY;
  *to = none ? (Candidate){NO_TOKEN, -INFINITY, 0}
             : (Candidate){pick.token, (float)(pick.logit - base), (float)logprob};
  rig_mark(rig, to, sizeof *to, BYTE_WRITTEN);
  if (none || rig->rough_logits) rig_mark(rig, &to->logprob, sizeof to->logprob, BYTE_FREE);
  if (rig->rough_logits) rig_mark(rig, &to->token, sizeof to->token, BYTE_FREE);
}

static void select_row(Rig *rig, const Search *s, int64_t row, const double *raw, double *logits) {
  const Slot *slot = &s->slots[row / s->beams];
  Candidate *candidates = s->candidates + row * s->keep;
  for (int i = 0; i < s->vocabulary; i++) {
    if (isfinite(raw[i])) continue;
    candidates->token = NOT_FINITE;
    rig_mark(rig, candidates, s->keep * sizeof *candidates, BYTE_FREE);
    rig_mark(rig, &candidates->token, sizeof candidates->token, BYTE_WRITTEN);
    return;
  }
  double lse = reference_log_sum_exp(raw, s->vocabulary);
  bool forced = force(s, slot, logits);
  if (!forced) edit(s, slot, s->history + row * s->capacity, raw, lse, logits);
  double base = s->renormalize ? reference_log_sum_exp(logits, s->vocabulary) : forced ? 0 : lse;
  Ranked *ranked = must_allocate(s->vocabulary, sizeof *ranked);
  for (int i = 0; i < s->vocabulary; i++) ranked[i] = (Ranked){logits[i], i};
  qsort(ranked, s->vocabulary, sizeof *ranked, by_rank);
  if (s->sample && !forced) ranked[0] = sample(s, slot, ranked);
  for (int rank = 0; rank < s->keep; rank++) {
    Ranked pick = rank < s->vocabulary ? ranked[rank] : (Ranked){-INFINITY, 0};
    offer(rig, candidates + rank, pick, base, raw[pick.token] - lse);
  }
  free(ranked);
}

void reference_select(Rig *rig, const SearchOp *op) {
  const Search *s = op->search;
#pragma omp parallel for schedule(dynamic)
  for (int r = 0; r < rig->extent.rows; r++) {
    int64_t row = state_row(op->map, r);
    rig_mark(rig, rows_from(op->logits, r, 0).data, op->logits.stride * sizeof(float), BYTE_FREE);
    if (row < 0 || s->lengths[row] == 0) continue;
    if (s->saved_logits)
      rig_mark(rig, s->saved_logits + row * s->capacity, s->capacity * sizeof(float), BYTE_FREE);
    double *raw = reference_read(op->logits, r, s->vocabulary);
    double *logits = reference_read(op->logits, r, s->vocabulary);
    select_row(rig, s, row, raw, logits);
    free(raw);
    free(logits);
  }
}

void reference_advance(Rig *rig, const SearchOp *op) {
  char *before = must_allocate(rig->used, 1);
  memcpy(before, rig->arena, rig->used);
  Advance *advance = must_allocate(1, sizeof *advance);
  for (int request = 0; request < rig->extent.sequences; request++) {
    int slot = op->map.slots[request];
    if (slot < 0) continue;
    advance_load(op->search, slot, advance, (Team){0, 1});
    advance_request(op->search, slot, advance, (Team){0, 1});
  }
  for (size_t at = 0; at < rig->used; at += 4)
    if (memcmp(before + at, rig->arena + at, 4) != 0)
      rig_mark(rig, rig->arena + at, 4, BYTE_WRITTEN);
  free(advance);
  free(before);
}
