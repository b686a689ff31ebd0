// The scheduler, with a decoder alone: chunks, the prefix cache, resuming, and windows.
// With XFRUN_DEVICE=cuda these run on a card.
#include "test/support/scheduler_rig.h"

enum { WINDOW = 24 };

static EngineStatus status_of(const Rig *rig) { return engine_status(rig->engine); }

static Item *make_sharing(Rig *rig, const Item *first, int shared, int own, int max_tokens) {
  Item *item = make_item(rig, shared + own, 0, max_tokens);
  memcpy(item->input, first->input, (size_t)shared * sizeof(int32_t));
  return item;
}

// Scoring takes one pass, and has no cache, no pages and no frames.
static void assert_scores_agree(Rig *rig, const Item *item) {
  Error error;
  const Hypothesis *answer = item->request.hypotheses;
  Request score = {REQUEST_SCORE, item->request.input, .target = {answer->ids, answer->count}};
  engine_submit(rig->plain, &score);
  assert_true(engine_finish(rig->plain, &error));
  float sum = 0;
  for (int i = 0; i < score.value_columns; i++) sum += score.values[i];
  assert_int_equal(score.value_columns, answer->count);
  assert_float_equal(sum, answer->logprob, rig->variant.fp8 ? 0.5F : 2e-3F);
  assert_true(!rig->variant.fp8 || fabsf(sum - answer->logprob) > 1e-4F);
  request_clear(&score);
}

static void every_split_gives_the_whole_prompt_s_bits(void **state) {
  Rig *rig = *state;
  for (int rows = 32; rows <= 176; rows += 16) {
    engine_backend(rig->engine)->limits.pass_rows = rows + draw(rig, 0, 15);
    begin(rig, 0, 0);
    submit(rig, make_item(rig, draw(rig, 1, 15), 0, 3));
    Item *item = make_item(rig, draw(rig, 177, 200), 0, 12);
    item->settings.top_logprobs = 2;
    submit(rig, item);
    step(rig);
    assert_in_range(status_of(rig).prompt_tokens, rows - 16, rows + 15);
    finish_and_compare(rig);
    assert_scores_agree(rig, item);
  }
}

static void a_long_prompt_holds_nothing_up(void **state) {
  Rig *rig = *state;
  enum { BUDGET = 64 };
  engine_backend(rig->engine)->limits.pass_rows = 16 * BUDGET;
  begin(rig, 0, 0);
  Item *stream = make_item(rig, 5, 0, 40);
  stream->request.streams = true;
  submit(rig, stream);
  for (int i = 0; i < 4; i++) step(rig);
  Item *slow = submit(rig, make_item(rig, 250, 0, 1)),
       *quick = submit(rig, make_item(rig, 20, 0, 1));
  while (!slow->returns) {
    EngineStatus before = status_of(rig);
    step(rig);
    assert_in_range(status_of(rig).prompt_tokens - before.prompt_tokens, 0, BUDGET);
    assert_int_equal(status_of(rig).steps, before.steps + 1);
    if (rig->steps - quick->submitted_at > 3) assert_int_equal(quick->returns, 1);
  }
  assert_true(stream->streamed > 4 && !stream->returns);
  finish_and_compare(rig);
}

static void a_longer_prompt_rebuilds_no_table_under_streams(void **state) {
  Rig *rig = *state;
  engine_backend(rig->engine)->limits.pass_rows = 1024;
  begin(rig, 0, 0);
  Item *items[] = {make_item(rig, 5, 40, 40), make_item(rig, 5, 0, 1)};
  for (int i = 0; i < 2; i++) items[i]->request.streams = true, submit(rig, items[i]);
  while (!items[1]->returns) step(rig);
  const void *tables = rig->engine->lanes->now.state;
  submit(rig, make_item(rig, 250, 0, 1));
  step(rig);
  assert_int_equal(status_of(rig).running, 2);
  assert_ptr_equal(rig->engine->lanes->now.state, tables);
  finish_and_compare(rig);
}

static void a_shared_beginning_is_computed_once(void **state) {
  Rig *rig = *state;
  enum { COUNT = 30, SHARED = 6 * PAGE_CELLS, OWN = 9 };
  engine_backend(rig->engine)->limits.pass_rows = 64;
  for (int batch = 0; batch <= 4; batch += 4) {
    begin(rig, batch, 0);
    const Item *first = submit(rig, make_item(rig, SHARED + OWN, 0, 4));
    for (int i = 1; i < COUNT; i++) {
      Item *item = make_sharing(rig, first, SHARED + 2, OWN - 2, 4);
      item->settings.beams = 1 + (i % 10 == 0);
      submit(rig, item);
    }
    finish_and_compare(rig);
    int reused = rig->variant.no_prefix_cache ? 0 : (COUNT - 1) * SHARED;
    assert_int_equal(status_of(rig).reused_tokens, reused);
    assert_int_equal(status_of(rig).prompt_tokens, COUNT * (SHARED + OWN - 1) - reused);
    if (reused) assert_in_range(status_of(rig).pages, 0, COUNT * SHARED / PAGE_CELLS / 2);
  }
}

static void pages_are_shared_only_after_equal_beginnings(void **state) {
  Rig *rig = *state;
  begin(rig, 0, 0);
  const Item *first = submit(rig, make_item(rig, 70, 0, 4));
  for (int at = 0; at < 70; at += 5) {
    Item *item = make_sharing(rig, first, 70, 0, 4);
    item->input[at] ^= 1;
    submit(rig, item);
  }
  finish_and_compare(rig);
}

static void others_compute_what_a_cancelled_request_had_begun(void **state) {
  Rig *rig = *state;
  engine_backend(rig->engine)->limits.pass_rows = 32;
  for (int steps = 1; steps < 5; steps++) {
    begin(rig, 0, 0);
    Item *first = submit(rig, make_item(rig, 130, 0, 4));
    for (int i = 0; i < 2; i++) submit(rig, make_sharing(rig, first, 128, 3, 4));
    for (int i = 0; i < steps; i++) step(rig);
    cancel(rig, first);
    finish_and_compare(rig);
    assert_int_equal(status_of(rig).prompt_tokens, 128 + 2 * 2);
  }
}

// Reproducible results take no page that steps have computed.
static void an_earlier_turn_is_not_computed_again(void **state) {
  Rig *rig = *state;
  begin(rig, 0, 0);
  const Item *last = submit(rig, make_item(rig, 20, 0, 30));
  for (int turn = 0; turn < 4; turn++) {
    run_dry(rig);
    int asked = last->request.input.count, kept = rig->variant.reproducible ? asked : asked + 30;
    Item *item = make_sharing(rig, last, asked, 30 + 11, 30);
    memcpy(item->input + asked, last->request.hypotheses->ids, 30 * sizeof(int32_t));
    int64_t before = status_of(rig).reused_tokens;
    last = submit(rig, item);
    run_dry(rig);
    assert_int_equal(status_of(rig).reused_tokens - before, (kept - 1) / PAGE_CELLS * PAGE_CELLS);
  }
  finish_and_compare(rig);
}

// Each holds 4 pages and leaves 3. The cache keeps 16 times the first, and grows by halves.
static void prompts_that_never_come_again_do_not_pile_up(void **state) {
  Rig *rig = *state;
  begin(rig, 0, 0);
  for (int i = 0; i < MOST_REQUESTS; i++) {
    submit(rig, make_item(rig, 60, 0, 2));
    run_dry(rig);
  }
  assert_in_range(status_of(rig).pages, 16 * 4, 17 * 4 * 3 / 2);
  finish(rig);
}

static void a_preempted_request_goes_on_from_its_tokens(void **state) {
  Rig *rig = *state;
  enum { TOKENS = 40 };
  for (int steps = 1; steps < TOKENS; steps += 3) {
    begin(rig, 0, 0);
    Item *item = make_item(rig, draw(rig, 1, 40), 0, TOKENS);
    item->settings.sample = steps % 2;
    item->settings.top_logprobs = steps % 4;
    item->settings.frequency_penalty = 0.3F;
    item->request.streams = steps % 5 < 2;
    submit(rig, item);
    for (int i = 0; i < steps; i++) step(rig);
    preempt(rig);
    step(rig);
    if (steps % 2) preempt(rig);
    finish_and_compare(rig);
    if (!rig->variant.reproducible) assert_int_equal(status_of(rig).steps, TOKENS);
  }
}

static void outputs_that_outgrow_memory_take_turns(void **state) {
  Rig *rig = *state;
  needs_the_cpu_s_sizes(rig);
  begin(rig, 0, 1500);
  submit(rig, make_item(rig, 4, 0, 1));
  run_dry(rig);
  rig->engine->lanes->usual_steps = 8;
  for (int i = 0; i < 12; i++)
    submit(rig, make_item(rig, draw(rig, 1, 20), 0, draw(rig, 100, 150)));
  finish_and_compare(rig);
  assert_in_range(status_of(rig).preemptions, 1, 24);
}

// A cell has 1.5 KiB.
static void the_cache_gets_most_of_a_scarce_memory(void **state) {
  Rig *rig = *state;
  needs_the_cpu_s_sizes(rig);
  engine_backend(rig->engine)->limits.pass_rows = 64;
  for (int kib = 4000; kib <= 7000; kib += 1000) {
    begin(rig, 0, (size_t)kib);
    for (int i = 0; i < MOST_REQUESTS; i++) submit(rig, make_item(rig, 100, 0, 100));
    step(rig);
    assert_in_range(status_of(rig).pages * PAGE_CELLS * 3 / 2, kib / 10 * 8, kib);
  }
}

// Their ends fall apart, so the cache need not hold them all at their longest.
static void requests_start_on_pages_that_others_will_leave(void **state) {
  Rig *rig = *state;
  needs_the_cpu_s_sizes(rig);
  begin(rig, 0, 3000);
  for (int i = 0; i < 24; i++) {
    Item *item = make_item(rig, 2, 0, i < 12 ? 20 + 15 * i : 200);
    item->settings.min_tokens = item->settings.max_tokens;
    submit(rig, item);
  }
  int most = 0;
  while (rig->returned < rig->count) {
    step(rig);
    int promised = 0;
    for (const Item *item = rig->items; item < rig->items + rig->count; item++)
      if (item->request.ticket.lane && item->request.ticket.slot >= 0)
        promised += item->request.ticket.need.pages;
    most = max_int(most, promised);
  }
  assert_true(most > status_of(rig).pages / 10 * 12);
  assert_int_equal(status_of(rig).preemptions, 0);
  finish(rig);
}

static int started_in_tiles_of(Rig *rig, int tile) {
  engine_backend(rig->engine)->limits.row_tile = tile;
  begin(rig, 0, 3000);
  for (int i = 0; i < MOST_REQUESTS; i++) {
    Item *item = make_item(rig, 2, 0, 60);
    item->settings.min_tokens = item->settings.max_tokens;
    submit(rig, item);
  }
  step(rig);
  int running = status_of(rig).running;
  finish(rig);
  return running;
}

static void a_tile_of_rows_is_begun_only_if_half_of_it_fits(void **state) {
  Rig *rig = *state;
  needs_the_cpu_s_sizes(rig);
  int fit = started_in_tiles_of(rig, 0);
  assert_in_range(fit, 12, MOST_REQUESTS / 2);
  assert_int_equal(started_in_tiles_of(rig, fit - 2), fit - 2);
  assert_int_equal(started_in_tiles_of(rig, fit * 2 / 3), fit);
}

// Its limit would need a cache of 3 MiB.
static void only_an_output_that_really_outgrows_memory_fails(void **state) {
  Rig *rig = *state;
  needs_the_cpu_s_sizes(rig);
  rig->model->spec.decoder.max_positions = 0;
  begin(rig, 0, 1400);
  Item *endless = make_item(rig, 10, 0, 2000), *brief = make_item(rig, 10, 0, 2000);
  brief->settings.stops = (Strings){"a", 2};
  brief->settings.token_texts = &rig->texts;
  brief->settings.sample = true;
  submit(rig, endless);
  submit(rig, brief);
  finish(rig);
  assert_as_alone(rig, brief);
  assert_int_equal(endless->request.fault, FAULT_MEMORY);
  assert_non_null(strstr(endless->request.failure, "tokens of output"));
}

static void a_window_s_cache_stops_growing(void **state) {
  Rig *rig = *state;
  engine_backend(rig->engine)->limits.pass_rows = 32;
  rig->model->spec.decoder.max_positions = 0;
  begin(rig, 0, 0);
  Item *item = submit(rig, make_item(rig, 200, 0, 400));
  const Pages *pages = &rig->engine->cache.pages;
  while (!item->returns) {
    step(rig);
    int viewed = 0;
    for (int i = 0; i < pages->size.pages; i++) viewed += pages->all[i].viewers;
    assert_in_range(viewed, 0, WINDOW / PAGE_CELLS + 5);
  }
  assert_true(pages->size.pages >= 600 / PAGE_CELLS && pages->size.frames < 30);
  finish_and_compare(rig);
  assert_scores_agree(rig, item);
}

static void a_beginning_whose_frames_are_gone_is_computed_again(void **state) {
  Rig *rig = *state;
  engine_backend(rig->engine)->limits.pass_rows = 32;
  rig->model->spec.decoder.max_positions = 0;
  begin(rig, 2, 0);
  const Item *first = submit(rig, make_item(rig, 100, 0, 900));
  for (int i = 0; i < 3; i++) submit(rig, make_item(rig, 250, 0, 2));
  while (rig->returned < 3) step(rig);
  EngineStatus before = status_of(rig);
  for (int i = 0; i < 2; i++) submit(rig, make_sharing(rig, first, 64, 5, 6));
  finish_and_compare(rig);
  assert_int_equal(status_of(rig).prompt_tokens - before.prompt_tokens, 64 + 2 * 4);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(every_split_gives_the_whole_prompt_s_bits, DECODER),
      TEST(every_split_gives_the_whole_prompt_s_bits, DECODER, WINDOW),
      TEST(every_split_gives_the_whole_prompt_s_bits, DECODER, .fp8 = true),
      TEST(a_long_prompt_holds_nothing_up, DECODER),
      TEST(a_longer_prompt_rebuilds_no_table_under_streams, DECODER),
      TEST(a_shared_beginning_is_computed_once, DECODER),
      TEST(a_shared_beginning_is_computed_once, DECODER, WINDOW),
      TEST(a_shared_beginning_is_computed_once, DECODER, .no_prefix_cache = true),
      TEST(pages_are_shared_only_after_equal_beginnings, DECODER),
      TEST(others_compute_what_a_cancelled_request_had_begun, DECODER),
      TEST(an_earlier_turn_is_not_computed_again, DECODER),
      TEST(an_earlier_turn_is_not_computed_again, DECODER, WINDOW),
      TEST(an_earlier_turn_is_not_computed_again, DECODER, .reproducible = true),
      TEST(prompts_that_never_come_again_do_not_pile_up, DECODER),
      TEST(a_preempted_request_goes_on_from_its_tokens, DECODER),
      TEST(a_preempted_request_goes_on_from_its_tokens, DECODER, WINDOW, .no_prefix_cache = true),
      TEST(a_preempted_request_goes_on_from_its_tokens, DECODER, .reproducible = true),
      TEST(outputs_that_outgrow_memory_take_turns, DECODER),
      TEST(the_cache_gets_most_of_a_scarce_memory, DECODER),
      TEST(requests_start_on_pages_that_others_will_leave, DECODER),
      TEST(a_tile_of_rows_is_begun_only_if_half_of_it_fits, DECODER),
      TEST(only_an_output_that_really_outgrows_memory_fails, DECODER),
      TEST(a_window_s_cache_stops_growing, DECODER, WINDOW),
      TEST(a_beginning_whose_frames_are_gone_is_computed_again, DECODER, WINDOW),
      TEST(any_mix_gives_what_requests_give_alone, DECODER, .seeds = 9),
      TEST(any_mix_gives_what_requests_give_alone, DECODER, WINDOW, .seeds = 9),
  };
  return run_on_devices(tests, sizeof tests / sizeof *tests);
}
