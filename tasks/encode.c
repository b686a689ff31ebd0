// embed and classify: one pass of the encoder over a text or a pair.
#include "tasks/entities.h"
#include "text/compose.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

static bool is_blank(const Input *input) {
  return input_is_blank(input) && !utf8_trim_end(input->second).length;
}

// Leaves no call for a blank input.
static bool begin_pass(Task *task, Input *input, RequestKind kind, Error *error) {
  task->usage.blank = is_blank(input);
  if (task->usage.blank) return true;
  Tokens tokens = {0};
  bool ok = task_encode_pair(task, input, task->job->input_limit, &tokens, error) &&
            task_apply_limit(task, &tokens, error) &&
            (!tokens.count || task_call_with(task, kind, &tokens, error));
  tokens_free(&tokens);
  return ok;
}

static void add_rows(const Request *request, const char *name, Values *values) {
  values_open_list(values, name);
  for (int i = 0; i < request->value_rows; i++)
    values_floats(values, NULL, request->values + (size_t)i * (size_t)request->value_columns,
                  request->value_columns);
  values_close(values);
}

static bool check_embed(Job *job, Error *error) {
  const ModelSpec *spec = &job->model->spec;
  const Tensor *dense =
      spec->head == HEAD_VECTOR ? model_tensor(job->model, "head.dense.weight") : NULL;
  job->vector_width = dense ? (int)dense->rows : spec->encoder.width;
  return request_kind_check(job->model, REQUEST_EMBED, error) &&
         job_choose_limit(job, LONG_TRUNCATE, error);
}

static Pooling choose_pooling(const Job *job) {
  PoolingWish wish = job->wishes.pooling;
  if (wish == WISH_POOL_NONE) return POOL_NONE;
  if (wish == WISH_POOL_FIRST) return POOL_FIRST;
  Pooling own = job->model->spec.pooling;
  return wish == WISH_POOL_MEAN || own == POOL_NONE ? POOL_MEAN : own;
}

static bool begin_embed(Task *task, Input *input, Error *error) {
  const Job *job = task->job;
  if (!begin_pass(task, input, REQUEST_EMBED, error)) return false;
  if (!task->calls) return true;
  Request *request = &task->calls->request;
  request->pooling = choose_pooling(job);
  request->normalize =
      job->wishes.normalize || (!job->wishes.pooling && job->model->spec.normalize);
  return true;
}

static bool read_embed(Task *task, Values *values, Error *error) {
  (void)error;
  const Request *request = task_only_request(task);
  if (task->job->wishes.pooling == WISH_POOL_NONE)
    add_rows(request, "vectors", values);
  else
    values_floats(values, "vector", request->values, request->value_columns);
  return true;
}

static bool check_classify(Job *job, Error *error) {
  HeadKind head = job->model->spec.head;
  job->tags_tokens = head == HEAD_TOKEN || head == HEAD_CRF;
  return request_kind_check(job->model, REQUEST_CLASSIFY, error) &&
         job_choose_limit(job, job->tags_tokens ? LONG_FAIL : LONG_TRUNCATE, error);
}

// The state is the text as given, which entities quote and count their places in.
static bool begin_classify(Task *task, Input *input, Error *error) {
  if (!begin_pass(task, input, REQUEST_CLASSIFY, error)) return false;
  Tokens *tokens = task->calls ? &task->calls->input : NULL;
  if (!tokens || !tokens->spans) return true;
  const char *prefix = task->job->wishes.prefix;
  int32_t shift = prefix ? (int32_t)utf8_count(slice_of(prefix)) : 0;
  for (Span *span = tokens->spans; span < tokens->spans + tokens->count; span++)
    *span = (Span){MAX(span->start - shift, 0), MAX(span->end - shift, 0)};
  return text_add(task->state, input->given.bytes, input->given.length, error) &&
         (input->text.bytes == input->given.bytes ||
          compose_restore_spans(input->given, tokens->spans, tokens->count, error));
}

static bool read_tags(Task *task, Values *values, Error *error) {
  const Model *model = task->job->model;
  const Request *request = task_only_request(task);
  LabelBuffer buffer;
  values_open_list(values, "tags");
  for (int i = 0; i < request->value_rows; i++)
    values_text(values, NULL, slice_of(label_name(model, request->tags[i], &buffer)));
  values_close(values);
  add_rows(request, "logits", values);
  const Span *spans = task->calls ? task->calls->input.spans : NULL;
  if (task->calls ? !spans : !task->job->writes_text) return true;
  return entities_read(model, request, spans, text_slice(task->state), values, error);
}

static bool read_classify(Task *task, Values *values, Error *error) {
  if (task->job->tags_tokens) return read_tags(task, values, error);
  const Model *model = task->job->model;
  const Request *request = task_only_request(task);
  LabelBuffer buffer;
  bool blank = !request->value_rows;
  values_text(values, "label", slice_of(blank ? "" : label_name(model, request->tags[0], &buffer)));
  values_number(values, "score", blank ? NAN : label_score(model, request, 0));
  values_floats(values, "logits", request->values, request->value_columns);
  return true;
}

static void end_classify(Task *task) { free(((Text *)task->state)->bytes); }

const TaskKind TASK_EMBED = {"embed", "text_pair", .check = check_embed, .begin = begin_embed,
                             .read = read_embed};
const TaskKind TASK_CLASSIFY = {"classify",
                                "text_pair",
                                false,
                                sizeof(Text),
                                check_classify,
                                begin_classify,
                                .read = read_classify,
                                .end = end_classify};
