#include "engine/echo.h"

#include <stdbool.h>
#include <stdlib.h>

enum { BELIEF_TRIES = 4, REMEMBERED_TRIES = 128, ANCHORING_MATCH = 4, MOST_LAG = 32 };

void odds_note(Odds *odds, int hits, int tries) {
  float kept = odds->tries > REMEMBERED_TRIES ? 0.5F : 1;
  *odds = (Odds){odds->hits * kept + (float)hits, odds->tries * kept + (float)tries};
}

float odds_chance(Odds odds, float belief) {
  return (odds.hits + BELIEF_TRIES * belief) / (odds.tries + BELIEF_TRIES);
}

// Of equally long matches it takes the one nearest to the passage that was last being copied.
static void search(Echo *echo, const int32_t *ids) {
  int length = echo->length, near = echo->anchor ? echo->anchor : length;
  echo->matched = 0;
  for (int end = 1; end < length; end++) {
    int count = 0;
    while (count < LONGEST_ECHO && count < end && ids[end - 1 - count] == ids[length - 1 - count])
      count++;
    if (count > echo->matched ||
        (count && count == echo->matched && abs(end - near) <= abs(echo->next - near))) {
      echo->matched = count;
      echo->next = end;
    }
  }
}

void echo_follow(Echo *echo, const int32_t *ids, int length, Odds odds[LONGEST_ECHO]) {
  if (!echo->length || length - echo->length > MOST_LAG) {
    echo->length = length - 1;
    echo->matched = 0;
  }
  while (echo->length < length) {
    bool hit = echo->matched && ids[echo->next] == ids[echo->length];
    if (echo->matched) odds_note(&odds[echo->matched - 1], hit, 1);
    echo->length++;
    echo->next++;
    if (hit)
      echo->matched += echo->matched < LONGEST_ECHO;
    else
      search(echo, ids);
    if (echo->matched >= ANCHORING_MATCH) echo->anchor = echo->next;
  }
}

float echo_promise(const Echo *echo, int count, const Odds odds[LONGEST_ECHO]) {
  float chance = 1, sum = 0;
  for (int matched = echo->matched; matched && count-- > 0; matched += matched < LONGEST_ECHO) {
    chance *= odds_chance(odds[matched - 1], (float)matched / (float)(matched + 3));
    sum += chance;
  }
  return sum;
}
