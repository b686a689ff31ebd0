// The strings of a program's catalogue, with their placeholders, tags and ICU's choices.
#pragma once

#include "text/documents/inlines.h"

// A string as the program will see it. Starts zeroed but for `inlines`.
typedef struct {
  Inlines *inlines;
  Text text;
  Text offsets;  // a uint32_t for each byte of the text: where it starts in the skeleton
  size_t end;
  bool is_format;  // it goes to printf, so a percent sign is doubled
  bool folds;      // line ends and runs of spaces mean no more than one space
  bool has_braces, has_plural;
} Message;

// Adds text that stands at `bytes` in the skeleton: either as it is, or as one escape.
void message_add(Message *, Range bytes, Slice text);
// Turns the text so far into items.
void message_scan(Message *);
// Scans the rest, makes the segments, and starts afresh.
void message_flush(Message *, void (*escape)(Writer *, Slice));
void message_free(Message *);

// For a string of C or JSON. The text has no control characters.
void escape_quoted(Writer *, Slice);
