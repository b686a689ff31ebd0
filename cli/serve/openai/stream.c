// A completion as server-sent events. Text goes out as it comes. The end is cut from the whole
// answer, so that the pieces add up to what a request without a stream gets.
#include "cli/serve/openai/completions.h"
#include "cli/serve/openai/events.h"
#include "cli/serve/openai/tools.h"

// `news` is a chat's delta or a completion's text, and is taken over. The last two may be NULL.
static bool send_chunk(Exchange *x, size_t index, json_t *news, json_t *logprobs, json_t *reason,
                       Error *error) {
  const Ask *ask = &((Completion *)x->state)->ask;
  json_t *choices =
      json_pack("[{sI so sO? sO?}]", "index", (json_int_t)index, ask->chats ? "delta" : "text",
                news, "logprobs", logprobs, "finish_reason", reason);
  return events_send(x, answer_wrap(ask, choices, NULL), error);
}

static bool send_text(Exchange *x, size_t index, Slice text, size_t sent, Error *error) {
  if (text.length <= sent) return true;
  json_t *news = json_stringn(text.bytes + sent, text.length - sent);
  if (((Completion *)x->state)->ask.chats) news = json_pack("{so}", "content", news);
  return send_chunk(x, index, news, NULL, NULL, error);
}

static bool send_roles(Exchange *x, Error *error) {
  Completion *c = x->state;
  for (int i = 0; c->ask.chats && !c->has_begun && i < c->ask.choices; i++)
    if (!send_chunk(x, (size_t)i, json_pack("{ss ss}", "role", "assistant", "content", ""), NULL,
                    NULL, error))
      return false;
  c->has_begun = true;
  return true;
}

static bool send_news(Exchange *x, Error *error) {
  Completion *c = x->state;
  for (size_t i = 0; i < c->prompts; i++) {
    const xfrun_value *so_far = xfrun_task_read_so_far(x->order.tasks[i], error);
    if (!so_far) return false;
    Slice text = {so_far->text, so_far->count};
    if (c->ask.tools) text.length = tools_plain_length(text);
    if (!send_text(x, i, text, c->sent[i], error)) return false;
    if (text.length > c->sent[i]) c->sent[i] = text.length;
  }
  return true;
}

static bool close_choice(Exchange *x, size_t index, const json_t *choice, Error *error) {
  const Completion *c = x->state;
  const json_t *message = json_object_get(choice, "message"),
               *text =
                   message ? json_object_get(message, "content") : json_object_get(choice, "text");
  json_t *calls = json_object_get(message, "tool_calls");
  for (size_t i = 0; i < json_array_size(calls); i++)
    json_object_set_new(json_array_get(calls, i), "index", json_integer((json_int_t)i));
  return send_text(x, index, (Slice){json_string_value(text), json_string_length(text)},
                   ask_trickles(&c->ask) ? c->sent[index] : 0, error) &&
         (!calls ||
          send_chunk(x, index, json_pack("{sO}", "tool_calls", calls), NULL, NULL, error)) &&
         send_chunk(x, index, message ? json_object() : json_string(""),
                    json_object_get(choice, "logprobs"), json_object_get(choice, "finish_reason"),
                    error);
}

static bool send_end(Exchange *x, Error *error) {
  const Ask *ask = &((Completion *)x->state)->ask;
  Answer answer;
  bool ok = completion_answer(x, &answer, error);
  for (size_t i = 0; ok && i < json_array_size(answer.choices); i++)
    ok = close_choice(x, i, json_array_get(answer.choices, i), error);
  ok = ok && (!ask->reports_usage ||
              events_send(x, answer_wrap(ask, json_array(), answer_usage(&answer)), error));
  json_decref(answer.choices);
  x->more = NULL;
  return ok && text_add_string(&x->reply, "data: [DONE]\n\n", error);
}

bool completion_advance(Exchange *x, Error *error) {
  bool done;
  return exchange_wait(x, &done, error) && send_roles(x, error) &&
         (done ? send_end : send_news)(x, error);
}
