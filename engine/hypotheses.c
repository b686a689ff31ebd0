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

// A difference of two sums is less exact than a listed value.
static float own_logprob(const TopToken *top, int top_count, int32_t token, float difference) {
  for (int i = 0; i < top_count; i++)
    if (top[i].token == token) return top[i].logprob;
  return difference;
}

// Each row has recorded what it saw at each step, and a hypothesis may have moved between rows.
static bool read_top(const Search *s, int slot, int rank, int top_count, Hypothesis *hypothesis) {
  size_t bytes = (size_t)top_count * sizeof(TopToken);
  hypothesis->top = calloc((size_t)hypothesis->count, bytes);
  hypothesis->logprobs = calloc((size_t)hypothesis->count, sizeof(float));
  if (!hypothesis->top || !hypothesis->logprobs) return false;
  int64_t first_row = (int64_t)slot * s->beams;
  int beam = s->beam_search ? 0 : rank;
  float before = 0;
  for (int i = 0; i < hypothesis->count; i++) {
    TopToken *top = hypothesis->top + (int64_t)i * top_count;
    memcpy(top, s->tops + ((first_row + beam) * s->capacity + i) * s->top_capacity, bytes);
    float after = hypothesis->logprob;
    if (i + 1 < hypothesis->count) {
      beam = follow(s, first_row, i + 1, beam, hypothesis->ids[i]);
      after = s->links[(first_row + beam) * s->capacity + i + 1].logprob;
    }
    hypothesis->logprobs[i] = own_logprob(top, top_count, hypothesis->ids[i], after - before);
    before = after;
  }
  return true;
}

const char *hypotheses_read(const Search *s, int slot, Request *request, int top_count) {
  int count = s->outcomes[slot].count;
  if (count == OUTCOME_NOT_FINITE) return NOT_FINITE_MESSAGE;
  const char *cause = request->guide ? request->guide->failure : NULL;
  if (count == OUTCOME_ALL_BANNED) return cause ? cause : "the search settings ban every token";
  request->silence = s->silences ? s->silences[slot] : 0;
  request_clear_results(request);  // what it had before it resumed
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
