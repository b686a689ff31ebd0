#include "tasks/runner.h"

#include "base/plain_locale.h"

#include <stdlib.h>

// A pass over a few tokens costs nearly as much as one over many. So while requests are waiting
// anyway, second tries wait for each other this many steps.
enum { GATHERING_STEPS = 128 };

static void end_task(xfrun_engine *runner, Task *task) {
  task->stage = TASK_DONE;
  *runner->ended_end = task;
  runner->ended_end = &task->next_ended;
}

// Takes the task's new calls, as a list.
static Call *take_unsent(Task *task) {
  Call *first = task->unsent;
  for (Call *call = first; call; call = call->next_unsent) {
    Request *request = &call->request;
    if (!request->input.count) request->input = tokens_ids(&call->input);
    if (!request->target.count) request->target = tokens_ids(&call->target);
    request->second_segment = call->input.second_segment;
  }
  task->unsent = NULL;
  task->unsent_end = &task->unsent;
  return first;
}

static void send(xfrun_engine *runner, Call *call) {
  call->running = true;
  call->request.tenant = call->task->tenant;
  engine_submit(runner->engine, &call->request);
  if (call->task->fault) engine_cancel(runner->engine, &call->request);
}

typedef struct {
  Call *call;
  int length;
  size_t number;
} Place;

// Longest first, so that the engine sizes its memory once and the last to start end soonest. No two
// compare equal, so qsort has no choice to make.
static int compare_places(const void *left, const void *right) {
  const Place *a = left, *b = right;
  if (a->length != b->length) return a->length > b->length ? -1 : 1;
  return (a->number > b->number) - (a->number < b->number);
}

static void fail(xfrun_engine *runner, Task *task, const Error *error) {
  if (task->fault) return;
  task_fail(task, error);
  for (Call *call = task->calls; call; call = call->next)
    if (call->running) engine_cancel(runner->engine, &call->request);
}

void xfrun_submit(xfrun_engine *runner, Task *const *tasks, size_t count) {
  size_t calls = 0, placed = 0;
  for (size_t i = 0; i < count; i++) calls += (size_t)tasks[i]->open_calls;
  Place *places = calloc(calls + 1, sizeof *places);
  for (Task *const *task = tasks; task < tasks + count; task++) {
    Error error;
    if (!places) (void)FAIL_MEMORY(&error);
    if ((*task)->job->held != runner->held)
      (void)FAIL_USAGE(&error, "the task is for another model");
    if (!places || (*task)->job->held != runner->held) {
      task_fail(*task, &error);
      (*task)->open_calls = 0;
    }
    runner->tasks++;
    (*task)->stage = TASK_RUNNING;
    if (!(*task)->open_calls) end_task(runner, *task);
    for (Call *call = (*task)->open_calls ? take_unsent(*task) : NULL; call && places;
         call = call->next_unsent, placed++)
      places[placed] =
          (Place){call, call->request.input.count + call->request.target.count, placed};
  }
  if (places) qsort(places, placed, sizeof *places, compare_places);
  for (size_t i = 0; i < placed; i++) send(runner, places[i].call);
  free(places);
}

void xfrun_cancel(xfrun_engine *runner, Task *task) {
  if (task->stage == TASK_RUNNING) fail(runner, task, &(Error){FAULT_FAILED, "cancelled"});
}

static void end_call(xfrun_engine *runner, Call *call) {
  Task *task = call->task;
  Error error;
  call->running = false;
  task->open_calls--;
  if (call->request.failure && !call->optional) {
    error_format(&error, call->request.fault, "%s", call->request.failure);
    fail(runner, task, &error);
  }
  if (!task->fault && task->kind->resume && !task->kind->resume(task, call, &error))
    fail(runner, task, &error);
  for (Call *next = take_unsent(task); next; next = next->next_unsent) {
    *runner->later_end = next;
    runner->later_end = &next->next_unsent;
  }
  if (!task->open_calls) end_task(runner, task);
}

static void send_second_tries(xfrun_engine *runner) {
  if (!runner->later ||
      (++runner->later_age < GATHERING_STEPS && engine_status(runner->engine).waiting))
    return;
  for (Call *call = runner->later; call; call = call->next_unsent) {
    call->request.urgent = true;
    send(runner, call);
  }
  runner->later = NULL;
  runner->later_end = &runner->later;
  runner->later_age = 0;
}

static bool add_event(xfrun_engine *runner, Task *task, bool done, Error *error) {
  if (runner->event_count == runner->event_room) {
    size_t room = 2 * runner->event_room + 64;
    xfrun_event *events = realloc(runner->events, room * sizeof *events);
    if (!events) return FAIL_MEMORY(error);
    runner->events = events;
    runner->event_room = room;
  }
  runner->events[runner->event_count++] = (xfrun_event){task, done};
  runner->tasks -= done;
  return true;
}

static bool report_tokens(xfrun_engine *runner, const Event *event, Task *task, Error *error) {
  Reported *reported = &task->reported;
  pthread_mutex_lock(&reported->lock);
  if (!reported->ids.count) reported->request = *event->request;
  bool ok = tokens_append_all(&reported->ids, event->new_ids, error);
  pthread_mutex_unlock(&reported->lock);
  return ok && add_event(runner, task, false, error);
}

bool xfrun_step(xfrun_engine *runner, const xfrun_event **events, size_t *count, Error *error) {
  IN_PLAIN_LOCALE;
  const Event *own;
  int own_count;
  *count = runner->event_count = 0;
  send_second_tries(runner);
  if (!engine_step(runner->engine, &own, &own_count, error)) return false;
  int running = engine_status(runner->engine).running;
  if (running > runner->most_running) runner->most_running = running;
  for (const Event *event = own; event < own + own_count; event++) {
    Call *call = event->request->user;
    Task *task = call->task;
    if (event->kind == EVENT_DONE) end_call(runner, call);
    if (event->kind == EVENT_DONE
            ? task->reports && task->open_calls && !add_event(runner, task, false, error)
            : !report_tokens(runner, event, task, error))
      return false;
  }
  for (; runner->ended; runner->ended = runner->ended->next_ended)
    if (!add_event(runner, runner->ended, true, error)) return false;
  runner->ended_end = &runner->ended;
  *events = runner->events;
  *count = runner->event_count;
  return true;
}

const xfrun_value *xfrun_run(xfrun_engine *runner, const char *kind, const char *text,
                             const xfrun_settings *settings, Error *error) {
  if (runner->tasks) {
    (void)FAIL_USAGE(error, "xfrun_run needs an engine that has no other task");
    return NULL;
  }
  // The text may be that of the last result.
  Job *job = xfrun_job_open(runner->held, kind, settings, error);
  xfrun_value input = xfrun_text(job && job->reads_files ? "path" : "text", text);
  Task *task = job ? xfrun_task_create(job, &input, 1, NULL, error) : NULL;
  xfrun_task_free(runner->last_task);
  xfrun_job_close(runner->last_job);
  runner->last_job = job;
  runner->last_task = task;
  if (!task) return NULL;
  xfrun_submit(runner, &task, 1);
  const xfrun_event *events;
  size_t count;
  while (runner->tasks)
    if (!xfrun_step(runner, &events, &count, error)) return NULL;
  return xfrun_task_read(task, error);
}
