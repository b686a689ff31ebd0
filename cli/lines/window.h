// Lines on their way from input to output. They travel in windows: runs of consecutive lines, whose
// requests may start in any order. One thread at a time has a window.
#pragma once

#include "cli/lines/work.h"

#include <jansson.h>

typedef struct Line Line;

// One request of a line. A line has several if it was split, and none if it is blank or has failed.
typedef struct {
  Request request;  // its `user` is this piece
  Tokens input;
  Line *line;
} Piece;

struct Line {
  int64_t number;  // in the whole input, from 1
  Text text;       // as given; for a JSON record, its "text" once the line is prepared
  Text target_text;
  json_t *id;     // a record's, to be echoed
  char *failure;  // the reason, or NULL
  bool failed, split, truncated;

  const Variant *variant;
  Tokens target;  // the target prefix, or what is to be scored
  Piece *pieces;
  int piece_count, pieces_running;
  int window_slot;  // where its replica keeps its window
  size_t streamed;  // bytes of its result that have been written already
};

typedef struct {
  Line *lines;
  int count;
  size_t bytes;  // of the lines' text
  Piece **order;
  int piece_count;
} Window;

// The new line is zeroed. Adding moves the lines, so it ends before they are prepared.
Line *window_add(Window *, Error *);
// Lists the pieces in the order in which they should start.
bool window_sort(Window *, Error *);
void window_free(Window *);

// Keeps a line's first failure.
void line_fail(Line *, const char *reason);
const char *line_failure(const Line *);
void line_drop_pieces(Line *);

// Replaces the text with a copy of these bytes. It takes no spare room, as a window holds
// thousands.
bool line_text_set(Text *, const char *bytes, size_t length, Error *);
