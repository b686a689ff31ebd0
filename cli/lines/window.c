#include "cli/lines/window.h"

#include "base/list.h"

#include <stdlib.h>
#include <string.h>

Line *window_add(Window *window, Error *error) {
  if (!LIST_APPEND(window->lines, window->count, &(Line){0}, error)) return NULL;
  return &window->lines[window->count - 1];
}

// Longest first, so that the engine sizes its memory once and the last to start end soonest. Pieces
// that need different jobs are kept apart. No two compare equal, so qsort has no choice to make.
static int compare_pieces(const void *left, const void *right) {
  const Piece *a = *(Piece *const *)left, *b = *(Piece *const *)right;
  if (a->line->variant != b->line->variant) return a->line->variant < b->line->variant ? -1 : 1;
  int a_length = a->input.count + a->request.target.count;
  int b_length = b->input.count + b->request.target.count;
  if (a_length != b_length) return a_length > b_length ? -1 : 1;
  if (a->line != b->line) return a->line < b->line ? -1 : 1;
  return (a > b) - (a < b);
}

bool window_sort(Window *window, Error *error) {
  size_t count = 0;
  for (int i = 0; i < window->count; i++) count += (size_t)window->lines[i].piece_count;
  window->order = calloc(count + 1, sizeof(Piece *));
  if (!window->order) return FAIL_MEMORY(error);
  for (int i = 0; i < window->count; i++)
    for (int j = 0; j < window->lines[i].piece_count; j++)
      window->order[window->piece_count++] = &window->lines[i].pieces[j];
  qsort(window->order, count, sizeof(Piece *), compare_pieces);
  return true;
}

void line_drop_pieces(Line *line) {
  for (int i = 0; i < line->piece_count; i++) {
    request_clear(&line->pieces[i].request);
    tokens_free(&line->pieces[i].input);
  }
  free(line->pieces);
  line->pieces = NULL;
  line->piece_count = 0;
}

void window_free(Window *window) {
  if (!window) return;
  for (int i = 0; i < window->count; i++) {
    Line *line = &window->lines[i];
    line_drop_pieces(line);
    tokens_free(&line->target);
    json_decref(line->id);
    free(line->text.bytes);
    free(line->target_text.bytes);
    free(line->failure);
  }
  free(window->lines);
  free(window->order);
  free(window);
}

void line_fail(Line *line, const char *reason) {
  if (!line->failed) line->failure = strdup(reason);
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
