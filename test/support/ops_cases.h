// The table of op cases, and the pieces that several kinds of case are built from.
#pragma once

#include "test/support/ops_rig.h"

enum {
  CASE_SMALL = 1,     // in the subset for compute-sanitizer
  CASE_BIG = 2,       // too slow for the CPU run
  CASE_WEIGHTS = 4,   // has matrices, so it runs with each type of weight
  CASE_TYPELESS = 8,  // all fp32, so one back end of each kind is enough
  CASE_REPEAT = 16,   // run many times, to catch a race
  CASE_EACH = 32,     // never left out of the sample for fp16, whatever the weights
  CASE_WIDE = 64,     // sized for the kernels that take many rows, which it must reach
  CASE_MIXED = 128,   // its products take different kernels, or others than at the plan's capacity
  CASE_FUSED = 256,   // on Hopper, one kernel must run each of its sub-layers
  CASE_SPARSE = 512,  // on Hopper, its product must leave out logits that cannot win
  CASE_HINTED =
      1024,  // its ops say what to expect, so it always runs on a reproducible back end too
};

typedef void CaseBuilder(Rig *, const void *shape);

typedef struct {
  char name[112];
  int flags;
  CaseBuilder *build;
  const void *shape;
} Case;

enum { MAX_CASES = 640 };

typedef struct {
  int count;
  Case cases[MAX_CASES];
} Cases;

// `shape` must last as long as the table.
void add_case(Cases *, int flags, CaseBuilder *, const void *shape, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

void add_linear_cases(Cases *);
void add_experts_cases(Cases *);
void add_row_cases(Cases *);
void add_frame_cases(Cases *);
void add_attention_cases(Cases *);
void add_past_cases(Cases *);
void add_search_cases(Cases *);
void add_chain_cases(Cases *);

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

static inline int padded_to_64(int count) { return (count + 63) / 64 * 64; }

// Packed sequences, padded as the back end asks.
typedef struct {
  int32_t *starts, *positions;
  Extent extent;
} Packing;

// The first sequence has `longest` rows, the third none, and the others any number in between.
Packing make_packing(Rig *, int sequences, int longest);

// Sets the rig's extent. Requests take slots in random order out of `requests` + 1; the third is
// padding.
RowMap make_row_map(Rig *, int requests, int beams, int longest);

// The tables and contents of a cache, for `slots` slots.
typedef struct {
  int32_t *lengths, *cells;
  int cells_stride, cell_count;
  int owners, longest;  // rows of the tables, and the greatest length
  bool self;
} CacheTables;

// With `beams` 0 the tables are for cross-attention.
CacheTables make_cache_tables(Rig *, RowMap, int slots, int beams, int longest);
// Only the cells that hold earlier positions are filled in.
AttendOp make_cache_op(Rig *, const CacheTables *, RowMap, Heads);

typedef struct {
  int flags;
  int vocabulary, requests, beams;
  enum {
    PLAIN = 0,
    BANS = 1,
    PENALTY = 2,
    RENORMALIZE = 4,
    FORCED = 8,
    TIES = 16,
    SPOILT = 32,
    RISING = 64,
    BIASES = 128,  // also presence and frequency penalties
    TOPS = 256,
    MIN_P = 512,
    TYPICAL = 1024,
    STOPS = 2048,
    PER_SLOT = 4096,  // each slot has only some of the features, and every third does not sample
    SPEECH = 8192,
    MASKS = 16384,
  } features;
  int top_k;
  float top_p, temperature;  // a temperature turns sampling on, and makes the beams samples
} SelectShape;

// Sets up the rig's search, part of the way through, for the slots of make_row_map.
void make_search(Rig *, const SelectShape *, int longest);
