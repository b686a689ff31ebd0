// Lines on their way from input to output. They travel in windows: runs of consecutive lines, whose
// tasks may start in any order. One thread at a time has a window.
#pragma once

#include "base/text.h"
#include "cli/lines/work.h"

typedef struct {
  int64_t number;          // in the whole input, from 1
  Text text, target_text;  // as given, until the task is made
  char *path;              // where lines name files
  double start, end;       // of a part of that file, as in MediaEntry
  int threads;             // that may share the reading of its file
  int64_t audio_done;      // milliseconds that have been counted as progress
  json_t *id;              // a record's, to be echoed
  bool id_is_huge;         // it is an integer's digits, held as a string
  xfrun_task *task;        // NULL if the line failed before it had one; its user is this line
  char *failure;           // the reason, or NULL
  bool failed;
  int window_slot;  // where its replica keeps its window
  size_t streamed;  // bytes of its result that have been written already
} Line;

enum { WINDOW_BYTES_A_LINE = 1024 };  // so that a window of long lines has fewer of them

typedef struct {
  Line *lines;
  int count;
  size_t bytes;  // of the lines' text
} Window;

// The new line is zeroed. Adding moves the lines, so it ends before they get tasks.
Line *window_add(Window *, Error *);
void window_free(Window *);

// Keeps a line's first failure.
void line_fail(Line *, const char *reason);
const char *line_failure(const Line *);

// Replaces the text with a copy of these bytes. It takes no spare room, as a window holds
// thousands.
bool line_text_set(Text *, const char *bytes, size_t length, Error *);
