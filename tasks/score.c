// score: the log-probability of a target, or without an encoder of the input itself.
#include "tasks/task.h"

#include <math.h>
#include <stdlib.h>

static bool check(Job *job, Error *error) {
  if (!job->model->spec.decoder.vocabulary)
    return FAIL_USAGE(error, "this model is an encoder alone: use embed or classify");
  return job_choose_limit(job, LONG_FAIL, error);
}

static bool encode_target(const Job *job, const Input *input, Tokens *target, Error *error) {
  if (input->second.bytes)
    return job_encode_output(job, input->second, TEXT_TARGET, target, error) ||
           FAIL_IN(error, "the target");
  return !job->has_encoder || FAIL_USAGE(error, "an encoder-decoder needs a \"target\" to score");
}

static bool ask_for_best(Call *call, Error *error) {
  call->request.best = calloc((size_t)call->input.count + call->target.count, sizeof(TopToken));
  return call->request.best || FAIL_MEMORY(error);
}

static bool begin(Task *task, Input *input, Error *error) {
  task->usage.blank = input_is_blank(input);
  if (task->usage.blank) return true;
  Tokens source = {0}, target = {0};
  bool ok = task_encode(task, input, false, &source, error) &&
            task_apply_limit(task, &source, error) &&
            encode_target(task->job, input, &target, error);
  // With no target tokens the engine would score the input instead.
  if (ok && source.count && (target.count || !input->second.bytes))
    ok = task_call_with(task, REQUEST_SCORE, &source, error);
  task->usage.unknown_tokens += target.unknown;
  if (task->calls)
    task->calls->target = target;
  else
    tokens_free(&target);
  tokens_free(&source);
  return ok && (!input->wants_best || !task->calls || ask_for_best(task->calls, error));
}

static bool read_result(Task *task, Values *values, Error *error) {
  (void)error;
  const Request *request = task_only_request(task);
  int count = request->value_rows * request->value_columns;
  task->usage.output_tokens = count;
  for (int i = 0; i < count; i++) task->usage.logprob += request->values[i];
  values_number(values, "score",
                count ? task->usage.logprob : NAN);  // 0 would be the best there is
  values_floats(values, "token_scores", request->values, count);
  if (!request->best) return true;
  values_open_list(values, "best");
  for (int i = 0; i < count; i++) {
    values_open_record(values, NULL);
    values_integer(values, "id", request->best[i].token);
    values_number(values, "logprob", request->best[i].logprob);
    values_close(values);
  }
  values_close(values);
  return true;
}

static void end(Task *task) { free(task_only_request(task)->best); }

const TaskKind TASK_SCORE = {
    "score", "target", .check = check, .begin = begin, .read = read_result, .end = end};
