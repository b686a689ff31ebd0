#include "cli/serve/exchange.h"

#include "base/names.h"
#include "cli/serve/params.h"

#include <poll.h>
#include <stdlib.h>

// Nine digits give back every fp32 value exactly.
enum { DIGITS = 9 };

Served *exchange_find_model(Exchange *x, const char *name, Error *error) {
  char names[512] = "";
  for (Served *model = x->server->models; model < x->server->models + x->server->model_count;
       model++) {
    if (!strcmp(model->name, name)) return model;
    names_add(names, sizeof names, model->name);
  }
  (void)REFUSE(x, MHD_HTTP_NOT_FOUND, error, "`model` '%.80s' is not served here; there is: %s",
               name, names);
  return NULL;
}

bool exchange_choose_model(Exchange *x, Use use, Error *error) {
  const char *name = NULL;
  if (!param_string(x->body, "model", &name, error)) return false;
  if (name && *name) {
    if (!(x->model = exchange_find_model(x, name, error))) return false;
    return x->model->jobs[use] || FAIL_USAGE(error, "`model` %s cannot %s: %s", name,
                                             USE_NAMES[use], x->model->refusals[use].message);
  }
  for (int i = 0; !x->model && i < x->server->model_count; i++)
    if (served_is_for(&x->server->models[i], use)) x->model = &x->server->models[i];
  return x->model || FAIL_USAGE(error, "no `model` here was made to %s", USE_NAMES[use]);
}

bool exchange_admit(Exchange *x, size_t tasks, Error *error) {
  long most = x->server->limits.queue;
  if (tasks > (size_t)most)
    return REFUSE(x, MHD_HTTP_CONTENT_TOO_LARGE, error,
                  "%zu inputs are more than the queue's limit of %ld", tasks, most);
  long held = x->model->admitted;
  do {
    if (held + (long)tasks > most)
      return REFUSE(x, MHD_HTTP_TOO_MANY_REQUESTS, error,
                    "the queue is at its limit of %ld inputs; try again", most);
  } while (!atomic_compare_exchange_weak(&x->model->admitted, &held, held + (long)tasks));
  x->places = tasks;
  // A prompt that is echoed has a second task.
  x->order.tasks = (xfrun_task **)calloc(2 * tasks + 1, sizeof(xfrun_task *));
  return x->order.tasks || FAIL_MEMORY(error);
}

bool exchange_add_task(Exchange *x, xfrun_task *task) {
  if (!task) return false;
  xfrun_task_set_tenant(task, x->tenant);
  x->order.tasks[x->order.count++] = task;
  return true;
}

double exchange_draw(Exchange *x) { return (double)++x->server->draws; }

void exchange_submit(Exchange *x) { order_submit(&x->order, served_idlest_worker(x->model)); }

static bool client_has_gone(const Exchange *x) {
  struct pollfd client = {
      MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
      POLLRDHUP};
  return poll(&client, 1, 0) > 0;
}

bool exchange_wait(Exchange *x, bool *done, Error *error) {
  OrderNews news = order_wait(&x->order);
  for (; news == ORDER_QUIET; news = order_wait(&x->order))
    if (client_has_gone(x)) return REFUSE(x, STATUS_CLIENT_GONE, error, "the client has gone");
  if (news == ORDER_HAS_TEXT && client_has_gone(x))
    return REFUSE(x, STATUS_CLIENT_GONE, error, "the client has gone");
  *done = news == ORDER_DONE;
  if (news != ORDER_BROKEN) return true;
  x->status = MHD_HTTP_INTERNAL_SERVER_ERROR;
  return worker_check(x->order.worker, error);
}

bool exchange_run(Exchange *x, Error *error) {
  exchange_submit(x);
  for (bool done = false; !done;)
    if (!exchange_wait(x, &done, error)) return false;
  return true;
}

const xfrun_value *exchange_result(Exchange *x, size_t task, Error *error) {
  const xfrun_value *result = xfrun_task_read(x->order.tasks[task], error);
  if (!result && error->fault == FAULT_FAILED) x->status = MHD_HTTP_INTERNAL_SERVER_ERROR;
  return result;
}

void exchange_count_tokens(Exchange *x, double input, double output) {
  x->model->input_tokens += (long)input;
  x->model->output_tokens += (long)output;
}

static int add_bytes(const char *bytes, size_t size, void *text) {
  Error ignored;
  return text_add(text, bytes, size, &ignored) ? 0 : -1;
}

bool exchange_write_json(Exchange *x, json_t *value, Error *error) {
  bool ok = value && json_dump_callback(value, add_bytes, &x->reply,
                                        JSON_COMPACT | JSON_REAL_PRECISION(DIGITS)) == 0;
  json_decref(value);
  return ok || FAIL_MEMORY(error);
}

void exchange_end(Exchange *x) {
  order_end(&x->order);
  if (x->places) x->model->admitted -= (long)x->places;
  xfrun_job_close(x->job);
  json_decref(x->body);
  free(x->file.bytes);
  free(x->state);
  x->places = 0;
  x->job = NULL;
  x->body = NULL;
  x->state = NULL;
  x->file = (Text){0};
}
