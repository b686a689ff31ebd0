// /metrics, in Prometheus' text format.
#include "base/printing.h"
#include "cli/serve/routes.h"

static void print_heading(FILE *out, const char *name, const char *type, const char *help) {
  fprintf(out, "# HELP xfrun_%s %s\n# TYPE xfrun_%s %s\n", name, help, name, type);
}

static void print_requests(FILE *out, const Server *server) {
  print_heading(out, "requests_total", "counter", "Requests that have ended; 499: the client left");
  for (int i = 0; i < ROUTE_COUNT; i++)
    for (int status = 0; status <= LAST_STATUS; status++)
      if (server->answers[i][status])
        fprintf(out, "xfrun_requests_total{route=\"%s\",status=\"%d\"} %ld\n", ROUTES[i].path,
                status, (long)server->answers[i][status]);
  print_heading(out, "request_seconds_total", "counter", "The time that they took");
  for (int i = 0; i < ROUTE_COUNT; i++)
    fprintf(out, "xfrun_request_seconds_total{route=\"%s\"} %.6f\n", ROUTES[i].path,
            (double)server->microseconds[i] / 1e6);
  print_heading(out, "connections", "gauge", "Open connections");
  fprintf(out, "xfrun_connections %ld\n", (long)server->connections);
}

// `source` is a name in the engines' status; the first three are the server's own.
static const struct {
  const char *name, *source, *type, *help;
} OF_MODELS[] = {
    {"input_tokens_total", NULL, "counter", "Tokens read for requests that were answered"},
    {"output_tokens_total", NULL, "counter", "Tokens written for them"},
    {"queue_places", NULL, "gauge", "Places in the queue that are held"},
    {"waiting", "waiting", "gauge", "Sequences that wait for the device"},
    {"running", "running", "gauge", "Sequences on the device"},
    {"steps_total", "steps", "counter", "Decode steps"},
    {"preemptions_total", "preemptions", "counter", "Sequences that had to give up their memory"},
    {"reused_tokens_total", "reused_tokens", "counter", "Prompt tokens found in the cache"},
    {"cache_pages", "pages", "gauge", "Pages of the cache"},
    {"cache_free_pages", "free_pages", "gauge", "Those that are free or can be reused"},
    {"peak_memory_bytes", "peak_memory", "gauge", "The most device memory held"},
};
enum { FIGURE_COUNT = sizeof OF_MODELS / sizeof *OF_MODELS };

static double figure_of(Served *model, int which) {
  const long own[] = {model->input_tokens, model->output_tokens, model->admitted};
  if (!OF_MODELS[which].source) return (double)own[which];
  double sum = 0;
  for (int i = 0; i < model->setup.replica_count; i++)
    sum += worker_figure(&model->workers[i], OF_MODELS[which].source);
  return sum;
}

static void print_label(FILE *out, const char *text) {
  for (; *text; text++) {
    if (byte_is_one_of(*text, "\\\"\n")) fputc('\\', out);
    fputc(*text == '\n' ? 'n' : *text, out);
  }
}

bool route_metrics(Exchange *x, Error *error) {
  Server *server = x->server;
  FILE *out = printing_begin(&x->reply, error);
  if (!out) return false;
  x->content_type = "text/plain; version=0.0.4; charset=utf-8";
  print_requests(out, server);
  for (int i = 0; i < FIGURE_COUNT; i++) {
    print_heading(out, OF_MODELS[i].name, OF_MODELS[i].type, OF_MODELS[i].help);
    for (Served *model = server->models; model < server->models + server->model_count; model++) {
      fprintf(out, "xfrun_%s{model=\"", OF_MODELS[i].name);
      print_label(out, model->name);
      fprintf(out, "\"} %.0f\n", figure_of(model, i));
    }
  }
  return printing_end(out, error);
}
