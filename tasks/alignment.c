#include "tasks/alignment.h"

#include "base/list.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

// Of the longest translation, in tokens, if the model has no limit of its own.
enum { MOST_TOKENS = 2048 };

bool alignment_ask(Task *task, const char *tag, Slice source, Slice translation, Call **call,
                   Error *error) {
  const Job *job = task->job;
  if (!job->has_encoder || job_is_surely_too_long(job, source.length)) return true;
  Text tagged = {0};
  Tokens input = {0}, target = {0};
  EncodeOptions how = {TEXT_TARGET_PREFIX, &job->direction, true};
  bool ok =
      text_add_string(&tagged, tag ? tag : "", error) &&
      text_add(&tagged, source.bytes, source.length, error) &&
      job_encode(job, text_slice(&tagged), true, &input, error) &&
      tokenizer_encode(job->tokenizer, translation.bytes, translation.length, how, &target, error);
  free(tagged.bytes);
  if (ok && input.count <= job->input_limit && target.count && target.count <= MOST_TOKENS)
    ok = (*call = task_call(task, REQUEST_ALIGN, error));
  if (*call) {
    (*call)->input = input, (*call)->target = target;
    (*call)->optional = true;
    return true;
  }
  tokens_free(&input);
  tokens_free(&target);
  return ok;
}

// Turns spans from characters into bytes of `text`, before which `lead` characters were encoded.
static bool count_bytes(Tokens *tokens, Slice text, int32_t lead, Error *error) {
  int32_t *places = calloc(text.length + 1, sizeof *places), count = 0;
  if (!places) return FAIL_MEMORY(error);
  for (size_t at = 0; at < text.length; at += utf8_size(text.bytes[at]))
    places[count++] = (int32_t)at;
  places[count] = (int32_t)text.length;
  for (Span *span = tokens->spans; span < tokens->spans + tokens->count; span++)
    *span = (Span){places[MIN(MAX(span->start - lead, 0), count)],
                   places[MIN(MAX(span->end - lead, 0), count)]};
  free(places);
  return true;
}

// Some source tokens draw every row's attention, so each is damped by the root of all it gets.
static bool add_links(const Call *call, float *damping, WordLinks *links, Error *error) {
  const Span *from = call->input.spans, *to = call->target.spans;
  int columns = call->input.count;
  const float *row = call->request.values;
  for (int t = 0; t < call->target.count; t++, row += columns)
    for (int s = 0; s < columns; s++) damping[s] += row[s];
  for (int s = 0; s < columns; s++)
    damping[s] = from[s].end > from[s].start ? 1 / sqrtf(damping[s] + 1e-9F) : 0;
  row = call->request.values;
  for (int t = 0; t < call->target.count; t++, row += columns) {
    int best = 0;
    for (int s = 1; s < columns; s++)
      if (row[s] * damping[s] > row[best] * damping[best]) best = s;
    WordLink link = {(size_t)from[best].start, (size_t)from[best].end, (size_t)to[t].start,
                     (size_t)to[t].end, row[best] * damping[best]};
    if (link.target_end > link.target_start && link.weight > 0 &&
        !LIST_APPEND(links->items, links->count, &link, error))
      return false;
  }
  return true;
}

bool alignment_hear(Call *call, const char *tag, Slice source, Slice translation, WordLinks *links,
                    Error *error) {
  const char *prefix = call->task->job->wishes.prefix;
  size_t lead = utf8_count(slice_of(prefix ? prefix : "")) + utf8_count(slice_of(tag ? tag : ""));
  float *damping = calloc((size_t)call->input.count, sizeof *damping);
  bool ok =
      call->request.failure ||
      ((damping || FAIL_MEMORY(error)) && count_bytes(&call->input, source, (int32_t)lead, error) &&
       count_bytes(&call->target, translation, 0, error) && add_links(call, damping, links, error));
  free(damping);
  task_drop_call(call);
  return ok;
}
