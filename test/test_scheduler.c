// The scheduler, with an encoder and a decoder.
#include "test/support/scheduler_rig.h"

// Outputs are many times as long as their sources suggest.
static void run_out_of_pages(Rig *rig, size_t kib, int beams) {
  begin(rig, 0, kib);
  for (int i = 0; i < 12; i++) {
    Item *item = make_item(rig, draw(rig, 1, 4), i % 3, draw(rig, 60, 120));
    item->settings.beams = item->settings.n_best = beams;
    item->request.streams = item->settings.sample = beams == 1;
    submit(rig, item);
  }
  finish_and_compare(rig);
  assert_int_equal(engine_status(rig->engine).preemptions > 0, kib > 0);
}

static void preempted_requests_end_as_they_would_have(void **state) {
  needs_the_cpu_s_sizes(*state);
  run_out_of_pages(*state, 1024, 3);
  run_out_of_pages(*state, 900, 1);
}

static void the_cache_grows_rather_than_preempt(void **state) { run_out_of_pages(*state, 0, 3); }

// Another seed stands for the rounding that would make a card draw other tokens the second time.
static void a_preempted_stream_takes_nothing_back(void **state) {
  Rig *rig = *state;
  begin(rig, 0, 0);
  Item *item = make_item(rig, 5, 0, 40);
  item->request.streams = item->settings.sample = true;
  submit(rig, item);
  for (int i = 0; i < 20; i++) step(rig);
  preempt(rig);
  item->settings.seed++;
  finish(rig);
  assert_streamed(item, &item->request);
}

static void larger_requests_start_beside_a_running_one(void **state) {
  Rig *rig = *state;
  rig->prompt_starts = true;
  begin(rig, 0, 0);
  for (int beams = 1; beams <= 2; beams++) {
    Item *item = make_item(rig, 3, 0, 90);
    item->settings.beams = beams;
    item->settings.top_logprobs = 1;
    submit(rig, item);
  }
  for (int i = 0; i < 16; i++) {
    for (int j = 0; j < 3; j++) step(rig);
    Item *item = make_item(rig, 10 * (i + 1), 5 * i, 20 + 6 * i);
    item->settings.beams = 1 + i % 3;
    item->settings.top_logprobs = i / 4;
    submit(rig, item);
  }
  step(rig);
  assert_int_equal(rig->items[0].returns + rig->items[1].returns, 0);
  finish_and_compare(rig);
  assert_int_equal(engine_status(rig->engine).preemptions, 0);
}

// The slot of the cancelled request is taken again at once, at each distance from its own end.
static void a_request_can_be_cancelled_at_any_step(void **state) {
  Rig *rig = *state;
  for (int steps = 0; steps < 10; steps++) {
    begin(rig, 2, 0);
    submit(rig, make_item(rig, 4, 0, 20));
    Item *victim = make_item(rig, 4, 2, 6);
    victim->request.streams = true;
    submit(rig, victim);
    for (int i = 0; i < 2; i++) submit(rig, make_item(rig, 3, 0, 9));
    for (int i = 0; i < steps; i++) step(rig);
    cancel(rig, victim);
    finish_and_compare(rig);
    if (steps < 6) assert_true(victim->request.cancelled);
  }
}

static void a_long_queue_does_not_starve_another_lane(void **state) {
  Rig *rig = *state;
  begin(rig, 2, 0);
  for (int i = 0; i < 30; i++) {
    Item *item = make_item(rig, 4, 0, 5 + i % 2);
    item->settings.beams = i == 4 ? 2 : 1;
    submit(rig, item);
  }
  while (!rig->items[4].returns) step(rig);
  assert_in_range(rig->returned, 1, 8);
  finish_and_compare(rig);
}

static void an_urgent_request_goes_first(void **state) {
  Rig *rig = *state;
  begin(rig, 1, 0);
  for (int i = 0; i < 5; i++) {
    Item *item = make_item(rig, 4, 0, 5);
    item->request.urgent = i == 4;
    submit(rig, item);
  }
  while (!rig->returned) step(rig);
  assert_int_equal(rig->items[4].returns, 1);
  finish_and_compare(rig);
}

static void a_long_request_does_not_lower_the_batch_for_good(void **state) {
  Rig *rig = *state;
  enum { SHORT = 24 };
  needs_the_cpu_s_sizes(rig);
  begin(rig, 0, 2048);
  submit(rig, make_item(rig, POSITIONS, 0, 250));
  for (int i = 0; i < SHORT; i++) submit(rig, make_item(rig, 4, 0, 4));
  step(rig);
  assert_in_range(engine_status(rig->engine).batch, 1, SHORT - 1);
  finish(rig);
  for (int i = 0; i < SHORT; i++) submit(rig, make_item(rig, 4, 0, 4));
  finish_and_compare(rig);
  assert_in_range(engine_status(rig->engine).batch, SHORT, 2 * SHORT);
}

// Both may grow to the same length, but only one has a prompt that is too large for memory.
static void a_prompt_that_does_not_fit_fails_alone(void **state) {
  Rig *rig = *state;
  needs_the_cpu_s_sizes(rig);
  for (int steps = 0; steps <= 5; steps += 5) {
    begin(rig, 0, 850);
    for (int target = 0; target <= 250; target += 250) {
      Item *item = make_item(rig, 2, target, 0);
      item->settings.max_length = POSITIONS;
      submit(rig, item);
      for (int i = 0; i < steps; i++) step(rig);
    }
    finish(rig);
    assert_as_alone(rig, &rig->items[0]);
    assert_int_equal(rig->items[1].request.fault, FAULT_MEMORY);
    assert_non_null(strstr(rig->items[1].request.failure, "`max_memory`"));
  }
}

static void a_faulty_request_fails_alone(void **state) {
  Rig *rig = *state;
  begin(rig, 0, 0);
  submit(rig, make_item(rig, 4, 0, 5));
  Item *item = make_item(rig, 4, 0, 5);
  item->settings.beams = MAX_BEAMS + 1;
  submit(rig, item);
  finish(rig);
  assert_as_alone(rig, &rig->items[0]);
  assert_int_equal(item->request.fault, FAULT_USAGE);
  assert_non_null(strstr(item->request.failure, "`beam`"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(preempted_requests_end_as_they_would_have, TRANSLATOR),
      TEST(the_cache_grows_rather_than_preempt, TRANSLATOR),
      TEST(a_preempted_stream_takes_nothing_back, TRANSLATOR),
      TEST(larger_requests_start_beside_a_running_one, TRANSLATOR),
      TEST(a_request_can_be_cancelled_at_any_step, TRANSLATOR),
      TEST(a_long_queue_does_not_starve_another_lane, TRANSLATOR),
      TEST(an_urgent_request_goes_first, TRANSLATOR),
      TEST(a_long_request_does_not_lower_the_batch_for_good, TRANSLATOR),
      TEST(a_prompt_that_does_not_fit_fails_alone, TRANSLATOR),
      TEST(a_faulty_request_fails_alone, TRANSLATOR),
      TEST(any_mix_gives_what_requests_give_alone, TRANSLATOR),
  };
  return run_on_devices(tests, sizeof tests / sizeof *tests);
}
