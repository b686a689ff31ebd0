#include "cli/serve/openai/answer.h"

#include "cli/json_values.h"
#include "cli/serve/openai/logprobs.h"
#include "cli/serve/openai/tools.h"

#include <stdlib.h>

static json_t *list_calls(const Ask *ask, const json_t *calls, size_t choice) {
  json_t *list = json_array();
  for (size_t i = 0; i < json_array_size(calls) && (!i || ask->may_call_several); i++)
    list = json_appended(
        list, json_pack("{so ss sO}", "id",
                        json_sprintf("call_%llx_%zu_%zu", (long long)ask->number, choice, i),
                        "type", "function", "function", json_array_get(calls, i)));
  return list;
}

static json_t *write_message(const Ask *ask, Slice text, size_t choice, Error *error) {
  json_t *calls = json_array(), *message = NULL;
  Text rest = {0};
  if (!ask->tools || tools_find_calls(ask, text, calls, &rest, error)) {
    bool has_calls = json_array_size(calls);
    if (has_calls) text = text_slice(&rest);
    message =
        json_pack("{ss so sn so*}", "role", "assistant", "content",
                  has_calls && !text.length ? json_null() : json_stringn(text.bytes, text.length),
                  "refusal", "tool_calls", has_calls ? list_calls(ask, calls, choice) : NULL);
  }
  free(rest.bytes);
  json_decref(calls);
  return message;
}

static json_t *write_text(const Echo *echo, Slice text) {
  if (!echo) return json_stringn(text.bytes, text.length);
  json_t *held = json_pack("[s%+%]", echo->text->text, echo->text->count, text.bytes, text.length);
  json_t *joined = json_incref(json_array_get(held, 0));
  json_decref(held);
  return joined;
}

static bool add_choice(Answer *answer, const Ask *ask, xfrun_model *model,
                       const xfrun_value *hypothesis, const Echo *echo, Error *error) {
  const xfrun_value *own = hypothesis ? xfrun_get(hypothesis, "text") : NULL;
  if (hypothesis && !own) return FAIL_USAGE(error, "`model` has no tokenizer");
  Slice text = own ? (Slice){own->text, own->count} : slice_of("");
  json_t *logprobs =
      ask->top < 0 ? json_null() : logprobs_write(ask, model, hypothesis, echo, error);
  if (!logprobs) return false;
  size_t index = json_array_size(answer->choices);
  json_t *said = ask->chats ? write_message(ask, text, index, error) : write_text(echo, text);
  bool cut = !hypothesis || !strcmp(xfrun_get_text(hypothesis, "finish"), "length");
  const char *reason = cut ? "length" : json_object_get(said, "tool_calls") ? "tool_calls" : "stop";
  if (hypothesis) answer->output_tokens += (json_int_t)xfrun_get(hypothesis, "ids")->count;
  return json_array_append_new(
             answer->choices,
             json_pack("{sI so so ss}", "index", (json_int_t)index, ask->chats ? "message" : "text",
                       said, "logprobs", logprobs, "finish_reason", reason)) == 0 ||
         FAIL_MEMORY(error);
}

bool answer_add(Answer *answer, const Ask *ask, xfrun_model *model, xfrun_task *task,
                const Echo *echo, Error *error) {
  const xfrun_value *result = task ? xfrun_task_read(task, error) : NULL;
  if (task && !result) return false;
  answer->input_tokens +=
      task ? (json_int_t)xfrun_task_count(task, "input_tokens") : (json_int_t)echo->ids->count;
  const xfrun_value *all = result ? xfrun_get(result, "hypotheses") : NULL;
  // A blank prompt, or a greedy search, has one result for all choices.
  for (size_t i = 0; i < (size_t)ask->choices; i++)
    if (!add_choice(answer, ask, model, all && i < all->count ? &all->items[i] : result, echo,
                    error))
      return false;
  return true;
}

json_t *answer_usage(const Answer *answer) {
  return json_pack("{sI sI sI}", "prompt_tokens", answer->input_tokens, "completion_tokens",
                   answer->output_tokens, "total_tokens",
                   answer->input_tokens + answer->output_tokens);
}

json_t *answer_wrap(const Ask *ask, json_t *choices, json_t *usage) {
  const char *object = !ask->chats    ? "text_completion"
                       : ask->streams ? "chat.completion.chunk"
                                      : "chat.completion";
  return json_pack("{so ss sI so so so*}", "id",
                   json_sprintf("%scmpl-%llx", ask->chats ? "chat" : "", (long long)ask->number),
                   "object", object, "created", ask->created, "model",
                   json_lenient_string(ask->model), "choices", choices, "usage", usage);
}

static const char *error_code(int status, const char *message) {
  if (status == 401) return "invalid_api_key";
  if (status == 429) return "rate_limit_exceeded";
  if (status == 404 && *message == '`') return "model_not_found";
  return strstr(message, "tokens are more than the limit") ? "context_length_exceeded" : NULL;
}

// A message that begins with a field's name is about that field.
json_t *answer_error(int status, const char *message) {
  bool names = byte_is_one_of(*message, "`\"");
  json_t *field = names ? json_stringn(message + 1, strcspn(message + 1, "`\"=")) : NULL;
  return json_pack("{s{so ss so? ss?}}", "error", "message", json_lenient_string(message), "type",
                   status >= 500 ? "server_error" : "invalid_request_error", "param", field, "code",
                   error_code(status, message));
}
