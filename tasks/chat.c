#include "tasks/chat.h"

#include "tasks/constrain.h"
#include "tasks/continuation.h"
#include "text/chat/translator.h"

#include <stdlib.h>

enum { LENGTH_WITHOUT_POSITIONS = 8192, LEAST_ANSWER = 16 };

typedef struct {
  Continuation continuation;
  Settings *shorter;  // once memory has refused an answer as long as the context
} Answer;

static bool add_argument(Job *job, const char *assignment, Error *error) {
  size_t size = strcspn(assignment, "=");
  json_t *value =
      size && assignment[size] ? json_loads(assignment + size + 1, JSON_DECODE_ANY, NULL) : NULL;
  if (!value)
    return FAIL_USAGE(error,
                      "`template_arg` takes NAME=JSON, such as enable_thinking=false or "
                      "style=\"brief\" with its quotes, not '%.80s'",
                      assignment);
  char *name = strndup(assignment, size);
  bool ok = json_object_set_new(job->template_arguments, name, value) == 0;
  free(name);
  return ok || FAIL_USAGE(error, "`template_arg` '%.80s' has no valid name", assignment);
}

bool job_choose_template(Job *job, Error *error) {
  if (job->wishes.ids || job->wishes.prefix)
    return FAIL_USAGE(error, "a conversation takes no `ids` or `prefix`");
  if (!job->asks && !xfrun_job_check_text(job, error)) return false;
  job->chat = job->parent && !job->given.wishes.template ? job->parent->chat : NULL;
  if (!job->chat)
    job->chat = job->own_chat = chat_open(job->model, job->tokenizer, job->wishes.template, error);
  if (!job->chat) return false;
  if (!(job->template_arguments = json_object())) return FAIL_MEMORY(error);
  FOR_STRINGS(assignment, job->wishes.template_arguments) {
    if (!add_argument(job, assignment, error)) return false;
  }
  return true;
}

// A checkpoint's settings may be older than its template, and not know the token that ends a turn.
bool job_add_end_of_turn(Job *job, Error *error) {
  Settings *settings = &job->settings;
  int32_t id = job->wishes.raw ? -1 : chat_end_of_turn(job->chat);
  for (int i = 0; i < settings->end_ids.count; i++)
    if (settings->end_ids.ids[i] == id) return true;
  if (id < 0 || settings->end_ids.count == MAX_END_IDS) return true;
  if (!tokens_append_all(&job->end_ids, settings->end_ids, error) ||
      !tokens_append(&job->end_ids, id, error))
    return false;
  settings->end_ids = tokens_ids(&job->end_ids);
  return true;
}

bool job_skip_thinking(Job *job, Error *error) {
  return json_object_get(job->template_arguments, "enable_thinking") ||
         json_object_set_new(job->template_arguments, "enable_thinking", json_false()) == 0 ||
         FAIL_MEMORY(error);
}

static bool check(Job *job, Error *error) {
  if (!job_choose_template(job, error) || !job_choose_search(job, error) ||
      !job_choose_limit(job, LONG_FAIL, error))
    return false;
  job->fills_context = !job->has_encoder && !job_was_given(job, offsetof(Settings, max_tokens));
  if (job->fills_context) {
    int positions = job->model->spec.decoder.max_positions;
    job->settings.max_tokens = 0;
    job->settings.max_length = positions ? positions : job->input_limit + LENGTH_WITHOUT_POSITIONS;
  }
  bool may_think = !job->constraint || job->wishes.constrains_calls;
  return job_add_end_of_turn(job, error) && (may_think || job_skip_thinking(job, error));
}

static bool parse(Slice text, const char *name, json_t **value, Error *error) {
  json_error_t problem;
  *value = text.bytes
               ? json_loadb(text.bytes, text.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem)
               : NULL;
  return *value || !text.bytes || FAIL(error, "\"%s\" is not JSON: %s", name, problem.text);
}

bool task_encode_conversation(const Task *task, const Input *input, Tokens *tokens, Error *error) {
  const Job *job = task->job;
  if (input->has_ids) return FAIL(error, "a conversation is \"text\" or \"messages\", not \"ids\"");
  json_t *messages = NULL, *tools = NULL;
  bool ok = parse(input->messages, "messages", &messages, error) &&
            parse(input->tools, "tools", &tools, error);
  if (ok && !messages) {
    messages =
        json_pack("[{ss ss%}]", "role", "user", "content", input->text.bytes, input->text.length);
    ok = messages || FAIL_MEMORY(error);
  }
  if (ok && json_array_size(tools) && !job->wishes.raw && !chat_reads_tools(job->chat))
    ok = FAIL(error, "the model's chat template takes no \"tools\"");
  Conversation conversation = {messages, tools, job->template_arguments, job->wishes.system,
                               job->wishes.raw};
  ok = ok && chat_encode(job->chat, &conversation, tokens, error);
  json_decref(messages);
  json_decref(tools);
  return ok;
}

bool job_encode_request(const Job *job, Slice text, Tokens *tokens, Error *error) {
  json_t *messages = translator_ask(job->chat, job->wishes.from, job->wishes.to, text);
  Conversation conversation = {messages, NULL, job->template_arguments, job->wishes.system,
                               job->wishes.raw};
  bool ok = messages ? chat_encode(job->chat, &conversation, tokens, error) : FAIL_MEMORY(error);
  json_decref(messages);
  return ok;
}

static bool begin(Task *task, Input *input, Error *error) {
  if (!input->messages.bytes && input_is_blank(input)) return true;
  Continuation *continuation = &((Answer *)task->state)->continuation;
  Tokens tokens = {0};
  bool ok = task_encode_conversation(task, input, &tokens, error) &&
            continuation_begin(continuation, task, &tokens, input->streams, error);
  if (ok) continuation->call->optional = true;
  tokens_free(&tokens);
  return ok;
}

// The engine refuses a request whose longest outcome would not fit in memory, before it starts.
// That is no reason not to answer, so the room for the answer is halved until it fits.
static bool resume(Task *task, Call *call, Error *error) {
  const Request *request = &call->request;
  if (!request->failure) return true;
  Answer *answer = task->state;
  int prompt = request->input.count + request->target.count;
  int room = (request->settings->max_length - prompt) / 2;
  if (request->fault != FAULT_MEMORY || !task->job->fills_context || room < LEAST_ANSWER) {
    error_format(error, request->fault, "%s", request->failure);
    return false;
  }
  if (!answer->shorter) answer->shorter = malloc(sizeof *answer->shorter);
  Call *next = answer->shorter ? task_call(task, REQUEST_GENERATE, error) : NULL;
  if (!next) return FAIL_MEMORY(error);
  *answer->shorter = task->job->settings;
  answer->shorter->max_length = prompt + room;
  next->request.settings = answer->shorter;
  next->request.input = request->input;
  next->request.target = request->target;
  next->request.streams = request->streams;
  next->optional = true;
  answer->continuation.call = next;
  return call_constrain(next, error);
}

static bool read_result(Task *task, Values *values, Error *error) {
  return continuation_read(&((Answer *)task->state)->continuation, task, values, error);
}

static void end(Task *task) {
  Answer *answer = task->state;
  continuation_end(&answer->continuation);
  free(answer->shorter);
}

const TaskKind TASK_CHAT = {"chat", NULL,   true,        sizeof(Answer),           check,
                            begin,  resume, read_result, continuation_read_so_far, end};
