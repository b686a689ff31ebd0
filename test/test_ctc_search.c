// The CTC search against every path through a few frames, and where recordings are cut.
#include "media/pause.h"
#include "tasks/speech/ctc_search.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

enum { UNITS = 3, FRAMES = 5, PATHS = 243, BLANK = 1, TRIALS = 50 };

static Error error;
static TopToken top[FRAMES][MAX_BEAMS];

// No frame has more units than the search is wide, and these frames have fewer sequences.
static void draw_frames(void) {
  for (int t = 0; t < FRAMES; t++)
    for (int i = 0; i < MAX_BEAMS; i++)
      top[t][i] = (TopToken){i, i < UNITS ? (float)(-4 * drand48()) : -INFINITY};
}

// Returns the path's log-probability if it spells these units, and else minus infinity.
static double follow(int path, IdList units, FrameSpan *spans) {
  double logprob = 0;
  int count = 0;
  for (int t = 0, last = BLANK; t < FRAMES; t++, last = path % UNITS, path /= UNITS) {
    int unit = path % UNITS;
    logprob += top[t][unit].logprob;
    if (unit == BLANK) continue;
    if (unit != last && (count == units.count || units.ids[count] != unit)) return -INFINITY;
    if (unit != last) spans[count++].first = t;
    spans[count - 1].end = t + 1;
  }
  return count == units.count ? logprob : -INFINITY;
}

static int check_prefix(const CtcSearch *search, int prefix) {
  Tokens units = {0};
  FrameSpan spans[FRAMES] = {0}, best[FRAMES] = {0}, found[FRAMES + 1] = {0};
  double sum = 0, highest = -INFINITY;
  int paths = 0;
  assert_true(ctc_search_read(search, prefix, &units, &error));
  for (int path = 0; path < PATHS; path++) {
    double logprob = follow(path, tokens_ids(&units), spans);
    sum += exp(logprob);
    paths += logprob > -INFINITY;
    if (logprob > highest) highest = logprob, memcpy(best, spans, sizeof best);
  }
  assert_true(fabs(log(sum) - ctc_search_logprob(search, prefix)) < 1e-9);
  assert_true(ctc_align(search, top[0], FRAMES, tokens_ids(&units), found, &error));
  assert_memory_equal(found, best, units.count * sizeof *best);
  tokens_free(&units);
  return paths;
}

static void a_wide_search_sums_every_path(void **state) {
  (void)state;
  CtcSearch search = {MAX_BEAMS, BLANK};
  for (int trial = 0; trial < TRIALS; trial++) {
    draw_frames();
    assert_true(ctc_search_begin(&search, &error));
    assert_true(ctc_search_advance(&search, top[0], FRAMES, &error));
    int paths = 0;
    for (int i = 0; i < search.count; i++) {
      paths += check_prefix(&search, i);
      assert_true(i == 0 || ctc_search_logprob(&search, i) <= ctc_search_logprob(&search, i - 1));
    }
    assert_int_equal(paths, PATHS);
  }
  ctc_search_free(&search);
}

static void settled_units_never_change(void **state) {
  (void)state;
  CtcSearch search = {UNITS, BLANK};
  Tokens settled = {0}, units = {0};
  assert_true(ctc_search_begin(&search, &error));
  for (int t = 0; t < 400; t++) {
    draw_frames();
    assert_true(ctc_search_advance(&search, top[0], 1, &error));
    for (int i = 0; i < search.count; i++) {
      units.count = 0;
      assert_true(ctc_search_read(&search, i, &units, &error) && units.count >= settled.count);
      for (int j = 0; j < settled.count; j++) assert_int_equal(units.ids[j], settled.ids[j]);
    }
    while (units.ids && settled.count < ctc_search_settled(&search))
      assert_true(tokens_append(&settled, units.ids[settled.count], &error));
  }
  assert_true(settled.count > 20);
  tokens_free(&settled);
  tokens_free(&units);
  ctc_search_free(&search);
}

// A gap as short as a stop consonant's is silent, and the pause is not.
static void a_cut_falls_in_the_pause(void **state) {
  (void)state;
  enum { RATE = 16000, LENGTH = 6 * RATE };
  static float samples[LENGTH];
  for (int trial = 0; trial < TRIALS; trial++) {
    int pause = RATE + (int)(3 * RATE * drand48()), length = RATE / 5 + (int)(RATE * drand48() / 2);
    for (int i = 0; i < LENGTH; i++) {
      double level = i >= pause && i < pause + length ? 0.003 : i % RATE < RATE / 25 ? 0 : 0.3;
      samples[i] = (float)(level * (drand48() - 0.5));
    }
    assert_in_range(pause_find(samples, RATE / 2, LENGTH - RATE / 2), pause, pause + length);
  }
}

int main(void) {
  srand48(1);
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_wide_search_sums_every_path),
                                     cmocka_unit_test(settled_units_never_change),
                                     cmocka_unit_test(a_cut_falls_in_the_pause)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
