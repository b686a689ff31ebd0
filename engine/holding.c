// The pages that a running request holds. It numbers its cells from 0: the source, the prompt, then
// a cell for each beam at each step. Without an encoder, a page of the prompt depends on the ids up
// to its end and nothing else, so requests share it.
#include "engine/generator.h"

// A window's view starts this far back, so that what a request leaves behind at its end still
// covers the window of its last whole page.
enum { VIEW_SLACK = 2 * PAGE_CELLS };

static Pages *pool_of(const Lane *lane) { return &lane->engine->cache.pages; }

static void read_page(const Lane *lane, const Request *request, int index, int32_t *ids) {
  request_read_ids(lane->engine->model, request, index * PAGE_CELLS, PAGE_CELLS, ids);
}

// The same ids give other keys with the long rotation, so those pages begin a chain of their own.
// So do each tenant's.
static int32_t first_link(const Lane *lane, const Request *request) {
  return NO_PAGE - lane->key.long_rotation - 2 * request->tenant;
}

static int32_t find_page(const Lane *lane, const Request *request, int index, int32_t before) {
  int32_t ids[PAGE_CELLS];
  if (!lane_shares_pages(lane) || index >= request_known_rows(request) / PAGE_CELLS) return NO_PAGE;
  read_page(lane, request, index, ids);
  return pages_find(pool_of(lane), index ? before : first_link(lane, request), ids);
}

int holding_borrowed(const Lane *lane, const Request *request) {
  int count = 0;
  for (int32_t page = NO_PAGE; (page = find_page(lane, request, count, page)) != NO_PAGE &&
                               pool_of(lane)->all[page].holders > 0;)
    count++;
  return count;
}

static void publish(Generator *g, int slot, int rows, bool filled) {
  Seat *seat = &g->seats[slot];
  const int32_t *pages = seat_pages(g, slot);
  int32_t ids[PAGE_CELLS];
  for (int i; lane_shares_pages(g->lane) && (i = seat->published) < rows / PAGE_CELLS;) {
    read_page(g->lane, seat->request, i, ids);
    int32_t before = i ? pages[i - 1] : first_link(g->lane, seat->request);
    if (!pages_publish(pool_of(g->lane), pages[i], before, ids, filled)) return;
    seat->published++;
  }
}

static bool put_pages(Generator *g, int slot, int first, Error *error) {
  const int32_t *table = g->search.pages + (int64_t)slot * g->search.page_capacity;
  int added = g->seats[slot].page_count - first;
  g->lane->pages_held += added;
  g->lane->most_held = max_int(g->lane->most_held, g->lane->pages_held);
  return put_ints(g, table + first, seat_pages(g, slot) + first, added, error);
}

static void take_pages(Generator *g, int slot, int count) {
  for (Seat *seat = &g->seats[slot]; seat->page_count < count;)
    seat_pages(g, slot)[seat->page_count++] = pages_take(pool_of(g->lane));
}

bool holding_begin(Generator *g, int slot, Error *error) {
  Seat *seat = &g->seats[slot];
  for (int32_t page = NO_PAGE;
       (page = find_page(g->lane, seat->request, seat->page_count, page)) != NO_PAGE;) {
    seat->borrowed += pool_of(g->lane)->all[page].holders > 0;
    pages_hold(pool_of(g->lane), page);
    seat_pages(g, slot)[seat->page_count++] = page;
  }
  seat->published = seat->page_count;
  take_pages(g, slot, request_first_pages(seat->request));
  g->lane->pages_held -= seat->borrowed;
  publish(g, slot, request_known_rows(seat->request), false);
  return put_pages(g, slot, 0, error);
}

bool holding_raise(Generator *g, int slot, int count, Error *error) {
  int first = g->seats[slot].page_count;
  take_pages(g, slot, count);
  return put_pages(g, slot, first, error);
}

static void stop_viewing(Generator *g, int slot, int end) {
  Seat *seat = &g->seats[slot];
  for (; seat->first_view < min_int(end, seat->end_view); seat->first_view++)
    pages_stop_viewing(pool_of(g->lane), seat_pages(g, slot)[seat->first_view]);
  seat->first_view = max_int(seat->first_view, end);
  seat->end_view = max_int(seat->end_view, end);
}

void holding_end(Generator *g, int slot, int rows) {
  const Seat *seat = &g->seats[slot];
  publish(g, slot, rows, true);
  stop_viewing(g, slot, seat->end_view);
  for (int i = seat->page_count; i-- > 0;) pages_let_go(pool_of(g->lane), seat_pages(g, slot)[i]);
  g->lane->pages_held -= seat->page_count - seat->borrowed;
}

bool put_cells(Generator *g, int slot, int64_t row, int first, int end, Error *error) {
  enum { PIECE = 1024 };
  int32_t cells[PIECE];
  for (int count; (count = min_int(end - first, PIECE)) > 0; first += count) {
    for (int i = 0; i < count; i++)
      cells[i] = place_cell(g, slot, g->seats[slot].need.source + first + i);
    if (!put_ints(g, g->search.cells + row * g->search.capacity + first, cells, count, error))
      return false;
  }
  return true;
}

int first_page_seen(const Generator *g, int slot, int position) {
  int prompt = g->seats[slot].need.prompt;
  int oldest = max_int(position + 1 - g->lane->engine->cache.window, 0);
  return (oldest < prompt ? oldest : prompt + (oldest - prompt) * g->search.beams) / PAGE_CELLS;
}

bool holding_view(Generator *g, int slot, int position, int first, int end, Error *error) {
  Cache *cache = &g->lane->engine->cache;
  if (!cache->window) return true;
  stop_viewing(g, slot, max_int(first, first_page_seen(g, slot, position - VIEW_SLACK)));
  for (Seat *seat = &g->seats[slot]; seat->end_view < end;) {
    int32_t page = seat_pages(g, slot)[seat->end_view++];
    if (pages_view(&cache->pages, page) &&
        !put_ints(g, cache->page_map + page, &cache->pages.all[page].frame, 1, error))
      return false;
  }
  return true;
}

// Each request has its window, and a chunk's rows have theirs until it is queued. Two more windows
// keep those of ended requests for their next turn.
int64_t lane_frames(const Lane *lane, Capacity c) {
  int64_t positions = lane->engine->cache.window + VIEW_SLACK + PAGE_CELLS;  // and drafts
  int64_t each = positions * lane->key.width / PAGE_CELLS + 3;
  if (each > c.largest.pages) each = c.largest.pages;
  return c.requests ? (c.requests + 2) * each + c.prompt_rows / PAGE_CELLS : 0;
}
