// What a recogniser has heard in one recording, and the result that is made of it.
#pragma once

#include "tasks/values.h"
#include "tasks/wishes.h"
#include "text/tokenizer/tokenizer.h"

// A segment or a word.
typedef struct {
  double start, end;   // seconds
  size_t first, last;  // the bytes [first, last) of the transcript's text
} TimedText;

// Starts zeroed.
typedef struct {
  Tokens ids;
  Text text;  // bytes, which need not be whole characters
  TimedText *segments, *words;
  int segment_count, word_count;
  Text warnings;         // each closed by a NUL
  const char *language;  // a code that outlives the task; NULL if it is unknown
} Transcript;

// Notes something doubtful about the stretch between two times.
bool transcript_warn(Transcript *, double start, double end, const char *what, Error *);
Slice transcript_trim(Slice);  // of ASCII white space, as it takes any bytes
void transcript_read(const Transcript *, bool has_text, Timestamps, Values *);
void transcript_free(Transcript *);
