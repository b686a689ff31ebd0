// /v1/embeddings.
#include "cli/json_settings.h"
#include "cli/json_values.h"
#include "cli/serve/params.h"
#include "cli/serve/routes.h"

#include <nettle/base64.h>
#include <stdlib.h>

static bool check_input(const json_t *input, Error *error) {
  if (!input || !param_count(input)) return FAIL_USAGE(error, "`input` is missing");
  for (size_t i = 0; i < param_count(input); i++) {
    const json_t *item = param_item(input, i);
    if (json_is_number(item) || json_is_array(item))
      return FAIL_USAGE(error,
                        "`input` holds token ids, which clients make with OpenAI's "
                        "tokenizer and not this model's: send text. In LangChain, set "
                        "check_embedding_ctx_length=False");
    if (!json_is_string(item))
      return FAIL_USAGE(error, "`input` takes a string, or a list of strings");
    if (!utf8_trim((Slice){json_string_value(item), json_string_length(item)}).length)
      return FAIL_USAGE(error, "`input`[%zu] is blank, and so has no vector", i);
  }
  return true;
}

// A reply has no place for a warning that a client would show, so by default no text is cut.
static bool open_job(Exchange *x, Error *error) {
  const json_t *rule = json_object_get(x->body, "long_lines");
  xfrun_settings *settings = xfrun_settings_create(error);
  bool ok = settings && (rule ? json_set_setting(settings, "long_lines", rule, error)
                              : option_value(x->server->options, "long-lines") ||
                                    xfrun_set(settings, "long_lines", "fail", error));
  static const char *const PASSED_ON[] = {"dimensions", "prompt_name"};
  for (size_t i = 0; ok && i < sizeof PASSED_ON / sizeof *PASSED_ON; i++) {
    const json_t *value = json_object_get(x->body, PASSED_ON[i]);
    char *number = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
    ok = !value ||
         xfrun_set(settings, PASSED_ON[i], number ? number : json_string_value(value), error);
    free(number);
  }
  x->job = ok ? xfrun_job_derive(x->model->jobs[USE_EMBED], settings, error) : NULL;
  xfrun_settings_free(settings);
  return x->job != NULL;
}

static json_t *in_base64(const xfrun_value *vector) {
  size_t bytes = vector->count * sizeof(float), size = BASE64_ENCODE_RAW_LENGTH(bytes);
  char *text = malloc(size + 1);
  if (!text) return NULL;
  base64_encode_raw(text, bytes, (const uint8_t *)vector->floats);
  json_t *string = json_stringn_nocheck(text, size);
  free(text);
  return string;
}

// Item by item, since a tree of a million numbers would take forty times their memory.
static bool write_vectors(Exchange *x, bool packs, Error *error) {
  json_int_t tokens = 0;
  if (!text_add_string(&x->reply, "{\"object\":\"list\",\"data\":[", error)) return false;
  for (size_t i = 0; i < x->order.count; i++) {
    const xfrun_value *result = exchange_result(x, i, error),
                      *vector = result ? xfrun_get(result, "vector") : NULL;
    if (!vector || !text_add_string(&x->reply, i ? "," : "", error) ||
        !exchange_write_json(
            x,
            json_pack("{ss sI so so*}", "object", "embedding", "index", (json_int_t)i, "embedding",
                      packs ? in_base64(vector) : json_of_value(vector), "truncated",
                      xfrun_get(result, "truncated") ? json_true() : NULL),
            error))
      return false;
    tokens += (json_int_t)xfrun_task_count(x->order.tasks[i], "input_tokens");
  }
  exchange_count_tokens(x, (double)tokens, 0);
  if (!text_add_string(&x->reply, "]", error)) return false;
  size_t joint = x->reply.length;
  if (!exchange_write_json(x,
                           json_pack("{ss s{sI sI}}", "model", x->model->name, "usage",
                                     "prompt_tokens", tokens, "total_tokens", tokens),
                           error))
    return false;
  x->reply.bytes[joint] = ',';  // in place of the brace, so that its members go on the same object
  return true;
}

bool route_embeddings(Exchange *x, Error *error) {
  const json_t *input = json_object_get(x->body, "input");
  const char *encoding = "float";
  if (!params_check(x->body, "model input encoding_format dimensions user long_lines prompt_name",
                    false, error) ||
      !exchange_choose_model(x, USE_EMBED, error) || !check_input(input, error) ||
      !param_word(x->body, "encoding_format", "float base64", &encoding, error))
    return false;
  if (!exchange_admit(x, param_count(input), error) || !open_job(x, error)) return false;
  for (size_t i = 0; i < param_count(input); i++) {
    xfrun_value text = param_as_input("text", param_item(input, i));
    if (!exchange_add_task(x, xfrun_task_create(x->job, &text, 1, NULL, error)))
      return FAIL_IN(error, "`input`[%zu]", i);
  }
  return exchange_run(x, error) && write_vectors(x, !strcmp(encoding, "base64"), error);
}
