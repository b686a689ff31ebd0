// The scheduler, through engine.h: however requests are batched, paged and interrupted, each must
// end exactly as it does alone. Every test also runs with the CPU made to schedule like a card.
#include "engine/engine.h"
#include "weights/shapes.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { MOST_REQUESTS = 64, POSITIONS = 256, VOCABULARY = 256 };

// ---- A card's habits: results come late, counts are padded, and passes run aside ----

static struct {
  BackendCalls calls;
  struct {
    Plan *plan;
    Extent extent;
  } aside[2];  // an encoder and a prefill
  int aside_count;
} card;

static int round_coarsely(int count) { return count <= 2 ? count : (count + 3) / 4 * 4; }

// The runs are put off for as long as backend.h allows.
static bool run_aside(Backend *backend, Plan *plan, Extent extent, Error *error) {
  (void)backend, (void)error;
  assert_in_range(card.aside_count, 0, 1);
  card.aside[card.aside_count].plan = plan;
  card.aside[card.aside_count++].extent = extent;
  return true;
}

static bool rejoin(Backend *backend, Error *error) {
  bool ok = true;
  for (int i = 0; ok && i < card.aside_count; i++)
    ok = card.calls.run(backend, card.aside[i].plan, card.aside[i].extent, error);
  card.aside_count = 0;
  return ok;
}

static void imitate_card(Backend *backend) {
  card.calls = *backend->calls;
  card.calls.round_count = round_coarsely;
  card.calls.run_aside = run_aside;
  card.calls.rejoin = rejoin;
  backend->calls = &card.calls;
  backend->run_ahead = 2;
}

// ---- The rig ----

typedef struct {
  Request request;
  int32_t input[POSITIONS], target[POSITIONS], stream[POSITIONS];
  int returns, streamed;
} Item;

typedef struct {
  Model *model;
  Engine *engine, *plain;
  JobSettings settings;
  Job *job;
  Item items[MOST_REQUESTS];
  int count, returned;
  int requeued;    // steps after which more requests were waiting than before
  Item *follower;  // submitted by the next call of `done`
  uint64_t random;
} Rig;

static int draw(Rig *rig, int least, int most) {
  rig->random = rig->random * 6364136223846793005U + 1442695040888963407U;
  return least + (int)((rig->random >> 33) % (uint64_t)(most - least + 1));
}

static void note_return(void *context, Request *request) {
  Rig *rig = context;
  ((Item *)request->user)->returns++;
  rig->returned++;
  Item *follower = rig->follower;
  rig->follower = NULL;
  if (follower) job_submit(rig->job, &follower->request);
}

static void note_progress(void *context, Request *request, const int32_t *ids, int count) {
  (void)context;
  Item *item = request->user;
  assert_in_range(count, 1, item->streamed + 1);
  assert_memory_equal(ids, item->stream, (size_t)(count - 1) * sizeof *ids);
  if (count > item->streamed) item->stream[item->streamed++] = ids[count - 1];
}

static void ignore_return(void *context, Request *request) { (void)context, (void)request; }

static int set_up(void **state) {
  Error error;
  EngineOptions options = {.device = DEVICE_CPU, .threads = 1};
  Rig *rig = *state = calloc(1, sizeof *rig);
  if (!rig) return -1;
  rig->model = shape_create("tiny", &(ShapeOptions){DTYPE_F32, 1}, &error);
  if (!rig->model) return -1;
  rig->engine = engine_create(rig->model, &options, &error);
  rig->plain = engine_create(rig->model, &options, &error);
  rig->settings = (JobSettings){.search = rig->model->search, .done = note_return, .context = rig};
  return rig->engine && rig->plain ? 0 : -1;
}

static int set_up_like_card(void **state) {
  if (set_up(state)) return -1;
  imitate_card(engine_backend(((Rig *)*state)->engine));
  return 0;
}

static void end_job(Rig *rig) {
  job_destroy(rig->job);
  for (int i = 0; i < rig->count; i++) request_clear(&rig->items[i].request);
  rig->job = NULL;
  rig->count = rig->returned = 0;
}

static int tear_down(void **state) {
  Rig *rig = *state;
  end_job(rig);
  engine_destroy(rig->engine);
  engine_destroy(rig->plain);
  model_destroy(rig->model);
  free(rig);
  return 0;
}

// `kib` is the memory that the job may take; 0: plenty.
static void begin_job(Rig *rig, size_t kib) {
  Error error;
  Backend *backend = engine_backend(rig->engine);
  backend->limit = kib ? backend->used + (kib << 10) : 0;
  rig->job = job_create(rig->engine, &rig->settings, &error);
  if (!rig->job) fail_msg("%s", error.message);
}

static Item *make_item(Rig *rig, int source, int target, int max_tokens) {
  Item *item = &rig->items[rig->count++];
  *item = (Item){.request = request_empty()};
  for (int i = 0; i < source; i++) item->input[i] = draw(rig, SHAPE_FIRST_WORD, VOCABULARY - 1);
  for (int i = 0; i < target; i++) item->target[i] = draw(rig, SHAPE_FIRST_WORD, VOCABULARY - 1);
  item->request.input = (IdList){item->input, source};
  item->request.target = (IdList){item->target, target};
  item->request.max_tokens = max_tokens;
  item->request.stream = (uint64_t)rig->count;
  item->request.user = item;
  return item;
}

static void submit(Rig *rig, int source, int target, int max_tokens) {
  job_submit(rig->job, &make_item(rig, source, target, max_tokens)->request);
}

static void step(Rig *rig) {
  Error error;
  int waiting = job_status(rig->job).waiting;
  if (!job_step(rig->job, &error)) fail_msg("%s", error.message);
  JobStatus status = job_status(rig->job);
  rig->requeued += status.waiting > waiting;
  assert_in_range(status.running, 0, status.batch);
  if (rig->settings.batch) assert_in_range(status.batch, 0, rig->settings.batch);
}

static void finish(Rig *rig) {
  for (int steps = 0; rig->returned < rig->count; steps++) {
    assert_in_range(steps, 0, 100000);
    step(rig);
  }
  assert_int_equal(job_status(rig->job).waiting + job_status(rig->job).running, 0);
}

static void assert_same_results(const Request *found, const Request *alone) {
  if (found->failure || alone->failure)
    fail_msg("%s", found->failure ? found->failure : alone->failure);
  assert_int_equal(found->hypothesis_count, alone->hypothesis_count);
  for (int n = 0; n < alone->hypothesis_count; n++) {
    const Hypothesis *a = &found->hypotheses[n], *b = &alone->hypotheses[n];
    assert_int_equal(a->count, b->count);
    assert_memory_equal(a->ids, b->ids, (size_t)a->count * sizeof *a->ids);
    assert_true(a->logprob == b->logprob && a->score == b->score && a->finish == b->finish);
  }
  int values = alone->value_rows * alone->value_columns;
  assert_true(alone->hypothesis_count > 0 || values > 0);
  assert_int_equal(found->value_rows * found->value_columns, values);
  if (values) assert_memory_equal(found->values, alone->values, (size_t)values * sizeof(float));
}

static void assert_as_alone(Rig *rig, const Item *item) {
  Error error;
  JobSettings settings = rig->settings;
  settings.done = ignore_return;
  settings.progress = NULL;
  Request alone = request_empty();
  alone.input = item->request.input;
  alone.target = item->request.target;
  alone.max_tokens = item->request.max_tokens;
  alone.stream = item->request.stream;
  Job *job = job_create(rig->plain, &settings, &error);
  assert_non_null(job);
  job_submit(job, &alone);
  assert_true(job_finish(job, &error));
  job_destroy(job);
  assert_int_equal(item->returns, 1);
  assert_same_results(&item->request, &alone);
  request_clear(&alone);
}

static void finish_and_compare(Rig *rig) {
  finish(rig);
  for (int i = 0; i < rig->count; i++) assert_as_alone(rig, &rig->items[i]);
  end_job(rig);
}

// ---- The tests ----

// Outputs are many times as long as their sources suggest, and none can end early.
static void run_out_of_pages(Rig *rig, size_t kib) {
  rig->settings.search.end_ids.count = 0;
  begin_job(rig, kib);
  for (int i = 0; i < 12; i++) submit(rig, draw(rig, 1, 4), i % 3, draw(rig, 60, 120));
  finish_and_compare(rig);
  assert_true(rig->requeued > 0);
}

static void preempted_beams_end_as_they_would_have(void **state) {
  Rig *rig = *state;
  rig->settings.search.beams = rig->settings.search.n_best = 3;
  run_out_of_pages(rig, 1024);
}

static void preempted_samples_are_drawn_again(void **state) {
  Rig *rig = *state;
  rig->settings.search.sample = true;
  rig->settings.progress = note_progress;
  run_out_of_pages(rig, 900);
}

static void capacity_grows_while_requests_run(void **state) {
  Rig *rig = *state;
  rig->settings.search.beams = 2;
  begin_job(rig, 0);
  for (int i = 0; i < 2; i++) submit(rig, 3, 0, 12);
  for (int i = 0; i < 3; i++) step(rig);
  assert_int_equal(job_status(rig->job).running, 2);
  assert_int_equal(job_status(rig->job).batch, 2);
  for (int i = 0; i < 8; i++) submit(rig, 100 + i, 5 * i, 40);
  finish(rig);
  assert_int_equal(job_status(rig->job).batch, 8);
  finish_and_compare(rig);
}

// The callback can come while the scheduler is making room, just before it starts requests.
static void done_may_submit_a_larger_request(void **state) {
  Rig *rig = *state;
  rig->settings.search.end_ids.count = 0;
  for (int tokens = 26; tokens <= 32; tokens++) {
    begin_job(rig, 0);
    for (int i = 0; i < 2; i++) submit(rig, 1, 0, tokens);
    for (int i = 0; i < 10; i++) submit(rig, 1, 0, 40);
    rig->follower = make_item(rig, 2, 2, 100);
    finish_and_compare(rig);
  }
}

static void a_long_request_does_not_lower_the_batch_for_good(void **state) {
  Rig *rig = *state;
  enum { SHORT = 24 };
  begin_job(rig, 2048);
  submit(rig, POSITIONS, 0, 250);
  for (int i = 0; i < SHORT; i++) submit(rig, 4, 0, 4);
  finish(rig);
  assert_in_range(job_status(rig->job).batch, 1, SHORT - 1);
  for (int i = 0; i < SHORT; i++) submit(rig, 4, 0, 4);
  finish(rig);
  assert_int_equal(job_status(rig->job).batch, SHORT);
  finish_and_compare(rig);
}

// Both may grow to the same length, but only one has a prompt that is too large for memory.
static void a_prompt_that_does_not_fit_fails_alone(void **state) {
  Rig *rig = *state;
  rig->settings.search.max_length = POSITIONS;
  begin_job(rig, 1000);
  submit(rig, 2, 0, 0);
  submit(rig, 2, 250, 0);
  finish(rig);
  assert_as_alone(rig, &rig->items[0]);
  assert_non_null(rig->items[1].request.failure);
  assert_non_null(strstr(rig->items[1].request.failure, "`max_memory`"));
}

static void draw_settings(Rig *rig, int32_t *end_ids) {
  static const JobKind KINDS[] = {JOB_GENERATE, JOB_GENERATE, JOB_GENERATE, JOB_SCORE, JOB_EMBED};
  JobSettings *settings = &rig->settings;
  SearchSettings *search = &settings->search;
  settings->kind = KINDS[draw(rig, 0, 4)];
  settings->batch = draw(rig, 0, 9);
  settings->fixed_batches = draw(rig, 0, 5) == 0;
  settings->pooling = draw(rig, 0, 1) ? POOL_MEAN : POOL_NONE;
  search->beams = draw(rig, 0, 1) ? 1 : draw(rig, 2, 4);
  search->n_best = draw(rig, 1, search->beams);
  search->beam_rule = draw(rig, 0, 2) ? BEAM_TRANSFORMERS : BEAM_LIGHTSEQ;
  search->sample = search->beams == 1;
  search->top_k = 0;
  search->no_repeat_ngram = draw(rig, 0, 2);
  for (int i = 0; i < MAX_END_IDS; i++) end_ids[i] = draw(rig, 0, VOCABULARY - 1);
  search->end_ids = (IdList){end_ids, MAX_END_IDS};
}

static void random_jobs_give_what_requests_give_alone(void **state) {
  Rig *rig = *state;
  int32_t end_ids[MAX_END_IDS];
  for (uint64_t seed = 1; seed <= 40; seed++) {
    rig->random = seed;
    draw_settings(rig, end_ids);
    begin_job(rig, draw(rig, 0, 1) ? 0 : (size_t)draw(rig, 1000, 2000));
    for (int burst = draw(rig, 1, 4); burst > 0; burst--) {
      int longest = draw(rig, 0, 1) ? 6 : 60;
      for (int i = draw(rig, 1, 8); i > 0; i--) {
        int source = draw(rig, 1, longest), target = draw(rig, 1, longest);
        if (rig->settings.kind == JOB_GENERATE && draw(rig, 0, 2)) target = 0;
        submit(rig, source, target, draw(rig, 1, draw(rig, 0, 1) ? 4 : 60));
      }
      for (int i = draw(rig, 0, 30); i > 0; i--) step(rig);
    }
    finish_and_compare(rig);
  }
}

#define BOTH_WAYS(test)                                     \
  cmocka_unit_test_setup_teardown(test, set_up, tear_down), \
      ((struct CMUnitTest){#test "_like_a_card", test, set_up_like_card, tear_down, NULL})

int main(void) {
  const struct CMUnitTest tests[] = {
      BOTH_WAYS(preempted_beams_end_as_they_would_have),
      BOTH_WAYS(preempted_samples_are_drawn_again),
      BOTH_WAYS(capacity_grows_while_requests_run),
      BOTH_WAYS(a_long_request_does_not_lower_the_batch_for_good),
      BOTH_WAYS(a_prompt_that_does_not_fit_fails_alone),
      BOTH_WAYS(random_jobs_give_what_requests_give_alone),
      BOTH_WAYS(done_may_submit_a_larger_request),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
