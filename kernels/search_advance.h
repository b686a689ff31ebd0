// The rules of OP_ADVANCE: one request's candidates become its next beams, or its result.
// A team calls advance_load, then advance_request, for each slot that is not -1.
//
// transformers' rule moves ended hypotheses to a pool, so the beam never shrinks. Under LightSeq's
// they keep their place in the beam, as greedy sequences and samples keep their rows.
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
  int outcome;        // 0 while the search goes on
  float divisors[2];  // of this step, and of the length at which a beam is hoped to end
  Beam live[MAX_BEAMS], pool[MAX_BEAMS];
  int32_t new_cell[MAX_BEAMS];
  int32_t chosen[MAX_BEAMS];  // for each next beam its pick, or -1
  int32_t pooled[MAX_BEAMS];  // for each row of pool_ids the pick that has just taken it, or -1
  Pick picks[MAX_CANDIDATES];
  float keys[FEW_OFFERS];             // of every offer, if they are few
  int32_t buffer[2][ADVANCE_BUFFER];  // [beam][position]: a span of the tokens and the cells
} Advance;

SEARCH_RULE bool uses_pool(const Search *s, const Advance *a) {
  return s->beam_search && a->slot.rules.rule == BEAM_TRANSFORMERS;
}

// A beam's score is its sum over this.
SEARCH_RULE float length_divisor(const Rules *r, int tokens) {
  bool plain = r->rule == BEAM_TRANSFORMERS;
  if (plain && r->length_penalty == 1) return (float)tokens;
  double divisor = pow(plain ? tokens : (tokens + 5) / 6.0,
                       (double)(plain ? r->length_penalty : fmaxf(r->length_penalty, 0)));
  return (float)fmin(fmax(divisor, 1e-30), 1e30);
}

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

// Where the beam's next position goes.
SEARCH_RULE int32_t next_cell(const Search *s, int index, const Slot *slot, int b) {
  int cell = slot->first_cell + (slot->length + 1 - slot->prompt_length) * s->beams + b;
  return s->pages[(int64_t)index * s->page_capacity + cell / PAGE_CELLS] * PAGE_CELLS +
         cell % PAGE_CELLS;
}

// Reads only what earlier steps wrote, so a GPU can do it while this step is still computing.
SEARCH_RULE void advance_load(const Search *s, int index, Advance *a, Team team) {
  slot_load(s, index, &a->slot, team);
  const Slot *slot = &a->slot;
  const Rules *r = &slot->rules;
  int count = slot->length + 1 - slot->prompt_length;
  if (team.lane == 0) a->outcome = 0;
  for (int b = team.lane; slot->length && b < s->beams; b += team.lanes) {
    a->live[b] = s->live[index * s->beams + b];
    a->pool[b] = s->pool[index * s->beams + b];
    a->chosen[b] = a->pooled[b] = a->picks[b].parent = -1;
    a->new_cell[b] = next_cell(s, index, slot, b);
  }
  if (s->beam_search && slot->length) {
    FOR_TEAM (i, r->keep - s->beams, team) a->picks[s->beams + i].parent = -1;
    int first = first_unshared(slot);
    buffer_span(s, index, first, span_length(s, slot, first), a, team);
    // The last lanes have had the least to do.
    bool to_limit = r->early_stopping == EARLY_STOPPING_NEVER && r->length_penalty > 0;
    Team backward = {team.lanes - 1 - team.lane, team.lanes};
    FOR_TEAM (i, 2, backward) {
      int tokens =
          (i && to_limit ? r->max_length - slot->prompt_length : count) - r->speech.opening_count;
      a->divisors[i] = length_divisor(r, tokens > 1 ? tokens : 1);
    }
  }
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
    if (!uses_pool(s, a)) key /= a->divisors[0];
  }
  return key - a->slot.rules.diversity_penalty * (float)(rank + 1);
}

// The place of an offer among all of them. Ties go to the earlier beam.
SEARCH_RULE int offer_place(const Search *s, const Advance *a, const Candidate *candidates, int b,
                            int rank, float key) {
  int keep = a->slot.rules.keep;
  if (a->slot.rules.rule == BEAM_LIGHTSEQ_GREEDY && a->slot.length > a->slot.prompt_length)
    return rank == 0 ? b : keep;
  int place = rank;
  FOR_FEW (other, s->beams) {
    if (place >= keep) break;
    int low = 0, high = other == b ? 0 : keep - place;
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
                              int end, const int32_t *stop, int size) {
  int at = s->text_starts[token] + end;
  if (s->special[token] && at < s->text_starts[token + 1]) return false;
  while (size > 0) {
    while (at == s->text_starts[token]) {
      if (count == 0) return false;
      token = generated[--count];
      if (token >= s->text_count) return false;
      at = s->text_starts[token + 1];
    }
    if ((uint8_t)s->texts[--at] != stop[--size]) return false;
  }
  return !s->special[token] || at == s->text_starts[token];
}

SEARCH_RULE bool completes_stop(const Search *s, const Slot *slot, int row, int32_t token) {
  const int32_t *generated = s->history + (int64_t)row * s->capacity + slot->prompt_length;
  const int32_t *list = slot_list(s, row / s->beams), *starts = list + slot->rules.stops.first;
  for (int i = 0; i < slot->rules.stops.count && token < s->text_count; i++)
    for (int end = s->text_starts[token + 1] - s->text_starts[token]; end > 0; end--)
      if (stop_ends_at(s, generated, slot->length - slot->prompt_length, token, end,
                       list + starts[i], starts[i + 1] - starts[i]))
        return true;
  return false;
}

// An end token that the length limit forced says nothing of whether the output is whole. A stop
// string counts from where an end token may come.
SEARCH_RULE Finish token_finish(const Search *s, const Slot *slot, int row, int32_t token) {
  const Rules *r = &slot->rules;
  if (forces_end(slot)) return FINISH_LENGTH;
  FOR_FEW (i, r->end_count)
    if (token == r->end_ids[i]) return FINISH_EOS;
  if (s->text_count && r->stops.count && slot->length >= r->min_length &&
      completes_stop(s, slot, row, token))
    return FINISH_STOP;
  return slot->length + 1 >= r->max_length ? FINISH_LENGTH : FINISH_NONE;
}

SEARCH_RULE Pick make_pick(const Search *s, const Advance *a, int index, int b,
                           const Candidate *candidate) {
  Pick pick = {a->live[b], b, NO_TOKEN};
  if (pick.beam.finish) return pick;
  pick.token = candidate->token;
  pick.beam.sum += candidate->value;
  pick.beam.logprob += candidate->logprob;
  pick.beam.score = s->beam_search ? pick.beam.sum / a->divisors[0] : pick.beam.logprob;
  pick.beam.count++;
  pick.beam.finish = token_finish(s, &a->slot, index * s->beams + b, pick.token);
  return pick;
}

// Tells the host of a beam that goes on.
SEARCH_RULE void report_pick(const Search *s, const Slot *slot, int64_t row, const Pick *pick) {
  int64_t place = row * s->capacity + slot->length - slot->prompt_length;
  Link link = {pick->parent, pick->token, pick->beam.logprob};
  if (slot->rules.streams) s->result_ids[place] = pick->token;
  if (slot->rules.top_count) s->links[place + 1] = link;
  if (slot->rules.guided) s->moves[row] = link;
}

// If the pick is the next draft, the slot moves on as a step would have moved it: the history and
// the cells have the draft already.
SEARCH_RULE bool accept_draft(const Search *s, int index, Advance *a, int accepted) {
  const Pick *pick = &a->picks[0];
  if (accepted + 1 == s->keep || pick->parent < 0 || pick->beam.finish ||
      pick->token != s->drafts[(int64_t)index * s->keep + accepted + 1]) {
    s->accepted[index] = accepted;
    if (accepted) a->new_cell[0] = next_cell(s, index, &a->slot, 0);
    return false;
  }
  report_pick(s, &a->slot, index, pick);
  a->live[0] = pick->beam;
  a->slot.length++;
  a->picks[0].parent = -1;
  return true;
}

// Without beam search, each row goes on with its own candidate.
SEARCH_RULE void advance_apart(const Search *s, int index, Advance *a, Team team) {
  FOR_TEAM (b, s->beams, team) {
    int accepted = 0;
    do {
      Candidate candidate = s->candidates[((int64_t)index * s->beams + b) * s->keep + accepted];
      if (a->live[b].finish || candidate.token >= 0)
        a->picks[b] = make_pick(s, a, index, b, &candidate);
      else if (candidate.token == NOT_FINITE)
        a->outcome = OUTCOME_NOT_FINITE;
    } while (s->drafts && accept_draft(s, index, a, accepted++));
  }
  SEARCH_SYNC();
}

// Merges the beams' sorted offers into the best `keep` picks.
SEARCH_RULE void advance_pick(const Search *s, int index, Advance *a, Team team) {
  const Candidate *candidates = s->candidates + (int64_t)index * s->beams * s->keep;
  int keep = a->slot.rules.keep, count = s->beams * keep;
  // With few offers, comparing each with all the others is quicker than searching the lists.
  bool few =
      team.lanes >= count && count <= FEW_OFFERS && a->slot.rules.rule != BEAM_LIGHTSEQ_GREEDY;
  FOR_TEAM (i, few ? team.lanes : count, team) {
    int own = i < count ? i : 0, b = own / keep, rank = own % keep;
    Candidate candidate = candidates[b * s->keep + rank];
    bool swept = a->live[b].count >= 0 && !a->live[b].finish;
    if (swept && i == b * keep && candidate.token == NOT_FINITE) a->outcome = OUTCOME_NOT_FINITE;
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
    if (key > -INFINITY && place < keep && (!swept || candidate.token >= 0))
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
  const Rules *r = &a->slot.rules;
  int count = 0;
  float best = -INFINITY;
  for (int i = 0; i < r->keep && a->picks[i].parent >= 0 && count < s->beams; i++) {
    if (!a->picks[i].beam.finish) {
      a->chosen[count++] = i;
      best = fmaxf(best, a->picks[i].beam.sum);
    } else if (i < s->beams) {
      pool_offer(s, a, i);
    }
  }
  float hope = best / a->divisors[1];
  bool settled = a->slot.pool_count == s->beams && (r->early_stopping == EARLY_STOPPING_TRUE ||
                                                    !(hope > a->pool[s->beams - 1].score));
  if (count == 0 || settled)
    a->outcome = a->slot.pool_count ? a->slot.pool_count : OUTCOME_ALL_BANNED;
}

SEARCH_RULE void choose_in_place(const Search *s, Advance *a) {
  int count = 0;
  bool going = false;
  FOR_FEW (i, s->beams) {
    if (a->picks[i].parent < 0) continue;
    going |= !a->picks[i].beam.finish;
    a->chosen[count++] = i;
  }
  if (count < (s->beam_search ? 1 : s->beams))
    a->outcome = OUTCOME_ALL_BANNED;
  else if (!going)
    a->outcome = count;
}

// Writes a pick's generated tokens to `to`.
SEARCH_RULE void copy_pick(const Search *s, const Advance *a, int index, const Pick *pick,
                           int32_t *to, Team team) {
  int64_t row = (int64_t)index * s->beams + pick->parent;
  const int32_t *from = s->history + row * s->capacity + a->slot.prompt_length;
  int last = pick->token == NO_TOKEN ? -1 : pick->beam.count - 1;
  FOR_TEAM (i, pick->beam.count, team) to[i] = i == last ? pick->token : from[i];
}

SEARCH_RULE int32_t *pool_row(const Search *s, int index, int place) {
  return s->pool_ids + ((int64_t)index * s->beams + place) * s->capacity;
}

SEARCH_RULE void advance_end(const Search *s, int index, const Advance *a, Team team) {
  int count = a->outcome < a->slot.rules.n_best ? a->outcome : a->slot.rules.n_best;
  SEARCH_SYNC();  // the pool's new rows
  FOR_FEW (n, count) {
    int64_t result = (int64_t)index * s->beams + n;
    int32_t *to = s->result_ids + result * s->capacity;
    const Beam *beam = uses_pool(s, a) ? &a->pool[n] : &a->picks[a->chosen[n]].beam;
    if (uses_pool(s, a))
      FOR_TEAM (i, beam->count, team) to[i] = pool_row(s, index, beam->place)[i];
    else
      copy_pick(s, a, index, &a->picks[a->chosen[n]], to, team);
    if (team.lane == 0) s->results[result] = *beam;
  }
  FOR_TEAM (b, s->beams, team) s->lengths[index * s->beams + b] = 0;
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
    FOR_TEAM (i, count * s->beams, team) {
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
  if (s->beam_search) advance_reorder(s, index, a, team);
  FOR_TEAM (b, s->beams, team) {
    int64_t row = (int64_t)index * s->beams + b;
    Pick pick = {{0, 0, 0, -1, FINISH_NONE, 0}, 0, NO_TOKEN};
    if (a->chosen[b] >= 0) pick = a->picks[a->chosen[b]];
    s->live[row] = pick.beam;
    s->pool[row] = a->pool[b];
    s->lengths[row] = pick.token == NO_TOKEN || pick.beam.finish ? 0 : length + 1;
    s->tokens[row] = s->history[row * s->capacity + length] = pick.token;
    s->cells[row * s->capacity + length] = a->new_cell[b];
    report_pick(s, &a->slot, row, &pick);
  }
  if (team.lane == 0) {
    s->slots[index].length = length + 1;
    s->slots[index].pool_count = a->slot.pool_count;
  }
}

SEARCH_RULE void advance_request(const Search *s, int index, Advance *a, Team team) {
  if (a->slot.length == 0) return;
  if (s->beam_search)
    advance_pick(s, index, a, team);
  else
    advance_apart(s, index, a, team);
  bool failed = a->outcome != 0;
  SEARCH_SYNC();
  if (team.lane == 0 && !failed) {
    if (uses_pool(s, a))
      choose_with_pool(s, a);
    else
      choose_in_place(s, a);
  }
  SEARCH_SYNC();
  FOR_FEW (place, a->slot.pool_count ? s->beams : 0)
    if (a->pooled[place] >= 0)
      copy_pick(s, a, index, &a->picks[a->pooled[place]], pool_row(s, index, place), team);
  if (a->outcome)
    advance_end(s, index, a, team);
  else
    advance_continue(s, index, a, team);
}
