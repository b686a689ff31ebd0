// /v1/rerank, as Cohere and Jina have it.
#include "cli/json_values.h"
#include "cli/serve/params.h"
#include "cli/serve/routes.h"

#include <stdlib.h>

typedef struct {
  size_t index;
  double score, logit;
  bool truncated;
} Rank;

static const json_t *text_of(const json_t *document) {
  return json_object_size(document) == 1 ? json_object_get(document, "text") : document;
}

static bool add_tasks(Exchange *x, const json_t *query, const json_t *documents, Error *error) {
  if (!exchange_admit(x, json_array_size(documents), error)) return false;
  for (size_t i = 0; i < json_array_size(documents); i++) {
    const json_t *text = text_of(json_array_get(documents, i));
    if (!json_is_string(text))
      return FAIL_USAGE(error, "`documents` takes strings, or objects with a \"text\" alone");
    xfrun_value pair[] = {param_as_input("text", query), param_as_input("text_pair", text)};
    if (!exchange_add_task(x, xfrun_task_create(x->model->jobs[USE_RERANK], pair, 2, NULL, error)))
      return FAIL_IN(error, "`documents`[%zu]", i);
  }
  return true;
}

// By the logit, since scores near 1 are equal in fp32.
static int best_first(const void *left, const void *right) {
  const Rank *a = left, *b = right;
  if (a->logit != b->logit) return a->logit > b->logit ? -1 : 1;
  return a->index < b->index ? -1 : 1;
}

static bool read_ranks(Exchange *x, Rank *ranks, double *tokens, Error *error) {
  for (size_t i = 0; i < x->order.count; i++) {
    const xfrun_value *result = exchange_result(x, i, error);
    if (!result) return false;
    ranks[i] = (Rank){i, xfrun_get_number(result, "score", 0),
                      xfrun_get(result, "logits")->floats[0], xfrun_get(result, "truncated")};
    *tokens += xfrun_task_count(x->order.tasks[i], "input_tokens");
  }
  qsort(ranks, x->order.count, sizeof *ranks, best_first);
  exchange_count_tokens(x, *tokens, 0);
  return true;
}

static bool write_ranks(Exchange *x, size_t most, const json_t *documents, Error *error) {
  Rank *ranks = x->state = calloc(x->order.count + 1, sizeof *ranks);
  double tokens = 0;
  if (!ranks) return FAIL_MEMORY(error);
  if (!read_ranks(x, ranks, &tokens, error)) return false;
  json_t *results = json_array();
  for (const Rank *rank = ranks; rank < ranks + x->order.count && most--; rank++) {
    const json_t *text = text_of(json_array_get(documents, rank->index));
    results = json_appended(
        results, json_pack("{sI sf so* so*}", "index", (json_int_t)rank->index, "relevance_score",
                           rank->score, "document", text ? json_pack("{sO}", "text", text) : NULL,
                           "truncated", rank->truncated ? json_true() : NULL));
  }
  return exchange_write_json(
      x,
      json_pack("{so ss so s{sI} s{s{sI}}}", "id", json_sprintf("rerank-%.0f", exchange_draw(x)),
                "model", x->model->name, "results", results, "usage", "total_tokens",
                (json_int_t)tokens, "meta", "tokens", "input_tokens", (json_int_t)tokens),
      error);
}

bool route_rerank(Exchange *x, Error *error) {
  const json_t *query = json_object_get(x->body, "query"),
               *documents = json_object_get(x->body, "documents");
  int most = INT32_MAX, tokens = INT32_MAX, chunks = 1;
  bool returns = false;
  if (!params_check(x->body,
                    "model query documents top_n return_documents max_tokens_per_doc "
                    "max_chunks_per_doc priority",
                    false, error) ||
      !exchange_choose_model(x, USE_RERANK, error) ||
      !param_integer(x->body, "top_n", 1, INT32_MAX, &most, error) ||
      !param_flag(x->body, "return_documents", &returns, error) ||
      !param_integer(x->body, "max_chunks_per_doc", 1, 1, &chunks, error) ||
      !param_integer(x->body, "max_tokens_per_doc",
                     (int)served_fact(x->model, USE_RERANK, "input_limit"), INT32_MAX, &tokens,
                     error))
    return false;
  if (!json_is_string(query) ||
      !utf8_trim((Slice){json_string_value(query), json_string_length(query)}).length)
    return FAIL_USAGE(error, "`query` takes a string that is not blank");
  if (!json_is_array(documents)) return FAIL_USAGE(error, "`documents` takes a list");
  return add_tasks(x, query, documents, error) && exchange_run(x, error) &&
         write_ranks(x, (size_t)most, returns ? documents : NULL, error);
}
