// One request and its reply, as a route sees them. All of it happens on the connection's thread.
#pragma once

#include "base/text.h"
#include "cli/serve/server.h"

#include <jansson.h>
#include <microhttpd.h>

enum { STATUS_CLIENT_GONE = 499 };

typedef struct Exchange Exchange;
struct Exchange {
  Server *server;
  struct MHD_Connection *connection;
  const char *path;
  uint16_t tenant;  // which key it has
  json_t *body;     // an object without nulls, be it from JSON or from a form
  Text file;        // a form's upload; NULL bytes if there is none

  Served *model;
  size_t places;   // that it holds in the model's queue
  xfrun_job *job;  // if it has one of its own
  Order order;

  int status;  // 0: that of success, or of the error's fault
  const char *content_type;
  Text reply;
  // For a stream: adds to `reply`, waiting if it must, and unsets itself after the last piece.
  bool (*more)(Exchange *, Error *);
  bool (*advance)(Exchange *, Error *);  // the route's part of that
  void *state;                           // the route's; one block, which is freed
};

// Is false, for `return REFUSE(...)`.
#define REFUSE(exchange, code, error, ...) ((exchange)->status = (code), FAIL(error, __VA_ARGS__))

// NULL, with a 404, if there is none of that name.
Served *exchange_find_model(Exchange *, const char *name, Error *);
// Sets `model` to the one that the body names, or else the first that was made for this use.
bool exchange_choose_model(Exchange *, Use, Error *);
// Takes places in the model's queue, before any time is spent on tokenizing.
bool exchange_admit(Exchange *, size_t tasks, Error *);
// NULL is a failure already.
bool exchange_add_task(Exchange *, xfrun_task *);
// The `number` of a task, so that no two requests draw alike unless they give a seed.
double exchange_draw(Exchange *);

void exchange_submit(Exchange *);
// Waits until there is more text, or all tasks are done. It fails if the client has gone.
bool exchange_wait(Exchange *, bool *done, Error *);
// Both of those, to the end.
bool exchange_run(Exchange *, Error *);
const xfrun_value *exchange_result(Exchange *, size_t task, Error *);
void exchange_count_tokens(Exchange *, double input, double output);

// Adds to `reply`, and takes the value over. NULL is a want of memory.
bool exchange_write_json(Exchange *, json_t *, Error *);

// Cancels what is still running.
void exchange_end(Exchange *);
