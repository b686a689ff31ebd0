// Finds what a mistyped word was meant to be.
#pragma once

typedef struct {
  const char *typed;
  const char *best;  // NULL while nothing offered is near enough
  int distance;
} Spelling;

// Keeps the candidate, which must outlive the search, if it is the nearest so far.
void spelling_offer(Spelling *, const char *candidate);
