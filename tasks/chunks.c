#include "tasks/chunks.h"

#include "base/list.h"
#include "text/sentences.h"

#include <stdlib.h>

typedef struct {
  const Job *job;
  Slice text;
  Sentence *sentences;
  int count;
  int overhead;  // tokens of the template and the prefix
  Tokens scratch;
  Error *error;
  bool failed;
} Cutter;

// Leaves the tokens in `scratch`. After a failure everything fits, so that the cutting ends.
static bool fits(void *context, const char *text, size_t length) {
  Cutter *c = context;
  if (job_is_surely_too_long(c->job, length)) return c->failed;
  c->failed = c->failed || !job_encode(c->job, (Slice){text, length}, false, &c->scratch, c->error);
  return c->failed || c->scratch.count <= c->job->input_limit;
}

static size_t end_of(const Cutter *c, int sentence) {
  return c->sentences[sentence].start + c->sentences[sentence].length;
}

// Adding up sentences' tokens keeps the work linear, and is nearly always exact.
static int likely_end(Cutter *c, int first) {
  int total = c->overhead, end = first;
  for (size_t from = c->sentences[first].start; end < c->count; from = end_of(c, end++)) {
    if (!fits(c, c->text.bytes + from, end_of(c, end) - from)) break;
    total += c->scratch.count - c->overhead;
    if (total > c->job->input_limit) break;
  }
  return end > first ? end : first + 1;
}

// Returns the sentence after the chunk, whose tokens it leaves in `scratch`.
static int take_sentences(Cutter *c, int first) {
  size_t start = c->sentences[first].start;
  int end = likely_end(c, first);
  while (end > first && !fits(c, c->text.bytes + start, end_of(c, end - 1) - start))
    end -= 1 + (end - first) / 16;
  if (end == first)
    c->failed =
        !FAIL(c->error, "a limit of %d tokens leaves no room for a chunk", c->job->input_limit);
  return end;
}

bool chunks_cut(const Job *job, Slice text, Chunk **chunks, int *count, Error *error) {
  Cutter c = {job, text, .error = error};
  if (!fits(&c, "", 0))
    c.failed = !FAIL(error, "a limit of %d tokens leaves no room for a chunk", job->input_limit);
  c.overhead = c.scratch.count;
  if (!c.failed &&
      !sentences_split(text.bytes, text.length, fits, &c, &c.sentences, &c.count, error))
    c.failed = true;
  size_t counted = 0;
  Span span = {0};
  for (int first = 0, end; !c.failed && first < c.count; first = end) {
    end = take_sentences(&c, first);
    if (c.failed) break;
    size_t start = c.sentences[first].start;
    span.start = span.end + (int32_t)utf8_count((Slice){text.bytes + counted, start - counted});
    counted = end_of(&c, end - 1);
    span.end = span.start + (int32_t)utf8_count((Slice){text.bytes + start, counted - start});
    c.failed = !LIST_APPEND(*chunks, *count, (&(Chunk){c.scratch, span}), error);
    if (!c.failed) c.scratch = (Tokens){0};
  }
  tokens_free(&c.scratch);
  free(c.sentences);
  return !c.failed;
}
