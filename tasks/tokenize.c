// tokenize and detokenize, which need no engine.
#include "tasks/chat.h"

#include <stdlib.h>

static bool check_tokenize(Job *job, Error *error) {
  const Wishes *wishes = &job->wishes;
  if (!job->tokenizer && !(job->tokenizer = model_tokenizer(job->held, error))) return false;
  if (wishes->chat && job->kind == &TASK_TOKENIZE) return job_choose_template(job, error);
  return !(wishes->chat || wishes->system || wishes->template || wishes->template_arguments.size) ||
         FAIL_USAGE(error,
                    "`system`, `template` and `template_arg` need `chat`, which makes ids of text");
}

// It shows whatever it is given, but an empty line of a file stays one.
static bool begin_tokenize(Task *task, Input *input, Error *error) {
  Tokens *tokens = task->state;
  task->usage.blank =
      input->is_line && input_is_blank(input) && !utf8_trim_end(input->second).length;
  if (task->usage.blank) return true;
  bool ok = task->job->chat ? task_encode_conversation(task, input, tokens, error)
                            : task_encode_pair(task, input, INT32_MAX, tokens, error);
  task->usage.input_tokens = tokens->count;
  task->usage.unknown_tokens = tokens->unknown;
  return ok;
}

static bool read_tokenize(Task *task, Values *values, Error *error) {
  (void)error;
  const Tokens *tokens = task->state;
  values_ids(values, "ids", tokens_ids(tokens));
  if (!tokens->second_segment) return true;
  values_open_list(values, "token_type_ids");
  for (int i = 0; i < tokens->count; i++) values_integer(values, NULL, i >= tokens->second_segment);
  values_close(values);
  return true;
}

static bool read_detokenize(Task *task, Values *values, Error *error) {
  Text text = {0};
  bool ok = tokenizer_decode(task->job->tokenizer, tokens_ids(task->state), (DecodeOptions){0},
                             &text, error);
  values_text(values, "text", text_slice(&text));
  free(text.bytes);
  return ok;
}

static void end(Task *task) { tokens_free(task->state); }

const TaskKind TASK_TOKENIZE = {
    "tokenize",     "text_pair",           false,     sizeof(Tokens), check_tokenize,
    begin_tokenize, .read = read_tokenize, .end = end};
const TaskKind TASK_DETOKENIZE = {"detokenize",
                                  "text_pair",
                                  false,
                                  sizeof(Tokens),
                                  check_tokenize,
                                  begin_tokenize,
                                  .read = read_detokenize,
                                  .end = end};
