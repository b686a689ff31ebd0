// How many pages a generating request gets when it starts. Too few, and requests go back to the
// queue half done; too many, and few run at once. So a lane learns how long its outputs are.
#include "engine/lane.h"

enum { LEAST_USUAL_STEPS = 32 };

static int most_steps(const Need *need) { return need->max_length - need->prompt - 1; }

// Each step also looks up the cells of the step after it.
int pages_for(const Need *need, int width, int steps) {
  int cells = need->source + need->prompt + (steps + 1) * width;
  return (cells + PAGE_CELLS - 1) / PAGE_CELLS;
}

static int pages_after(const Request *request, int steps) {
  const Ticket *ticket = &request->ticket;
  if (!ticket->need.pages) return 0;
  steps = max_int(max_int(steps, 1), request_least_tokens(request));
  return pages_for(&ticket->need, ticket->lane->key.width,
                   min_int(steps, most_steps(&ticket->need)));
}

// A decoder's limit is often its whole context, which few outputs come near.
int request_least_pages(const Request *request) {
  const Ticket *ticket = &request->ticket;
  if (ticket->need.source) return ticket->need.pages;
  return pages_after(request, ticket->reached + ticket->reached / 16 + 1);
}

int request_likely_pages(const Request *request) {
  const Ticket *ticket = &request->ticket;
  int source = ticket->need.source, steps = source ? source + source / 2 + 8 : 0;
  steps = max_int(steps, ticket->reached + ticket->reached / 4 + 1);
  return pages_after(request, max_int(steps, ticket->lane->usual_steps));
}

void forecast_note_end(Lane *lane, int steps) {
  int usual = lane->usual_steps, seen = min_int(steps + steps / 4 + LEAST_USUAL_STEPS, 2 * usual);
  lane->usual_steps += (seen - usual) / 16;
}

void forecast_note_shortage(Lane *lane, int mean_steps) {
  lane->usual_steps = max_int(lane->usual_steps, 2 * mean_steps);
}
