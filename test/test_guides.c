// Requests with a guide, among others: whatever interrupts them, each writes only what its guide
// allows, and ends as it does alone.
#include "test/support/scheduler_rig.h"

// What it allows depends on all that a row has written, so one token missed or seen twice shows.
typedef struct {
  Guide guide;
  uint32_t sums[MAX_BEAMS];
} Summer;

static uint32_t add_token(uint32_t sum, int32_t token) { return sum * 31 + (uint32_t)token + 1; }
static bool may_follow(uint32_t sum, int32_t token) { return (sum + (uint32_t)token) % 5 == 0; }

static void restart(Guide *guide) {
  memset(((Summer *)guide)->sums, 0, sizeof(uint32_t[MAX_BEAMS]));
}

static void follow(Guide *guide, int rows, const int32_t *parents, const int32_t *tokens) {
  Summer before = *(Summer *)guide;
  for (int row = 0; row < rows; row++) {
    assert_in_range(parents[row], 0, rows - 1);
    ((Summer *)guide)->sums[row] = add_token(before.sums[parents[row]], tokens[row]);
  }
}

static void allow(Guide *guide, int row, uint32_t *mask) {
  memset(mask, 0, VOCABULARY / 8);
  for (int32_t token = 0; token < VOCABULARY; token++)
    mask[token / 32] |= (uint32_t)may_follow(((Summer *)guide)->sums[row], token) << token % 32;
}

static int count_obeyed(const Request *request) {
  int count = 0;
  for (int n = 0; request->guide && n < request->hypothesis_count; n++) {
    const Hypothesis *hypothesis = &request->hypotheses[n];
    uint32_t sum = 0;
    for (int i = 0; i < hypothesis->count; sum = add_token(sum, hypothesis->ids[i++]), count++)
      assert_true(may_follow(sum, hypothesis->ids[i]));
  }
  return count;
}

static void submit_some(Rig *rig, Summer *summers) {
  for (int i = draw(rig, 1, 5); i > 0; i--) {
    Summer *summer = &summers[rig->count];
    *summer = (Summer){{restart, follow, allow}};
    Item *item = make_item(rig, draw(rig, 1, 50), draw(rig, 0, 1) * 3, draw(rig, 1, 30));
    draw_search(rig, &item->settings);
    draw_lists(rig, item);
    item->settings.forced_last_ids.count = 0;
    item->request.streams = chance(rig, 2);
    item->request.guide = chance(rig, 3) ? NULL : &summer->guide;
    submit(rig, item);
  }
}

static void guided_requests_obey_in_any_mix(void **state) {
  Rig *rig = *state;
  static Summer summers[MOST_REQUESTS];
  int obeyed = 0;
  for (uint64_t seed = 1; seed <= 4; seed++) {
    rig->random = 4 * platform + seed;
    begin(rig, draw(rig, 0, 1) * draw(rig, 2, 6), 0);
    for (int burst = 0; burst < 3; burst++) {
      submit_some(rig, summers);
      for (int i = draw(rig, 0, 15); i > 0; i--) {
        if (chance(rig, 20)) cancel(rig, &rig->items[draw(rig, 0, rig->count - 1)]);
        if (chance(rig, 4)) preempt(rig);
        step(rig);
      }
    }
    finish_and_compare(rig);
    for (int i = 0; i < rig->count; i++) obeyed += count_obeyed(&rig->items[i].request);
  }
  assert_true(obeyed > 100);
}

static void allow_nothing(Guide *guide, int row, uint32_t *mask) {
  (void)row;
  memset(mask, 0, VOCABULARY / 8);
  guide->failure = "stuck";
}

static void a_guide_that_allows_nothing_fails_its_request_alone(void **state) {
  Rig *rig = *state;
  Summer stuck = {{restart, follow, allow_nothing}};
  begin(rig, 0, 0);
  Item *other = submit(rig, make_item(rig, 5, 0, 9)), *item = make_item(rig, 5, 0, 9);
  item->request.guide = &stuck.guide;
  submit(rig, item);
  finish(rig);
  assert_string_equal(item->request.failure, "stuck");
  assert_as_alone(rig, other);
}

// XFRUN_DEVICE=cuda runs these on a card.
int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(guided_requests_obey_in_any_mix, .kind = DECODER),
      TEST(guided_requests_obey_in_any_mix, .kind = TRANSLATOR),
      TEST(guided_requests_obey_in_any_mix, .kind = DECODER, .drafts = NGRAM, .draft_tokens = 3),
      TEST(a_guide_that_allows_nothing_fails_its_request_alone, .kind = DECODER),
  };
  return run_on_devices(tests, sizeof tests / sizeof *tests);
}
