// The rules of OP_ADVANCE: one request's candidates become its next beams, or its result.
// A team calls advance_load, then advance_request, for each slot that is not -1.
//
// transformers' rule moves ended hypotheses to a pool, so the beam never shrinks. Under LightSeq's
// they keep their place in the beam; with one beam that is also greedy search and sampling.
#pragma once

#include "kernels/search.h"

enum { ADVANCE_BUFFER = 1024, FEW_OFFERS = 128 };

// A beam's continuation. `token` is NO_TOKEN where an ended beam offers itself.
typedef struct {
  Beam beam;
  int32_t parent, token;
} Pick;

// What a team shares: on a GPU, in shared memory.
typedef struct {
  Slot slot;
  int outcome;  // 0 while the search goes on
  float divisor, limit_divisor;
  Beam live[MAX_BEAMS], pool[MAX_BEAMS];
  int32_t new_cell[MAX_BEAMS];
  int32_t chosen[MAX_BEAMS];  // for each next beam its pick, or -1
  int32_t pooled[MAX_BEAMS];  // for each row of pool_ids the pick that has just taken it, or -1
  Pick picks[MAX_CANDIDATES];
  float keys[FEW_OFFERS];             // of every offer, if they are few
  int32_t buffer[2][ADVANCE_BUFFER];  // [beam][position]: a span of the tokens and the cells
} Advance;

SEARCH_RULE bool uses_pool(const Search *s) { return s->beams > 1 && s->rule == BEAM_TRANSFORMERS; }

// Where beams may differ. The first step also hands the prompt to every beam, even those that do
// not exist yet; after it, all share the prompt.
SEARCH_RULE int first_unshared(const Slot *slot) {
  return slot->length == slot->prompt_length ? 0 : slot->prompt_length;
}

SEARCH_RULE int span_length(const Search *s, const Slot *slot, int first) {
  return slot->length - first < ADVANCE_BUFFER / s->beams ? slot->length - first
                                                          : ADVANCE_BUFFER / s->beams;
}

SEARCH_RULE void buffer_span(const Search *s, int index, int first, int count, Advance *a,
                             Team team) {
  for (int i = team.lane; i < count * s->beams; i += team.lanes) {
    int64_t from = ((int64_t)index * s->beams + i / count) * s->capacity + first + i % count;
    a->buffer[0][i] = s->history[from];
    a->buffer[1][i] = s->cells[from];
  }
}

// Reads only what earlier steps wrote, so a GPU can do it while this step is still computing.
SEARCH_RULE void advance_load(const Search *s, int index, Advance *a, Team team) {
  Slot slot = s->slots[index];
  int count = slot.length + 1 - slot.prompt_length;
  if (team.lane == 0) {
    a->slot = slot;
    a->outcome = 0;
    a->divisor = slot.length ? s->length_divisors[count] : 1;
    a->limit_divisor = s->length_divisors[slot.max_length - slot.prompt_length];
  }
  for (int b = team.lane; slot.length && b < s->beams; b += team.lanes) {
    a->live[b] = s->live[index * s->beams + b];
    a->pool[b] = s->pool[index * s->beams + b];
    a->chosen[b] = a->pooled[b] = -1;
    int cell = slot.first_cell + count * s->beams + b;
    int64_t page = (int64_t)index * s->page_capacity + cell / PAGE_CELLS;
    a->new_cell[b] = s->pages[page] * PAGE_CELLS + cell % PAGE_CELLS;
  }
  for (int i = team.lane; i < s->keep; i += team.lanes) a->picks[i].parent = -1;
  int first = first_unshared(&slot);
  if (s->beams > 1) buffer_span(s, index, first, span_length(s, &slot, first), a, team);
  SEARCH_SYNC();
}

// What beam b's offer of this rank is ordered by. It never rises with the rank.
SEARCH_RULE float offer_key(const Search *s, const Advance *a, const Candidate *candidates, int b,
                            int rank) {
  const Beam *beam = &a->live[b];
  if (beam->count < 0 || (beam->finish && rank > 0)) return -INFINITY;
  float key = beam->score;
  if (!beam->finish) {
    key = beam->sum + candidates[b * s->keep + rank].value;
    if (!uses_pool(s)) key /= a->divisor;
  }
  return key - s->diversity_penalty * (float)(rank + 1);
}

// The place of an offer among all of them. Ties go to the earlier beam.
SEARCH_RULE int offer_place(const Search *s, const Advance *a, const Candidate *candidates, int b,
                            int rank, float key) {
  if (s->rule == BEAM_LIGHTSEQ_GREEDY && a->slot.length > a->slot.prompt_length)
    return rank == 0 ? b : s->keep;
  int place = rank;
  for (int other = 0; other < s->beams && place < s->keep; other++) {
    int low = 0, high = other == b ? 0 : s->keep - place;
    while (low < high) {
      int middle = (low + high) / 2;
      float rival = offer_key(s, a, candidates, other, middle);
      if (rival > key || (rival == key && other < b))
        low = middle + 1;
      else
        high = middle;
    }
    place += low;
  }
  return place;
}

// Whether the generated text, with `token` after it, holds `stop` ending `end` bytes into `token`.
SEARCH_RULE bool stop_ends_at(const Search *s, const int32_t *generated, int count, int32_t token,
                              int end, int stop) {
  int at = s->text_starts[token] + end;
  for (int i = s->stop_starts[stop + 1]; i > s->stop_starts[stop]; i--) {
    while (at == s->text_starts[token]) {
      if (count == 0) return false;
      token = generated[--count];
      if (token >= s->text_count) return false;
      at = s->text_starts[token + 1];
    }
    if (s->texts[--at] != s->stops[i - 1]) return false;
  }
  return true;
}

SEARCH_RULE Finish token_finish(const Search *s, const Slot *slot, int row, int32_t token) {
  for (int i = 0; i < s->end_count; i++)
    if (token == s->end_ids[i]) return FINISH_EOS;
  const int32_t *generated = s->history + (int64_t)row * s->capacity + slot->prompt_length;
  for (int stop = 0; stop < s->stop_count && token < s->text_count; stop++)
    for (int end = s->text_starts[token + 1] - s->text_starts[token]; end > 0; end--)
      if (stop_ends_at(s, generated, slot->length - slot->prompt_length, token, end, stop))
        return FINISH_STOP;
  return slot->length + 1 >= slot->max_length ? FINISH_LENGTH : FINISH_NONE;
}

SEARCH_RULE Pick make_pick(const Search *s, const Advance *a, int index, int b,
                           const Candidate *candidate) {
  Pick pick = {a->live[b], b, NO_TOKEN};
  if (pick.beam.finish) return pick;
  pick.token = candidate->token;
  pick.beam.sum += candidate->value;
  pick.beam.logprob += candidate->logprob;
  pick.beam.score = s->beams > 1 ? pick.beam.sum / a->divisor : pick.beam.logprob;
  pick.beam.count++;
  pick.beam.finish = token_finish(s, &a->slot, index * s->beams + b, pick.token);
  return pick;
}

// Merges the beams' sorted offers into the best `keep` picks.
SEARCH_RULE void advance_pick(const Search *s, int index, Advance *a, Team team) {
  const Candidate *candidates = s->candidates + (int64_t)index * s->beams * s->keep;
  int count = s->beams * s->keep;
  // With few offers, comparing each with all the others is quicker than searching the lists.
  bool few = team.lanes >= count && count <= FEW_OFFERS && s->rule != BEAM_LIGHTSEQ_GREEDY;
  for (int i = team.lane; i < (few ? team.lanes : count); i += team.lanes) {
    int own = i < count ? i : 0, b = own / s->keep, rank = own % s->keep;
    Candidate candidate = candidates[own];
    bool swept = a->live[b].count >= 0 && !a->live[b].finish;
    if (swept && i == b * s->keep && candidate.token == NOT_FINITE) a->outcome = OUTCOME_NOT_FINITE;
    float key = i < count ? offer_key(s, a, candidates, b, rank) : -INFINITY;
    int place = 0;
    if (few) {
      if (i < FEW_OFFERS) a->keys[i] = key;
      SEARCH_SYNC();
      for (int other = 0; other < count; other++)
        place += a->keys[other] > key || (a->keys[other] == key && other < i);
    } else {
      place = offer_place(s, a, candidates, b, rank, key);
    }
    // A row with bad logits leaves stale offers, and the outcome above makes all picks moot.
    if (key > -INFINITY && place < s->keep && (!swept || candidate.token >= 0))
      a->picks[place] = make_pick(s, a, index, b, &candidate);
  }
  SEARCH_SYNC();
}

SEARCH_RULE void pool_offer(const Search *s, Advance *a, int pick) {
  Beam entry = a->picks[pick].beam;
  int at = a->slot.pool_count;
  if (at < s->beams) {
    entry.place = a->slot.pool_count++;
  } else {
    if (!(entry.score > a->pool[--at].score)) return;
    entry.place = a->pool[at].place;
  }
  for (; at > 0 && a->pool[at - 1].score < entry.score; at--) a->pool[at] = a->pool[at - 1];
  a->pool[at] = entry;
  a->pooled[entry.place] = pick;
}

SEARCH_RULE void choose_with_pool(const Search *s, Advance *a) {
  int count = 0;
  float best = -INFINITY;
  for (int i = 0; i < s->keep && a->picks[i].parent >= 0 && count < s->beams; i++) {
    if (!a->picks[i].beam.finish) {
      a->chosen[count++] = i;
      best = fmaxf(best, a->picks[i].beam.sum);
    } else if (i < s->beams) {
      pool_offer(s, a, i);
    }
  }
  bool to_limit = s->early_stopping == EARLY_STOPPING_NEVER && s->longer_is_better;
  float hope = best / (to_limit ? a->limit_divisor : a->divisor);
  bool settled = a->slot.pool_count == s->beams && (s->early_stopping == EARLY_STOPPING_TRUE ||
                                                    !(hope > a->pool[s->beams - 1].score));
  if (count == 0 || settled)
    a->outcome = a->slot.pool_count ? a->slot.pool_count : OUTCOME_ALL_BANNED;
}

SEARCH_RULE void choose_in_place(const Search *s, Advance *a) {
  int count = 0;
  bool going = false;
  for (int i = 0; i < s->beams; i++) {
    if (a->picks[i].parent < 0) continue;
    going |= !a->picks[i].beam.finish;
    a->chosen[count++] = i;
  }
  if (!going) a->outcome = count ? count : OUTCOME_ALL_BANNED;
}

// Writes a pick's generated tokens to `to`.
SEARCH_RULE void copy_pick(const Search *s, const Advance *a, int index, const Pick *pick,
                           int32_t *to, Team team) {
  int64_t row = (int64_t)index * s->beams + pick->parent;
  const int32_t *from = s->history + row * s->capacity + a->slot.prompt_length;
  int last = pick->token == NO_TOKEN ? -1 : pick->beam.count - 1;
  for (int i = team.lane; i < pick->beam.count; i += team.lanes)
    to[i] = i == last ? pick->token : from[i];
}

SEARCH_RULE int32_t *pool_row(const Search *s, int index, int place) {
  return s->pool_ids + ((int64_t)index * s->beams + place) * s->capacity;
}

SEARCH_RULE void advance_end(const Search *s, int index, const Advance *a, Team team) {
  int count = a->outcome < s->n_best ? a->outcome : s->n_best;
  SEARCH_SYNC();  // the pool's new rows
  for (int n = 0; n < count; n++) {
    int64_t result = (int64_t)index * s->n_best + n;
    int32_t *to = s->result_ids + result * s->capacity;
    const Beam *beam = uses_pool(s) ? &a->pool[n] : &a->picks[a->chosen[n]].beam;
    if (uses_pool(s))
      for (int i = team.lane; i < beam->count; i += team.lanes)
        to[i] = pool_row(s, index, beam->place)[i];
    else
      copy_pick(s, a, index, &a->picks[a->chosen[n]], to, team);
    if (team.lane == 0) s->results[result] = *beam;
  }
  for (int b = team.lane; b < s->beams; b += team.lanes) s->lengths[index * s->beams + b] = 0;
  if (team.lane == 0) {
    Outcome outcome = {a->slot.length + 1 - a->slot.prompt_length, count};
    s->outcomes[index] = outcome;
    s->slots[index].length = 0;
  }
}

// Gives each beam its parent's tokens and cells, in place. The first span is already buffered.
SEARCH_RULE void advance_reorder(const Search *s, int index, Advance *a, Team team) {
  for (int first = first_unshared(&a->slot), count; first < a->slot.length; first += count) {
    count = span_length(s, &a->slot, first);
    SEARCH_SYNC();
    if (first > first_unshared(&a->slot)) {
      buffer_span(s, index, first, count, a, team);
      SEARCH_SYNC();
    }
    for (int i = team.lane; i < count * s->beams; i += team.lanes) {
      int b = i / count, offset = i % count, pick = a->chosen[b];
      int from = (pick < 0 ? 0 : a->picks[pick].parent) * count + offset;
      int64_t to = ((int64_t)index * s->beams + b) * s->capacity + first + offset;
      s->history[to] = a->buffer[0][from];
      s->cells[to] = a->buffer[1][from];
    }
  }
}

SEARCH_RULE void advance_continue(const Search *s, int index, Advance *a, Team team) {
  int length = a->slot.length;
  if (s->beams > 1) advance_reorder(s, index, a, team);
  for (int b = team.lane; b < s->beams; b += team.lanes) {
    int64_t row = (int64_t)index * s->beams + b;
    Pick pick = {{0, 0, 0, -1, FINISH_NONE, 0}, 0, NO_TOKEN};
    if (a->chosen[b] >= 0) pick = a->picks[a->chosen[b]];
    s->live[row] = pick.beam;
    s->pool[row] = a->pool[b];
    s->lengths[row] = pick.token == NO_TOKEN || pick.beam.finish ? 0 : length + 1;
    s->tokens[row] = s->history[row * s->capacity + length] = pick.token;
    s->cells[row * s->capacity + length] = a->new_cell[b];
    if (s->streaming) s->result_ids[row * s->capacity + pick.beam.count - 1] = pick.token;
  }
  if (team.lane == 0) {
    s->slots[index].length = length + 1;
    s->slots[index].pool_count = a->slot.pool_count;
  }
}

SEARCH_RULE void advance_request(const Search *s, int index, Advance *a, Team team) {
  if (a->slot.length == 0) return;
  advance_pick(s, index, a, team);
  bool failed = a->outcome != 0;
  SEARCH_SYNC();
  if (team.lane == 0 && !failed) {
    if (uses_pool(s))
      choose_with_pool(s, a);
    else
      choose_in_place(s, a);
  }
  SEARCH_SYNC();
  for (int place = 0; a->slot.pool_count > 0 && place < s->beams; place++)
    if (a->pooled[place] >= 0)
      copy_pick(s, a, index, &a->picks[a->pooled[place]], pool_row(s, index, place), team);
  if (a->outcome)
    advance_end(s, index, a, team);
  else
    advance_continue(s, index, a, team);
}
