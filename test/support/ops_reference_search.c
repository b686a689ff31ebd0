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

// Whether the history ends with all but the last of `count` ids.
static bool ends_with(const int32_t *history, int length, const int32_t *ids, int count) {
  return count <= length &&
         memcmp(ids, history + length - (count - 1), (count - 1) * sizeof *ids) == 0;
}

static void reweigh(const Search *s, const Slot *slot, const int32_t *list, const int32_t *history,
                    double lse, double *logits) {
  const Rules *r = &slot->rules;
  for (const int32_t *at = list + r->biased.first; at < list + r->biased.first + r->biased.count;
       at++) {
    float bias;
    memcpy(&bias, list + at[1] - 1, sizeof bias);
    if (ends_with(history, slot->length, list + at[0], at[1] - at[0] - 1))
      logits[list[at[1] - 2]] += bias;
  }
  double zero = s->beam_search ? lse : 0, penalty = r->repetition_penalty;
  for (int token = 0; token < s->vocabulary; token++) {
    int seen = 0, written = 0;
    for (int i = 0; i < slot->length; i++) {
      seen += history[i] == token;
      written += history[i] == token && i >= slot->prompt_length;
    }
    double value = logits[token] - zero;
    if (seen) logits[token] = zero + (value < 0 ? value * penalty : value / penalty);
    if (written) logits[token] -= r->presence_penalty + (double)written * r->frequency_penalty;
  }
}

static void ban(const Slot *slot, const int32_t *list, const int32_t *history, double *logits) {
  const Rules *r = &slot->rules;
  for (int i = 0, n = r->no_repeat_ngram; n && i + n <= slot->length; i++)
    if (ends_with(history, slot->length, history + i, n)) logits[history[i + n - 1]] = -INFINITY;
  for (const int32_t *at = list + r->banned.first; at < list + r->banned.first + r->banned.count;
       at++)
    if (ends_with(history, slot->length, list + at[0], at[1] - at[0]))
      logits[list[at[1] - 1]] = -INFINITY;
  ban_ids(logits, list + r->suppressed.first, r->suppressed.count);
  if (slot->length < r->min_length) ban_ids(logits, r->end_ids, r->end_count);
  int first_free = slot->prompt_length == 1 && r->forced_first_id >= 0 ? 2 : slot->prompt_length;
  if (slot->length == first_free + r->speech.opening_count)
    ban_ids(logits, list + r->first_suppressed.first, r->first_suppressed.count);
}

static void ban_range(double *logits, int first, int end) {
  for (int i = first; i < end; i++) logits[i] = -INFINITY;
}

static void ban_for_times(const Search *s, const Slot *slot, const int32_t *history,
                          double *logits) {
  const SpeechRules *r = &slot->rules.speech;
  int zero = r->first_time, count = slot->length - slot->prompt_length - r->opening_count;
  const int32_t *written = history + slot->length - count;
  bool last = count > 0 && written[count - 1] >= zero,
       before = count < 2 || written[count - 2] >= zero;
  logits[zero - 1] = -INFINITY;
  if (last && before) ban_range(logits, zero, s->vocabulary);
  if (last && !before) ban_range(logits, 0, slot->rules.end_ids[0]);
  int latest = 0;
  for (int i = 0; i < count; i++) latest = written[i] >= zero ? written[i] : latest;
  if (latest) ban_range(logits, zero, last && !before ? latest : latest + 1);
  if (!count)
    ban_range(logits, 0, zero), ban_range(logits, zero + r->latest_start + 1, s->vocabulary);
  double times = 0, text = 0;
  for (int i = 0; i < s->vocabulary; i++)
    *(i < zero ? &text : &times) = i < zero ? fmax(text, exp(logits[i])) : times + exp(logits[i]);
  if (times > text) ban_range(logits, 0, zero);
}

// The token of a speech model's opening, or -1.
static int32_t opening_token(const Slot *slot, const double *logits) {
  const SpeechRules *r = &slot->rules.speech;
  int step = slot->length - slot->prompt_length, best = r->first_language;
  if (step >= r->opening_count) return -1;
  for (int i = r->first_language; i < r->first_language + r->language_count; i++)
    best = logits[i] > logits[best] ? i : best;
  return r->opening[step] == LIKELIEST_LANGUAGE ? best : r->opening[step];
}

// Sets the forced tokens to 0 and all others to minus infinity, if there are any.
static bool force(const Search *s, const Slot *slot, const int32_t *history, double *logits) {
  const Rules *r = &slot->rules;
  const int32_t *ids = &r->forced_first_id;
  int count = r->forced_first_id >= 0 && slot->length == 1;
  int32_t opening = opening_token(slot, logits);
  if (opening >= 0) ids = &opening, count = 1;
  if (r->forced_last_count && slot->length == r->max_length - 1)
    ids = r->forced_last_ids, count = r->forced_last_count;
  if (slot->length < slot->known_length) ids = history + slot->length, count = 1;
  for (int i = 0; count && i < s->vocabulary; i++) logits[i] = -INFINITY;
  for (int i = 0; i < count; i++) logits[ids[i]] = 0;
  return count > 0;
}

// A new list of the first `count` tokens' log-probabilities among themselves.
static double *logprobs_of(const Ranked *ranked, int count, double temperature) {
  double *logprobs = must_allocate(count, sizeof *logprobs);
  for (int i = 0; i < count; i++) logprobs[i] = ranked[i].logit / temperature;
  double lse = reference_log_sum_exp(logprobs, count);
  for (int i = 0; i < count; i++) logprobs[i] -= lse;
  return logprobs;
}

static int count_nucleus(const Rules *r, const Ranked *ranked, int count) {
  double *logprobs = logprobs_of(ranked, count, r->temperature), betters = 0;
  int kept = 0;
  while (kept < count && (kept == 0 || betters < r->top_p)) betters += exp(logprobs[kept++]);
  free(logprobs);
  return kept;
}

// Gives the others a logit of minus infinity.
static void keep_typical(const Rules *r, Ranked *ranked, int count) {
  double *logprobs = logprobs_of(ranked, count, r->temperature), entropy = 0, betters = 0;
  for (int i = 0; i < count; i++) entropy -= exp(logprobs[i]) * logprobs[i];
  Ranked *order = must_allocate(count, sizeof *order);
  for (int i = 0; i < count; i++) order[i] = (Ranked){-fabs(-logprobs[i] - entropy), i};
  qsort(order, count, sizeof *order, by_rank);
  for (int i = 0; i < count; i++) {
    if (betters >= r->typical_p) ranked[order[i].token].logit = -INFINITY;
    betters += exp(logprobs[order[i].token]);
  }
  free(order);
  free(logprobs);
}

static Ranked sample(const Search *s, const Rules *r, uint64_t key, Ranked *ranked) {
  Ranked drawn = ranked[0];
  if (drawn.logit == -INFINITY) return drawn;
  int count = r->top_k && r->top_k < s->vocabulary ? r->top_k : s->vocabulary;
  while (count < s->vocabulary && ranked[count].logit == ranked[count - 1].logit) count++;
  while (ranked[count - 1].logit == -INFINITY) count--;
  if (r->top_p < 1) count = count_nucleus(r, ranked, count);
  while ((ranked[0].logit - ranked[count - 1].logit) / r->temperature > r->deepest) count--;
  if (r->typical_p < 1) keep_typical(r, ranked, count);
  double best = -INFINITY;
  for (int i = 0; i < count; i++) {
    double noisy = ranked[i].logit / r->temperature + select_noise(key, ranked[i].token);
    if (noisy > best) best = noisy, drawn = ranked[i];
  }
  return drawn;
}

static Ranked *rank_all(const Search *s, const double *logits) {
  Ranked *ranked = must_allocate(s->vocabulary, sizeof *ranked);
  for (int i = 0; i < s->vocabulary; i++) ranked[i] = (Ranked){logits[i], i};
  qsort(ranked, s->vocabulary, sizeof *ranked, by_rank);
  return ranked;
}

static void list_top(Rig *rig, const Search *s, int64_t row, const double *raw, double lse) {
  const Slot *slot = &s->slots[row / s->beams];
  TopToken *top =
      s->tops + (row * s->capacity + slot->length - slot->prompt_length) * s->top_capacity;
  Ranked *ranked = rank_all(s, raw);
  for (int i = 0; i < slot->rules.top_count; i++)
    top[i] = i < s->vocabulary ? (TopToken){ranked[i].token, (float)(ranked[i].logit - lse)}
                               : (TopToken){NO_TOKEN, -INFINITY};
  rig_mark(rig, top, slot->rules.top_count * sizeof *top, BYTE_WRITTEN);
  free(ranked);
}

static void offer(Rig *rig, Candidate *to, Ranked pick, double base, double logprob) {
  bool none = pick.logit == -INFINITY;
  *to = none ? (Candidate){NO_TOKEN, -INFINITY, 0}
             : (Candidate){pick.token, (float)(pick.logit - base), (float)logprob};
  rig_mark(rig, to, sizeof *to, BYTE_WRITTEN);
  if (none || rig->rough_logits) rig_mark(rig, &to->logprob, sizeof to->logprob, BYTE_FREE);
  if (rig->rough_logits) rig_mark(rig, &to->token, sizeof to->token, BYTE_FREE);
}

static void select_row(Rig *rig, const Search *s, int step_row, int64_t row, const double *raw,
                       double *logits) {
  const Slot *slot = &s->slots[row / s->beams];
  const Rules *r = &slot->rules;
  Candidate *candidates = s->candidates + row * s->keep;
  for (int i = 0; i < s->vocabulary; i++) {
    if (isfinite(raw[i])) continue;
    candidates->token = NOT_FINITE;
    rig_mark(rig, candidates, s->keep * sizeof *candidates, BYTE_FREE);
    rig_mark(rig, &candidates->token, sizeof candidates->token, BYTE_WRITTEN);
    return;
  }
  double lse = reference_log_sum_exp(raw, s->vocabulary);
  const int32_t *history = s->history + row * s->capacity;
  const int32_t *list = s->lists + row / s->beams * s->list_capacity;
  if (r->top_count) list_top(rig, s, row, raw, lse);
  if (r->speech.silence_id && slot->length == slot->prompt_length && row % s->beams == 0) {
    s->silences[row / s->beams] = (float)exp(raw[r->speech.silence_id] - lse);
    rig_mark(rig, s->silences + row / s->beams, sizeof(float), BYTE_WRITTEN);
  }
  bool opens = opening_token(slot, raw) >= 0, forced = force(s, slot, history, logits);
  if (!forced && r->reweighs) reweigh(s, slot, list, history, lse, logits);
  if (!forced) ban(slot, list, history, logits);
  if (!forced && r->speech.first_time) ban_for_times(s, slot, history, logits);
  for (int i = 0; !forced && r->guided && i < s->vocabulary; i++)
    if (!(s->masks[step_row * ((s->vocabulary + 31) / 32) + i / 32] >> i % 32 & 1))
      logits[i] = -INFINITY;
  double base = r->renormalize ? reference_log_sum_exp(logits, s->vocabulary) : forced ? 0 : lse;
  Ranked *ranked = rank_all(s, logits);
  if (r->sample && !forced)
    ranked[0] = sample(s, r, select_noise_key(slot, (int)(row % s->beams)), ranked);
  for (int rank = 0; rank < r->keep; rank++) {
    Ranked pick = rank < s->vocabulary ? ranked[rank] : (Ranked){-INFINITY, 0};
    offer(rig, candidates + rank, pick, base, opens ? 0 : raw[pick.token] - lse);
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
      rig_mark(rig, s->saved_logits + row * SAVED_STRIDE(s), SAVED_STRIDE(s) * sizeof(float),
               BYTE_FREE);
    double *raw = reference_read(op->logits, r, s->vocabulary);
    double *logits = reference_read(op->logits, r, s->vocabulary);
    select_row(rig, s, r, row, raw, logits);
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
