#include "kernels/cpu/select.h"

#include <stdlib.h>

#include "kernels/search_advance.h"
#include "kernels/search_select.h"

static const Team ALONE = {0, 1};

typedef struct {
  float logit;
  int32_t token;
} Entry;

typedef struct {
  const Kernels *kernels;
  const float *logits;
  int count;
  Entry *entries;  // scratch
} Sweep;

static bool worse(Entry a, Entry b) {
  return a.logit < b.logit || (a.logit == b.logit && a.token > b.token);
}

static int best_first(const void *a, const void *b) {
  return worse(*(const Entry *)a, *(const Entry *)b) - worse(*(const Entry *)b, *(const Entry *)a);
}

// The heap has its worst entry on top; this puts `entry` in that one's stead.
static void replace_worst(Entry *heap, int size, Entry entry) {
  int at = 0;
  for (int child = 1; child < size; at = child, child = 2 * at + 1) {
    if (child + 1 < size && worse(heap[child + 1], heap[child])) child++;
    if (!worse(heap[child], entry)) break;
    heap[at] = heap[child];
  }
  heap[at] = entry;
}

static int next_above(const Sweep *sweep, int first, float bar) {
  return sweep->kernels->find_above(sweep->logits, first, sweep->count, bar);
}

// Leaves the best `size` logits in the entries, in order. Few logits beat the worst one kept so
// far, so nearly all are passed over by the vector comparison.
static void find_best(const Sweep *sweep, int size) {
  Entry *heap = sweep->entries;
  for (int i = 0; i < size; i++) heap[i] = (Entry){-INFINITY, NO_TOKEN};
  for (int token = 0; (token = next_above(sweep, token, heap[0].logit)) < sweep->count; token++)
    replace_worst(heap, size, (Entry){sweep->logits[token], token});
  while (--size > 0) {
    Entry worst = heap[0];
    replace_worst(heap, size, heap[size]);
    heap[size] = worst;
  }
}

// Leaves the logits above `bar` in the entries, and returns how many there are.
static int gather_above(const Sweep *sweep, float bar) {
  int count = 0;
  for (int token = 0; (token = next_above(sweep, token, bar)) < sweep->count; token++)
    sweep->entries[count++] = (Entry){sweep->logits[token], token};
  return count;
}

static float just_below(float value) { return nextafterf(value, -INFINITY); }

static double mass_of(const Entry *entries, int count, float best, float temperature) {
  double mass = 0;
  for (int i = 0; i < count; i++) mass += expf((entries[i].logit - best) / temperature);
  return mass;
}

// Raises `bar`, above which tokens may be drawn, to keep just the nucleus.
static float nucleus_bar(const Sweep *sweep, const Rules *r, float best, float bar) {
  double wanted = r->top_p;
  if (bar > -INFINITY)
    wanted *= mass_of(sweep->entries, gather_above(sweep, bar), best, r->temperature);
  else
    wanted *= sweep->kernels->sum_exp(sweep->logits, sweep->count, best, 1 / r->temperature);
  // Only the head of the vocabulary needs sorting: look further down until it has enough mass.
  int count = 0;
  for (int depth = 4; depth <= 32; depth += 4) {
    count = gather_above(sweep, fmaxf(bar, just_below(best - (float)depth * r->temperature)));
    if (mass_of(sweep->entries, count, best, r->temperature) >= wanted) break;
  }
  qsort(sweep->entries, (size_t)count, sizeof(Entry), best_first);
  int kept = 0;
  for (double mass = 0; kept < count && (kept == 0 || mass < wanted); kept++)
    mass += mass_of(sweep->entries + kept, 1, best, r->temperature);
  return just_below(sweep->entries[kept - 1].logit);
}

// Leaves the typical tokens among those above `bar` in the entries, and returns how many there are.
// A token's -log p is its drop under the best plus a constant, and the entropy the mean of that.
static int gather_typical(const Sweep *sweep, const Rules *r, float best, float bar) {
  Entry *entries = sweep->entries;
  int count = gather_above(sweep, fmaxf(bar, just_below(best - 32 * r->temperature)));
  double total = mass_of(entries, count, best, r->temperature), mean = 0;
  for (int i = 0; i < count; i++)
    mean += mass_of(entries + i, 1, best, r->temperature) * entries[i].logit / total;
  for (int i = 0; i < count; i++) entries[i].logit = -(float)fabs(entries[i].logit - mean);
  qsort(entries, (size_t)count, sizeof(Entry), best_first);
  int kept = 0;
  float last = 0;
  for (double mass = 0; kept < count; kept++) {
    if (kept > 0 && mass >= r->typical_p * total && entries[kept].logit < last) break;
    last = entries[kept].logit;
    entries[kept].logit = sweep->logits[entries[kept].token];
    mass += mass_of(entries + kept, 1, best, r->temperature);
  }
  return kept;
}

static Entry draw(const Sweep *sweep, const Rules *r, uint64_t key) {
  bool limited = r->top_k > 0 && r->top_k < sweep->count;
  find_best(sweep, limited ? r->top_k : 1);
  Entry drawn = sweep->entries[0];
  if (drawn.token == NO_TOKEN) return drawn;
  float bar = limited ? just_below(sweep->entries[r->top_k - 1].logit) : -INFINITY;
  if (r->top_p < 1) bar = nucleus_bar(sweep, r, drawn.logit, bar);
  bar = fmaxf(bar, just_below(drawn.logit - r->deepest * r->temperature));
  // The noise spans less than 20, so a token further than that below the best cannot win.
  int count = r->typical_p < 1
                  ? gather_typical(sweep, r, drawn.logit, bar)
                  : gather_above(sweep, fmaxf(bar, just_below(drawn.logit - 20 * r->temperature)));
  float best = -INFINITY;
  for (const Entry *entry = sweep->entries; entry < sweep->entries + count; entry++) {
    float noisy = entry->logit / r->temperature + select_noise(key, entry->token);
    if (!(noisy > best)) continue;
    best = noisy;
    drawn = *entry;
  }
  return drawn;
}

static float log_sum_exp(const Sweep *sweep, float best) {
  return best + logf(sweep->kernels->sum_exp(sweep->logits, sweep->count, best, 1));
}

static void apply_mask(const Search *s, int step_row, float *logits) {
  const uint32_t *mask = s->masks + (int64_t)step_row * mask_words(s);
  for (int first = 0; first < s->vocabulary; first += 32)
    for (uint32_t banned = ~*mask++; banned; banned &= banned - 1)
      if (first + __builtin_ctz(banned) < s->vocabulary)
        logits[first + __builtin_ctz(banned)] = -INFINITY;
}

static void select_row(const Work *work, const Search *s, int row, int step_row, float *logits) {
  Slot state;
  slot_load_row(s, row, &state, ALONE);
  const Slot *slot = &state;
  const Rules *r = &slot->rules;
  Sweep sweep = {work->kernels, logits, s->vocabulary, work->scratch};
  float best = work->kernels->finite_max(logits, s->vocabulary);
  if (isnan(best)) {
    select_not_finite(s, row);
    return;
  }
  float lse = log_sum_exp(&sweep, best), base = lse;
  if (r->top_count) find_best(&sweep, r->top_count);
  for (int rank = 0; rank < r->top_count; rank++)
    select_top(s, slot, row, rank, sweep.entries[rank].token, sweep.entries[rank].logit, lse);
  if (select_forced(s, slot, row, logits, lse, ALONE)) return;
  select_edit(s, slot, row, slot_list(s, row / s->beams), logits, lse, NULL, ALONE);
  if (r->guided) apply_mask(s, step_row, logits);
  if (!r->sample || r->renormalize) find_best(&sweep, r->keep);
  if (r->renormalize && sweep.entries[0].token != NO_TOKEN)
    base = log_sum_exp(&sweep, sweep.entries[0].logit);
  if (r->sample) sweep.entries[0] = draw(&sweep, r, select_noise_key(slot, row_beam(s, row)));
  for (int rank = 0; rank < r->keep; rank++)
    select_offer(s, slot, row, rank, sweep.entries[rank].token, sweep.entries[rank].logit, lse,
                 base);
}

void select_rows(Work *work, int first, int end) {
  const SearchOp *op = &work->op->search;
  for (int r = first; r < end; r++) {
    int row = state_row(op->map, r);
    if (row >= 0 && op->search->lengths[row] > 0)
      select_row(work, op->search, row, r, row_at(op->logits, r));
  }
}

void advance_requests(Work *work, int first, int end) {
  const SearchOp *op = &work->op->search;
  for (int request = first; request < end; request++) {
    int slot = op->map.slots[request];
    if (slot < 0) continue;
    advance_load(op->search, slot, work->scratch, ALONE);
    advance_request(op->search, slot, work->scratch, ALONE);
  }
}

size_t select_scratch(const Search *s) {
  return ((s->samples ? s->vocabulary : s->keep) + s->top_capacity) * sizeof(Entry);
}

size_t advance_scratch(void) { return sizeof(Advance); }
