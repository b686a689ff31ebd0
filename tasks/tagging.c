// Every window is full and has the template's tokens and the prefix. Neighbours share a quarter of
// their text, the last two perhaps more, and a token's result comes from the window in which it is
// further from the edge.
#include "tasks/tagging.h"

#include "tasks/encode.h"
#include "tasks/entities.h"

#include <stdlib.h>
#include <sys/param.h>

typedef struct {
  int body;  // tokens of the text itself
  int room;  // for them in a window
  int step, count;
} Windows;

// Taggers are mostly trained on sentences, and do worse far into a window. On two passages of news,
// bert-base-NER found 145 of the 155 entities that it finds sentence by sentence in windows of 256
// tokens, and 124 in windows of its 512.
enum { GOOD_WINDOW = 256 };

static int window_size(const Job *job) {
  int limit = job->input_limit;
  return job->wishes.max_input_tokens ? limit : MAX(limit / 2, MIN(limit, GOOD_WINDOW));
}

static Windows plan_windows(const Tokens *tokens, const Job *job) {
  int fixed = tokens->opening + tokens->closing, body = tokens->count - fixed;
  if (tokens->count <= job->input_limit) return (Windows){body, body, 0, 1};
  int room = window_size(job) - fixed, step = room - room / 4;
  return (Windows){body, room, step, room > 0 ? 1 + (body - room + step - 1) / step : 0};
}

static int window_start(Windows windows, int index) {
  return MIN(index * windows.step, windows.body - windows.room);
}

// The first token of the text that is not taken from an earlier window.
static int window_share(Windows windows, int index) {
  return (window_start(windows, index - 1) + windows.room + window_start(windows, index)) / 2;
}

// The prefix then counts as part of the template.
static void skip_prefix(const Job *job, Tokens *tokens) {
  int32_t shift = job->wishes.prefix ? (int32_t)utf8_count(slice_of(job->wishes.prefix)) : 0;
  for (int i = 0; i < tokens->count; i++) {
    Span *span = &tokens->spans[i];
    if (span->start < span->end && span->end <= shift) tokens->opening = i + 1;
    *span = (Span){MAX(span->start - shift, 0), MAX(span->end - shift, 0)};
  }
}

static bool add_window(Task *task, const Tokens *all, Windows windows, int index, Error *error) {
  Call *call = task_call(task, REQUEST_CLASSIFY, error);
  if (!call) return false;
  call->index = index;
  const int32_t *body = all->ids + all->opening;
  call->input.second_segment = all->second_segment;
  return tokens_append_all(&call->input, (IdList){all->ids, all->opening}, error) &&
         tokens_append_all(&call->input,
                           (IdList){body + window_start(windows, index), windows.room}, error) &&
         tokens_append_all(&call->input, (IdList){body + windows.body, all->closing}, error);
}

bool tagging_begin(Task *task, Tagging *tagging, Input *input, Error *error) {
  Tokens *tokens = &tagging->tokens;
  if (!encode_input(task, input, tokens, error)) return false;
  if (!tokens->count) return true;
  if (tokens->spans) {
    skip_prefix(task->job, tokens);
    if (!text_add(&tagging->given, input->given.bytes, input->given.length, error) ||
        !encode_restore_spans(input, tokens->spans, tokens->count, error))
      return false;
  }
  Windows windows = plan_windows(tokens, task->job);
  if (!windows.count)
    return FAIL(error, "a limit of %d tokens leaves no room for a window", task->job->input_limit);
  task->usage.input_tokens = tokens->count;
  task->usage.unknown_tokens = tokens->unknown;
  task->usage.split = windows.count > 1;
  for (int i = 0; i < windows.count; i++)
    if (!add_window(task, tokens, windows, i, error)) return false;
  return true;
}

static bool join_windows(const Task *task, Tagging *tagging, Error *error) {
  const Tokens *tokens = &tagging->tokens;
  Windows windows = plan_windows(tokens, task->job);
  Request *whole = &tagging->whole;
  size_t columns = (size_t)task->calls->request.value_columns;
  whole->values = calloc((size_t)tokens->count * columns, sizeof *whole->values);
  whole->tags = calloc((size_t)tokens->count, sizeof *whole->tags);
  if (!whole->values || !whole->tags) return FAIL_MEMORY(error);
  whole->value_rows = tokens->count;
  whole->value_columns = (int)columns;
  for (const Call *call = task->calls; call; call = call->next) {
    int i = call->index, first = i ? tokens->opening + window_share(windows, i) : 0;
    int end =
        i + 1 < windows.count ? tokens->opening + window_share(windows, i + 1) : tokens->count;
    size_t row = (size_t)(first - window_start(windows, i)), rows = (size_t)(end - first);
    memcpy(whole->tags + first, call->request.tags + row, rows * sizeof *whole->tags);
    memcpy(whole->values + (size_t)first * columns, call->request.values + row * columns,
           rows * columns * sizeof *whole->values);
  }
  return true;
}

bool tagging_read(Task *task, Tagging *tagging, Values *values, Error *error) {
  const Model *model = task->job->model;
  if (task->usage.split && !join_windows(task, tagging, error)) return false;
  const Request *request = task->usage.split ? &tagging->whole : task_only_request(task);
  LabelBuffer buffer;
  values_open_list(values, "tags");
  for (int i = 0; i < request->value_rows; i++)
    values_text(values, NULL, slice_of(label_name(model, request->tags[i], &buffer)));
  values_close(values);
  encode_add_rows(request, "logits", values);
  const Span *spans = tagging->tokens.spans;
  if (task->calls ? !spans : !task->job->writes_text) return true;
  return entities_read(model, request, spans, text_slice(&tagging->given), values, error);
}

void tagging_free(Tagging *tagging) {
  free(tagging->given.bytes);
  tokens_free(&tagging->tokens);
  request_clear(&tagging->whole);
}
