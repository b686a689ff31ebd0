#include "cli/serve/worker.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

enum { PATIENCE_NANOSECONDS = 100000000, SECOND = 1000000000 };

static void take_orders(Worker *worker) {
  for (Order *order = worker->new_orders; order; order = order->next_new)
    xfrun_submit(worker->engine, order->tasks, order->count);
  worker->new_orders = NULL;
  worker->new_end = &worker->new_orders;
  for (Order *order = worker->cancelled; order; order = order->next_cancelled) {
    for (size_t i = 0; i < order->count; i++) xfrun_cancel(worker->engine, order->tasks[i]);
    order->is_cancelling = false;
    pthread_cond_signal(&order->changed);
  }
  worker->cancelled = NULL;
}

static void hand_out(Worker *worker, const xfrun_event *events, size_t count) {
  for (const xfrun_event *event = events; event < events + count; event++) {
    Order *order = *xfrun_task_user(event->task);
    order->open -= event->done;
    worker->open -= event->done;
    order->has_news |= !event->done;
    if (!event->done || !order->open) pthread_cond_signal(&order->changed);
  }
}

static void keep_figures(Worker *worker) {
  const xfrun_value *status = xfrun_engine_status(worker->engine);
  worker->figure_count = MIN(status->count, MAX_FIGURES);
  memcpy(worker->figures, status->items, worker->figure_count * sizeof *status->items);
}

static void *work(void *context) {
  Worker *worker = context;
  pthread_mutex_lock(&worker->lock);
  while (!worker->stopping && !worker->failure.fault) {
    take_orders(worker);
    if (!worker->open) {
      pthread_cond_wait(&worker->has_work, &worker->lock);
      continue;
    }
    pthread_mutex_unlock(&worker->lock);
    const xfrun_event *events;
    size_t count;
    Error error;
    bool ok = xfrun_step(worker->engine, &events, &count, &error);
    pthread_mutex_lock(&worker->lock);
    keep_figures(worker);
    if (ok)
      hand_out(worker, events, count);
    else
      worker->failure = error;
  }
  pthread_mutex_unlock(&worker->lock);
  return NULL;
}

bool worker_start(Worker *worker, xfrun_engine *engine, Error *error) {
  *worker = (Worker){engine, .lock = PTHREAD_MUTEX_INITIALIZER,
                     .has_work = PTHREAD_COND_INITIALIZER, .new_end = &worker->new_orders};
  int cause = pthread_create(&worker->thread, NULL, work, worker);
  worker->started = !cause;
  return !cause || FAIL(error, "cannot start a thread: %s", strerror(cause));
}

void worker_stop(Worker *worker) {
  if (!worker->started) return;
  pthread_mutex_lock(&worker->lock);
  worker->stopping = true;
  pthread_cond_signal(&worker->has_work);
  pthread_mutex_unlock(&worker->lock);
  pthread_join(worker->thread, NULL);
}

size_t worker_load(Worker *worker) {
  pthread_mutex_lock(&worker->lock);
  size_t open = worker->open;
  pthread_mutex_unlock(&worker->lock);
  return open;
}

double worker_figure(Worker *worker, const char *name) {
  pthread_mutex_lock(&worker->lock);
  xfrun_value status = {NULL, XFRUN_RECORD, worker->figure_count, .items = worker->figures};
  double figure = xfrun_get_number(&status, name, 0);
  pthread_mutex_unlock(&worker->lock);
  return figure;
}

bool worker_check(Worker *worker, Error *error) {
  pthread_mutex_lock(&worker->lock);
  bool ok = !worker->failure.fault;
  if (!ok) *error = worker->failure;
  pthread_mutex_unlock(&worker->lock);
  return ok;
}

void order_submit(Order *order, Worker *worker) {
  pthread_condattr_t steady;
  pthread_condattr_init(&steady);
  pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
  pthread_cond_init(&order->changed, &steady);
  pthread_condattr_destroy(&steady);
  order->worker = worker;
  order->open = order->count;
  if (!order->count) return;
  for (size_t i = 0; i < order->count; i++) *xfrun_task_user(order->tasks[i]) = order;
  pthread_mutex_lock(&worker->lock);
  if (!worker->failure.fault) {
    *worker->new_end = order;
    worker->new_end = &order->next_new;
    worker->open += order->count;
  }
  pthread_mutex_unlock(&worker->lock);
  pthread_cond_signal(&worker->has_work);
}

static void wait_briefly(Order *order) {
  struct timespec until;
  clock_gettime(CLOCK_MONOTONIC, &until);
  until.tv_nsec += PATIENCE_NANOSECONDS;
  until.tv_sec += until.tv_nsec / SECOND;
  until.tv_nsec %= SECOND;
  pthread_cond_timedwait(&order->changed, &order->worker->lock, &until);
}

OrderNews order_wait(Order *order) {
  Worker *worker = order->worker;
  pthread_mutex_lock(&worker->lock);
  if (order->open && !order->has_news) wait_briefly(order);
  OrderNews news = !order->open            ? ORDER_DONE
                   : worker->failure.fault ? ORDER_BROKEN
                   : order->has_news       ? ORDER_HAS_TEXT
                                           : ORDER_QUIET;
  order->has_news = false;
  pthread_mutex_unlock(&worker->lock);
  return news;
}

// The order may end by itself meanwhile, but must outlast its place in the worker's list.
static void withdraw(Order *order) {
  Worker *worker = order->worker;
  pthread_mutex_lock(&worker->lock);
  if (order->open && !worker->failure.fault) {
    order->is_cancelling = true;
    order->next_cancelled = worker->cancelled;
    worker->cancelled = order;
  }
  while ((order->open || order->is_cancelling) && !worker->failure.fault) wait_briefly(order);
  pthread_mutex_unlock(&worker->lock);
  pthread_cond_destroy(&order->changed);
}

void order_end(Order *order) {
  if (order->worker) withdraw(order);
  for (size_t i = 0; i < order->count; i++) xfrun_task_free(order->tasks[i]);
  free((void *)order->tasks);
  *order = (Order){0};
}
