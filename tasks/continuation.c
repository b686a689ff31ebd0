#include "tasks/continuation.h"

#include "tasks/constrain.h"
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
  return call_constrain(c->call, error);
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
    if (task->job->writes_text && !stops_cut(task->job->tokenizer, request, !task->job->has_encoder,
                                             (IdList){hypothesis->ids, hypothesis->count},
                                             outcome->finish, &outcome->text, error))
      return false;
  }
  task->usage.unknown_tokens += job_count_unknown(task->job, request->hypotheses);
  return outcomes_read(task, c->outcomes, c->count, values, error);
}

bool continuation_read_so_far(Task *task, Text *text, Error *error) {
  Reported *reported = &task->reported;
  Tokens *ids = &reported->taken;
  int known = ids->count;
  pthread_mutex_lock(&reported->lock);
  int count = reported->ids.count - known;
  bool ok = !count || tokens_append_all(ids, (IdList){reported->ids.ids + known, count}, error);
  pthread_mutex_unlock(&reported->lock);
  ok = ok && (!count || stops_extend(task->job->tokenizer, &reported->request,
                                     !task->job->has_encoder, tokens_ids(ids), known, text, error));
  if (!ok) ids->count = 0;
  return ok;
}

void continuation_end(Continuation *c) {
  for (int i = 0; i < c->count; i++) free(c->outcomes[i].text.bytes);
  free(c->outcomes);
}
