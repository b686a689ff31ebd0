// Sizes a lane by its requests: the largest sets the width of its tables, and the mean its pages.
#include "engine/generator.h"

enum { MOST_STEP_ROWS = 1 << 20, MOST_PAGES = 1 << 25, LEAST_CHUNK_ROWS = 2 * PAGE_CELLS };

static int most_requests(const Lane *lane) {
  const Engine *engine = lane->engine;
  if (engine->batch) return min_int(engine->batch, MOST_STEP_ROWS / lane->key.width);
  return engine->backend->limits.step_rows / lane->key.width;
}

// Rounds up to 2^n or 1.5 * 2^n, so that slightly longer requests do not cause another rebuild.
static int roomy(int count) {
  int size = 32;
  while (size < count) size += size & (size - 1) ? size / 3 : size / 2;
  return count ? size : 0;
}

// A rebuild pauses every stream, so a lane that serves them is made wide enough for most
// prompts.
static bool spares_streams(const Lane *lane) { return lane->has_streamed && lane_chunks(lane); }

static Need roomy_need(const Lane *lane, Need need) {
  if (spares_streams(lane)) {
    int rows = lane->engine->backend->limits.pass_rows;
    int positions = lane->engine->model->spec.decoder.max_positions;
    int length = positions ? min_int(positions, rows) : rows;
    need.prompt = max_int(need.prompt, length);
    need.max_length = max_int(need.max_length, length);
    need.pages = max_int(need.pages, length / PAGE_CELLS);
  }
  int *sizes[] = {&need.source, &need.prompt, &need.max_length, &need.pages, &need.list};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) *sizes[i] = roomy(*sizes[i]);
  return need;
}

int need_bulk(const Need *need) { return need->source + need->prompt + need->max_length; }

static Need largest_need(const Need *a, const Need *b) {
  return (Need){max_int(a->source, b->source),
                max_int(a->prompt, b->prompt),
                max_int(a->max_length, b->max_length),
                max_int(a->pages, b->pages),
                max_int(a->list, b->list),
                max_int(a->keep, b->keep),
                max_int(a->tops, b->tops),
                a->samples | b->samples,
                a->reweighs | b->reweighs,
                a->stops | b->stops,
                a->guided | b->guided};
}

bool need_fits(const Need *need, const Need *largest) {
  Need both = largest_need(need, largest);
  return memcmp(&both, largest, sizeof both) == 0;
}

static Capacity largest_capacity(Capacity a, Capacity b) {
  return (Capacity){largest_need(&a.largest, &b.largest),
                    max_int(a.requests, b.requests),
                    max_int(a.source_rows, b.source_rows),
                    max_int(a.prompt_rows, b.prompt_rows),
                    max_int(a.pages, b.pages),
                    max_int(a.least_pages, b.least_pages)};
}

static int at_most(int64_t count, int most) { return (int)(count < most ? count : most); }

// The share of `total` that `requests` of the waiting ones have on average. Sizing by the mean
// gives the same memory however long the file is; long requests just run fewer at a time.
static int share(const Lane *lane, int64_t total, int requests, int most) {
  int waiting = max_int(lane->waiting.count, 1);
  return at_most((total * min_int(requests, waiting) + waiting - 1) / waiting, most);
}

static bool saturated(const Lane *lane) {
  return lane->waiting.count + lane->running > most_requests(lane);
}

// The pages that may be taken for what only might be needed: an output that runs to its limit, or
// a prompt that comes again.
static int allowance(const Engine *engine) {
  size_t limit = engine->backend->limit;
  if (!limit) return MOST_PAGES;
  return at_most((int64_t)((limit - engine->weight_bytes) / 8 / cache_page_bytes(&engine->cache)),
                 MOST_PAGES);
}

// The cache grows to keep earlier prompts only up to a multiple of what requests have needed at
// once, so that a server of small requests stays small however long it runs.
static int idle_pages_kept(const Lane *lane) {
  enum { MULTIPLE = 16 };
  int most = at_most((int64_t)MULTIPLE * lane->most_held, allowance(lane->engine));
  return min_int(lane->engine->cache.pages.idle_count, most);
}

static Capacity demand(const Lane *lane, int shortfall) {
  const Engine *engine = lane->engine;
  Capacity c = {.requests = min_int(lane->waiting.count + lane->running, most_requests(lane))};
  int64_t source = 0, prompt = 0, pages = 0;
  for (const Request *request = lane->waiting.first; request; request = request->ticket.next) {
    const Need *need = &request->ticket.need;
    c.largest = largest_need(&c.largest, need);
    source += need->source;
    prompt += need->prompt;
    pages += request_likely_pages(request) - request->ticket.common_pages;
    c.least_pages = max_int(c.least_pages, request_least_pages(request));
  }
  c.source_rows = share(lane, source, c.requests, engine->backend->limits.pass_rows);
  c.prompt_rows = share(lane, prompt, c.requests, engine->backend->limits.pass_rows);
  c.pages = share(lane, pages, c.requests, MOST_PAGES);
  if (!lane_generates(lane)) return c;
  if (lane_chunks(lane))  // a request that resumes brings its output as a prompt
    c.prompt_rows = max_int(c.prompt_rows,
                            min_int(c.largest.max_length, engine->backend->limits.pass_rows / 16));
  if (spares_streams(lane))  // no chunk beside a stream has more
    c.prompt_rows = engine->backend->limits.pass_rows / 4;
  int longest = max_int(c.least_pages, min_int(c.largest.pages, allowance(engine)));
  // One request that runs to its limit must not take the pages of the rest of the batch.
  if (c.requests > 1) c.pages = at_most((int64_t)c.pages + longest, MOST_PAGES);
  // While the batch has room for them all, each is to start at once.
  int64_t lacking = lane->pages_lacking ? shortfall : 0;
  if (!saturated(lane)) {
    c.pages = at_most(pages + lane->pages_held + idle_pages_kept(lane), MOST_PAGES);
    if (pages) {
      Forecast forecast = forecast_make(engine);
      lacking = pages - forecast_least(&forecast);
    }
  }
  if (lacking > 0 && engine->generating)
    c.pages = max_int(c.pages, at_most(lane->now.capacity.pages + lacking, MOST_PAGES));
  c.pages = max_int(c.pages, longest);
  return c;
}

static bool far_above(int count, int had) { return count > had + had / 2; }

// Whether memory cut the batch down to make room for far longer requests than there are now.
static bool held_back(const Lane *lane, Capacity demanded) {
  if (lane->now.capacity.requests >= min_int(demanded.requests, lane->wanted.requests))
    return false;
  Need largest = roomy_need(lane, demanded.largest);
  int bulk = need_bulk(&largest);
  if (lane_generates(lane) && lane->running) bulk = max_int(bulk, generator_bulk(lane));
  return need_bulk(&lane->wanted.largest) > 2 * bulk;
}

bool capacity_outgrown(Lane *lane, int shortfall) {
  Capacity c = demand(lane, shortfall), had = lane->wanted;
  lane->drains = lane->now.state && lane->waiting.count && held_back(lane, c);
  if (lane->drains) return lane->running == 0;
  if (!lane->now.state || !need_fits(&c.largest, &had.largest) ||
      c.least_pages > lane->engine->cache.pages.size.pages)
    return true;
  // Where memory has denied it pages, more slots are of no use until the present ones are taken.
  if (lane->running && lane->now.capacity.pages < had.pages)
    return lane->running == lane->now.capacity.requests && c.requests > had.requests;
  bool exact = shortfall > 0 || !saturated(lane);
  return c.requests > had.requests || far_above(c.source_rows, had.source_rows) ||
         far_above(c.prompt_rows, had.prompt_rows) ||
         (exact ? c.pages > had.pages : far_above(c.pages, had.pages));
}

// Any one request must always fit, and so must those that are running.
static Capacity with_floor(const Lane *lane, Capacity c) {
  int prompt_rows = lane_chunks(lane) ? LEAST_CHUNK_ROWS : c.largest.prompt;
  c = largest_capacity(
      c, (Capacity){c.largest, 1, c.largest.source, prompt_rows, .pages = c.least_pages});
  if (!lane->running) return c;
  return largest_capacity(c, (Capacity){.largest = lane->now.capacity.largest,
                                        .requests = lane->now.capacity.requests,
                                        .pages = lane->now.capacity.pages});
}

// What grows does so by half at least, so that requests which come one by one cause few rebuilds.
static int with_headroom(int count, int had, int most) {
  return count > had ? max_int(count, min_int(had + (had + 1) / 2, most)) : had;
}

Capacity capacity_grown(const Lane *lane, int shortfall) {
  Capacity c = demand(lane, shortfall), had = lane->drains ? (Capacity){0} : lane->wanted;
  c.largest = roomy_need(lane, c.largest);
  c.requests = with_headroom(c.requests, had.requests, most_requests(lane));
  if (shortfall > 0 || !saturated(lane)) c.pages = with_headroom(c.pages, had.pages, MOST_PAGES);
  // A pool that will do is not moved for a few more pages.
  else if (lane->running && !far_above(c.pages, had.pages))
    c.pages = had.pages;
  had.least_pages = 0;
  return with_floor(lane, largest_capacity(c, had));
}

bool capacity_shrink(Lane *lane) {
  Capacity *c = &lane->larger.capacity;
  Capacity less = {
      c->largest,       c->requests * 2 / 3, c->source_rows / 3 * 2, c->prompt_rows / 3 * 2,
      c->pages / 3 * 2, c->least_pages};
  if (lane_chunks(lane)) {
    // A row of a chunk takes far less memory than a page. And as requests take their pages bit by
    // bit, more can run than the cache would hold at their ends.
    less.prompt_rows = max_int(less.prompt_rows, min_int(c->prompt_rows, less.pages));
    if (c->pages == lane->wanted.pages && c->pages > with_floor(lane, less).pages)
      less.requests = c->requests;
  }
  less = with_floor(lane, less);
  bool smaller = memcmp(&less, c, sizeof less) != 0;
  *c = less;
  return smaller;
}

Capacity capacity_stretched(const Lane *lane, double ratio) {
  Capacity c = lane->now.capacity;
  c.requests = max_int(c.requests, at_most((int64_t)(c.requests * ratio), lane->wanted.requests));
  c.pages = max_int(c.pages, at_most((int64_t)(c.pages * ratio), lane->wanted.pages));
  return c;
}
