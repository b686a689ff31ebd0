// xfrun serve: loads the models, answers until a signal comes, and finishes what is running.
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/serve/http.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <time.h>

enum { MIB = 1 << 20, WATCH_MILLISECONDS = 50 };

static ServerLimits choose_limits(const Options *o) {
  ServerLimits limits = {.body = (size_t)(o->max_body ? o->max_body : 8) * MIB,
                         .audio = (size_t)(o->max_audio ? o->max_audio : 64) * MIB,
                         .connections = o->max_connections ? o->max_connections : 512,
                         .queue = o->max_queue ? o->max_queue : 4096,
                         .idle_seconds = o->idle_timeout ? o->idle_timeout : 60};
  limits.all_bodies = 4 * MAX(limits.body, limits.audio);
  return limits;
}

static bool name_models(Server *server, Error *error) {
  const Options *options = server->options;
  const TextList *given = &options->models;
  if (!given->count)
    return FAIL_USAGE(error, "give a model with -m: a weight file, a folder or a hub id");
  if (given->count > 1 && option_value(options, "tokenizer"))
    return FAIL_USAGE(error, "--tokenizer is for one model; 'xfrun convert' puts it into a file");
  if (!(server->models = calloc((size_t)given->count, sizeof(Served)))) return FAIL_MEMORY(error);
  for (int i = 0; i < given->count; i++) {
    Served *model = &server->models[server->model_count++];
    if (!served_name(model, options, given->values[i], error)) return false;
    for (const Served *other = server->models; other < model; other++)
      if (!strcmp(other->name, model->name))
        return FAIL_USAGE(error, "two models are named '%.80s'", model->name);
  }
  return true;
}

static bool open_models(Server *server, Error *error) {
  for (int i = 0; i < server->model_count; i++)
    if (!served_open(&server->models[i], error)) return false;
  return true;
}

static bool check_engines(Server *server, Error *error) {
  for (Served *model = server->models; model < server->models + server->model_count; model++)
    for (int i = 0; i < model->setup.replica_count; i++)
      if (!worker_check(&model->workers[i], error)) return FAIL_IN(error, "%s", model->name);
  return true;
}

// An engine that has failed does not recover, so the process ends and can be started again.
static bool serve(Server *server, Error *error) {
  uint32_t start = 0;
  if (!option_value(server->options, "seed") && getentropy(&start, sizeof start) != 0)
    return FAIL(error, "the system gives no random numbers");
  server->draws = (long)start << 16;
  server->start_time = time(NULL);
  interrupt_defer();
  struct MHD_Daemon *daemon = http_start(server, error);
  if (!daemon) return false;
  fprintf(stderr, "listening on %s\n", server->access.url);
  while (!interrupt_pending() && check_engines(server, error)) poll(NULL, 0, WATCH_MILLISECONDS);
  long running = server->requests;
  if (running) report_note("finishing %ld request%s", running, running == 1 ? "" : "s");
  http_stop(server, daemon);
  return check_engines(server, error);
}

ExitStatus command_serve(const Options *options) {
  signal(SIGPIPE, SIG_IGN);
  static Server server;
  server.options = options;
  server.limits = choose_limits(options);
  Error error;
  bool ok = access_open(&server.access, options, &error) && name_models(&server, &error) &&
            open_models(&server, &error) && serve(&server, &error);
  access_close(&server.access);
  for (int i = 0; i < server.model_count; i++) served_close(&server.models[i]);
  free(server.models);
  return ok ? EXIT_DONE : report_error(&error);
}
