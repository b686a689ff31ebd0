#include "cli/lines/window.h"

#include "base/list.h"
#include "cli/flag_names.h"

#include <stdlib.h>
#include <string.h>

Line *window_add(Window *window, Error *error) {
  if (!LIST_APPEND(window->lines, window->count, &(Line){0}, error)) return NULL;
  return &window->lines[window->count - 1];
}

void window_free(Window *window) {
  if (!window) return;
  for (int i = 0; i < window->count; i++) {
    Line *line = &window->lines[i];
    xfrun_task_free(line->task);
    json_decref(line->id);
    free(line->text.bytes);
    free(line->target_text.bytes);
    free(line->path);
    free(line->failure);
  }
  free(window->lines);
  free(window);
}

void line_fail(Line *line, const char *reason) {
  if (!line->failed && (line->failure = strdup(reason))) flags_show(line->failure);
  line->failed = true;
}

const char *line_failure(const Line *line) {
  return line->failure ? line->failure : "out of host memory";
}

bool line_text_set(Text *text, const char *bytes, size_t length, Error *error) {
  char *copy = malloc(length + 1);
  if (!copy) return FAIL_MEMORY(error);
  memcpy(copy, bytes, length);
  copy[length] = 0;
  free(text->bytes);
  *text = (Text){copy, length, length + 1};
  return true;
}
