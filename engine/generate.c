// The runner of generating jobs. The host queues a step, then looks at the results of a step that
// it queued a fixed number of steps earlier: the device never waits, and nothing depends on timing.
#include <stdlib.h>
#include <string.h>

#include "engine/generator.h"
#include "engine/search_tables.h"

// A step over this many rows outlasts the host's work, and each step of delay wastes ended rows.
enum { LONG_STEP_ROWS = 2048 };
enum { MOST_PAGE_PRESSURE = 8 };

static int32_t *descending(Arena *arena, int count) {
  int32_t *list = arena_host(arena, (size_t)count, sizeof *list);
  for (int i = 0; list && i < count; i++) list[i] = count - 1 - i;
  return list;
}

static void create_passes(Generator *g, Arena *arena) {
  const Network *network = &g->job->engine->network;
  Capacity c = g->job->capacity;
  if (c.largest.source) {
    g->source = batch_create(arena, (Extent){c.source_rows, c.requests, c.largest.source},
                             network->spec.position_pad_id, network->spec.masked_id);
    g->memory = program_memory(arena, network, &g->source, g->tables.cache);
  }
  if (c.largest.prompt) {
    g->prompt = batch_create(arena, (Extent){c.prompt_rows, c.requests, c.largest.prompt},
                             network->spec.position_pad_id, -1);
    g->prefill = program_prefill(arena, network, &g->prompt, c.largest.source ? &g->source : NULL,
                                 &g->memory, g->tables.cache);
  }
}

static void *create(Job *job) {
  Arena *arena = &job->arena;
  const Network *network = &job->engine->network;
  Capacity c = job->capacity;
  size_t slots = (size_t)c.requests;
  int groups = job->backend->calls->round_count(c.requests), beams = job->settings.search.beams;
  Generator *g = arena_host(arena, 1, sizeof *g);
  if (!g) return NULL;
  g->job = job;
  g->tables = (StepTables){
      .capacity = {groups * beams, groups, max_int(c.largest.max_length, c.largest.source)},
      .search = &g->search,
      .cache =
          arena_rows(arena, (int64_t)c.pages * PAGE_CELLS, cell_width(network), job->backend->type),
      .source_stride = c.largest.source};
  g->tables.map = (RowMap){arena_device(arena, (size_t)groups, sizeof(int32_t)), beams};
  g->tables.source_lengths = arena_device(arena, slots, sizeof(int32_t));
  g->tables.source_cells = arena_device(arena, slots * (size_t)c.largest.source, sizeof(int32_t));
  g->search = search_tables_create(job);
  g->step = program_step(arena, network, &g->tables);
  create_passes(g, arena);
  g->seats = arena_host(arena, slots, sizeof *g->seats);
  g->seat_pages = arena_host(arena, slots * (size_t)c.largest.pages, sizeof *g->seat_pages);
  g->running = arena_host(arena, slots, sizeof *g->running);
  g->active = arena_host(arena, (size_t)groups, sizeof *g->active);
  g->free_slots = descending(arena, g->free_slot_count = c.requests);
  g->free_pages = descending(arena, g->free_page_count = c.pages);
  return g;
}

static Request *vacate(Generator *g, int slot) {
  const int32_t *pages = g->seat_pages + (int64_t)slot * g->search.page_capacity;
  for (int i = g->seats[slot].page_count; i-- > 0;) g->free_pages[g->free_page_count++] = pages[i];
  g->free_slots[g->free_slot_count++] = slot;
  return g->seats[slot].request;
}

static const int32_t *result_ids(const Search *s, int slot, int n) {
  return s->result_ids + ((int64_t)slot * s->n_best + n) * s->capacity;
}

// Returns the failure, if there is one.
static const char *read_results(const Search *s, int slot, Request *request) {
  int count = s->outcomes[slot].count;
  if (count == OUTCOME_NOT_FINITE) return NOT_FINITE_MESSAGE;
  if (count == OUTCOME_ALL_BANNED) return "the search settings ban every token";
  request->hypotheses = calloc((size_t)count, sizeof *request->hypotheses);
  if (!request->hypotheses) return NO_MEMORY_MESSAGE;
  for (int n = 0; n < count; n++) {
    Beam beam = s->results[(int64_t)slot * s->n_best + n];
    int32_t *ids = malloc((size_t)beam.count * sizeof *ids);
    if (!ids) return NO_MEMORY_MESSAGE;
    memcpy(ids, result_ids(s, slot, n), (size_t)beam.count * sizeof *ids);
    request->hypotheses[request->hypothesis_count++] =
        (Hypothesis){ids, beam.count, beam.logprob, beam.score, (Finish)beam.finish};
  }
  return NULL;
}

// Waits for the oldest queued step, and returns the requests that had ended by then. The device
// may have ended others since; taking those now would make the schedule depend on timing.
static bool collect(Generator *g, Error *error) {
  Job *job = g->job;
  const Search *s = &g->search;
  if (!job->backend->calls->wait(job->backend, g->marks[g->completed++ % MAX_MARKS], error))
    return false;
  int kept = 0;
  for (int i = 0, count = job->status.running; i < count; i++) {
    int slot = g->running[i];
    Seat *seat = &g->seats[slot];
    int64_t steps = g->completed - seat->first_step;
    int32_t ended_after = *(volatile int32_t *)&s->outcomes[slot].steps;
    if (ended_after > 0 && ended_after <= steps) {
      const char *failure = read_results(s, slot, seat->request);
      job_return(job, vacate(g, slot), failure);
      continue;
    }
    g->running[kept++] = slot;
    if (s->streaming && steps > 0)
      job->settings.progress(job->settings.context, seat->request, result_ids(s, slot, 0),
                             (int)steps);
  }
  return true;
}

// The length that a seat's sequence has at the next step to be queued.
static int next_length(const Generator *g, const Seat *seat) {
  return seat->need.prompt + 1 + (int)(g->queued - seat->first_step);
}

static int pages_lacking(const Generator *g, const Seat *seat) {
  int steps = min_int(next_length(g, seat), seat->need.max_length - 1) - seat->need.prompt;
  return max_int(pages_for(g->job, seat->need, steps) - seat->page_count, 0);
}

static bool pages_suffice(const Generator *g) {
  int lacking = 0;
  for (int i = 0; i < g->job->status.running; i++)
    lacking += pages_lacking(g, &g->seats[g->running[i]]);
  return lacking <= g->free_page_count;
}

// When pages run out, the newest requests go back to the queue. They start again later and, being
// deterministic, end as they would have. Queued steps may still end them, so those finish first.
static bool make_room(Generator *g, Error *error) {
  Job *job = g->job;
  while (g->completed < g->queued)
    if (!collect(g, error)) return false;
  if (pages_suffice(g)) return true;
  job->page_pressure = min_int(job->page_pressure + 1, MOST_PAGE_PRESSURE);
  while (!pages_suffice(g)) job_requeue(job, vacate(g, g->running[job->status.running - 1]));
  return true;
}

// Lists the slots that have a step left to take, and tells the device if the list has changed.
static bool prepare_step(Generator *g, Extent *extent, Error *error) {
  Backend *backend = g->job->backend;
  int count = 0, longest = 0;
  bool changed = false;
  for (int i = 0; i < g->job->status.running; i++) {
    int slot = g->running[i];
    Seat *seat = &g->seats[slot];
    if (next_length(g, seat) >= seat->need.max_length) continue;
    if (!grant_pages(g, slot, seat->page_count + pages_lacking(g, seat), error)) return false;
    longest = max_int(longest, max_int(next_length(g, seat), seat->need.source));
    changed |= g->active[count] != slot;
    g->active[count++] = slot;
  }
  int groups = count ? backend->calls->round_count(count) : 0;
  for (int i = count; i < groups; i++) g->active[i] = -1;
  changed |= count != g->active_count;
  g->active_count = count;
  *extent = (Extent){groups * g->search.beams, groups, longest};
  return !changed || count == 0 ||
         backend->calls->put(backend, (void *)g->tables.map.slots, g->active,
                             (size_t)groups * sizeof *g->active, error);
}

static bool step(Job *job, bool admit, Error *error) {
  Generator *g = job->state;
  Backend *backend = job->backend;
  Extent extent;
  if (!job_rejoin(job, error)) return false;
  if (!pages_suffice(g) && !make_room(g, error)) return false;
  if (!prepare_step(g, &extent, error)) return false;
  bool aside = extent.rows > 0 && backend->calls->run_aside;
  int running = job->status.running;
  // Making room can call `done`, and what that submits has not been checked against the capacity.
  if (job->queue_changed && job->first && capacity_outgrown(job)) admit = false;
  if (admit && !admit_requests(g, aside, error)) return false;
  if (!aside && job->status.running > running && !prepare_step(g, &extent, error)) return false;
  if (extent.rows == 0) return g->completed == g->queued || collect(g, error);
  if (!job_run(job, g->step, extent, RUN_STEP, error) ||
      !backend->calls->mark(backend, &g->marks[g->queued++ % MAX_MARKS], error))
    return false;
  job->status.steps++;
  int ahead = extent.rows >= LONG_STEP_ROWS ? min_int(backend->run_ahead, 1) : backend->run_ahead;
  while (g->queued - g->completed > ahead)
    if (!collect(g, error)) return false;
  return true;
}

const Runner GENERATE_RUNNER = {create, step};
