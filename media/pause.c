#include "media/pause.h"

#include <math.h>

// A stretch is longer than the closure of a stop consonant, and a pause of its length is rare
// inside a phrase. The second look finds the silence in one that is shorter.
enum { HOP = 160, STRETCH_HOPS = 40, GAP_HOPS = 10 };

// The logarithm keeps a click from outweighing the quiet around it. Differences leave out hum.
static double level(const float *samples) {
  float power = 1e-7F;
#pragma omp simd reduction(+ : power)
  for (int i = 1; i < HOP; i++) {
    float change = samples[i] - 0.9F * samples[i - 1];
    power += change * change;
  }
  return logf(power);
}

// Returns its start; among equals, the last.
static int quietest(const float *samples, int first, int end, int hops) {
  double levels[STRETCH_HOPS] = {0}, sum = 0, least = INFINITY;
  int best = first;
  for (int i = 0, at = first; at + HOP <= end; i++, at += HOP) {
    sum -= levels[i % hops];
    sum += levels[i % hops] = level(samples + at);
    if (i + 1 >= hops && sum <= least) least = sum, best = at - (hops - 1) * HOP;
  }
  return best;
}

int pause_find(const float *samples, int first, int end) {
  int stretch = quietest(samples, first, end, STRETCH_HOPS), margin = GAP_HOPS * HOP / 2;
  return quietest(samples, stretch + margin, stretch + STRETCH_HOPS * HOP - margin, GAP_HOPS) +
         margin;
}
