// Whether the cache has room for another request. Too hopeful, and requests go back to the queue
// half done; too careful, and few run at once. So a lane learns how long its outputs are, and a
// request starts if the pages suffice at every time to come: while some grow, others end.
//
// With an encoder, outputs are short and follow their source, and get their pages at the start.
#include "engine/generator.h"

enum { SPARE_STEPS = PAGE_CELLS };

static int most_steps(const Need *need) { return need->max_length - need->prompt - 1; }

// Each step also looks up the cells of the step after it.
int pages_for(const Need *need, int width, int steps) {
  int cells = need->source + need->prompt + (steps + 1) * width;
  return (cells + PAGE_CELLS - 1) / PAGE_CELLS;
}

static int pages_after(const Request *request, int steps) {
  const Ticket *ticket = &request->ticket;
  if (!ticket->need.pages) return 0;
  return pages_for(&ticket->need, ticket->lane->key.width,
                   min_int(steps, most_steps(&ticket->need)));
}

// A decoder's limit is often its whole context, which few outputs come near.
int request_least_pages(const Request *request) {
  const Ticket *ticket = &request->ticket;
  if (ticket->need.source) return ticket->need.pages;
  return pages_after(
      request, max_int(ticket->reached + ticket->reached / 16 + 1, request_least_tokens(request)));
}

static int likely_steps(const Request *request, int generated) {
  const Ticket *ticket = &request->ticket;
  int source = ticket->need.source, reached = max_int(ticket->reached, generated);
  int steps = max_int(source ? source + source / 2 + 8 : 0, ticket->lane->usual_steps);
  steps = max_int(steps, max_int(reached + reached / 4 + 1, request_least_tokens(request)));
  return min_int(steps, most_steps(&ticket->need));
}

int request_likely_pages(const Request *request) {
  return pages_after(request, likely_steps(request, 0));
}

int request_first_pages(const Request *request) {
  if (request->ticket.need.source) return request_likely_pages(request);
  return pages_after(request, request_generated(request) + 1);
}

// Four to each doubling.
static int horizon(int index) { return (4 + index % 4) << (index / 4 + 2); }

void forecast_add(Forecast *forecast, const Request *request, int generated, int held, int own) {
  int last = likely_steps(request, generated);
  int most =
      min_int(pages_after(request, last), request->ticket.lane->engine->cache.pages.size.pages);
  if (request->ticket.need.source) {
    forecast->spare[0] -= most - held;
    return;
  }
  bool runs = true;
  for (int i = 0; i < HORIZONS; runs = generated + horizon(i++) < last) {
    int pages = runs ? min_int(pages_after(request, generated + horizon(i)), most) : 0;
    forecast->spare[i] -= runs ? max_int(pages - held, 0) : -own;
  }
}

Forecast forecast_make(const Engine *engine) {
  Forecast forecast;
  bool ahead = !stack_exists(&engine->model->spec.encoder);
  int spare = ahead ? pages_spare(&engine->cache.pages) : engine_spare_pages(engine);
  for (int i = 0; i < HORIZONS; i++) forecast.spare[i] = spare;
  FOR_LANES(lane, engine) {
    const Generator *g = lane->now.state;
    for (int i = 0; lane_chunks(lane) && i < lane->running; i++) {
      const Seat *seat = &g->seats[g->running[i]];
      forecast_add(&forecast, seat->request, seat_length(g, seat) - seat->need.prompt - 1,
                   seat->page_count, seat->page_count - seat->borrowed);
    }
  }
  return forecast;
}

int forecast_least(const Forecast *forecast) {
  int least = forecast->spare[0];
  for (int i = 1; i < HORIZONS; i++) least = min_int(least, forecast->spare[i]);
  return least;
}

void forecast_note_end(Lane *lane, int steps) {
  int usual = lane->usual_steps, seen = min_int(steps + SPARE_STEPS, 2 * usual);
  lane->usual_steps += (seen - usual) / 16;
}

void forecast_note_shortage(Lane *lane, int mean_steps) {
  lane->usual_steps = max_int(lane->usual_steps, 2 * mean_steps);
}
