#include "tasks/zero_shot.h"

#include "base/list.h"
#include "tasks/encode.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

enum { MAX_LABELS = 4096 };

static const char *hypothesis_of(const Job *job) {
  return job->wishes.hypothesis ? job->wishes.hypothesis : "This example is {}.";
}

static int find_label(const Model *model, const char *start) {
  for (int i = 0; i < model->label_count; i++)
    if (strncasecmp(model->labels[i], start, strlen(start)) == 0) return i;
  return -1;
}

// Line breaks part labels too, for a list that comes from a file. Empty names, as after a last
// comma, are passed over.
static bool list_labels(const Job *job, Candidate **candidates, int *count, Error *error) {
  FOR_STRINGS(list, job->wishes.labels) {
    if (!utf8_is_valid(slice_of(list))) return FAIL_USAGE(error, "`labels` is not UTF-8");
    for (const char *at = list; *at; at += *at != 0) {
      size_t length = strcspn(at, ",\r\n");
      Candidate candidate = {utf8_trim((Slice){at, length})};
      at += length;
      if (!candidate.name.length) continue;
      if (*count == MAX_LABELS) return FAIL_USAGE(error, "`labels` takes at most %d", MAX_LABELS);
      if (!LIST_APPEND(*candidates, *count, &candidate, error)) return false;
    }
  }
  return *count || FAIL_USAGE(error, "`labels` names no label");
}

// A label that is named twice would share its probability with itself.
static bool check_labels(const Job *job, Error *error) {
  Candidate *all = NULL;
  int count = 0;
  bool ok = list_labels(job, &all, &count, error);
  for (int i = 0; ok && i < count; i++)
    for (int j = 0; ok && j < i; j++)
      ok = !slice_equals(all[i].name, all[j].name) ||
           FAIL_USAGE(error, "`labels` has '%.*s' twice", (int)all[i].name.length,
                      all[i].name.bytes);
  free(all);
  return ok;
}

bool zero_shot_check(const Job *job, Error *error) {
  if (!job->wishes.labels.size)
    return !job->wishes.hypothesis || FAIL_USAGE(error, "`hypothesis` needs `labels`");
  if (job->tags_tokens || job->reads_files || job->model->label_count < 2 ||
      find_label(job->model, "entail") < 0)
    return FAIL_USAGE(error,
                      "`labels` needs a model with the label \"entailment\", such as "
                      "facebook/bart-large-mnli");
  if (job->wishes.ids) return FAIL_USAGE(error, "`labels` takes text, not `ids`");
  if (!strstr(hypothesis_of(job), "{}") || !utf8_is_valid(slice_of(hypothesis_of(job))))
    return FAIL_USAGE(error, "`hypothesis` must be UTF-8, with {} where the label goes");
  return check_labels(job, error) && xfrun_job_check_pairs(job, error);
}

static bool write_hypothesis(const Job *job, Slice label, Text *text, Error *error) {
  const char *rest = hypothesis_of(job);
  for (const char *gap; (gap = strstr(rest, "{}")); rest = gap + 2)
    if (!text_add(text, rest, (size_t)(gap - rest), error) ||
        !text_add(text, label.bytes, label.length, error))
      return false;
  return text_add_string(text, rest, error);
}

static bool ask(Task *task, Input input, Slice label, int index, Error *error) {
  Text hypothesis = {0};
  Tokens tokens = {0};
  bool truncated = task->usage.truncated;
  bool ok = write_hypothesis(task->job, label, &hypothesis, error);
  input.second = text_slice(&hypothesis);
  ok = ok && encode_input(task, &input, &tokens, error);
  Call *call = ok ? task_call_with(task, REQUEST_CLASSIFY, &tokens, error) : NULL;
  if (call) call->index = index;
  task->usage.truncated |= truncated;
  tokens_free(&tokens);
  free(hypothesis.bytes);
  return call != NULL;
}

bool zero_shot_begin(Task *task, Input *input, Candidate **candidates, int *count, Error *error) {
  if (input->second.bytes || input->has_ids)
    return FAIL_USAGE(error, "`labels` takes one text, not a pair or ids");
  task->usage.blank = input_is_blank(input);
  if (task->usage.blank) return true;
  bool ok = list_labels(task->job, candidates, count, error);
  for (int i = 0; ok && i < *count; i++) ok = ask(task, *input, (*candidates)[i].name, i, error);
  return ok;
}

// Labels that exclude each other share a softmax over entailment. Otherwise each is weighed against
// its own contradiction.
void zero_shot_score(const Task *task, Candidate *candidates, int count) {
  const Model *model = task->job->model;
  int yes = find_label(model, "entail"), no = find_label(model, "contradict");
  if (no < 0) no = yes ? 0 : model->label_count - 1;
  double best = -INFINITY, sum = 0;
  for (const Call *call = task->calls; call; call = call->next) {
    candidates[call->index].logits = call->request.values;
    best = fmax(best, call->request.values[yes]);
  }
  for (int i = 0; i < count; i++) sum += exp(candidates[i].logits[yes] - best);
  for (Candidate *one = candidates; one < candidates + count; one++)
    one->score = task->job->wishes.multi_label || count == 1
                     ? 1 / (1 + exp((double)one->logits[no] - one->logits[yes]))
                     : exp(one->logits[yes] - best) / sum;
}
