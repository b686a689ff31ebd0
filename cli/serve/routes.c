#include "cli/serve/routes.h"

#include "cli/json_values.h"
#include "cli/serve/openai/answer.h"

static const char ONE_MODEL[] = "/v1/models/";

static json_t *describe_model(const Server *server, const Served *model) {
  json_t *uses = json_array();
  for (Use use = 0; use < USE_SCORE; use++)
    if (served_is_for(model, use)) uses = json_appended(uses, json_string(USE_NAMES[use]));
  return json_pack("{ss ss sI ss so}", "id", model->name, "object", "model", "created",
                   (json_int_t)server->start_time, "owned_by", "xfrun", "tasks", uses);
}

static bool route_models(Exchange *x, Error *error) {
  json_t *models = json_array();
  for (int i = 0; i < x->server->model_count; i++)
    models = json_appended(models, describe_model(x->server, &x->server->models[i]));
  return exchange_write_json(x, json_pack("{ss so}", "object", "list", "data", models), error);
}

static bool route_model(Exchange *x, Error *error) {
  const Served *model = exchange_find_model(x, x->path + strlen(ONE_MODEL), error);
  return model && exchange_write_json(x, describe_model(x->server, model), error);
}

static bool route_health(Exchange *x, Error *error) {
  x->content_type = "text/plain; charset=utf-8";
  return text_add_string(&x->reply, "ok\n", error);
}

const Route ROUTES[] = {
    {"POST", "/v1/chat/completions", STYLE_OPENAI, BODY_JSON, route_chat},
    {"POST", "/v1/completions", STYLE_OPENAI, BODY_JSON, route_completions},
    {"POST", "/v1/embeddings", STYLE_OPENAI, BODY_JSON, route_embeddings},
    {"POST", "/v1/audio/transcriptions", STYLE_OPENAI, BODY_AUDIO, route_transcriptions},
    {"GET", "/v1/models", STYLE_OPENAI, BODY_NONE, route_models},
    {"GET", ONE_MODEL, STYLE_OPENAI, BODY_NONE, route_model},
    {"POST", "/v1/rerank", STYLE_COHERE, BODY_JSON, route_rerank},
    {"POST", "/v2/rerank", STYLE_COHERE, BODY_JSON, route_rerank},
    {"POST", "/translate", STYLE_LIBRETRANSLATE, BODY_FORM, route_translate},
    {"GET", "/languages", STYLE_LIBRETRANSLATE, BODY_FORM, route_languages},
    {"GET", "/metrics", STYLE_OPENAI, BODY_NONE, route_metrics},
    {"GET", "/health", STYLE_OPEN, BODY_NONE, route_health},
    {"GET", "/", STYLE_OPEN, BODY_NONE, route_page},
    {NULL, "other", STYLE_OPEN},
};

const int ROUTE_COUNT = sizeof ROUTES / sizeof *ROUTES;
_Static_assert(sizeof ROUTES / sizeof *ROUTES <= MAX_ROUTES, "the server counts too few routes");

const Route *route_find(const char *path) {
  if (slice_starts_with(slice_of(path), slice_of(ONE_MODEL))) path = ONE_MODEL;
  const Route *route = ROUTES;
  while (route->method && strcmp(route->path, path) != 0) route++;
  return route;
}

json_t *route_error(const Route *route, int status, const Error *error) {
  if (route->style == STYLE_LIBRETRANSLATE)
    return json_pack("{so}", "error", json_lenient_string(error->message));
  if (route->style != STYLE_COHERE) return answer_error(status, error->message);
  // Cohere's clients read the first, and Jina's the second.
  json_t *message = json_lenient_string(error->message);
  return json_pack("{sO so}", "message", message, "detail", message);
}
