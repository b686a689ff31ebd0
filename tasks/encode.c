#include "tasks/encode.h"

#include "text/compose.h"

bool encode_input(Task *task, Input *input, Tokens *tokens, Error *error) {
  const Job *job = task->job;
  task->usage.blank = input_is_blank(input) && !utf8_trim_end(input->second).length;
  if (task->usage.blank) return true;
  // Nothing says which of a line's ids are the template's, so they cannot be split.
  bool splits = job->long_lines == LONG_SPLIT && !input->has_ids;
  return task_encode_pair(task, input, job->input_limit, tokens, error) &&
         (splits || task_apply_limit(task, tokens, error));
}

void encode_add_rows(const Request *request, const char *name, Values *values) {
  values_open_list(values, name);
  for (int i = 0; i < request->value_rows; i++)
    values_floats(values, NULL, request->values + (size_t)i * (size_t)request->value_columns,
                  request->value_columns);
  values_close(values);
}

bool encode_restore_spans(const Input *input, Span *spans, int count, Error *error) {
  return input->text.bytes == input->given.bytes ||
         compose_restore_spans(input->given, spans, count, error);
}
