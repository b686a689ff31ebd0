// Reads what the device has left in shared memory for a request that has ended.
#include <stdlib.h>

#include "engine/generator.h"

// The beam that came from `parent` by `token`, after `count` tokens. Beams are all different.
static int follow(const Search *s, int64_t first_row, int count, int parent, int32_t token) {
  int beam = 0;
  for (; beam < s->beams - 1; beam++) {
    Link link = s->links[(first_row + beam) * s->capacity + count];
    if (link.parent == parent && link.token == token) break;
  }
  return beam;
}

// Each row has recorded what it saw at each step, and a hypothesis may have moved between rows.
static bool read_top(const Search *s, int slot, int rank, int top_count, Hypothesis *hypothesis) {
  size_t bytes = (size_t)top_count * sizeof(TopToken);
  hypothesis->top = calloc((size_t)hypothesis->count, bytes);
  int64_t first_row = (int64_t)slot * s->beams;
  int beam = s->beam_search ? 0 : rank;
  for (int i = 0; hypothesis->top && i < hypothesis->count; i++) {
    if (i > 0) beam = follow(s, first_row, i, beam, hypothesis->ids[i - 1]);
    memcpy(hypothesis->top + (int64_t)i * top_count,
           s->tops + ((first_row + beam) * s->capacity + i) * s->top_capacity, bytes);
  }
  return hypothesis->top != NULL;
}

const char *hypotheses_read(const Search *s, int slot, Request *request, int top_count) {
  int count = s->outcomes[slot].count;
  if (count == OUTCOME_NOT_FINITE) return NOT_FINITE_MESSAGE;
  if (count == OUTCOME_ALL_BANNED) return "the search settings ban every token";
  request->hypotheses = calloc((size_t)count, sizeof *request->hypotheses);
  if (!request->hypotheses) return NO_MEMORY_MESSAGE;
  for (int rank = 0; rank < count; rank++) {
    int64_t row = (int64_t)slot * s->beams + rank;
    Beam beam = s->results[row];
    int32_t *ids = malloc((size_t)beam.count * sizeof *ids);
    if (!ids) return NO_MEMORY_MESSAGE;
    memcpy(ids, s->result_ids + row * s->capacity, (size_t)beam.count * sizeof *ids);
    Hypothesis *hypothesis = &request->hypotheses[request->hypothesis_count++];
    *hypothesis =
        (Hypothesis){ids, beam.count, beam.logprob, beam.score, (Finish)beam.finish, NULL};
    if (top_count && !read_top(s, slot, rank, top_count, hypothesis)) return NO_MEMORY_MESSAGE;
  }
  return NULL;
}
