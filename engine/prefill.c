// Computes the prompts of a decoder alone, a chunk between each two steps, so that no running
// request waits for a long one. Whichever holder of a shared page reaches it first computes it, and
// the others pass over it.
#include "engine/generator.h"

enum { LEAST_BUDGET = 4 * PAGE_CELLS };

static bool is_filled(const Generator *g, int slot, int index) {
  const Page *all = g->lane->engine->cache.pages.all;
  return index < g->seats[slot].published && all[seat_pages(g, slot)[index]].prefix->filled;
}

// Only between chunks does this mean that layers with a window have lost the page. Otherwise it
// may be in the chunk that is being made.
static bool next_is_filled(const Generator *g, int slot) {
  return seat_fills(&g->seats[slot]) && is_filled(g, slot, g->seats[slot].filled / PAGE_CELLS);
}

static void move_on(Generator *g, int slot, int rows, bool aside) {
  Seat *seat = &g->seats[slot];
  seat->filled += rows;
  seat->first_step = g->queued + aside - request_generated(seat->request);
}

// Passes over filled pages, up to the last place whose whole window still has its frames.
static bool catch_up(Generator *g, int slot, bool aside, Error *error) {
  const Cache *cache = &g->lane->engine->cache;
  int start = g->seats[slot].filled / PAGE_CELLS, first = 0, end = start;
  for (int i = start, unbroken = 0; is_filled(g, slot, i); i++) {
    if (cache->window && cache->pages.all[seat_pages(g, slot)[i]].frame == NO_PAGE)
      unbroken = i + 1;
    if (unbroken > first_page_seen(g, slot, (i + 1) * PAGE_CELLS)) continue;
    first = unbroken;
    end = i + 1;
  }
  if (end == start) return true;
  move_on(g, slot, (end - start) * PAGE_CELLS, aside);
  g->lane->engine->status.reused_tokens += (int64_t)(end - start) * PAGE_CELLS;
  return holding_view(g, slot, end * PAGE_CELLS, first, end, error);
}

// Takes up to `room` rows of the slot's prompt into the chunk. All but the last fill whole pages.
static bool add_rows(Generator *g, int slot, int room, bool aside, Error *error) {
  Engine *engine = g->lane->engine;
  const Seat *seat = &g->seats[slot];
  int first = seat->filled, end = seat->to_fill;
  if (end - first > room) end = first + room / PAGE_CELLS * PAGE_CELLS;
  if (end == first) return true;
  g->host_pasts.tables[g->prompt.size.sequences] = slot * g->search.beams;
  g->host_pasts.lengths[g->prompt.size.sequences] = end;
  batch_begin_sequence(&g->prompt);
  g->prompt.position = first;
  g->prompt.size.longest = max_int(g->prompt.size.longest, end);
  for (int at = first; at < end; at += PAGE_CELLS) {
    int32_t ids[PAGE_CELLS], count = min_int(end - at, PAGE_CELLS), index = at / PAGE_CELLS;
    request_read_ids(engine->model, seat->request, at, count, ids);
    batch_add(&g->prompt, ids, count);
    if (index < seat->published)
      engine->cache.pages.all[seat_pages(g, slot)[index]].prefix->filled = true;
  }
  move_on(g, slot, end - first, aside);
  return holding_view(g, slot, first, 0, (end + PAGE_CELLS - 1) / PAGE_CELLS, error);
}

// A chunk holds up every step behind it. That matters most to a reader who has seen tokens come,
// less where readers wait for their first, and not at all to a file.
static int row_budget(const Generator *g) {
  int share = 1;
  FOR_LANES(lane, g->lane->engine) {
    const Generator *other = lane->now.state;
    for (int i = 0; lane_generates(lane) && i < lane->running; i++) {
      const Seat *seat = &other->seats[other->running[i]];
      if (seat->streams) share = max_int(share, seat_fills(seat) ? 4 : 16);
    }
  }
  return min_int(max_int(backend_of(g)->limits.pass_rows / share, LEAST_BUDGET),
                 g->capacity.prompt_rows);
}

// The oldest prompt goes first, but half of the rows are open to any that they would complete.
static bool make_chunk(Generator *g, bool aside, Error *error) {
  int budget = row_budget(g);
  for (int room = budget / 2; room <= budget; room += budget - budget / 2) {
    for (int i = 0; i < g->lane->running && g->prompt.size.rows < room; i++) {
      int slot = g->running[i], left = room - g->prompt.size.rows;
      const Seat *seat = &g->seats[slot];
      if (!seat_fills(seat) || next_is_filled(g, slot)) continue;
      if (room < budget && seat->to_fill - seat->filled > left) continue;
      if (!add_rows(g, slot, left, aside, error)) return false;
    }
  }
  return true;
}

static bool run_chunk(Generator *g, bool aside, Error *error) {
  Pasts host = g->host_pasts;
  int count = g->prompt.size.sequences, padded = backend_of(g)->calls->round_count(count);
  if (count == 0) return true;
  for (int i = count; i < padded; i++) host.tables[i] = host.lengths[i] = 0;
  bool ok = put_ints(g, g->pasts.tables, host.tables, padded, error) &&
            put_ints(g, g->pasts.lengths, host.lengths, padded, error) &&
            run_prefills(g, aside ? RUN_PASS_ASIDE : RUN_PASS, error);
  for (int i = 0; ok && i < count; i++)
    ok = holding_view(g, host.tables[i] / g->search.beams, host.lengths[i], 0, 0, error);
  return ok;
}

bool prefill_pending(const Generator *g) {
  for (int i = g->lane->running; i-- > 0;)
    if (seat_fills(&g->seats[g->running[i]])) return true;
  return false;
}

bool prefill_chunk(Generator *g, bool aside, Error *error) {
  if (!prefill_pending(g)) return true;
  if (!engine_rejoin(g->lane->engine, error)) return false;  // another lane may be filling pages
  int repairs = -1;
  for (int i = 0; i < g->lane->running; i++) {
    int slot = g->running[i];
    if (seat_fills(&g->seats[slot]) && !catch_up(g, slot, aside, error)) return false;
    if (repairs < 0 && next_is_filled(g, slot)) repairs = slot;
  }
  batch_clear(&g->prompt);
  // Pages that others may read are written again only by a chunk of their own.
  bool ok =
      repairs < 0 ? make_chunk(g, aside, error) : add_rows(g, repairs, row_budget(g), aside, error);
  return ok && run_chunk(g, aside, error);
}
