// Starts requests: gives each a slot and pages, writes its first state to the device, and runs the
// encoder and the prefill for all of them at once. A request numbers its cells from 0: the source,
// the prompt, then a cell for each beam at each step.
#include "engine/generator.h"

static bool put(Generator *g, const void *to, const void *from, int count, size_t size,
                Error *error) {
  Backend *backend = g->job->backend;
  return count == 0 || backend->calls->put(backend, (void *)to, from, (size_t)count * size, error);
}

static bool put_ints(Generator *g, const int32_t *to, const int32_t *from, int count,
                     Error *error) {
  return put(g, to, from, count, sizeof *from, error);
}

bool grant_pages(Generator *g, int slot, int count, Error *error) {
  int64_t first = (int64_t)slot * g->search.page_capacity + g->seats[slot].page_count;
  int added = count - g->seats[slot].page_count;
  for (int i = 0; i < added; i++) g->seat_pages[first + i] = g->free_pages[--g->free_page_count];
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
  int32_t length = g->source.size.rows - batch_last_start(&g->source);
  const int32_t *cells = g->tables.source_cells + (int64_t)slot * g->tables.source_stride;
  return place_rows(g, &g->source, slot, 0, cells, error) &&
         put_ints(g, g->tables.source_lengths + slot, &length, 1, error);
}

// All of the prompt but its last token goes through the prefill. The first step takes that one.
static bool seat_prompt(Generator *g, int slot, Error *error) {
  const Search *s = &g->search;
  Need need = g->seats[slot].need;
  int64_t row = (int64_t)slot * s->beams, first = row * s->capacity;
  IdList head, tail;
  request_prompt(g->job, g->seats[slot].request, &head, &tail);
  if (g->prefill.plan) {
    batch_begin_sequence(&g->prompt);
    batch_add(&g->prompt, head.ids, head.count - (tail.count == 0));
    batch_add(&g->prompt, tail.ids, max_int(tail.count - 1, 0));
    if (!place_rows(g, &g->prompt, slot, need.source, s->cells + first, error)) return false;
  }
  int32_t token = tail.count ? tail.ids[tail.count - 1] : head.ids[head.count - 1];
  int32_t cell = place_cell(g, slot, need.source + need.prompt);
  return put_ints(g, s->history + first, head.ids, head.count, error) &&
         put_ints(g, s->history + first + head.count, tail.ids, tail.count, error) &&
         put_ints(g, s->tokens + row, &token, 1, error) &&
         put_ints(g, s->cells + first + need.prompt, &cell, 1, error);
}

// The search starts with one beam.
static bool seat_search(Generator *g, int slot, Error *error) {
  const Search *s = &g->search;
  const Request *request = g->seats[slot].request;
  Need need = g->seats[slot].need;
  Slot state = {.length = need.prompt + 1,
                .prompt_length = need.prompt + 1,
                .min_length = request_min_length(g->job, request),
                .max_length = need.max_length,
                .forced_first_id = request->forced_first_id >= 0
                                       ? request->forced_first_id
                                       : g->job->settings.search.forced_first_id,
                .first_cell = need.source + need.prompt,
                .seed = request->seed,
                .stream = request->stream};
  Beam beams[MAX_BEAMS];
  int32_t lengths[MAX_BEAMS];
  for (int b = 0; b < s->beams; b++) {
    beams[b] = (Beam){.count = b == 0 ? 0 : -1};
    lengths[b] = b == 0 ? state.length : 0;
  }
  s->outcomes[slot] = (Outcome){0};
  int64_t row = (int64_t)slot * s->beams;
  return put(g, s->slots + slot, &state, 1, sizeof state, error) &&
         put(g, s->live + row, beams, s->beams, sizeof *beams, error) &&
         put_ints(g, s->lengths + row, lengths, s->beams, error);
}

static bool seat_next(Generator *g, bool aside, Error *error) {
  Job *job = g->job;
  int slot = g->free_slots[--g->free_slot_count];
  g->running[job->status.running] = slot;
  Request *request = job_take(job);
  g->seats[slot] = (Seat){
      .request = request, .need = request_need(job, request), .first_step = g->queued + aside};
  return grant_pages(g, slot, request_likely_pages(job, request), error) &&
         seat_source(g, slot, error) && seat_prompt(g, slot, error) && seat_search(g, slot, error);
}

static bool next_has_memory(const Generator *g) {
  const Request *request = g->job->first;
  return request && g->free_slot_count > 0 &&
         request_likely_pages(g->job, request) <= g->free_page_count;
}

static bool next_fits_pass(const Generator *g) {
  Need need = request_need(g->job, g->job->first);
  return (!g->memory.plan || batch_has_room(&g->source, need.source)) &&
         (!g->prefill.plan || batch_has_room(&g->prompt, need.prompt));
}

static bool run_passes(Generator *g, RunKind kind, Error *error) {
  Job *job = g->job;

  Extent extent;
  if (g->memory.plan && !(batch_upload(&g->source, job->backend, &extent, error) &&
                          job_run(job, g->memory.plan, extent, kind, error)))
    return false;
  if (g->prompt.size.rows == 0) return true;
  if (!batch_upload(&g->prompt, job->backend, &extent, error)) return false;
  extent.longest = max_int(extent.longest, g->source.size.longest);
  return job_run(job, g->prefill.plan, extent, kind, error);
}

// A pass over a few tokens costs nearly as much as one over many, so a busy job waits until a
// share of its slots and pages is free.
static bool worth_a_pass(const Generator *g) {
  const Job *job = g->job;
  int wanted = min_int(job->status.waiting, job->capacity.requests / 16);
  return job->status.running == 0 ||
         (g->free_slot_count >= wanted &&
          g->free_page_count >= (int64_t)job->capacity.pages * wanted / job->capacity.requests);
}

bool admit_requests(Generator *g, bool aside, Error *error) {
  if (!worth_a_pass(g)) return true;
  while (next_has_memory(g)) {
    if (!job_rejoin(g->job, error)) return false;  // the last pass still reads the batches
    batch_clear(&g->source);
    batch_clear(&g->prompt);
    do {
      if (!seat_next(g, aside, error)) return false;
    } while (next_has_memory(g) && next_fits_pass(g));
    if (!run_passes(g, aside ? RUN_PASS_ASIDE : RUN_PASS, error)) return false;
  }
  return true;
}
