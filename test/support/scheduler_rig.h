// For tests of the scheduler: however requests are mixed, batched, paged and interrupted, each must
// end exactly as it does alone. Every test also runs with the CPU made to behave like a card, and
// with XFRUN_DEVICE=cuda on a real one, in fp32.
#pragma once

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

typedef struct {
  Request request;
  Settings settings;
  int32_t input[POSITIONS], target[POSITIONS], stream[POSITIONS], ids[16];
  int returns, streamed;
  int submitted_at, cancelled_at;  // steps; the second is -1 unless it was
} Item;

static enum { HOST, EARLY_CARD, LATE_CARD, REAL_CARD } platform;

typedef struct {
  enum { TRANSLATOR, DECODER } kind;
  int window;  // of all layers but the second
  // A SMALLER model lacks the last layer, and the OTHER is a decoder that has nothing in common.
  enum { NO_DRAFTS, NGRAM, ITSELF, SMALLER, OTHER } drafts;
  int draft_tokens;
  bool fp8, no_prefix_cache, reproducible;
  int seeds;  // of the random mixes; 0: the usual number
} Variant;

typedef struct {
  Variant variant;
  Model *model, *draft;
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

static inline int draw(Rig *rig, int least, int most) {
  rig->random = rig->random * 6364136223846793005U + 1442695040888963407U;
  return least + (int)((rig->random >> 33) % (uint64_t)(most - least + 1));
}

static inline bool chance(Rig *rig, int one_in) { return draw(rig, 1, one_in) == 1; }

static inline Model *make_model(bool decoder, int window) {
  Error error;
  Model *model =
      shape_create(decoder ? "tiny-decoder" : "tiny", &(ShapeOptions){DTYPE_F32, 1}, &error);
  assert_non_null(model);
  for (int i = 0; i < model->spec.decoder.layers; i++)
    model->spec.decoder.layer[i].window = i == 1 ? 0 : window;
  return model;
}

static inline int set_up(void **state) {
  Error error;
  Variant variant = *(const Variant *)*state;
  EngineOptions options = {.device = DEVICE_CPU,
                           .dtype = DTYPE_F32,
                           .threads = 1,
                           .cache_type = variant.fp8 ? DTYPE_FP8 : DTYPE_NONE,
                           .no_prefix_cache = true};
  Rig *rig = *state = calloc(1, sizeof *rig);
  if (!rig) return -1;
  rig->variant = variant;
  for (int i = 0; i < VOCABULARY; i++) {
    rig->letters[i] = (char)('a' + i % LETTERS);
    rig->starts[i + 1] = i + 1;
  }
  rig->texts = (TokenTexts){rig->letters, rig->starts, rig->special, VOCABULARY};
  rig->model = make_model(variant.kind == DECODER, variant.window);
  if (variant.drafts >= ITSELF)
    rig->draft = make_model(variant.kind == DECODER || variant.drafts == OTHER, variant.window);
  if (variant.drafts == SMALLER) rig->draft->spec.decoder.layers--;
  rig->plain = engine_create(rig->model, &options, &error);
  rig->on_card = platform == REAL_CARD;
  options.device = rig->on_card ? DEVICE_CUDA : DEVICE_CPU;
  options.no_prefix_cache = variant.no_prefix_cache;
  options.draft = rig->draft;
  options.ngram_drafts = variant.drafts == NGRAM;
  options.draft_tokens = variant.draft_tokens;
  rig->engine = engine_create(rig->model, &options, &error);
  if (!rig->engine) print_error("%s\n", error.message);
  if (!rig->engine || !rig->plain) return -1;
  Backend *backend = engine_backend(rig->engine);
  if (platform == EARLY_CARD || platform == LATE_CARD) imitate_card(backend, platform == LATE_CARD);
  backend->reproducible = variant.reproducible;
  return 0;
}

static inline void clear_items(Rig *rig) {
  for (int i = 0; i < rig->count; i++) request_clear(&rig->items[i].request);
  rig->count = rig->returned = 0;
}

static inline int tear_down(void **state) {
  Rig *rig = *state;
  engine_destroy(rig->engine);
  engine_destroy(rig->plain);
  forget_card();
  clear_items(rig);
  model_destroy(rig->model);
  model_destroy(rig->draft);
  free(rig);
  return 0;
}

// `kib` is the memory that requests may take; 0: plenty. A card's needs are its own.
static inline void begin(Rig *rig, int batch, size_t kib) {
  engine_reset(rig->engine, rig->batch = batch);
  clear_items(rig);
  Backend *backend = engine_backend(rig->engine);
  if (!rig->on_card) backend->limit = kib ? backend->used + (kib << 10) : 0;
}

static inline void needs_the_cpu_s_sizes(const Rig *rig) {
  if (rig->on_card) skip();
}

// It cannot end before its last token.
static inline Item *make_item(Rig *rig, int source, int target, int max_tokens) {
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

static inline Item *submit(Rig *rig, Item *item) {
  item->submitted_at = rig->steps;
  engine_submit(rig->engine, &item->request);
  return item;
}

static inline void cancel(Rig *rig, Item *item) {
  if (item->returns || item->cancelled_at >= 0) return;
  item->cancelled_at = rig->steps;
  engine_cancel(rig->engine, &item->request);
}

static inline void note_event(Rig *rig, const Event *event) {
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

static inline void step(Rig *rig) {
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

static inline void preempt(Rig *rig) {
  Error error;
  assert_true(engine_settle(rig->engine, &error));
  if (engine_status(rig->engine).running) assert_true(engine_preempt(rig->engine, &error));
  for (int i = 0; i < rig->count; i++) rig->items[i].submitted_at = rig->steps;
}

static inline void assert_has_each_once(FreeList list, int count) {
  assert_int_equal(list.count, count);
  bool *seen = test_calloc((size_t)count + 1, sizeof *seen);
  for (int i = 0; i < count; i++) {
    assert_false(seen[list.numbers[i]]);
    seen[list.numbers[i]] = true;
  }
  test_free(seen);
}

static inline void run_dry(Rig *rig) {
  while (rig->returned < rig->count) step(rig);
}

// No page or frame is lost.
static inline void finish(Rig *rig) {
  run_dry(rig);
  EngineStatus status = engine_status(rig->engine);
  assert_int_equal(status.waiting + status.running, 0);
  assert_int_equal(status.free_pages, status.pages);
  engine_forget_prompts(rig->engine);
  const Pages *pages = &rig->engine->cache.pages;
  assert_null(pages->index);
  assert_has_each_once(pages->free, pages->size.pages);
  assert_has_each_once(pages->free_frames, pages->size.frames);
}

static inline void assert_close(const Rig *rig, float found, float alone) {
  if (found != alone && !(rig->on_card && fabsf(found - alone) < 1e-3F + 1e-4F * fabsf(alone)))
    fail_msg("%.9g is not %.9g", found, alone);
}

static inline bool same_ids(const Request *a, const Request *b) {
  bool same = a->hypothesis_count == b->hypothesis_count;
  for (int n = 0; same && n < a->hypothesis_count; n++)
    same = a->hypotheses[n].count == b->hypotheses[n].count &&
           !memcmp(a->hypotheses[n].ids, b->hypotheses[n].ids,
                   (size_t)a->hypotheses[n].count * sizeof(int32_t));
  return same;
}

// A card sums in another order, which decides a close call now and then.
static inline void assert_same_results(Rig *rig, const Request *found, const Request *alone) {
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
      int place = i / alone->settings->top_logprobs;
      assert_close(rig, a->logprobs[place], b->logprobs[place]);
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
static inline void assert_streamed(const Item *item, const Request *result) {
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

static inline void assert_as_alone(Rig *rig, const Item *item) {
  Error error;
  const Request *request = &item->request;
  Request alone = {.kind = request->kind,
                   .input = request->input,
                   .target = request->target,
                   .settings = request->settings,
                   .guide = request->guide,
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

static inline void finish_and_compare(Rig *rig) {
  finish(rig);
  for (int i = 0; i < rig->count; i++) assert_as_alone(rig, &rig->items[i]);
}

static inline void draw_lists(Rig *rig, Item *item) {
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

static inline void draw_search(Rig *rig, Settings *s) {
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

// Prompts begin as earlier ones did, or go on from their answers.
static inline void borrow_beginning(Rig *rig, Item *item) {
  const Request *earlier = &rig->items[draw(rig, 0, rig->count - 1)].request;
  if (earlier == &item->request) return;
  int count = earlier->input.count;
  memcpy(item->input, earlier->input.ids, (size_t)count * sizeof(int32_t));
  if (!((const Item *)earlier->user)->returns || !earlier->hypotheses || earlier->target.count ||
      count > 70) {
    if (chance(rig, 2)) item->request.input.count = max_int(item->request.input.count, count);
    return;
  }
  const Hypothesis *answer = earlier->hypotheses;
  memcpy(item->input + count, answer->ids, (size_t)answer->count * sizeof(int32_t));
  item->request.input.count = count + answer->count + draw(rig, 0, 3);
}

static inline void submit_any(Rig *rig, int longest) {
  static const RequestKind OTHERS[] = {REQUEST_SCORE, REQUEST_EMBED};
  RequestKind kind =
      chance(rig, 5) ? OTHERS[draw(rig, 0, rig->variant.kind == TRANSLATOR)] : REQUEST_GENERATE;
  int source = draw(rig, 1, longest), target = draw(rig, 1, longest);
  if (kind == REQUEST_GENERATE && !chance(rig, 3)) target = 0;
  Item *item = make_item(rig, source, target, draw(rig, 1, chance(rig, 2) ? 4 : 60));
  if (rig->variant.kind == DECODER && !chance(rig, 3)) borrow_beginning(rig, item);
  item->request.kind = kind;
  item->request.pooling = chance(rig, 2) ? POOL_MEAN : POOL_NONE;
  item->request.streams = chance(rig, 2);
  item->request.urgent = chance(rig, 10);
  draw_search(rig, &item->settings);
  draw_lists(rig, item);
  submit(rig, item);
}

// XFRUN_SEEDS asks for a longer hunt.
static inline void any_mix_gives_what_requests_give_alone(void **state) {
  Rig *rig = *state;
  const char *asked = getenv("XFRUN_SEEDS");
  uint64_t seeds = rig->variant.seeds ? (uint64_t)rig->variant.seeds : 30;
  // Where there are few, each platform has its own.
  uint64_t first = rig->variant.seeds ? platform * seeds : 0;
  for (uint64_t seed = first + 1; seed <= first + (asked ? strtoull(asked, NULL, 10) : seeds);
       seed++) {
    rig->random = seed;
    if (rig->variant.kind == DECODER)
      engine_backend(rig->engine)->limits.pass_rows = draw(rig, 32, 130);
    rig->prompt_starts = seed % 3 == 0;
    if (rig->prompt_starts)
      begin(rig, 0, 0);
    else
      begin(rig, draw(rig, 0, 1) * draw(rig, 1, 9),
            seed % 3 == 1 ? (size_t)draw(rig, 1100, 3000) << (rig->draft != NULL) : 0);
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

static inline int run_on_devices(const struct CMUnitTest *tests, size_t count) {
  static const char *const NAMES[] = {"the CPU", "an early card", "a late card", "the card"};
  const char *device = getenv("XFRUN_DEVICE");
  bool real = device && !strcmp(device, "cuda");
  int failures = 0;
  for (platform = real ? REAL_CARD : HOST; platform <= (real ? REAL_CARD : LATE_CARD); platform++) {
    print_message("On %s:\n", NAMES[platform]);
    failures += _cmocka_run_group_tests(NAMES[platform], tests, count, NULL, NULL);
  }
  return failures;
}

// The rest are members of a Variant.
#define TEST(test, ...)                                                         \
  {                                                                             \
#test " " #__VA_ARGS__, test, set_up, tear_down, &(Variant) { __VA_ARGS__ } \
  }
