// Guesses how a text goes on from where its last tokens stood before, and counts how often such
// guesses come true.
#pragma once

#include <stdint.h>

enum { LONGEST_ECHO = 8 };

// How often a guess was right, lately. Starts zeroed.
typedef struct {
  float hits, tries;
} Odds;

void odds_note(Odds *, int hits, int tries);
// `belief` stands in for the counts while they are few.
float odds_chance(Odds, float belief);

// The last `matched` of the first `length` ids also stand just before ids[next]. Starts zeroed.
typedef struct {
  int length, next, matched;
  int anchor;  // `next`, when the match was last long
} Echo;

// Takes in the ids up to `length`, and notes for each whether the echo foretold it. That needs no
// draft to be checked, so the odds stay true while none is. They are by the length of the match.
void echo_follow(Echo *, const int32_t *ids, int length, Odds odds[LONGEST_ECHO]);
// How many of the next `count` ids it is likely to foretell before it errs.
float echo_promise(const Echo *, int count, const Odds odds[LONGEST_ECHO]);
