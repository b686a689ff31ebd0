// Reads what Whisper wrote for one window: its segments, where the next window starts, and whether
// to believe it. Times count frames from the window's start.
#pragma once

#include "engine/model/speech.h"

typedef struct {
  IdList ids;                    // without the opening and the end token
  int32_t text_end, first_time;  // text lies under the first; times start at the second
  int frames;                    // of the recording
  bool is_last;                  // they reach its end
  const uint8_t *activity;       // of each of them
} Window;

typedef struct {
  int first, last;  // the ids [first, last)
  int start, end;
} Segment;

typedef struct {
  Segment *segments;  // with room for one more than the window has ids
  int count;
  int advance;
  int limit;  // unless it is 0, the next window is to end here
} Cut;

// As transformers does it: it keeps the segments that were closed.
void window_cut(const Window *, Cut *);
// Leaves out segments in which nothing can be heard, and goes back for speech that has none. Only
// with `may_limit` does it ask for a shorter window, and then the advance may be 0.
void window_mend(const Window *, bool may_limit, Cut *);

// Whether there is far too little text for so much sound.
bool window_is_sparse(const Window *);
int window_text_tokens(const Window *, int first, int last);

// If some text comes again and again: the number of ids before its second time. Otherwise 0.
int window_find_loop(const Window *);
// Whether a person could say so much in the time that something can be heard.
bool window_is_speakable(const Window *);
