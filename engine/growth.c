// Builds lanes and the cache larger between two steps. The new tables are made beside the old ones
// and the running requests are copied over, so none has to end first, and a failed attempt has
// changed nothing but addresses.
#include "engine/generator.h"

static Capacity latest(const Lane *lane) {
  return lane->grows ? lane->larger.capacity : lane->now.capacity;
}

static bool needs_new_tables(const Lane *lane) {
  Capacity had = lane->now.capacity, wanted = latest(lane);
  had.pages = wanted.pages, had.least_pages = wanted.least_pages;
  return lane->grows && (!lane->now.state || memcmp(&had, &wanted, sizeof had) != 0);
}

// No smaller than it is.
static CacheSize size_wanted(const Engine *engine, CacheSize had) {
  enum { MOST = INT32_MAX / PAGE_CELLS };
  int pages = 0;
  int64_t frames = 0;
  FOR_LANES(lane, engine) {
    pages = min_int(pages + latest(lane).pages, MOST);
    if (engine->cache.window && lane_generates(lane)) frames += lane_frames(lane, latest(lane));
  }
  pages = max_int(pages, had.pages);
  return (CacheSize){pages, max_int(frames < pages ? (int)frames : pages, had.frames)};
}

static bool is_larger(CacheSize a, CacheSize b) { return a.pages > b.pages || a.frames > b.frames; }

// What holds no request need not stay beside its replacement. Programs know the cache's address.
static void make_way(Engine *engine, bool cache_moves) {
  const Pages *pages = &engine->cache.pages;
  if (cache_moves && pages->free.count == pages->size.pages) cache_clear(&engine->cache);
  FOR_LANES(lane, engine) {
    lane->rebuilds = needs_new_tables(lane);
    if (lane->rebuilds && !lane->running) lane_drop(lane);
    if (lane->rebuilds || cache_moves) arena_release(&lane->scratch);
  }
}

static bool build(Lane *lane, Error *error) {
  Backend *backend = lane->engine->backend;
  if (lane->rebuilds) {
    lane->larger.arena = arena_begin(backend, error);
    lane->larger.state = lane->runner->create(lane, lane->larger.capacity, &lane->larger.arena);
    if (!lane->larger.arena.ok) return false;
  }
  void *state = lane->rebuilds ? lane->larger.state : lane->now.state;
  if (!lane_generates(lane) || !state || lane->scratch.items) return true;
  lane->scratch = arena_begin(backend, error);
  generator_compile(state, &lane->scratch);
  if (!lane->scratch.ok) arena_release(&lane->scratch);
  return lane->scratch.ok;
}

static bool move_in(Engine *engine, Error *error) {
  bool ok = true;
  FOR_LANES(lane, engine) {
    if (lane->rebuilds && lane->running)
      ok = ok && generator_move(lane->now.state, lane->larger.state, error);
  }
  ok = ok && engine_sync(engine, error);  // the copies read what is freed next
  if (!ok) error->fault = FAULT_FAILED;
  return ok;
}

// Builds the lanes that grow at their `larger` capacity, and all programs that are missing.
static bool attempt(Engine *engine, Error *error) {
  Cache *cache = &engine->cache;
  CacheSize size = size_wanted(engine, cache->pages.size);
  bool cache_moves = is_larger(size, cache->pages.size);
  // Running requests keep their programs, and with them their graphs, where there is no hope.
  if (engine->generating && !cache_check_size(cache, size, error)) return false;
  make_way(engine, cache_moves);
  size = size_wanted(engine, cache->pages.size);
  bool ok = !cache_moves ||
            (pages_reserve(&cache->pages, size, error) && cache_resize(cache, size, error));
  FOR_LANES(lane, engine) ok = ok && build(lane, error);
  ok = ok && move_in(engine, error);
  FOR_LANES(lane, engine) {
    if (!ok && (lane->rebuilds || cache_moves)) arena_release(&lane->scratch);
    if (ok) lane->now.capacity = latest(lane);
    if (!lane->rebuilds) continue;
    arena_release(ok ? &lane->now.arena : &lane->larger.arena);
    if (ok) lane->now = lane->larger;
    lane->larger = (Store){.capacity = lane->larger.capacity};
  }
  Error ignored;  // a cache that stays too large only wastes memory
  if (cache_moves && ok) pages_extend(&cache->pages, size);
  if (cache_moves && !ok) cache_resize(cache, cache->pages.size, &ignored);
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
    lane_drop_rotations(lane);
    lane->now.capacity = lane->wanted = (Capacity){0};
    lane->grows = lane->waiting.count > 0;
  }
  if (!engine->generating) cache_clear(&engine->cache);
}

static void choose_sizes(Engine *engine, int shortfall) {
  FOR_LANES(lane, engine) {
    if (lane->grows) lane->larger.capacity = lane->wanted = capacity_grown(lane, shortfall);
  }
}

// Shrinking goes by thirds, and what it leaves unused is worth having where the cache sets the
// batch.
static bool use_the_rest(Engine *engine, Error *error) {
  const Backend *backend = engine->backend;
  if (!backend->limit) return true;
  // Cells that are in use are copied, a layer at a time.
  double ratio = (engine->generating ? 0.97 : 0.998) *
                 (double)(backend->limit - engine->weight_bytes) /
                 (double)(backend->used - engine->weight_bytes + 1);
  bool any = false;
  FOR_LANES(lane, engine) {
    lane->tried |= lane->grows;
    lane->grows &= lane_chunks(lane) && ratio > 1.02;
    if (lane->grows) lane->larger.capacity = capacity_stretched(lane, ratio);
    any |= lane->grows;
  }
  if (!any || attempt(engine, error)) return true;
  FOR_LANES(lane, engine) {
    lane->grows &= !lane->now.state;
    lane->larger.capacity = lane->now.capacity;
  }
  return error->fault == FAULT_MEMORY && attempt(engine, error);
}

// As large as wanted, or else as large as memory allows.
static bool attempt_sizes(Engine *engine, int shortfall, Error *error) {
  choose_sizes(engine, shortfall);
  if (attempt(engine, error)) return true;
  do {
    if (error->fault != FAULT_MEMORY || !shrink(engine)) return false;
  } while (!attempt(engine, error));
  return use_the_rest(engine, error);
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

// Roughly the memory that it cannot do without, in rows of a table.
static int64_t weight_of(const Request *request) {
  const Ticket *ticket = &request->ticket;
  int64_t page = (int64_t)cache_page_bytes(&ticket->lane->engine->cache) / 16;
  return need_bulk(&ticket->need) + ticket->need.list +
         (lane_chunks(ticket->lane) ? request_least_pages(request) * page : 0);
}

// A request that is too large for memory fails alone.
static void reject_largest(Lane *lane, const Error *cause) {
  const Request *heaviest = lane->waiting.first;
  if (!heaviest) return;
  for (const Request *request = heaviest; request; request = request->ticket.next)
    if (weight_of(request) > weight_of(heaviest)) heaviest = request;
  Need largest = heaviest->ticket.need;
  int64_t weight = weight_of(heaviest);
  for (Request *request = lane->waiting.first, *next; request; request = next) {
    next = request->ticket.next;
    if (!need_fits(&largest, &request->ticket.need) || weight_of(request) < weight) continue;
    Error error = *cause;
    if (request->ticket.reached)
      error_prepend(&error, "with %d tokens of output", request->ticket.reached);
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
  while (engine->status.running)
    if (!engine_preempt(engine, error)) return false;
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
