#include "cli/serve/openai/batch.h"

#include "cli/json_values.h"
#include "cli/serve/openai/answer.h"
#include "cli/serve/params.h"

enum { DIGITS = 9, STATUS_OK = 200, STATUS_REFUSED = 400 };

static bool read_ask(const BatchLine *line, Ask *ask, Error *error) {
  json_t *body = json_object_get(line->record, "body");
  const char *word = NULL;
  if (!json_is_object(body) || !json_object_get(line->record, "custom_id"))
    return FAIL(error, "a line of a batch is an object with \"custom_id\" and \"body\"");
  params_drop_nulls(body);
  if (!param_word(line->record, "url", "/v1/chat/completions", &word, error) ||
      !param_word(line->record, "method", "POST", &word, error) ||
      !ask_read(ask, body, true, error))
    return false;
  ask->number = (double)line->number;
  ask->tool_style = line->tool_style;
  return !ask->streams || FAIL(error, "\"stream\" is not supported in a batch");
}

bool batch_read(BatchLine *line, Slice text, const xfrun_job *job, Error *error) {
  if (!utf8_trim_end(text).length) {
    xfrun_value blank = xfrun_text("line", "");
    return (line->task = xfrun_task_create(job, &blank, 1, NULL, error));
  }
  json_error_t problem;
  line->record = json_loadb(text.bytes, text.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
  if (!line->record) return FAIL(error, "not JSON: %s, at column %d", problem.text, problem.column);
  line->tool_style = xfrun_get_text(xfrun_job_facts(job), "tool_style");
  Ask ask;
  return read_ask(line, &ask, error) && (line->task = ask_chat_task(&ask, job, error));
}

static json_t *write_answer(const BatchLine *line, xfrun_model *model, const char *model_name) {
  Ask ask;
  Error error;
  Answer answer = {json_array()};
  if (read_ask(line, &ask, &error) && answer_add(&answer, &ask, model, line->task, NULL, &error)) {
    ask.model = model_name;
    return answer_wrap(&ask, answer.choices, answer_usage(&answer));
  }
  json_decref(answer.choices);
  return NULL;
}

// Scripts look for a failure in either place, so it stands in both.
bool batch_print(const BatchLine *line, xfrun_model *model, const char *model_name,
                 const char *failure, FILE *out) {
  if (!line->record && !failure) return true;
  json_t *record = json_pack(
      "{so sO? s{si so so} so?}", "id", json_sprintf("batch_req_%lld", (long long)line->number),
      "custom_id", json_object_get(line->record, "custom_id"), "response", "status_code",
      failure ? STATUS_REFUSED : STATUS_OK, "request_id",
      json_sprintf("req_%lld", (long long)line->number), "body",
      failure ? answer_error(STATUS_REFUSED, failure) : write_answer(line, model, model_name),
      "error",
      failure
          ? json_pack("{ss so}", "code", "invalid_request", "message", json_lenient_string(failure))
          : NULL);
  bool ok = record && json_dumpf(record, out, JSON_REAL_PRECISION(DIGITS)) == 0;
  json_decref(record);
  return ok;
}
