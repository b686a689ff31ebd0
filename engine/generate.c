// The runner of generating lanes. The host queues a step, then looks at the results of a step that
// it queued a fixed number of steps earlier: the device never waits, and nothing depends on timing.
#include <stdlib.h>

#include "engine/generator.h"

// A step over this many rows outlasts the host's work, and each step of delay wastes ended rows.
enum { LONG_STEP_ROWS = 2048 };

// If its hypothesis `is_computed`, a later turn of the conversation finds that in the cache too.
static Request *vacate(Generator *g, int slot, bool is_computed) {
  Request *request = g->seats[slot].request;
  int rows = is_computed && lane_resumes(g->lane) ? request_known_rows(request) : 0;
  holding_end(g, slot, g->lane->engine->draft ? min_int(rows, g->seats[slot].drafts.cached) : rows);
  g->free_slots[g->free_slot_count++] = slot;
  return request;
}

// The tokens that a seat has once the lane has taken so many steps.
static int tokens_after(const Seat *seat, int64_t steps) {
  int kept = request_generated(seat->request);
  return seat_fills(seat) || steps - seat->first_step < kept ? kept
                                                             : (int)(steps - seat->first_step);
}

// Reports those of a slot's first `count` tokens that have not been reported before.
static bool stream(Generator *g, int slot, int count, Error *error) {
  const Seat *seat = &g->seats[slot];
  IdList *streamed = &seat->request->streamed;
  if (count <= streamed->count) return true;
  if (!streamed->ids)
    streamed->ids = malloc((size_t)(seat->need.max_length - seat->need.prompt) * sizeof(int32_t));
  if (!streamed->ids) return FAIL_MEMORY(error);
  IdList ids = {streamed->ids + streamed->count, count - streamed->count};
  memcpy((void *)ids.ids,
         g->search.result_ids + (int64_t)slot * g->search.capacity + streamed->count,
         (size_t)ids.count * sizeof(int32_t));
  streamed->count = count;
  return engine_add_event(g->lane->engine, (Event){EVENT_TOKENS, seat->request, ids}, error);
}

// Returns the requests that had ended by the last completed step. The device may have ended others
// since; taking those now would make the schedule depend on timing.
static bool harvest(Generator *g, Error *error) {
  const Search *s = &g->search;
  bool ok = true;
  int kept = 0;
  g->has_cancelled = false;
  for (int i = 0, count = g->lane->running; i < count; i++) {
    int slot = g->running[i];
    Seat *seat = &g->seats[slot];
    int steps = tokens_after(seat, g->completed);
    int32_t ended_after = *(volatile int32_t *)&s->outcomes[slot].steps;
    bool cancelled = seat->last_step >= 0;
    bool ended =
        cancelled ? g->completed >= seat->last_step : ended_after > 0 && ended_after <= steps;
    const char *failure =
        ended && !cancelled ? hypotheses_read(s, slot, seat->request, seat->need.tops) : NULL;
    if (seat->streams && !cancelled && !failure)
      ok = ok && stream(g, slot, ended ? ended_after : steps, error);
    if (ended && !cancelled) forecast_note_end(g->lane, ended_after);
    if (ended)
      lane_return(g->lane, vacate(g, slot, !cancelled && !failure), failure);
    else
      g->running[kept++] = slot;
  }
  return ok;
}

static bool collect(Generator *g, Error *error) {
  Backend *backend = backend_of(g);
  return backend->calls->wait(backend, g->marks[g->completed++ % MAX_MARKS], error) &&
         harvest(g, error);
}

static bool settle(Lane *lane, Error *error) {
  Generator *g = lane->now.state;
  while (g->completed < g->queued)
    if (!collect(g, error)) return false;
  return !g->has_cancelled || harvest(g, error);
}

// Steps already queued may still write the slot's outcome, so it stays taken until they are done.
void generator_cancel(Lane *lane, int slot) {
  Generator *g = lane->now.state;
  g->seats[slot].last_step = g->queued;
  g->has_cancelled = true;
}

int seat_length(const Generator *g, const Seat *seat) {
  return seat->need.prompt + 1 + tokens_after(seat, g->queued);
}

static bool steps_on(const Generator *g, const Seat *seat) {
  return seat->last_step < 0 && !seat_fills(seat) && seat_length(g, seat) < seat->need.max_length;
}

static int pages_needed(const Generator *g, const Seat *seat) {
  return pages_for(&seat->need, g->search.beams, seat_length(g, seat) - seat->need.prompt);
}

static int pages_lacking(const Generator *g, const Seat *seat) {
  return steps_on(g, seat) ? max_int(pages_needed(g, seat) - seat->page_count, 0) : 0;
}

int generator_lacking(const Lane *lane) {
  const Generator *g = lane->now.state;
  int lacking = 0;
  for (int i = 0; i < lane->running; i++) lacking += pages_lacking(g, &g->seats[g->running[i]]);
  return lacking;
}

int generator_bulk(const Lane *lane) {
  const Generator *g = lane->now.state;
  int bulk = 0;
  for (int i = 0; i < lane->running; i++)
    bulk = max_int(bulk, need_bulk(&g->seats[g->running[i]].need));
  return bulk;
}

int64_t generator_newest(const Lane *lane) {
  const Generator *g = lane->now.state;
  return g->seats[g->running[lane->running - 1]].request->ticket.number;
}

int generator_mean_steps(const Lane *lane) {
  const Generator *g = lane->now.state;
  int64_t steps = 0;
  for (int i = 0; i < lane->running; i++)
    steps += tokens_after(&g->seats[g->running[i]], g->queued);
  return (int)(steps / lane->running);
}

// Takes its seat from a request of a settled lane, which `keeps` what it has written or not.
static bool unseat(Generator *g, int slot, bool keeps, Error *error) {
  const Seat *seat = &g->seats[slot];
  Ticket *ticket = &seat->request->ticket;
  int generated = tokens_after(seat, g->queued);
  ticket->reached = max_int(ticket->reached, generated);
  if (keeps && generated > request_generated(seat->request) &&
      !resume_keep(g, slot, generated, error))
    return false;
  vacate(g, slot, !seat_fills(seat));
  return true;
}

bool generator_preempt(Lane *lane, Error *error) {
  Generator *g = lane->now.state;
  int slot = g->running[lane->running - 1];
  if (!unseat(g, slot, lane_resumes(lane), error)) return false;
  lane_requeue(lane, g->seats[slot].request);
  return true;
}

// The place in `running` of a request whose next step needs the long rotation, or -1.
static int find_grown(const Generator *g) {
  int limit = g->lane->key.long_rotation ? 0 : g->lane->engine->model->spec.decoder.long_after;
  for (int i = 0; limit && i < g->lane->running; i++) {
    const Seat *seat = &g->seats[g->running[i]];
    if (steps_on(g, seat) && seat_length(g, seat) > limit) return i;
  }
  return -1;
}

// The long rotation turns all of a sequence's keys differently, so such a request moves to a lane
// that has it and is computed again. One row keeps its tokens; beams and several samples do not.
static bool move_grown(Generator *g, Error *error) {
  Lane *lane = g->lane;
  if (find_grown(g) < 0) return true;
  LaneKey key = lane->key;
  key.long_rotation = true;
  Lane *to = lane_for(lane->engine, key);
  if (!to) return FAIL_MEMORY(error);
  if (!settle(lane, error)) return false;
  for (int i; (i = find_grown(g)) >= 0;) {
    int slot = g->running[i];
    if (!unseat(g, slot, lane_chunks(lane) && key.width == 1, error)) return false;
    memmove(g->running + i, g->running + i + 1, (size_t)(lane->running - i - 1) * sizeof(int));
    lane_move(lane, to, g->seats[slot].request);
  }
  return true;
}

// Lists the slots that have a step left to take, and tells the device if the list has changed.
static bool prepare_step(Generator *g, Extent *extent, Error *error) {
  Backend *backend = backend_of(g);
  int count = 0, longest = 0;
  bool changed = false;
  for (int i = 0; i < g->lane->running; i++) {
    int slot = g->running[i];
    Seat *seat = &g->seats[slot];
    if (!steps_on(g, seat)) continue;
    int pages = pages_needed(g, seat);
    if ((pages > seat->page_count && !holding_raise(g, slot, pages, error)) ||
        !holding_view(g, slot, seat_length(g, seat) - 1, 0, pages, error))
      return false;
    longest = max_int(longest, max_int(seat_length(g, seat), seat->need.source));
    changed |= g->active[count] != slot;
    g->active[count++] = slot;
  }
  g->lane->pages_lacking = 0;
  int groups = count ? backend->calls->round_count(count) : 0;
  for (int i = count; i < groups; i++) g->active[i] = -1;
  changed |= count != g->active_count;
  g->active_count = count;
  *extent = (Extent){groups * g->search.beams, groups, longest};
  return !changed || count == 0 ||
         backend->calls->put(backend, (void *)g->tables.map.slots, g->active,
                             (size_t)groups * sizeof *g->active, error);
}

// Whether new requests' passes can run beside this step. Windows take frames from each other, so
// with them everything runs in turn.
static bool has_room_aside(const Generator *g) {
  if (!backend_of(g)->calls->run_aside || g->lane->engine->cache.window) return false;
  for (int i = 0; i < g->lane->running; i++)
    if (steps_on(g, &g->seats[g->running[i]])) return true;
  return false;
}

// Chunks are queued only one ahead, or a new request would have to wait for them all.
static bool wait_without_step(Generator *g, Error *error) {
  Backend *backend = backend_of(g);
  if (g->completed < g->queued) return collect(g, error);
  return !prefill_pending(g) || (backend->calls->wait(backend, g->chunk_mark, error) &&
                                 backend->calls->mark(backend, &g->chunk_mark, error));
}

static bool step(Lane *lane, Error *error) {
  Generator *g = lane->now.state;
  Engine *engine = lane->engine;
  Backend *backend = engine->backend;
  Extent extent = {0};
  if ((g->has_cancelled && !harvest(g, error)) || !move_grown(g, error)) return false;
  bool drafts = drafts_due(g);
  if (drafts && !settle(lane, error)) return false;
  bool aside = !drafts && has_room_aside(g);
  if ((aside && !prepare_step(g, &extent, error)) || !admit_requests(g, aside, error) ||
      !prefill_chunk(g, aside, error) || (!aside && !prepare_step(g, &extent, error)))
    return false;
  if (extent.rows == 0) return wait_without_step(g, error);
  if (drafts && !drafts_propose(g, extent, &drafts, error)) return false;
  if (!(drafts               ? drafts_check(g, extent, error)
        : guided_step_due(g) ? guided_step(g, extent, error)
                             : engine_run(engine, g->step.whole, extent, RUN_STEP, error)) ||
      !backend->calls->mark(backend, &g->marks[g->queued++ % MAX_MARKS], error))
    return false;
  engine->status.steps++;
  int ahead = extent.rows >= LONG_STEP_ROWS ? min_int(backend->run_ahead, 1) : backend->run_ahead;
  while (g->queued - g->completed > (drafts ? 0 : ahead))
    if (!collect(g, error)) return false;
  return true;
}

const Runner GENERATE_RUNNER = {generator_create, step, settle};
