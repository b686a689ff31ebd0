#include "tasks/task.h"

#include "base/plain_locale.h"

#include <stdlib.h>

Call *task_call(Task *task, RequestKind kind, Error *error) {
  Call *call = malloc(sizeof *call);
  if (!call) {
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  *call = (Call){.request = {.kind = kind,
                             .settings = &task->job->settings,
                             .stream = task->stream,
                             .user = call},
                 .task = task,
                 .next = task->calls,
                 .link = &task->calls};
  if (task->calls) task->calls->link = &call->next;
  task->calls = *task->unsent_end = call;
  task->unsent_end = &call->next_unsent;
  task->open_calls++;
  return call;
}

Call *task_call_with(Task *task, RequestKind kind, Tokens *input, Error *error) {
  Call *call = task_call(task, kind, error);
  if (!call) return NULL;
  task->usage.input_tokens += input->count;
  task->usage.unknown_tokens += input->unknown;
  call->input = *input;
  *input = (Tokens){0};
  return call;
}

void task_drop_call(Call *call) {
  *call->link = call->next;
  if (call->next) call->next->link = call->link;
  request_clear(&call->request);
  guide_free(call->request.guide);
  tokens_free(&call->input);
  tokens_free(&call->target);
  free(call);
}

void task_start_again(Task *task) {
  for (Call *call = task->calls, *next; call; call = next) {
    next = call->next;
    task_drop_call(call);
  }
  task->unsent = NULL;
  task->unsent_end = &task->unsent;
  task->open_calls = 0;
  task->usage = (Usage){0};
}

void task_fail(Task *task, const Error *error) {
  if (task->fault) return;
  task->fault = error->fault;
  task->failure = strdup(error->message);
}

static bool begin(Task *task, const xfrun_value *all, const xfrun_settings *own, Error *error) {
  if (own && (own->wished || own->search.given) &&
      !(task->job = task->own_job = job_derive(task->job, own, error)))
    return false;
  // Wherever it stands, a task with its own seed draws as a first one does under that seed.
  double number = xfrun_get_number(all, "number", 1);
  bool seeded = own && CHOICES_HAVE(&own->search, seed);
  task->stream = seeded || !(number >= 0 && number < 0x1p53) ? 1 : (uint64_t)number;
  Input input;
  Text cleaned[2] = {0};
  bool ok = input_read(task->job, all, &input, cleaned, error) &&
            task->job->kind->begin(task, &input, error);
  tokens_free(&input.ids);
  free(cleaned[0].bytes);
  free(cleaned[1].bytes);
  return ok;
}

Task *xfrun_task_create(const Job *job, const xfrun_value *input, size_t count,
                        const xfrun_settings *settings, Error *error) {
  IN_PLAIN_LOCALE;
  Task *task = calloc(1, sizeof *task + job->kind->size);
  if (!task) {
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  *task = (Task){.job = job, .kind = job->kind, .state = task + 1, .unsent_end = &task->unsent};
  pthread_mutex_init(&task->reported.lock, NULL);
  xfrun_value all = {.type = XFRUN_RECORD, .count = count, .items = input};
  if (begin(task, &all, settings, error)) return task;
  xfrun_task_free(task);
  return NULL;
}

void xfrun_task_free(Task *task) {
  if (!task) return;
  if (task->kind->end) task->kind->end(task);
  task_start_again(task);
  values_free(&task->result);
  xfrun_job_close(task->own_job);
  pthread_mutex_destroy(&task->reported.lock);
  tokens_free(&task->reported.ids);
  tokens_free(&task->reported.taken);
  free(task->so_far.bytes);
  free(task->failure);
  free(task);
}

void **xfrun_task_user(Task *task) { return &task->user; }

void xfrun_task_set_tenant(Task *task, uint16_t tenant) { task->tenant = tenant; }

static void make_result(Task *task) {
  Error error;
  ValuesDraft draft;
  values_begin(&task->result, &draft);
  if (task->usage.truncated) values_flag(&task->result, "truncated", true);
  if (!task->kind->read(task, &task->result, &error)) task_fail(task, &error);
  if (!values_end(&task->result, &error)) task_fail(task, &error);
  task->stage = TASK_READ;
}

const xfrun_value *xfrun_task_read(Task *task, Error *error) {
  IN_PLAIN_LOCALE;
  if (task->open_calls) {
    (void)FAIL_USAGE(error, "the task is not done");
    return NULL;
  }
  if (!task->fault && task->stage != TASK_READ) make_result(task);
  if (!task->fault) return &task->result.root;
  error_format(error, task->fault, "%s", task->failure ? task->failure : "out of host memory");
  return NULL;
}

const xfrun_value *xfrun_task_read_so_far(Task *task, Error *error) {
  if (task->kind->read_so_far && !task->kind->read_so_far(task, &task->so_far, error)) return NULL;
  Slice text = text_slice(&task->so_far);
  task->so_far_value = (xfrun_value){"text", XFRUN_TEXT, text.length, .text = text.bytes};
  return &task->so_far_value;
}

double xfrun_task_count(const Task *task, const char *name) {
  const Usage *usage = &task->usage;
  const struct {
    const char *name;
    double value;
  } counts[] = {{"input_tokens", (double)usage->input_tokens},
                {"output_tokens", (double)usage->output_tokens},
                {"unknown_tokens", (double)usage->unknown_tokens},
                {"logprob", usage->logprob},
                {"seconds", usage->seconds},
                {"seconds_done", usage->seconds_done},
                {"blank", usage->blank},
                {"split", usage->split},
                {"truncated", usage->truncated},
                {"cut_short", usage->cut_short},
                {"warned", usage->warned}};
  for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
    if (strcmp(counts[i].name, name) == 0) return counts[i].value;
  return 0;
}
