// Counts what happened to the lines, for the closing line.
#pragma once

#include "cli/lines/window.h"

typedef struct {
  int64_t count, first;  // `first` is a line number
} Cases;

typedef struct {
  int64_t lines, unknown;
  int64_t answered;  // lines that were neither blank nor failed
  int64_t tokens;    // those generated or scored; for other commands, those read
  double seconds;    // of recordings
  double logprob;    // score
  Cases split, truncated, cut_short, warned, failed;
} Tally;

void tally_add(Tally *, const Work *, const Line *);
// `device` is NULL for a command that uses none.
void tally_report(const Tally *, const Work *, double seconds, const char *device);
