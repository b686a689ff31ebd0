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
#else
#define SEARCH_RULE static inline
#define SEARCH_SYNC() (void)0
#endif

typedef struct {
  int lane, lanes;
} Team;

enum {
  PAGE_CELLS = 16,
  MAX_CANDIDATES = (1 + MAX_END_IDS) * MAX_BEAMS,
  NO_TOKEN = -1,
  NOT_FINITE = -2,
};

// What the vocabulary sweep offers. A row's list is sorted by value, then by token id.
typedef struct {
  int32_t token;  // NO_TOKEN pads a short list; NOT_FINITE, in first place, reports bad logits
  float value;    // the log-probability after bans and penalties
  float logprob;  // the model's own
} Candidate;

typedef struct {
  int32_t length;  // of every live beam; 0 once the request has ended
  int32_t prompt_length, min_length, max_length;
  int32_t forced_first_id;
  // The request numbers its cells from 0, and `pages` places them. Beam b's position
  // prompt_length - 1 + n is cell first_cell + n * beams + b.
  int32_t first_cell;
  int32_t pool_count;
  uint64_t seed, stream;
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

typedef struct Search {
  int vocabulary, beams, n_best;
  int keep;  // candidates for each row
  BeamRule rule;
  EarlyStopping early_stopping;
  bool longer_is_better;  // the length penalty is positive
  bool renormalize, sample, streaming;
  float diversity_penalty, repetition_penalty, top_p, temperature;
  int top_k, no_repeat_ngram;
  int end_count, forced_last_count, suppressed_count, first_suppressed_count, banned_count;
  int32_t end_ids[MAX_END_IDS], forced_last_ids[MAX_END_IDS];
  const int32_t *suppressed, *first_suppressed;
  const int32_t *banned, *banned_starts;  // banned_count + 1 offsets
  const float *length_divisors;           // [tokens generated]: score = sum / divisor

  int stop_count, text_count;
  const char *stops, *texts;                 // stop strings, and each token's text
  const int32_t *stop_starts, *text_starts;  // count + 1 offsets

  int capacity, page_capacity;  // strides of the tables of positions and of pages
  Slot *slots;
  int32_t *pages;         // [slot][page_capacity]
  Beam *live;             // per beam
  int32_t *lengths;       // per beam; 0 for a row with nothing to compute
  int32_t *tokens;        // per beam: the next input
  int32_t *history;       // per beam, [capacity]: the tokens
  int32_t *cells;         // per beam, [capacity]: where each position's keys and values are
  float *saved_logits;    // per beam, [capacity]; only with a repetition penalty
  Candidate *candidates;  // per beam, [keep]
  Beam *pool;             // per beam; best first
  int32_t *pool_ids;      // per beam, [capacity]

  // In memory shared with the host.
  Outcome *outcomes;    // per slot
  Beam *results;        // [slot][n_best]
  int32_t *result_ids;  // [slot][n_best][capacity]
} Search;

// The state row of row `row` of a decode step, or -1 for padding.
SEARCH_RULE int state_row(RowMap map, int row) {
  int slot = map.slots[row / map.beams];
  return slot < 0 ? -1 : slot * map.beams + row % map.beams;
}
