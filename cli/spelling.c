#include "cli/spelling.h"

#include <string.h>
#include <sys/param.h>

enum { LONGEST_WORD = 40 };

// Insertions, deletions, replacements and swaps of neighbours each count one.
static int edit_distance(const char *a, int a_size, const char *b, int b_size) {
  int cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
  for (int i = 0; i <= a_size; i++) cost[i][0] = i;
  for (int j = 0; j <= b_size; j++) cost[0][j] = j;
  for (int i = 1; i <= a_size; i++)
    for (int j = 1; j <= b_size; j++) {
      int best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
      best = MIN(best, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        best = MIN(best, cost[i - 2][j - 2] + 1);
      cost[i][j] = best;
    }
  return cost[a_size][b_size];
}

void spelling_offer(Spelling *spelling, const char *candidate) {
  const char *typed = spelling->typed;
  int typed_size = (int)strnlen(typed, LONGEST_WORD), size = (int)strnlen(candidate, LONGEST_WORD);
  int distance = edit_distance(typed, typed_size, candidate, size);
  // A word inside the other, as in "temp" or "num-beams", is as good as a small slip.
  if (MIN(typed_size, size) >= 3 && (strstr(typed, candidate) || strstr(candidate, typed)))
    distance = MIN(distance, 2);
  if (distance > MAX(2, typed_size / 2)) return;
  if (spelling->best && distance >= spelling->distance) return;
  spelling->best = candidate;
  spelling->distance = distance;
}
