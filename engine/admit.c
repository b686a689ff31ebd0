// Starts requests: gives each a slot and pages, and writes its first state to the device. With an
// encoder, it also runs that and the prefill for all of them at once.
#include "engine/generator.h"
#include "engine/rules.h"

// Places the rows of the batch's last sequence in the slot's cells from `first`.
static void place_rows(Generator *g, Batch *batch, int slot, int first) {
  int start = batch_last_start(batch), count = batch->size.rows - start;
  for (int i = 0; i < count; i++) batch->host.cells[start + i] = place_cell(g, slot, first + i);
}

static bool seat_source(Generator *g, int slot, Error *error) {
  const Request *request = g->seats[slot].request;
  if (lane_chunks(g->lane)) return true;
  batch_begin_sequence(&g->source);
  batch_add(&g->source, request->input.ids, request->input.count);
  batch_add_features(&g->source, request->features);
  int32_t length = g->source.size.rows - batch_last_start(&g->source);
  const int32_t *cells = g->tables.source_cells + (int64_t)slot * g->tables.source_stride;
  place_rows(g, &g->source, slot, 0);
  return put_ints(g, cells, g->source.host.cells + batch_last_start(&g->source), length, error) &&
         put_ints(g, g->tables.source_lengths + slot, &length, 1, error);
}

// Beam search starts with one row. Samples all start at once, and share the prompt's cells.
static int first_rows(const Search *s) { return s->beam_search ? 1 : s->beams; }

// All of the prompt but its last token goes through the prefill. The first step takes that one.
static void add_whole_prompt(Generator *g, int slot) {
  IdList head, tail;
  request_prompt(g->lane->engine->model, g->seats[slot].request, &head, &tail);
  batch_begin_sequence(&g->prompt);
  batch_add(&g->prompt, head.ids, head.count - (tail.count == 0));
  batch_add(&g->prompt, tail.ids, max_int(tail.count - 1, 0));
  place_rows(g, &g->prompt, slot, g->seats[slot].need.source);
}

// The history also gets the tokens that were reported before and have to come again.
static bool put_history(Generator *g, const Request *request, const int32_t *to, Error *error) {
  IdList parts[SEQUENCE_PARTS], known = request->streamed;
  request_sequence(g->lane->engine->model, request, parts);
  for (const IdList *part = parts; part < parts + SEQUENCE_PARTS; to += part++->count)
    if (!put_ints(g, to, part->ids, part->count, error)) return false;
  int kept = request_generated(request);
  return known.count <= kept || put_ints(g, to, known.ids + kept, known.count - kept, error);
}

static bool seat_prompt(Generator *g, int slot, Error *error) {
  const Search *s = &g->search;
  const Seat *seat = &g->seats[slot];
  int32_t rows = request_known_rows(seat->request), token;
  request_read_ids(g->lane->engine->model, seat->request, rows, 1, &token);
  if (!lane_chunks(g->lane) && g->passes.prefill.plan) add_whole_prompt(g, slot);
  bool ok = true;
  for (int b = 0; ok && b < first_rows(s); b++) {
    int64_t row = (int64_t)slot * s->beams + b, first = row * s->capacity;
    int32_t cell = place_cell(g, slot, seat->need.source + rows + b);
    ok = put_history(g, seat->request, s->history + first, error) &&
         put_cells(g, slot, row, 0, rows, error) &&
         put_ints(g, s->cells + first + rows, &cell, 1, error) &&
         put_ints(g, s->tokens + row, &token, 1, error);
  }
  return ok;
}

Slot seat_slot(Generator *g, int slot, int *words) {
  const Request *request = g->seats[slot].request;
  Need need = g->seats[slot].need;
  Slot state = {.length = request_known_rows(request) + 1,
                .prompt_length = need.prompt + 1,
                .known_length = need.prompt + 1 + request->streamed.count,
                .first_cell = need.source + need.prompt};
  *words = rules_make(request, request_settings(g->lane->engine->model, request),
                      g->search.vocabulary, &state.rules, g->list);
  state.rules.streams = g->seats[slot].streams || g->lane->key.drafts;
  return state;
}

static bool seat_search(Generator *g, int slot, Error *error) {
  const Search *s = &g->search;
  const Request *request = g->seats[slot].request;
  int words;
  Slot state = seat_slot(g, slot, &words);
  Beam beams[MAX_BEAMS];
  int32_t lengths[MAX_BEAMS];
  for (int b = 0; b < s->beams; b++) {
    beams[b] = (Beam){.count = b < first_rows(s) ? 0 : -1};
    lengths[b] = b < first_rows(s) ? state.length : 0;
  }
  if (request->hypothesis_count) {
    float logprob = request->hypotheses[0].logprob;
    beams[0] = (Beam){logprob, logprob, logprob, .count = request_generated(request)};
    resume_restore(g, slot);
  }
  s->outcomes[slot] = (Outcome){0};
  int64_t row = (int64_t)slot * s->beams;
  return put_items(g, s->slots + slot, &state, 1, sizeof state, error) &&
         put_ints(g, slot_list(s, slot), g->list, words, error) &&
         put_items(g, s->live + row, beams, s->beams, sizeof *beams, error) &&
         put_ints(g, s->lengths + row, lengths, s->beams, error);
}

static bool seat_next(Generator *g, Forecast *forecast, bool aside, Error *error) {
  const Request *first = g->lane->waiting.first;
  forecast_add(forecast, first, request_generated(first), holding_borrowed(g->lane, first), 0);
  int slot = g->free_slots[--g->free_slot_count];
  g->running[g->lane->running] = slot;
  Request *request = lane_take(g->lane, slot);
  g->seats[slot] = (Seat){.request = request,
                          .need = request->ticket.need,
                          .first_step = g->queued + aside - request_generated(request),
                          .last_step = -1,
                          .to_fill = lane_chunks(g->lane) ? request_known_rows(request) : 0,
                          .streams = request->streams && g->search.beams == 1,
                          .drafts.cached = request_known_rows(request)};
  return holding_begin(g, slot, error) && seat_source(g, slot, error) &&
         seat_prompt(g, slot, error) && seat_search(g, slot, error);
}

// Whether the batch and the cache, which lanes share, have room for the first `count` that wait.
static bool has_room(const Lane *lane, int count, Forecast forecast) {
  const Engine *engine = lane->engine;
  if (engine->batch && engine->generating + count > engine->batch) return false;
  const Request *request = lane->waiting.first;
  for (int i = 0; i < count; i++, request = request->ticket.next)
    forecast_add(&forecast, request, request_generated(request),
                 i ? request->ticket.common_pages : holding_borrowed(lane, request), 0);
  return forecast_least(&forecast) >= 0;
}

static bool next_may_start(const Generator *g, const Forecast *forecast) {
  return lane_may_start(g->lane) && g->free_slot_count > 0 && has_room(g->lane, 1, *forecast);
}

static bool next_fits_pass(const Generator *g) {
  Need need = g->lane->waiting.first->ticket.need;
  return batch_has_room(&g->source, need.source) &&
         (!g->passes.prefill.plan || batch_has_room(&g->prompt, need.prompt));
}

static bool run_both(Generator *g, Program own, Program draft, Extent extent, RunKind kind,
                     Error *error) {
  return engine_run(g->lane->engine, own.plan, extent, kind, error) &&
         (!draft.plan || engine_run(g->lane->engine, draft.plan, extent, kind, error));
}

bool run_prefills(Generator *g, RunKind kind, Error *error) {
  Engine *engine = g->lane->engine;
  Extent extent;
  if (g->prompt.size.rows == 0) return true;
  if (!batch_upload(&g->prompt, engine->backend, &extent, error)) return false;
  extent.longest = max_int(extent.longest, g->source.size.longest);
  engine->status.prompt_tokens += g->prompt.size.rows;
  return run_both(g, g->passes.prefill, g->drafts.passes.prefill, extent, kind, error);
}

// Starts as many as one pass of the encoder takes.
static bool seat_with_sources(Generator *g, Forecast *forecast, bool aside, Error *error) {
  Engine *engine = g->lane->engine;
  RunKind kind = aside ? RUN_PASS_ASIDE : RUN_PASS;
  Extent extent;
  if (!engine_rejoin(engine, error)) return false;  // the last pass still reads the batches
  batch_clear(&g->source);
  batch_clear(&g->prompt);
  do {
    if (!seat_next(g, forecast, aside, error)) return false;
  } while (next_may_start(g, forecast) && next_fits_pass(g));
  return batch_upload(&g->source, engine->backend, &extent, error) &&
         run_both(g, g->passes.memory, g->drafts.passes.memory, extent, kind, error) &&
         run_prefills(g, kind, error);
}

// A pass over a few tokens costs nearly as much as one over many, so a lane that cannot start all
// of its queue waits until there is room for a share of its batch, or for long enough prompts.
static int worth_a_pass(const Generator *g) {
  const Lane *lane = g->lane;
  int share = lane->running ? g->capacity.requests / 16 : 0, count = 0;
  int rows = lane_chunks(lane) ? backend_of(g)->limits.pass_rows / 8 : INT32_MAX;
  for (const Request *request = lane->waiting.first;
       request && count < max_int(share, 1) && rows > 0; request = request->ticket.next, count++)
    rows -= request->ticket.need.prompt - request->ticket.common_pages * PAGE_CELLS;
  return count;
}

// Where pages limit the batch, a few requests past a multiple of the device's tile would slow all
// the others. So a further tile is begun only if half of it can be filled, or the queue emptied.
static bool tile_pays(const Generator *g, const Forecast *forecast) {
  const Lane *lane = g->lane;
  int tile = backend_of(g)->limits.row_tile, rows = lane->running * lane->key.width;
  if (!tile || rows < tile || !lane_chunks(lane) || lane->engine->batch) return true;
  int count = (tile / 2 - rows % tile) / lane->key.width;
  return count <= 0 || has_room(lane, min_int(count, lane->waiting.count), *forecast);
}

static bool begins_tile(const Generator *g) {
  int tile = backend_of(g)->limits.row_tile, width = g->lane->key.width;
  return tile && g->lane->running * width % tile < width;
}

bool admit_requests(Generator *g, bool aside, Error *error) {
  Lane *lane = g->lane;
  if (!lane->waiting.first) return true;
  Forecast forecast = forecast_make(lane->engine);
  int least = worth_a_pass(g);
  bool room = has_room(lane, least, forecast);
  bool starts = room && g->free_slot_count >= least && tile_pays(g, &forecast);
  while (starts && next_may_start(g, &forecast)) {
    if (!(lane_chunks(lane) ? seat_next : seat_with_sources)(g, &forecast, aside, error))
      return false;
    starts = !begins_tile(g) || tile_pays(g, &forecast);
  }
  lane->starved |= lane->waiting.first && !(room && has_room(lane, 1, forecast));
  return true;
}
