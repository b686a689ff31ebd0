// The state of a search, as tables on the device. The rules that read and change it are written
// once, in search_select.h and search_advance.h, which C11 and nvcc both compile: a CPU runs them
// with a team of one, a GPU with the threads of a block.
//
// Lengths count the whole decoder sequence: its prompt, which is at least a start token, and what
// has been generated. "Per-beam" tables are indexed by slot * beams + beam, called the state row.
#pragma once

#include <math.h>

#include "kernels/ops.h"
#include "kernels/search_kinds.h"

#ifdef __CUDACC__
#define SEARCH_RULE static __device__ __forceinline__
#define SEARCH_SYNC() __syncthreads()
#define SEARCH_ADD(to, value) atomicAdd(to, value)
#define SEARCH_ROLLED _Pragma("unroll 1")
#else
#define SEARCH_RULE static inline
#define SEARCH_SYNC() (void)0
#define SEARCH_ADD(to, value) (*(to) += (value))
#define SEARCH_ROLLED
#endif

typedef struct {
  int lane, lanes;
} Team;

// Loops of few turns: for a team, and for one lane. A card runs the search once a step, and spends
// more time fetching its instructions than running them, so these are not unrolled.
// NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared
#define FOR_TEAM(i, count, team) \
  SEARCH_ROLLED for (int i = (team).lane; (i) < (count); (i) += (team).lanes)
#define FOR_FEW(i, count) SEARCH_ROLLED for (int i = 0; (i) < (count); (i)++)
// NOLINTEND(bugprone-macro-parentheses)

enum {
  MAX_CANDIDATES = (1 + MAX_END_IDS) * MAX_BEAMS,
  LOGIT_TILE = 64,
  NO_TOKEN = -1,
  NOT_FINITE = -2,
};

// What the vocabulary sweep offers. A row's list is sorted by value, then by token id.
typedef struct {
  int32_t token;  // NO_TOKEN pads a short list; NOT_FINITE, in first place, reports bad logits
  float value;    // the log-probability after bans and penalties
  float logprob;  // the model's own
} Candidate;

// A part of a slot's list. Either `count` ids, or for sequences count + 1 offsets into the list,
// between which their words lie.
typedef struct {
  int32_t first, count;
} Sublist;

// One request's settings, as the device reads them.
typedef struct {
  int32_t min_length, max_length;
  int32_t n_best;
  int32_t keep;                  // candidates for each row
  int32_t rule, early_stopping;  // a BeamRule and an EarlyStopping
  float length_penalty, diversity_penalty;
  int32_t renormalize, sample, streams, top_count, guided;

  int32_t reweighs;  // there is a penalty of the next line, or a bias
  float repetition_penalty, presence_penalty, frequency_penalty;
  int32_t no_repeat_ngram, top_k;
  float temperature, top_p, typical_p;
  float deepest;  // min-p: how far a logit / temperature may lie under the greatest

  int32_t forced_first_id, end_count, forced_last_count;
  int32_t end_ids[MAX_END_IDS], forced_last_ids[MAX_END_IDS];
  Sublist suppressed, first_suppressed;
  Sublist banned;  // sequences of ids
  Sublist biased;  // the same, each followed by a float's bits, in the order of their last ids
  Sublist stops;   // sequences of bytes, a word for each
  SpeechRules speech;
  uint64_t seed, stream;
} Rules;

typedef struct {
  int32_t length;  // of every live beam; 0 once the request has ended
  int32_t prompt_length;
  // Up to this length the history already holds the tokens: they were reported before the request
  // had to give up its memory, and must come again whatever the rounding.
  int32_t known_length;
  // The request numbers its cells from 0, and `pages` places them. Beam b's position
  // prompt_length - 1 + n is cell first_cell + n * beams + b.
  int32_t first_cell;
  int32_t pool_count;
  Rules rules;
} Slot;

// A beam, or a finished hypothesis.
typedef struct {
  float sum, logprob, score;  // sum of Candidate.value; of Candidate.logprob; sum by length
  int32_t count;              // tokens generated; for a beam, -1 if it does not exist
  int32_t finish;             // a Finish
  int32_t place;              // in the pool: its row of pool_ids
} Beam;

enum { OUTCOME_NOT_FINITE = -1, OUTCOME_ALL_BANNED = -2 };

typedef struct {
  int32_t steps;  // 0 until the request ends
  int32_t count;  // of hypotheses, or an OUTCOME_ value
} Outcome;

// How a beam came about at one step.
typedef struct {
  int32_t parent, token;
  float logprob;  // of the beam so far
} Link;

// Every request of a search has `beams` rows. All else about it is in its slot.
typedef struct Search {
  int vocabulary, beams;
  bool beam_search;  // if not, each row is a sequence of its own: greedy, or a sample
  bool samples;      // some slots may sample; never with beam_search

  // A step that checks drafts sees a search of one beam in two ways. To OP_SELECT it is `chained`:
  // a slot's `beams` rows are successive lengths of its sequence, with their own lengths, tokens,
  // candidates and saved logits. To OP_ADVANCE it has `drafts`, which are those tokens, and its
  // `keep` candidates are one from each of those rows.
  bool chained;
  const int32_t *drafts;
  int32_t *accepted;  // per slot, in shared memory: how many of them stood

  int text_count;              // 0 unless some slots may have stop strings
  const char *texts;           // of each token
  const int32_t *text_starts;  // text_count + 1 offsets
  const uint8_t *special;      // 1 for a token of which a stop string must hold all or nothing

  // Strides of the tables of positions, pages, lists, candidates and top tokens.
  int capacity, page_capacity, list_capacity, keep, top_capacity;
  int32_t *lists;  // [slot][list_capacity]
  Slot *slots;
  int32_t *pages;         // [slot][page_capacity]
  Beam *live;             // per beam
  int32_t *lengths;       // per beam; 0 for a row with nothing to compute
  int32_t *tokens;        // per beam: the next input
  int32_t *history;       // per beam, [capacity]: the tokens
  int32_t *cells;         // per beam, [capacity]: where each position's keys and values are
  float *saved_logits;    // per beam, [SAVED_STRIDE]; only if some slots may reweigh
  Candidate *candidates;  // per beam, [keep]
  Beam *pool;             // per beam; best first
  int32_t *pool_ids;      // per beam, [capacity]
  // For each row of the step, not of the state: a bit for each token that a guided slot may write.
  uint32_t *masks;

  // In memory shared with the host.
  Outcome *outcomes;    // per slot
  float *silences;      // per slot; NULL unless some slots may have SpeechRules
  Beam *results;        // per beam; best first
  int32_t *result_ids;  // per beam, [capacity]
  TopToken *tops;       // per beam, [capacity][top_capacity], by the tokens generated before
  Link *links;          // per beam, [capacity], likewise; only with `tops`
  Link *moves;          // per beam: its last step, if its slot is guided
} Search;

SEARCH_RULE int mask_words(const Search *s) { return (s->vocabulary + 31) / 32; }

// The model's logits of the history, the same after biases, and the model's of the biased tokens.
#define SAVED_STRIDE(s) (2 * (int64_t)(s)->capacity + (s)->list_capacity)

SEARCH_RULE const int32_t *slot_list(const Search *s, int index) {
  return s->lists + (int64_t)index * s->list_capacity;
}

// The row of the tables of positions that a state row reads.
SEARCH_RULE int64_t sequence_row(const Search *s, int row) {
  return s->chained ? row / s->beams : row;
}

SEARCH_RULE int row_beam(const Search *s, int row) { return s->chained ? 0 : row % s->beams; }

SEARCH_RULE const int32_t *row_history(const Search *s, int row) {
  return s->history + sequence_row(s, row) * s->capacity;
}

SEARCH_RULE bool forces_end(const Slot *slot) {
  return slot->rules.forced_last_count > 0 && slot->length == slot->rules.max_length - 1;
}

// Copies a slot to memory that the team shares.
SEARCH_RULE void slot_load(const Search *s, int index, Slot *to, Team team) {
#ifdef __CUDACC__
  FOR_TEAM (i, (int)(sizeof(Slot) / sizeof(int32_t)), team)
    ((int32_t *)to)[i] = ((const int32_t *)(s->slots + index))[i];
#else
  (void)team;
  *to = s->slots[index];
#endif
  SEARCH_SYNC();
}

// The same for OP_SELECT, with the length that this state row has.
SEARCH_RULE void slot_load_row(const Search *s, int row, Slot *to, Team team) {
  slot_load(s, row / s->beams, to, team);
  if (!s->chained) return;
  if (team.lane == 0) to->length = s->lengths[row];
  SEARCH_SYNC();
}

// The state row of row `row` of a decode step, or -1 for padding.
SEARCH_RULE int state_row(RowMap map, int row) {
  int slot = map.slots[row / map.beams];
  return slot < 0 ? -1 : slot * map.beams + row % map.beams;
}
