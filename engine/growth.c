// Builds lanes and the cache larger between two steps. The new tables are made beside the old ones
// and the running requests are copied over, so none has to end first, and a failed attempt has
// changed nothing.
#include "engine/generator.h"

static const Store *latest(const Lane *lane) { return lane->grows ? &lane->larger : &lane->now; }

static int pages_wanted(const Engine *engine) {
  enum { MOST = INT32_MAX / PAGE_CELLS };
  int pages = 0;
  FOR_LANES(lane, engine) pages = min_int(pages + latest(lane)->capacity.pages, MOST);
  return pages;
}

// What holds no request need not stay beside its replacement. Programs know the cache's address.
static void make_way(Engine *engine, bool cache_moves) {
  if (cache_moves && cache_is_empty(&engine->cache)) cache_release(&engine->cache);
  FOR_LANES(lane, engine) {
    if (lane->grows && !lane->running) lane_drop(lane);
    if (lane->grows || cache_moves) arena_release(&lane->scratch);
  }
}

static bool build(Lane *lane, Rows cache, Error *error) {
  Backend *backend = lane->engine->backend;
  if (lane->grows) {
    lane->larger.arena = arena_begin(backend, error);
    lane->larger.state = lane->runner->create(lane, lane->larger.capacity, &lane->larger.arena);
    if (!lane->larger.arena.ok) return false;
  }
  if (!lane_generates(lane) || !latest(lane)->state || lane->scratch.items) return true;
  lane->scratch = arena_begin(backend, error);
  generator_compile(latest(lane)->state, cache, &lane->scratch);
  if (!lane->scratch.ok) arena_release(&lane->scratch);
  return lane->scratch.ok;
}

// With `cache`, which is NULL if the old one stays.
static bool move_in(Engine *engine, Cache *cache, Error *error) {
  bool ok = !cache || cache_move(&engine->cache, cache, error);
  FOR_LANES(lane, engine) {
    if (lane->grows && lane->running)
      ok = ok && generator_move(lane->now.state, lane->larger.state, error);
  }
  ok = ok && engine_sync(engine, error);  // the copies read what is freed next
  if (!ok) error->fault = FAULT_FAILED;
  return ok;
}

// Builds the lanes that grow at their `larger` capacity, and all programs that are missing.
static bool attempt(Engine *engine, Error *error) {
  int pages = pages_wanted(engine);
  bool cache_moves = pages > engine->cache.pages;
  make_way(engine, cache_moves);
  Cache cache = engine->cache;
  if (cache_moves)
    cache = cache_create(engine->backend, pages, cell_width(&engine->network), error);
  bool ok = !cache_moves || cache.arena.ok;
  FOR_LANES(lane, engine) ok = ok && build(lane, cache.cells, error);
  ok = ok && move_in(engine, cache_moves ? &cache : NULL, error);
  FOR_LANES(lane, engine) {
    if (!ok && (lane->grows || cache_moves)) arena_release(&lane->scratch);
    if (!lane->grows) continue;
    arena_release(ok ? &lane->now.arena : &lane->larger.arena);
    if (ok) lane->now = lane->larger;
    lane->larger = (Store){.capacity = lane->larger.capacity};
  }
  if (cache_moves) cache_release(ok ? &engine->cache : &cache);
  if (cache_moves && ok) engine->cache = cache;
  return ok;
}

static bool shrink(Engine *engine) {
  bool smaller = false;
  FOR_LANES(lane, engine) smaller |= lane->grows && capacity_shrink(lane);
  return smaller;
}

// Frees the lanes that have nothing running, and forgets the sizes that earlier requests gave them.
static void drop_idle_lanes(Engine *engine) {
  FOR_LANES(lane, engine) {
    if (lane->running) continue;
    lane_drop(lane);
    lane->now.capacity = lane->wanted = (Capacity){0};
    lane->grows = lane->waiting.count > 0;
  }
  if (!engine->generating) cache_release(&engine->cache);
}

static void choose_sizes(Engine *engine, int shortfall) {
  FOR_LANES(lane, engine) {
    if (lane->grows) lane->larger.capacity = lane->wanted = capacity_grown(lane, shortfall);
  }
}

// As large as wanted, or else as large as memory allows.
static bool attempt_sizes(Engine *engine, int shortfall, Error *error) {
  choose_sizes(engine, shortfall);
  while (!attempt(engine, error))
    if (error->fault != FAULT_MEMORY || !shrink(engine)) return false;
  return true;
}

static Lane *longest_waiting(const Engine *engine) {
  Lane *oldest = NULL;
  FOR_LANES(lane, engine) {
    const Request *first = lane->waiting.first;
    if (first && (!oldest || first->ticket.number < oldest->waiting.first->ticket.number))
      oldest = lane;
  }
  return oldest;
}

// A request that is too large for memory fails alone.
static void reject_largest(Lane *lane, const Error *cause) {
  Need largest = lane->waiting.first->ticket.need;
  for (const Request *request = lane->waiting.first; request; request = request->ticket.next) {
    const Need *need = &request->ticket.need;
    if (need_bulk(need) + need->list > need_bulk(&largest) + largest.list) largest = *need;
  }
  for (Request *request = lane->waiting.first, *next; request; request = next) {
    next = request->ticket.next;
    if (!need_fits(&largest, &request->ticket.need)) continue;
    Error error = *cause;
    error_prepend(&error, "an input of %d tokens", request->input.count);
    lane_reject(lane, request, FAULT_MEMORY, error.message);
  }
}

// Nothing runs, and the lanes do not fit side by side: the one that has waited longest gets all.
static bool build_one_lane(Engine *engine, Error *error) {
  for (Lane *oldest; (oldest = longest_waiting(engine));) {
    drop_idle_lanes(engine);
    FOR_LANES(lane, engine) lane->grows = lane == oldest;
    if (attempt_sizes(engine, 0, error)) return true;
    if (error->fault != FAULT_MEMORY) return false;
    reject_largest(oldest, error);
  }
  drop_idle_lanes(engine);
  return true;
}

// The running requests go on as they were. A back end may have kept scratch memory from the
// attempts, and if even the old programs no longer fit, the requests have to start again.
static bool give_up(Engine *engine, Error *error) {
  FOR_LANES(lane, engine) lane->grows = false;
  if (engine->status.running && attempt(engine, error)) return true;
  if (error->fault != FAULT_MEMORY) return false;
  while (engine->status.running) engine_preempt(engine);
  return build_one_lane(engine, error);
}

static bool rebuild(Engine *engine, int shortfall, Error *error) {
  choose_sizes(engine, shortfall);
  if (attempt(engine, error)) return true;
  if (error->fault != FAULT_MEMORY) return false;
  drop_idle_lanes(engine);
  return attempt_sizes(engine, shortfall, error) ||
         (error->fault == FAULT_MEMORY && give_up(engine, error));
}

// Memory comes free as requests end, so a lane that got less than it wanted beside them tries again
// when half are gone. One that got less with none running will not get more.
static void note_outcome(Lane *lane, bool tried) {
  Engine *engine = lane->engine;
  const Capacity *got = &lane->now.capacity;
  bool whole = lane->now.state && memcmp(got, &lane->wanted, sizeof *got) == 0;
  if (!lane->now.state && lane->waiting.count)
    lane->retry_below = engine->status.running / 2 + 1;
  else if (tried)
    lane->retry_below = whole || !engine->status.running ? 0 : engine->status.running / 2 + 1;
  if (tried && lane->now.state)
    engine->status.batch_lowered |= engine->batch && got->requests < lane->wanted.requests;
  if (tried) lane->drains = false;
  lane->grows = lane->queue_changed = false;
}

static bool should_grow(Lane *lane, int shortfall) {
  bool changed = lane->queue_changed || (shortfall > 0 && lane->pages_lacking) ||
                 (lane->drains && !lane->running);
  lane->queue_changed = false;
  if (!lane->waiting.count && !lane->running) lane->drains = false;
  if (!lane->waiting.count && !(shortfall > 0 && lane->pages_lacking)) return false;
  if (lane->engine->status.running < lane->retry_below) {
    (void)capacity_outgrown(lane, shortfall);
    return !lane->drains || !lane->running;
  }
  return changed && (lane->now.state || !lane->retry_below) && capacity_outgrown(lane, shortfall);
}

bool engine_grow(Engine *engine, int shortfall, Error *error) {
  bool any = false;
  FOR_LANES(lane, engine) any |= lane->grows = should_grow(lane, shortfall);
  if (!any) return true;
  if (!engine_settle(engine, error)) return false;
  FOR_LANES(lane, engine) lane->tried = lane->grows &= lane->waiting.count + lane->running > 0;
  if (!rebuild(engine, shortfall, error)) return false;
  FOR_LANES(lane, engine) note_outcome(lane, lane->tried || lane->grows);
  return true;
}
