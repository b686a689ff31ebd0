// An engine on a thread of its own. Connections hand it orders and wait for news of them. It never
// tokenizes, decodes or writes to a socket, so no client can hold up a step.
#pragma once

#include "base/error.h"
#include "include/xfrun.h"

#include <pthread.h>

typedef struct Worker Worker;

// The tasks of one request. From order_submit until it is done they are the worker's, and may only
// be read as far as they have come.
typedef struct Order {
  xfrun_task **tasks;
  size_t count;

  Worker *worker;  // the rest is under its lock
  pthread_cond_t changed;
  size_t open;
  bool has_news, is_cancelling;
  struct Order *next_new, *next_cancelled;
} Order;

enum { MAX_FIGURES = 48 };

struct Worker {
  xfrun_engine *engine;
  pthread_t thread;
  bool started;

  pthread_mutex_t lock;
  pthread_cond_t has_work;
  Order *new_orders, **new_end, *cancelled;
  size_t open;  // tasks
  bool stopping;
  Error failure;                     // of the engine as a whole, which then does no more
  xfrun_value figures[MAX_FIGURES];  // the engine's status after its last step
  size_t figure_count;
};

bool worker_start(Worker *, xfrun_engine *, Error *);
// All orders must have ended.
void worker_stop(Worker *);
size_t worker_load(Worker *);
// A number of xfrun_engine_status.
double worker_figure(Worker *, const char *name);
// Fails if the engine has.
bool worker_check(Worker *, Error *);

typedef enum { ORDER_QUIET, ORDER_HAS_TEXT, ORDER_DONE, ORDER_BROKEN } OrderNews;

void order_submit(Order *, Worker *);
// Waits a tenth of a second at most.
OrderNews order_wait(Order *);
// Cancels what is still running, and frees the tasks.
void order_end(Order *);
