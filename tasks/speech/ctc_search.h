// From each frame's likeliest units to the likeliest sequences of them.
#pragma once

#include "text/tokenizer/tokenizer.h"

// A sequence, with the log-probability of its paths that end in a blank, and in its last unit.
typedef struct {
  int node;
  double blank, unit;
} CtcPrefix;

// Starts zeroed but for the first two members.
typedef struct {
  int width;  // prefixes kept, and units tried in each frame; 1 is greedy search
  int32_t blank_id;
  struct CtcNode *nodes;  // a tree of all prefixes that were ever kept
  int node_count;
  CtcPrefix prefixes[MAX_BEAMS];  // best first
  int count;
} CtcSearch;

// Starts, or starts again, from the empty sequence.
bool ctc_search_begin(CtcSearch *, Error *);
// `top` is [frames][width].
bool ctc_search_advance(CtcSearch *, const TopToken *top, int frames, Error *);
void ctc_search_free(CtcSearch *);

double ctc_search_logprob(const CtcSearch *, int prefix);
// Appends that prefix's units.
bool ctc_search_read(const CtcSearch *, int prefix, Tokens *, Error *);
// How many units all prefixes have in common, which therefore can no longer change.
int ctc_search_settled(const CtcSearch *);

typedef struct {
  int first, end;
} FrameSpan;

// The frames of each unit of a sequence that the search has found, on its likeliest path.
bool ctc_align(const CtcSearch *, const TopToken *top, int frames, IdList, FrameSpan *, Error *);
