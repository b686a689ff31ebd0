// A request that has to give up its memory keeps what it has written, and goes on from there.
#include "engine/generator.h"

// Beams and several samples start again, and end as they would have. So does a decoder with an
// encoder, whose outputs are short. On a card a chunk and a step round differently, so reproducible
// results need the same steps again too.
bool lane_resumes(const Lane *lane) {
  return lane_chunks(lane) && lane->key.width == 1 && !lane->engine->backend->reproducible;
}

bool resume_keep(Generator *g, int slot, int generated, Error *error) {
  const Search *s = &g->search;
  const Seat *seat = &g->seats[slot];
  Backend *backend = backend_of(g);
  int64_t first = (int64_t)slot * s->capacity;
  if (!backend->calls->get(backend, s->result_ids + first,
                           s->history + first + seat->need.prompt + 1,
                           (size_t)generated * sizeof *s->history, error) ||
      !backend->calls->get(backend, s->results + slot, s->live + slot, sizeof *s->live, error) ||
      !engine_sync(g->lane->engine, error))
    return false;
  s->outcomes[slot].count = 1;
  // Without the memory to keep them, it starts again.
  if (hypotheses_read(s, slot, seat->request, seat->need.tops))
    request_clear_results(seat->request);
  // Sums could not be put together again exactly from their differences.
  for (int i = 0; seat->need.tops && i < request_generated(seat->request); i++)
    seat->request->hypotheses->logprobs[i] = s->links[first + i + 1].logprob;
  return true;
}

void resume_restore(Generator *g, int slot) {
  const Search *s = &g->search;
  const Seat *seat = &g->seats[slot];
  const Hypothesis *kept = seat->request->hypotheses;
  int64_t first = (int64_t)slot * s->capacity, tops = seat->need.tops;
  for (int i = 0; tops && i < request_generated(seat->request); i++) {
    memcpy(s->tops + (first + i) * s->top_capacity, kept->top + i * tops,
           (size_t)tops * sizeof *s->tops);
    s->links[first + i + 1] = (Link){0, kept->ids[i], kept->logprobs[i]};
  }
}
