// The calls of engine.h that take requests in, drive the lanes and hand out events.
#include <stddef.h>
#include <stdlib.h>

#include "base/machine.h"
#include "engine/generator.h"

bool engine_rejoin(Engine *engine, Error *error) {
  Backend *backend = engine->backend;
  return !backend->calls->rejoin || backend->calls->rejoin(backend, error);
}

bool engine_sync(Engine *engine, Error *error) {
  Backend *backend = engine->backend;
  uint64_t mark;
  return engine_rejoin(engine, error) && backend->calls->mark(backend, &mark, error) &&
         backend->calls->wait(backend, mark, error);
}

bool engine_settle(Engine *engine, Error *error) {
  FOR_LANES(lane, engine) {
    if (lane->now.state && !lane->runner->settle(lane, error)) return false;
  }
  return engine_sync(engine, error);
}

bool engine_run(Engine *engine, Plan *plan, Extent extent, RunKind kind, Error *error) {
  Backend *backend = engine->backend;
  double *seconds =
      kind == RUN_STEP ? &engine->status.step_seconds : &engine->status.encode_seconds;
  bool by_clock = engine->timed && backend->run_ahead == 0;
  double start = by_clock ? machine_seconds() : 0;
  backend->timer = engine->timed ? seconds : NULL;
  bool ok = (kind == RUN_PASS_ASIDE ? backend->calls->run_aside : backend->calls->run)(
      backend, plan, extent, error);
  backend->timer = NULL;
  if (by_clock) *seconds += machine_seconds() - start;
  return ok;
}

void engine_reset(Engine *engine, int batch) {
  Error ignored;
  if (engine->lanes) engine_sync(engine, &ignored);  // queued steps still use memory and timers
  for (Lane *lane = engine->lanes, *next; lane; lane = next) {
    next = lane->next;
    lane_drop(lane);
    lane_drop_rotations(lane);
    free(lane);
  }
  cache_clear(&engine->cache);
  free(engine->events);
  memset((char *)engine + offsetof(Engine, batch), 0, sizeof *engine - offsetof(Engine, batch));
  engine->batch = batch;
}

void engine_forget_prompts(Engine *engine) { pages_forget_idle(&engine->cache.pages); }

static Lane *choose_lane(Engine *engine, Request *request) {
  LaneKey key = request_lane(engine->model, request);
  request_measure(engine->model, request);
  Need need = request->ticket.need;
  int limit = engine->model->spec.decoder.long_after;
  key.long_rotation = limit && need.prompt + (key.kind == REQUEST_GENERATE) > limit;
  // Drafts could carry a request past the place where its rotation changes.
  bool may_grow = limit && !key.long_rotation && need.max_length - 1 > limit;
  key.drafts = !may_grow && drafts_suit(engine, request, key);
  return lane_for(engine, key);
}

void engine_submit(Engine *engine, Request *request) {
  const Model *model = engine->model;
  Error error;
  request_clear(request);
  request->ticket = (Ticket){.number = engine->submitted++};
  engine->status.requests++;
  Lane *lane = NULL;
  if (request_check(model, request, &error) && !(lane = choose_lane(engine, request)))
    (void)FAIL_MEMORY(&error);
  if (!lane) {
    request_fail(request, error.fault, error.message);
    queue_add(&engine->ended, request);
    return;
  }
  if (request->ticket.need.stops)
    engine->token_texts = request_settings(model, request)->token_texts;
  lane_add(lane, request);
}

void engine_cancel(Engine *engine, Request *request) {
  (void)engine;
  Lane *lane = request->ticket.lane;
  if (!lane || request->cancelled) return;
  request->cancelled = true;
  if (request->ticket.slot < 0)
    lane_reject(lane, request, FAULT_FAILED, NULL);
  else if (lane_generates(lane))
    generator_cancel(lane, request->ticket.slot);
}

int engine_spare_pages(const Engine *engine) {
  int pages = pages_spare(&engine->cache.pages);
  FOR_LANES(lane, engine) pages -= lane->pages_lacking;
  return pages;
}

// The pages that running requests need for their next step, beyond those that are free.
static int count_shortfall(Engine *engine) {
  FOR_LANES(lane, engine) {
    lane->pages_lacking = lane_generates(lane) && lane->running ? generator_lacking(lane) : 0;
  }
  return max_int(-engine_spare_pages(engine), 0);
}

bool engine_preempt(Engine *engine, Error *error) {
  Lane *newest = NULL;
  FOR_LANES(lane, engine) {
    if (lane->running && (!newest || generator_newest(lane) > generator_newest(newest)))
      newest = lane;
  }
  engine->status.preemptions++;
  return !newest || generator_preempt(newest, error);
}

// When pages run out, the queued steps may still end some requests. If not, the cache grows, and
// if it cannot, the newest requests go back to their queues.
static bool make_room(Engine *engine, Error *error) {
  int shortfall = count_shortfall(engine);
  if (shortfall && !engine_settle(engine, error)) return false;
  if (!engine_grow(engine, shortfall ? count_shortfall(engine) : 0, error)) return false;
  if (!shortfall || !count_shortfall(engine)) return true;
  FOR_LANES(lane, engine) {
    if (lane->pages_lacking && engine->generating > 1)
      forecast_note_shortage(lane, generator_mean_steps(lane));
  }
  while (count_shortfall(engine))
    if (!engine_preempt(engine, error)) return false;
  return true;
}

bool engine_add_event(Engine *engine, Event event, Error *error) {
  if (engine->event_count == engine->event_room) {
    int room = 2 * engine->event_room + 64;
    Event *events = realloc(engine->events, (size_t)room * sizeof *events);
    if (!events) return FAIL_MEMORY(error);
    engine->events = events;
    engine->event_room = room;
  }
  engine->events[engine->event_count++] = event;
  return true;
}

static bool hand_out_ended(Engine *engine, Error *error) {
  for (Request *request; (request = engine->ended.first);) {
    if (!engine_add_event(engine, (Event){.kind = EVENT_DONE, .request = request}, error))
      return false;
    queue_remove(&engine->ended, request);
    engine->status.requests--;
  }
  return true;
}

static bool step_lane(Lane *lane, Error *error) {
  const Request *first = lane->waiting.first;
  lane->starved =
      first && (!lane->now.state || (lane->drains && !lane->running) || !lane_suits(lane, first));
  return !lane->now.state || lane->runner->step(lane, error);
}

bool engine_step(Engine *engine, const Event **events, int *count, Error *error) {
  *count = 0;
  if (!engine_rejoin(engine, error) || !make_room(engine, error)) return false;
  FOR_LANES(lane, engine) {
    if (!step_lane(lane, error)) return false;
  }
  if (!hand_out_ended(engine, error)) return false;
  *events = engine->events;
  *count = engine->event_count;
  engine->event_count = 0;
  return true;
}

bool engine_finish(Engine *engine, Error *error) {
  const Event *events;
  int count;
  while (engine->status.requests > 0)
    if (!engine_step(engine, &events, &count, error)) return false;
  return true;
}

EngineStatus engine_status(const Engine *engine) {
  EngineStatus status = engine->status;
  FOR_LANES(lane, engine) {
    status.waiting += lane->waiting.count;
    if (lane->now.state) status.batch += lane->now.capacity.requests;
  }
  if (engine->batch) status.batch = min_int(status.batch, engine->batch);
  status.pages = engine->cache.pages.size.pages;
  status.free_pages = pages_spare(&engine->cache.pages);
  return status;
}

void engine_time_device(Engine *engine) { engine->timed = true; }
