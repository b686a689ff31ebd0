// Drafts change no bit of a result, and are made only where they pay.
// With XFRUN_DEVICE=cuda these run on a card.
#include "test/support/scheduler_rig.h"

static Item *make_rich_item(Rig *rig, int tokens) {
  Item *item = make_item(rig, draw(rig, 3, 40), 0, tokens);
  draw_search(rig, &item->settings);
  item->settings.beams = item->settings.n_best = 1;
  item->request.streams = chance(rig, 2);
  return item;
}

// With the same rules and noise it guesses every token, even a sampled one.
static void a_model_s_own_drafts_all_stand(void **state) {
  Rig *rig = *state;
  enum { TOKENS = 41 };
  for (int i = 0; i < 6; i++) {
    begin(rig, 0, 0);
    for (int n = 0; n < 3; n++) {
      Item *item = make_rich_item(rig, TOKENS);
      item->settings.min_tokens = TOKENS;  // so that no draft is cut for want of a page
      submit(rig, item);
    }
    finish_and_compare(rig);
    EngineStatus status = engine_status(rig->engine);
    assert_in_range(status.accepted_drafts, status.drafts - 4 * rig->on_card, status.drafts);
    assert_in_range(status.steps, 9, 9 + rig->on_card);
  }
}

static void drafts_give_the_plain_tokens(void **state) {
  Rig *rig = *state;
  begin(rig, 3, 0);
  for (int i = 0; i < 24; i++) {
    Item *item = make_rich_item(rig, draw(rig, 1, 70));
    draw_lists(rig, item);
    submit(rig, item);
  }
  finish_and_compare(rig);
  EngineStatus status = engine_status(rig->engine);
  assert_in_range(status.accepted_drafts, 1, status.drafts - 1);
}

// Biases lead the model round a circle of tokens, which it has seen once in its input.
static void a_repeated_passage_takes_few_steps(void **state) {
  Rig *rig = *state;
  enum { CIRCLE = 5, TOKENS = 100 };
  static const float BIASES[CIRCLE + 1] = {60, 60, 60, 60, 60, 30};
  begin(rig, 0, 0);
  Item *item = make_item(rig, 2 * CIRCLE, 0, TOKENS);
  int32_t biased[3 * CIRCLE + 2] = {[3 * CIRCLE] = 100, -1};
  for (size_t i = 0; i < CIRCLE; i++) {
    biased[3 * i] = item->input[i] = 100 + (int)i;
    biased[3 * i + 1] = 100 + ((int)i + 1) % CIRCLE;
    biased[3 * i + 2] = -1;
  }
  item->settings.biased = (IdList){biased, 3 * CIRCLE + 2};
  item->settings.biases = (Reals){BIASES, CIRCLE + 1};
  submit(rig, item);
  finish_and_compare(rig);
  assert_in_range(engine_status(rig->engine).steps, TOKENS / 5, TOKENS / 4);
}

// At this temperature, a text that repeats a token goes on as it did only by chance.
static void drafts_that_fail_are_given_up(void **state) {
  Rig *rig = *state;
  engine_backend(rig->engine)->limits.free_rows = 12;
  begin(rig, 1, 0);
  for (int i = 0; i < 3; i++) {
    Item *item = make_item(rig, 40, 0, 200);
    item->settings.sample = !rig->draft;
    item->settings.no_repeat_ngram = 2;
    submit(rig, item);
  }
  finish_and_compare(rig);
  assert_in_range(engine_status(rig->engine).drafts, 1, 4 * 600 / 20);
}

static void a_full_batch_tries_drafts_once(void **state) {
  Rig *rig = *state;
  enum { COUNT = 40 };
  engine_backend(rig->engine)->limits.free_rows = 12;
  begin(rig, 0, 0);
  for (int i = 0; i < COUNT; i++) submit(rig, make_item(rig, 4, 0, 30));
  finish_and_compare(rig);
  assert_int_equal(engine_status(rig->engine).drafts, 4 * COUNT);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(a_model_s_own_drafts_all_stand, DECODER, .drafts = ITSELF, 4),
      TEST(a_model_s_own_drafts_all_stand, TRANSLATOR, .drafts = ITSELF, 4),
      TEST(drafts_give_the_plain_tokens, DECODER, .drafts = NGRAM, 4),
      TEST(drafts_give_the_plain_tokens, DECODER, 24, SMALLER, MAX_DRAFTS),
      TEST(drafts_give_the_plain_tokens, TRANSLATOR, .drafts = NGRAM, 1),
      TEST(drafts_give_the_plain_tokens, TRANSLATOR, .drafts = SMALLER, 3),
      TEST(a_repeated_passage_takes_few_steps, DECODER, .drafts = NGRAM),
      TEST(a_repeated_passage_takes_few_steps, TRANSLATOR, .drafts = NGRAM),
      TEST(drafts_that_fail_are_given_up, DECODER, .drafts = NGRAM),
      TEST(drafts_that_fail_are_given_up, TRANSLATOR, .drafts = OTHER),
      TEST(a_full_batch_tries_drafts_once, DECODER, .drafts = ITSELF),
      TEST(any_mix_gives_what_requests_give_alone, DECODER, 24, NGRAM, 4, .seeds = 3),
      TEST(any_mix_gives_what_requests_give_alone, DECODER, .drafts = NGRAM, .seeds = 3),
      TEST(any_mix_gives_what_requests_give_alone, DECODER, .drafts = SMALLER, 2, .seeds = 3),
      TEST(any_mix_gives_what_requests_give_alone, DECODER, .drafts = SMALLER, .seeds = 3),
      TEST(any_mix_gives_what_requests_give_alone, TRANSLATOR, .drafts = SMALLER, 4, .seeds = 3),
      TEST(any_mix_gives_what_requests_give_alone, TRANSLATOR, .drafts = OTHER, .seeds = 3),
  };
  return run_on_devices(tests, sizeof tests / sizeof *tests);
}
