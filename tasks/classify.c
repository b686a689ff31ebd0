// classify: the label of a text, a pair or an image, several labels or values, or tokens' tags.
#include "tasks/encode.h"
#include "tasks/entities.h"
#include "tasks/picture.h"
#include "tasks/tagging.h"
#include "tasks/zero_shot.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
  Tagging tagging;
  Candidate *candidates;  // the labels that get a score each
  int count;
  LabelBuffer *numbers;  // the names of those that the model has no name for
  uint8_t *pixels;
} Classifying;

static bool allows_several(const Job *job) {
  return job->wishes.multi_label || (job->model->spec.multi_label && !job->wishes.labels.size);
}

static bool check(Job *job, Error *error) {
  const ModelSpec *spec = &job->model->spec;
  job->tags_tokens = spec->head == HEAD_TOKEN || spec->head == HEAD_CRF;
  if (job->wishes.multi_label && (job->tags_tokens || spec->regression))
    return FAIL_USAGE(error, "`multi_label` is for a model that gives labels to a whole input");
  return request_kind_check(job->model, REQUEST_CLASSIFY, error) &&
         job_choose_limit(job, job->tags_tokens ? LONG_SPLIT : LONG_TRUNCATE, error) &&
         picture_check(job, error) && zero_shot_check(job, error);
}

// A reranker would read "query<TAB>passage" as a query without a passage, and give it a score.
static bool check_no_columns(const Job *job, const Input *input, Error *error) {
  if (job->model->label_count != 1 || !input->is_line || !input->has_text || input->second.bytes)
    return true;
  Slice text = utf8_trim(input->text);
  return !memchr(text.bytes, '\t', text.length) ||
         FAIL(error,
              "the line has a tab, and may be a pair; give a record with \"text\" and, for a "
              "pair, \"text_pair\"");
}

static bool begin(Task *task, Input *input, Error *error) {
  Classifying *c = task->state;
  if (task->job->tags_tokens) return tagging_begin(task, &c->tagging, input, error);
  if (task->job->wishes.labels.size)
    return zero_shot_begin(task, input, &c->candidates, &c->count, error);
  if (!check_no_columns(task->job, input, error)) return false;
  Tokens tokens = {0};
  bool ok = (task->job->reads_files ? picture_read(task, input, &tokens, &c->pixels, error)
                                    : encode_input(task, input, &tokens, error)) &&
            (!tokens.count || task_call_with(task, REQUEST_CLASSIFY, &tokens, error));
  if (task->calls) task->calls->request.pixels = c->pixels;
  tokens_free(&tokens);
  return ok;
}

// The earlier of two with one score comes first.
static int compare_scores(const void *left, const void *right) {
  const Candidate *a = *(const Candidate *const *)left, *b = *(const Candidate *const *)right;
  return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : (a > b) - (a < b);
}

static bool add_ranking(const Job *job, const Classifying *c, Values *values, Error *error) {
  const Candidate **ranked = calloc((size_t)c->count + 1, sizeof(Candidate *));
  if (!ranked) return FAIL_MEMORY(error);
  for (int i = 0; i < c->count; i++) ranked[i] = &c->candidates[i];
  qsort((void *)ranked, (size_t)c->count, sizeof(Candidate *), compare_scores);
  values_text(values, "label", c->count ? ranked[0]->name : slice_of(""));
  values_number(values, "score", c->count ? ranked[0]->score : NAN);
  if (allows_several(job)) {
    values_open_list(values, "labels");
    for (int i = 0; i < c->count && ranked[i]->score > 0.5; i++)
      values_text(values, NULL, ranked[i]->name);
    values_close(values);
  }
  values_open_list(values, "scores");
  for (int i = 0; i < c->count; i++) {
    values_open_record(values, NULL);
    values_text(values, "label", ranked[i]->name);
    values_number(values, "score", ranked[i]->score);
    values_close(values);
  }
  values_close(values);
  free((void *)ranked);
  return true;
}

static bool read_zero_shot(Task *task, Values *values, Error *error) {
  Classifying *c = task->state;
  zero_shot_score(task, c->candidates, c->count);
  if (!add_ranking(task->job, c, values, error)) return false;
  values_open_list(values, "logits");
  for (int i = 0; i < c->count; i++)
    values_floats(values, NULL, c->candidates[i].logits, task->job->model->label_count);
  values_close(values);
  return true;
}

static bool rank_outputs(Task *task, const Request *request, Values *values, Error *error) {
  Classifying *c = task->state;
  c->candidates = calloc((size_t)request->value_columns + 1, sizeof *c->candidates);
  c->numbers = calloc((size_t)request->value_columns + 1, sizeof *c->numbers);
  if (!c->candidates || !c->numbers) return FAIL_MEMORY(error);
  c->count = request->value_columns;
  for (int i = 0; i < c->count; i++)
    c->candidates[i] = (Candidate){slice_of(label_name(task->job->model, i, &c->numbers[i])),
                                   1 / (1 + exp(-(double)request->values[i]))};
  return add_ranking(task->job, c, values, error);
}

static bool read_result(Task *task, Values *values, Error *error) {
  const Job *job = task->job;
  Classifying *c = task->state;
  if (job->tags_tokens) return tagging_read(task, &c->tagging, values, error);
  if (job->wishes.labels.size) return read_zero_shot(task, values, error);
  const Request *request = task_only_request(task);
  if (allows_several(job)) {
    if (!rank_outputs(task, request, values, error)) return false;
  } else {
    LabelBuffer buffer;
    bool blank = !request->value_rows;
    values_text(values, "label",
                slice_of(blank ? "" : label_name(job->model, request->tags[0], &buffer)));
    values_number(values, "score", blank ? NAN : label_score(job->model, request, 0));
  }
  if (job->model->spec.regression && request->value_columns > 1)
    values_floats(values, "values", request->values, request->value_columns);
  values_floats(values, "logits", request->values, request->value_columns);
  return true;
}

static void end(Task *task) {
  Classifying *c = task->state;
  tagging_free(&c->tagging);
  free(c->candidates);
  free(c->numbers);
  free(c->pixels);
}

const TaskKind TASK_CLASSIFY = {"classify",     "text_pair",    .size = sizeof(Classifying),
                                .check = check, .begin = begin, .read = read_result,
                                .end = end};
