// Drafts by a smaller model. Its keys and values lie in the same cells as the model's own, in
// layers of their own, so it shares the tables, the prompts' chunks and the prefix cache. It
// searches by the request's rules and with its noise, so that samples agree as often as they can.
#include "engine/generator.h"

bool draft_model_check(const Model *model, const Model *draft, Error *error) {
  const StackSpec *encoder = &model->spec.encoder, *own = &draft->spec.encoder;
  if (draft->spec.decoder.vocabulary != model->spec.decoder.vocabulary)
    return FAIL_USAGE(error, "`draft`: its decoder has %d tokens, and the model's %d",
                      draft->spec.decoder.vocabulary, model->spec.decoder.vocabulary);
  return !stack_exists(own) ||
         (own->vocabulary == encoder->vocabulary && own->input == encoder->input &&
          model_feature_width(&draft->spec) == model_feature_width(&model->spec)) ||
         FAIL_USAGE(error, "`draft`: its encoder does not take the model's input");
}

static bool has_positions(const Stack *stack, int count) {
  return !stack->positions || count <= stack->spec.max_positions;
}

bool draft_model_reaches(const Network *draft, const Need *need) {
  return has_positions(&draft->encoder, need->source) &&
         has_positions(&draft->decoder, need->max_length - 1);
}

void draft_model_compile(Generator *g, Arena *arena) {
  const Engine *engine = g->lane->engine;
  Drafts *d = &g->drafts;
  size_t slots = (size_t)g->capacity.requests;
  Search *s = &d->drafting;
  *s = g->search;
  s->slots = arena_device(arena, slots, sizeof *s->slots);
  s->live = arena_device(arena, slots, sizeof *s->live);
  s->lengths = arena_device(arena, slots, sizeof *s->lengths);
  s->tokens = arena_device(arena, slots, sizeof *s->tokens);
  s->outcomes = arena_shared(arena, slots, sizeof *s->outcomes);
  StepTables tables = d->tables;
  tables.rotations = g->lane->rotations.draft;
  tables.cache = engine->cache.draft_layers;
  d->follow = program_follow(arena, engine->draft, &tables);
  tables.capacity.rows = tables.capacity.sequences;
  tables.map.beams = 1;
  tables.search = tables.advancing = s;
  d->step = program_step(arena, engine->draft, &tables).whole;
  d->passes = generator_compile_passes(g, engine->draft, &tables, arena);
}

static int lag_of(const Seat *seat) {
  return seat->drafts.count ? seat->drafts.known - 1 - seat->drafts.cached : 0;
}

static bool lags(const Generator *g) {
  for (int i = 0; i < g->active_count; i++)
    if (lag_of(&g->seats[g->active[i]]) > 0) return true;
  return false;
}

// Computes the positions that it has missed: its own last draft, or the tokens of plain steps.
static bool follow(Generator *g, Extent extent, Error *error) {
  int width = g->drafts.most + 1;
  for (int i = 0; i < g->active_count; i++) {
    Seat *seat = &g->seats[g->active[i]];
    int count = min_int(lag_of(seat), width);
    if (!drafts_put_rows(g, g->active[i], seat->drafts.cached, count, error)) return false;
    seat->drafts.cached += count;
  }
  return engine_run(g->lane->engine, g->drafts.follow, drafts_extent(g, extent, width), RUN_STEP,
                    error);
}

// Its search goes on from the request's, and ends after as many tokens as there is room for.
static bool begin_search(Generator *g, int slot, Error *error) {
  const Search *s = &g->drafts.drafting;
  const Seat *seat = &g->seats[slot];
  int length = seat->drafts.known, words;
  Slot state = seat_slot(g, slot, &words);
  state.length = seat->drafts.count ? length : 0;
  state.rules.max_length = length + seat->drafts.count;
  state.rules.forced_last_count = state.rules.top_count = 0;
  Beam beam = {.count = length - state.prompt_length};
  s->outcomes[slot] = (Outcome){0};
  return put_items(g, s->slots + slot, &state, 1, sizeof state, error) &&
         put_items(g, s->live + slot, &beam, 1, sizeof beam, error) &&
         put_ints(g, s->lengths + slot, &state.length, 1, error) &&
         put_ints(g, s->tokens + slot, seat_ids(g, slot) + length - 1, 1, error);
}

static void read_drafts(Generator *g, int slot) {
  const Search *s = &g->drafts.drafting;
  SeatDrafts *notes = &g->seats[slot].drafts;
  int generated = notes->known - g->seats[slot].need.prompt - 1;
  if (notes->count == 0) return;
  notes->count = s->outcomes[slot].count > 0 ? s->outcomes[slot].steps - generated : 0;
  notes->cached += notes->count;
  memcpy(seat_ids(g, slot) + notes->known, s->result_ids + (int64_t)slot * s->capacity + generated,
         (size_t)notes->count * sizeof *s->result_ids);
}

bool draft_model_propose(Generator *g, Extent extent, Error *error) {
  Engine *engine = g->lane->engine;
  int steps = 0;
  while (lags(g))
    if (!follow(g, extent, error)) return false;
  for (int i = 0; i < g->active_count; i++) {
    if (!begin_search(g, g->active[i], error)) return false;
    steps = max_int(steps, g->seats[g->active[i]].drafts.count);
  }
  while (steps-- > 0)
    if (!engine_run(engine, g->drafts.step, drafts_extent(g, extent, 1), RUN_STEP, error))
      return false;
  if (!engine_sync(engine, error)) return false;
  for (int i = 0; i < g->active_count; i++) read_drafts(g, g->active[i]);
  return true;
}
