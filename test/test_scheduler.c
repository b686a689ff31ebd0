// The scheduler: however requests are mixed, batched, paged and interrupted, each must end exactly
// as it does alone. Every test also runs with the CPU made to behave like a card, and with
// XFRUN_DEVICE=cuda on a real one, in fp32.
#include "engine/lane.h"
#include "test/support/late_card.h"
#include "weights/shapes.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { MOST_REQUESTS = 64, POSITIONS = 256, VOCABULARY = 256, LETTERS = 5 };

// ---- The rig ----

typedef struct {
  Request request;
  Settings settings;
  int32_t input[POSITIONS], target[POSITIONS], stream[POSITIONS], ids[16];
  int returns, streamed;
  int submitted_at, cancelled_at;  // steps; the second is -1 unless it was
} Item;

typedef struct {
  Model *model;
  Engine *engine, *plain;
  bool on_card;
  Item items[MOST_REQUESTS];
  int count, returned, steps, batch;
  int compared, diverged;
  bool prompt_starts;  // there is room for every request, so none may wait
  uint64_t random;

  TokenTexts texts;  // a letter for each token
  char letters[VOCABULARY];
  int32_t starts[VOCABULARY + 1];
  uint8_t special[VOCABULARY];
} Rig;

static int draw(Rig *rig, int least, int most) {
  rig->random = rig->random * 6364136223846793005U + 1442695040888963407U;
  return least + (int)((rig->random >> 33) % (uint64_t)(most - least + 1));
}

static bool chance(Rig *rig, int one_in) { return draw(rig, 1, one_in) == 1; }

static int set_up_on(void **state, DeviceKind device) {
  Error error;
  EngineOptions options = {.device = DEVICE_CPU, .dtype = DTYPE_F32, .threads = 1};
  Rig *rig = *state = calloc(1, sizeof *rig);
  if (!rig) return -1;
  for (int i = 0; i < VOCABULARY; i++) {
    rig->letters[i] = (char)('a' + i % LETTERS);
    rig->starts[i + 1] = i + 1;
  }
  rig->texts = (TokenTexts){rig->letters, rig->starts, rig->special, VOCABULARY};
  rig->model = shape_create("tiny", &(ShapeOptions){DTYPE_F32, 1}, &error);
  if (!rig->model) return -1;
  rig->plain = engine_create(rig->model, &options, &error);
  options.device = device;
  rig->on_card = device == DEVICE_CUDA;
  rig->engine = engine_create(rig->model, &options, &error);
  if (!rig->engine) print_error("%s\n", error.message);
  return rig->engine && rig->plain ? 0 : -1;
}

static int cpu(void **state) { return set_up_on(state, DEVICE_CPU); }
static int card(void **state) { return set_up_on(state, DEVICE_CUDA); }

static int early_card(void **state) {
  if (cpu(state)) return -1;
  imitate_card(engine_backend(((Rig *)*state)->engine), false);
  return 0;
}

static int late_card(void **state) {
  if (cpu(state)) return -1;
  imitate_card(engine_backend(((Rig *)*state)->engine), true);
  return 0;
}

static void clear_items(Rig *rig) {
  for (int i = 0; i < rig->count; i++) request_clear(&rig->items[i].request);
  rig->count = rig->returned = 0;
}

static int tear_down(void **state) {
  Rig *rig = *state;
  engine_destroy(rig->engine);
  engine_destroy(rig->plain);
  forget_card();
  clear_items(rig);
  model_destroy(rig->model);
  free(rig);
  return 0;
}

// `kib` is the memory that requests may take; 0: plenty. A card's needs are its own.
static void begin(Rig *rig, int batch, size_t kib) {
  engine_reset(rig->engine, rig->batch = batch);
  clear_items(rig);
  Backend *backend = engine_backend(rig->engine);
  if (!rig->on_card) backend->limit = kib ? backend->used + (kib << 10) : 0;
}

static void needs_the_cpu_s_sizes(const Rig *rig) {
  if (rig->on_card) skip();
}

// It cannot end before its last token.
static Item *make_item(Rig *rig, int source, int target, int max_tokens) {
  assert_in_range(rig->count, 0, MOST_REQUESTS - 1);
  Item *item = &rig->items[rig->count++];
  *item = (Item){.settings = rig->model->search, .cancelled_at = -1};
  for (int i = 0; i < source; i++) item->input[i] = draw(rig, SHAPE_FIRST_WORD, VOCABULARY - 1);
  for (int i = 0; i < target; i++) item->target[i] = draw(rig, SHAPE_FIRST_WORD, VOCABULARY - 1);
  item->settings.max_tokens = max_tokens;
  item->settings.end_ids.count = 0;
  item->request = (Request){.input = {item->input, source},
                            .target = {item->target, target},
                            .settings = &item->settings,
                            .stream = (uint64_t)rig->count,
                            .user = item};
  return item;
}

static Item *submit(Rig *rig, Item *item) {
  item->submitted_at = rig->steps;
  engine_submit(rig->engine, &item->request);
  return item;
}

static void cancel(Rig *rig, Item *item) {
  if (item->returns || item->cancelled_at >= 0) return;
  item->cancelled_at = rig->steps;
  engine_cancel(rig->engine, &item->request);
}

static void note_event(Rig *rig, const Event *event) {
  Item *item = event->request->user;
  assert_int_equal(item->returns, 0);
  if (event->kind == EVENT_DONE) {
    item->returns++;
    rig->returned++;
    return;
  }
  assert_true(item->request.streams);
  assert_in_range(event->new_ids.count, 1, POSITIONS - item->streamed);
  for (int i = 0; i < event->new_ids.count; i++)
    item->stream[item->streamed++] = event->new_ids.ids[i];
}

static void step(Rig *rig) {
  Error error;
  const Event *events;
  int count;
  if (!engine_step(rig->engine, &events, &count, &error)) fail_msg("%s", error.message);
  assert_in_range(++rig->steps, 0, 1000000);
  for (int i = 0; i < count; i++) note_event(rig, &events[i]);
  assert_int_equal(engine_status(rig->engine).requests, rig->count - rig->returned);
  if (rig->batch) assert_in_range(rig->engine->generating, 0, rig->batch);
  for (const Item *item = rig->items; item < rig->items + rig->count; item++) {
    if (item->returns) continue;
    if (item->cancelled_at >= 0) assert_in_range(rig->steps - item->cancelled_at, 0, 2);
    if (rig->prompt_starts && item->request.ticket.slot < 0)
      assert_in_range(rig->steps - item->submitted_at, 0, 2);
  }
}

static void preempt(Rig *rig) {
  Error error;
  assert_true(engine_settle(rig->engine, &error));
  if (engine_status(rig->engine).running) engine_preempt(rig->engine);
  for (int i = 0; i < rig->count; i++) rig->items[i].submitted_at = rig->steps;
}

static void finish(Rig *rig) {
  while (rig->returned < rig->count) step(rig);
  EngineStatus status = engine_status(rig->engine);
  assert_int_equal(status.waiting + status.running, 0);
  assert_int_equal(status.free_pages, status.pages);
  // No page is in the list twice, so none is lost.
  bool *seen = test_calloc((size_t)status.pages + 1, sizeof *seen);
  for (int i = 0; i < status.pages; i++) {
    assert_false(seen[rig->engine->cache.free_pages[i]]);
    seen[rig->engine->cache.free_pages[i]] = true;
  }
  test_free(seen);
}

static void assert_close(const Rig *rig, float found, float alone) {
  if (found != alone && !(rig->on_card && fabsf(found - alone) < 1e-3F + 1e-4F * fabsf(alone)))
    fail_msg("%.9g is not %.9g", found, alone);
}

static bool same_ids(const Request *a, const Request *b) {
  bool same = a->hypothesis_count == b->hypothesis_count;
  for (int n = 0; same && n < a->hypothesis_count; n++)
    same = a->hypotheses[n].count == b->hypotheses[n].count &&
           !memcmp(a->hypotheses[n].ids, b->hypotheses[n].ids,
                   (size_t)a->hypotheses[n].count * sizeof(int32_t));
  return same;
}

// A card sums in another order, which decides a close call now and then.
static void assert_same_results(Rig *rig, const Request *found, const Request *alone) {
  if (found->failure || alone->failure)
    fail_msg("%s", found->failure ? found->failure : alone->failure);
  rig->compared++;
  if (!same_ids(found, alone)) {
    assert_true(rig->on_card);
    assert_in_range(++rig->diverged, 0, 1 + rig->compared / 100);
    return;
  }
  for (int n = 0; n < alone->hypothesis_count; n++) {
    const Hypothesis *a = &found->hypotheses[n], *b = &alone->hypotheses[n];
    assert_close(rig, a->logprob, b->logprob);
    assert_close(rig, a->score, b->score);
    assert_int_equal(a->finish, b->finish);
    for (int i = 0; i < a->count * alone->settings->top_logprobs; i++) {
      assert_close(rig, a->top[i].logprob, b->top[i].logprob);
      assert_true(rig->on_card || a->top[i].token == b->top[i].token);
    }
  }
  int values = alone->value_rows * alone->value_columns;
  assert_true(alone->hypothesis_count > 0 || values > 0);
  assert_int_equal(found->value_rows * found->value_columns, values);
  for (int i = 0; i < values; i++) assert_close(rig, found->values[i], alone->values[i]);
}

// What was streamed is the start of the result, and all of it unless the request was cancelled.
static void assert_streamed(const Item *item, const Request *result) {
  const Request *request = &item->request;
  if (!request->streams || request->kind != REQUEST_GENERATE || item->settings.beams > 1 ||
      item->settings.n_best > 1) {
    assert_int_equal(item->streamed, 0);
    return;
  }
  int count = result->hypotheses[0].count;
  assert_in_range(item->streamed, request->cancelled ? 0 : count, count);
  if (item->streamed)
    assert_memory_equal(item->stream, result->hypotheses[0].ids,
                        (size_t)item->streamed * sizeof(int32_t));
}

static void assert_as_alone(Rig *rig, const Item *item) {
  Error error;
  const Request *request = &item->request;
  Request alone = {.kind = request->kind,
                   .input = request->input,
                   .target = request->target,
                   .settings = request->settings,
                   .stream = request->stream,
                   .pooling = request->pooling};
  engine_reset(rig->plain, 0);
  engine_submit(rig->plain, &alone);
  assert_true(engine_finish(rig->plain, &error));
  assert_int_equal(item->returns, 1);
  if (request->cancelled) {
    assert_true(item->cancelled_at >= 0 && request->failure && !request->hypotheses);
    if (!rig->on_card) assert_streamed(item, &alone);
  } else {
    assert_same_results(rig, request, &alone);
    assert_streamed(item, request);
  }
  request_clear(&alone);
}

static void finish_and_compare(Rig *rig) {
  finish(rig);
  for (int i = 0; i < rig->count; i++) assert_as_alone(rig, &rig->items[i]);
}

// ---- The tests ----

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
    begin(rig, 0, 1000);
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

static void draw_lists(Rig *rig, Item *item) {
  static const float BIASES[] = {3, -2};
  Settings *s = &item->settings;
  int32_t *ids = item->ids;
  for (int i = 0; i < 16; i++) ids[i] = draw(rig, 0, VOCABULARY - 1);
  ids[9] = ids[11] = ids[14] = -1;
  s->end_ids = (IdList){ids, draw(rig, 0, MAX_END_IDS)};
  s->forced_last_ids = (IdList){ids, chance(rig, 4)};
  s->avoided_ids = (IdList){ids + 15, draw(rig, 0, 1)};
  if (chance(rig, 3)) s->ban_ids = (IdList){ids + 7, 5};
  if (chance(rig, 3)) s->biased = (IdList){ids + 10, 5}, s->biases = (Reals){BIASES, 2};
  if (chance(rig, 4)) s->stops = (Strings){"abc\0dd", 7};
  s->token_texts = &rig->texts;
}

static void draw_search(Rig *rig, Settings *s) {
  s->beams = chance(rig, 2) ? 1 : draw(rig, 2, 3);
  s->sample = s->beams == 1 && chance(rig, 2);
  s->n_best = s->sample && chance(rig, 3) ? 3 : draw(rig, 1, s->beams);
  s->beam_rule = chance(rig, 3) ? BEAM_LIGHTSEQ : BEAM_TRANSFORMERS;
  s->length_penalty = (float)draw(rig, 0, 4) / 2;
  s->early_stopping = (EarlyStopping)draw(rig, 0, 2);
  s->min_tokens = draw(rig, 0, 1) * 5;
  s->no_repeat_ngram = draw(rig, 0, 1) * 2;
  s->repetition_penalty = chance(rig, 4) ? 1.5F : 1;
  s->presence_penalty = chance(rig, 4) ? 0.5F : 0;
  s->frequency_penalty = chance(rig, 4) ? 0.3F : 0;
  s->top_logprobs = chance(rig, 4) ? draw(rig, 1, 3) : 0;
  s->top_k = draw(rig, 0, 2) * 10;
  s->top_p = chance(rig, 3) ? 0.8F : 1;
  s->min_p = chance(rig, 3) ? 0.1F : 0;
  s->typical_p = chance(rig, 4) ? 0.7F : 1;
  s->temperature = (float)draw(rig, 1, 3) / 2;
  s->seed = (uint64_t)draw(rig, 0, 2);
}

static void submit_any(Rig *rig, int longest) {
  static const RequestKind OTHERS[] = {REQUEST_SCORE, REQUEST_EMBED};
  RequestKind kind = chance(rig, 5) ? OTHERS[draw(rig, 0, 1)] : REQUEST_GENERATE;
  int source = draw(rig, 1, longest), target = draw(rig, 1, longest);
  if (kind == REQUEST_GENERATE && !chance(rig, 3)) target = 0;
  Item *item = make_item(rig, source, target, draw(rig, 1, chance(rig, 2) ? 4 : 60));
  item->request.kind = kind;
  item->request.pooling = chance(rig, 2) ? POOL_MEAN : POOL_NONE;
  item->request.streams = chance(rig, 2);
  item->request.urgent = chance(rig, 10);
  draw_search(rig, &item->settings);
  draw_lists(rig, item);
  submit(rig, item);
}

// XFRUN_SEEDS asks for a longer hunt.
static void any_mix_gives_what_requests_give_alone(void **state) {
  Rig *rig = *state;
  const char *asked = getenv("XFRUN_SEEDS");
  for (uint64_t seed = 1; seed <= (asked ? strtoull(asked, NULL, 10) : 30); seed++) {
    rig->random = seed;
    rig->prompt_starts = seed % 3 == 0;
    if (rig->prompt_starts)
      begin(rig, 0, 0);
    else
      begin(rig, draw(rig, 0, 1) * draw(rig, 1, 9),
            seed % 3 == 1 ? (size_t)draw(rig, 1100, 3000) : 0);
    for (int burst = draw(rig, 2, 6); burst > 0; burst--) {
      int longest = chance(rig, 2) ? 6 : 60;
      for (int i = draw(rig, 1, 6); i > 0; i--) submit_any(rig, longest);
      for (int i = draw(rig, 0, 20); i > 0; i--) {
        if (chance(rig, 12)) cancel(rig, &rig->items[draw(rig, 0, rig->count - 1)]);
        if (chance(rig, 12)) preempt(rig);
        step(rig);
      }
    }
    finish_and_compare(rig);
  }
}

static int run_group(const char *name, CMFixtureFunction set_up) {
#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
  const struct CMUnitTest tests[] = {
      TEST(preempted_requests_end_as_they_would_have),
      TEST(the_cache_grows_rather_than_preempt),
      TEST(a_preempted_stream_takes_nothing_back),
      TEST(larger_requests_start_beside_a_running_one),
      TEST(a_request_can_be_cancelled_at_any_step),
      TEST(a_long_queue_does_not_starve_another_lane),
      TEST(an_urgent_request_goes_first),
      TEST(a_long_request_does_not_lower_the_batch_for_good),
      TEST(a_prompt_that_does_not_fit_fails_alone),
      TEST(a_faulty_request_fails_alone),
      TEST(any_mix_gives_what_requests_give_alone),
  };
  print_message("On %s:\n", name);
  return cmocka_run_group_tests_name(name, tests, NULL, NULL);
}

int main(void) {
  const char *device = getenv("XFRUN_DEVICE");
  if (device && !strcmp(device, "cuda")) return run_group("the card", card);
  return run_group("the CPU", cpu) + run_group("an early card", early_card) +
         run_group("a late card", late_card);
}
