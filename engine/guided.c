// Steps with requests that have a guide. The host needs each row's last token before it can say
// which may come next, so the step is queued in two parts, and the masks are made while the device
// runs the first. Other requests take the same step, and lose nothing but the device's run-ahead.
#include "engine/generator.h"

bool guided_step_due(const Generator *g) {
  for (int i = 0; g->capacity.largest.guided && i < g->active_count; i++)
    if (g->seats[g->active[i]].need.guided) return true;
  return false;
}

// A request that had to give up its memory comes back with its tokens, or else starts again.
static void catch_up(Generator *g, int slot) {
  Seat *seat = &g->seats[slot];
  Guide *guide = seat->request->guide;
  int32_t parents[MAX_BEAMS] = {0}, tokens[MAX_BEAMS];
  int rows = g->search.beams;
  if (!seat->guiding) {
    guide->restart(guide);
    for (int i = 0; i < request_generated(seat->request); i++)
      guide->follow(guide, 1, parents, seat->request->hypotheses[0].ids + i);
    seat->guiding = true;
    return;
  }
  const Link *moves = g->search.moves + (int64_t)slot * rows;
  for (int b = 0; b < rows; b++) parents[b] = moves[b].parent, tokens[b] = moves[b].token;
  guide->follow(guide, rows, parents, tokens);
}

// One put for all, from shared memory, which does not keep the host waiting for the device. It has
// been read by the time that the next step's masks are made.
static bool put_masks(Generator *g, Error *error) {
  const Search *s = &g->search;
  int64_t words = mask_words(s), first = -1, end = 0;
  for (int i = 0; i < g->active_count; i++) {
    int slot = g->active[i];
    Guide *guide = g->seats[slot].request->guide;
    if (!guide || s->outcomes[slot].steps) continue;
    catch_up(g, slot);
    if (first < 0) first = words * i * s->beams;
    end = words * i * s->beams;
    for (int b = 0; b < s->beams; b++, end += words) guide->allow(guide, b, g->masks + end);
  }
  Backend *backend = backend_of(g);
  return first < 0 || backend->calls->put(backend, s->masks + first, g->masks + first,
                                          (size_t)(end - first) * sizeof *g->masks, error);
}

bool guided_step(Generator *g, Extent extent, Error *error) {
  Engine *engine = g->lane->engine;
  Backend *backend = engine->backend;
  return engine_run(engine, g->step.forward, extent, RUN_STEP, error) &&
         (g->completed == g->queued ||
          backend->calls->wait(backend, g->marks[(g->queued - 1) % MAX_MARKS], error)) &&
         put_masks(g, error) && engine_run(engine, g->step.choose, extent, RUN_STEP, error);
}
