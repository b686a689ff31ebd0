#include "tasks/continuation.h"

#include "text/stops.h"

#include <stdlib.h>

bool continuation_begin(Continuation *c, Task *task, Tokens *input, bool streams, Error *error) {
  const Job *job = task->job;
  const char *prefix = job->settings.target_prefix;
  c->call = task_apply_limit(task, input, error)
                ? task_call_with(task, REQUEST_GENERATE, input, error)
                : NULL;
  if (!c->call || !job_encode_prefix(job, slice_of(prefix ? prefix : ""), &c->call->target, error))
    return false;
  c->call->request.streams = streams && job->writes_text;
  task->usage.unknown_tokens += c->call->target.unknown;
  return true;
}

static bool decode(const Call *call, IdList ids, Finish finish, Text *text, Error *error) {
  const Job *job = call->task->job;
  return !job->writes_text ||
         stops_cut(job->tokenizer, &call->request, !job->has_encoder, ids, finish, text, error);
}

bool continuation_read(Continuation *c, Task *task, Values *values, Error *error) {
  static const Outcome NOTHING;
  task->usage.blank = !c->call;
  if (!c->call) return outcomes_read(task, &NOTHING, 1, values, error);
  const Request *request = &c->call->request;
  if (!request->hypothesis_count) return FAIL(error, "the search found no output");
  c->outcomes = calloc((size_t)request->hypothesis_count, sizeof *c->outcomes);
  if (!c->outcomes) return FAIL_MEMORY(error);
  c->count = request->hypothesis_count;
  for (int i = 0; i < c->count; i++) {
    const Hypothesis *hypothesis = &request->hypotheses[i];
    Outcome *outcome = &c->outcomes[i];
    *outcome = outcome_view(task->job, hypothesis);
    if (!decode(c->call, (IdList){hypothesis->ids, hypothesis->count}, outcome->finish,
                &outcome->text, error))
      return false;
  }
  task->usage.unknown_tokens += job_count_unknown(task->job, request->hypotheses);
  return outcomes_read(task, c->outcomes, c->count, values, error);
}

bool continuation_read_so_far(const Continuation *c, Text *text, Error *error) {
  return !c->call || !c->call->request.streamed.count ||
         decode(c->call, c->call->request.streamed, FINISH_NONE, text, error);
}

void continuation_end(Continuation *c) {
  for (int i = 0; i < c->count; i++) free(c->outcomes[i].text.bytes);
  free(c->outcomes);
}
