// Starts requests: gives each a slot and pages, writes its first state to the device, and runs the
// encoder and the prefill for all of them at once. A request numbers its cells from 0: the source,
// the prompt, then a cell for each beam at each step.
#include "engine/generator.h"
#include "engine/rules.h"

static bool put(Generator *g, const void *to, const void *from, int count, size_t size,
                Error *error) {
  Backend *backend = backend_of(g);
  return count == 0 || backend->calls->put(backend, (void *)to, from, (size_t)count * size, error);
}

static bool put_ints(Generator *g, const int32_t *to, const int32_t *from, int count,
                     Error *error) {
  return put(g, to, from, count, sizeof *from, error);
}

bool grant_pages(Generator *g, int slot, int count, Error *error) {
  int64_t first = (int64_t)slot * g->search.page_capacity + g->seats[slot].page_count;
  int added = count - g->seats[slot].page_count;
  for (int i = 0; i < added; i++) g->seat_pages[first + i] = cache_take(&g->lane->engine->cache);
  g->lane->pages_held += added;
  g->seats[slot].page_count = count;
  return put_ints(g, g->search.pages + first, g->seat_pages + first, added, error);
}

static int32_t place_cell(const Generator *g, int slot, int cell) {
  int64_t page = (int64_t)slot * g->search.page_capacity + cell / PAGE_CELLS;
  return g->seat_pages[page] * PAGE_CELLS + cell % PAGE_CELLS;
}

// Places the rows of the batch's last sequence in the slot's cells from `first`, and tells `table`.
static bool place_rows(Generator *g, Batch *batch, int slot, int first, const int32_t *table,
                       Error *error) {
  int start = batch_last_start(batch), count = batch->size.rows - start;
  for (int i = 0; i < count; i++) batch->host.cells[start + i] = place_cell(g, slot, first + i);
  return put_ints(g, table, batch->host.cells + start, count, error);
}

static bool seat_source(Generator *g, int slot, Error *error) {
  const Request *request = g->seats[slot].request;
  if (!g->memory.plan) return true;
  batch_begin_sequence(&g->source);
  batch_add(&g->source, request->input.ids, request->input.count);
  batch_add_features(&g->source, request->features);
  int32_t length = g->source.size.rows - batch_last_start(&g->source);
  const int32_t *cells = g->tables.source_cells + (int64_t)slot * g->tables.source_stride;
  return place_rows(g, &g->source, slot, 0, cells, error) &&
         put_ints(g, g->tables.source_lengths + slot, &length, 1, error);
}

// Beam search starts with one row. Samples all start at once, and share the prompt's cells.
static int first_rows(const Search *s) { return s->beam_search ? 1 : s->beams; }

// All of the prompt but its last token goes through the prefill. The first step takes that one.
static bool seat_prompt(Generator *g, int slot, Error *error) {
  const Search *s = &g->search;
  const Request *request = g->seats[slot].request;
  Need need = g->seats[slot].need;
  IdList head, tail, known = request->streamed;
  request_prompt(g->lane->engine->model, request, &head, &tail);
  if (g->prefill.plan) {
    batch_begin_sequence(&g->prompt);
    batch_add(&g->prompt, head.ids, head.count - (tail.count == 0));
    batch_add(&g->prompt, tail.ids, max_int(tail.count - 1, 0));
  }
  int32_t token = tail.count ? tail.ids[tail.count - 1] : head.ids[head.count - 1];
  bool ok = true;
  for (int b = 0; ok && b < first_rows(s); b++) {
    int64_t row = (int64_t)slot * s->beams + b, first = row * s->capacity;
    int32_t cell = place_cell(g, slot, need.source + need.prompt + b);
    ok = (!g->prefill.plan ||
          place_rows(g, &g->prompt, slot, need.source, s->cells + first, error)) &&
         put_ints(g, s->history + first, head.ids, head.count, error) &&
         put_ints(g, s->history + first + head.count, tail.ids, tail.count, error) &&
         put_ints(g, s->history + first + need.prompt + 1, known.ids, known.count, error) &&
         put_ints(g, s->tokens + row, &token, 1, error) &&
         put_ints(g, s->cells + first + need.prompt, &cell, 1, error);
  }
  return ok;
}

static bool seat_search(Generator *g, int slot, Error *error) {
  const Search *s = &g->search;
  const Request *request = g->seats[slot].request;
  Need need = g->seats[slot].need;
  Slot state = {.length = need.prompt + 1,
                .prompt_length = need.prompt + 1,
                .known_length = need.prompt + 1 + request->streamed.count,
                .first_cell = need.source + need.prompt};
  int words = rules_make(request, request_settings(g->lane->engine->model, request), s->vocabulary,
                         &state.rules, g->list);
  state.rules.streams = g->seats[slot].streams;
  Beam beams[MAX_BEAMS];
  int32_t lengths[MAX_BEAMS];
  for (int b = 0; b < s->beams; b++) {
    beams[b] = (Beam){.count = b < first_rows(s) ? 0 : -1};
    lengths[b] = b < first_rows(s) ? state.length : 0;
  }
  s->outcomes[slot] = (Outcome){0};
  int64_t row = (int64_t)slot * s->beams;
  return put(g, s->slots + slot, &state, 1, sizeof state, error) &&
         put_ints(g, slot_list(s, slot), g->list, words, error) &&
         put(g, s->live + row, beams, s->beams, sizeof *beams, error) &&
         put_ints(g, s->lengths + row, lengths, s->beams, error);
}

static bool seat_next(Generator *g, bool aside, Error *error) {
  int slot = g->free_slots[--g->free_slot_count];
  g->running[g->lane->running] = slot;
  Request *request = lane_take(g->lane, slot);
  g->seats[slot] = (Seat){.request = request,
                          .need = request->ticket.need,
                          .first_step = g->queued + aside,
                          .last_step = -1,
                          .streams = request->streams && g->search.beams == 1};
  return grant_pages(g, slot, request_likely_pages(request), error) &&
         seat_source(g, slot, error) && seat_prompt(g, slot, error) && seat_search(g, slot, error);
}

// Whether the batch and the cache, which lanes share, have room for the first `count` that wait.
static bool engine_has_room(const Lane *lane, int count) {
  const Engine *engine = lane->engine;
  if (engine->batch && engine->generating + count > engine->batch) return false;
  int pages = engine_spare_pages(engine);
  const Request *request = lane->waiting.first;
  for (int i = 0; i < count && pages >= 0; i++, request = request->ticket.next)
    pages -= request_likely_pages(request);
  return pages >= 0;
}

static bool next_may_start(const Generator *g) {
  return lane_may_start(g->lane) && g->free_slot_count > 0 && engine_has_room(g->lane, 1);
}

static bool next_fits_pass(const Generator *g) {
  Need need = g->lane->waiting.first->ticket.need;
  return (!g->memory.plan || batch_has_room(&g->source, need.source)) &&
         (!g->prefill.plan || batch_has_room(&g->prompt, need.prompt));
}

static bool run_passes(Generator *g, RunKind kind, Error *error) {
  Engine *engine = g->lane->engine;
  Extent extent;
  if (g->memory.plan && !(batch_upload(&g->source, engine->backend, &extent, error) &&
                          engine_run(engine, g->memory.plan, extent, kind, error)))
    return false;
  if (g->prompt.size.rows == 0) return true;
  if (!batch_upload(&g->prompt, engine->backend, &extent, error)) return false;
  extent.longest = max_int(extent.longest, g->source.size.longest);
  return engine_run(engine, g->prefill.plan, extent, kind, error);
}

// A pass over a few tokens costs nearly as much as one over many, so a lane that cannot start all
// of its queue waits until there is room for a share of its batch.
static int worth_a_pass(const Generator *g) {
  int share = g->lane->running ? g->capacity.requests / 16 : 0;
  return min_int(g->lane->waiting.count, max_int(share, 1));
}

bool admit_requests(Generator *g, bool aside, Error *error) {
  Lane *lane = g->lane;
  int least = worth_a_pass(g);
  bool room = engine_has_room(lane, least), starts = room && g->free_slot_count >= least;
  while (starts && next_may_start(g)) {
    if (!engine_rejoin(lane->engine, error)) return false;  // the last pass still reads the batches
    batch_clear(&g->source);
    batch_clear(&g->prompt);
    do {
      if (!seat_next(g, aside, error)) return false;
    } while (next_may_start(g) && next_fits_pass(g));
    if (!run_passes(g, aside ? RUN_PASS_ASIDE : RUN_PASS, error)) return false;
  }
  lane->starved |= lane->waiting.first && !(room && engine_has_room(lane, 1));
  return true;
}
