#include "tasks/outcome.h"

#include <math.h>
#include <stdlib.h>

Outcome outcome_view(const Job *job, const Hypothesis *hypothesis) {
  size_t count = (size_t)hypothesis->count;
  size_t tops = hypothesis->top ? count * (size_t)job->settings.top_logprobs : 0;
  return (Outcome){.ids = {(char *)hypothesis->ids, count * sizeof(int32_t), 0},
                   .top = {(char *)hypothesis->top, tops * sizeof(TopToken), 0},
                   .logprobs = {(char *)hypothesis->logprobs, tops ? count * sizeof(float) : 0, 0},
                   .logprob = hypothesis->logprob,
                   .score = hypothesis->score,
                   .finish = hypothesis->finish ? hypothesis->finish : FINISH_LENGTH};
}

static bool add_all(Text *text, const Text *more, Error *error) {
  return !more->length || text_add(text, more->bytes, more->length, error);
}

bool outcome_add(Outcome *outcome, const Outcome *more, Error *error) {
  outcome->logprob += more->logprob;
  outcome->score += more->score;
  if (outcome->finish != FINISH_LENGTH && more->finish && more->finish != FINISH_EOS)
    outcome->finish = more->finish;
  return add_all(&outcome->ids, &more->ids, error) && add_all(&outcome->top, &more->top, error) &&
         add_all(&outcome->logprobs, &more->logprobs, error);
}

void outcome_free(Outcome *outcome) {
  free(outcome->text.bytes);
  free(outcome->ids.bytes);
  free(outcome->top.bytes);
  free(outcome->logprobs.bytes);
}

void outcomes_free(Outcome *outcomes, int count) {
  for (int i = 0; outcomes && i < count; i++) outcome_free(&outcomes[i]);
  free(outcomes);
}

static IdList ids_of(const Outcome *outcome) {
  return (IdList){(const int32_t *)outcome->ids.bytes,
                  (int)(outcome->ids.length / sizeof(int32_t))};
}

static bool read_top_tokens(const Job *job, const Outcome *outcome, Values *values, Error *error) {
  const TopToken *top = (const TopToken *)outcome->top.bytes;
  size_t each = (size_t)job->settings.top_logprobs;
  Text text = {0};
  bool ok = true;
  values_floats(values, "token_scores", (const float *)outcome->logprobs.bytes,
                (int)(outcome->logprobs.length / sizeof(float)));
  values_open_list(values, "top_logprobs");
  for (size_t at = 0; at < outcome->top.length / sizeof *top; at += each) {
    values_open_list(values, NULL);
    for (const TopToken *token = top + at; token < top + at + each && token->token >= 0; token++) {
      values_open_record(values, NULL);
      values_integer(values, "id", token->token);
      if (job->writes_text) {
        ok = ok && job_token_text(job, token->token, &text, error);
        values_text(values, "text", text_slice(&text));
      }
      values_number(values, "logprob", token->logprob);
      values_close(values);
    }
    values_close(values);
  }
  values_close(values);
  free(text.bytes);
  return ok;
}

static bool read_one(const Job *job, const Outcome *outcome, Values *values, Error *error) {
  static const char *const FINISHES[] = {[FINISH_NONE] = "eos",
                                         [FINISH_EOS] = "eos",
                                         [FINISH_LENGTH] = "length",
                                         [FINISH_STOP] = "stop"};
  if (job->writes_text) values_text(values, "text", text_slice(&outcome->text));
  values_ids(values, "ids", ids_of(outcome));
  // Nothing was searched for a blank text, so it has no score.
  values_number(values, "logprob", outcome->ids.length ? outcome->logprob : NAN);
  values_number(values, "score", outcome->ids.length ? outcome->score : NAN);
  values_text(values, "finish", slice_of(FINISHES[outcome->finish]));
  return !job->settings.top_logprobs || read_top_tokens(job, outcome, values, error);
}

bool outcomes_read(Task *task, const Outcome *outcomes, int count, Values *values, Error *error) {
  const Job *job = task->job;
  task->usage.output_tokens = ids_of(outcomes).count;
  task->usage.cut_short = outcomes->finish == FINISH_LENGTH;
  bool ok = read_one(job, outcomes, values, error);
  if (!job->lists_hypotheses) return ok;
  values_open_list(values, "hypotheses");
  for (int i = 0; ok && i < count; i++) {
    values_open_record(values, NULL);
    ok = read_one(job, &outcomes[i], values, error);
    values_close(values);
  }
  values_close(values);
  return ok;
}
