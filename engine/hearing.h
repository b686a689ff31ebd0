// What a request to a model of CTC has beyond its features.
#pragma once

#include "kernels/search_kinds.h"

#include <stdbool.h>

// What later chunks need of the frames before them, in the engine's own form. Starts zeroed; the
// caller frees `rows`.
typedef struct {
  void *rows;
  int count;     // the frames that it holds
  int position;  // of the next
} Heard;

typedef struct {
  // REQUEST_HEAR and REQUEST_HEAR_ON.
  int count;      // of each frame's likeliest units
  TopToken *top;  // gets them: [frames][count]
  // A frame attends to its own chunk of so many frames, and to `left_chunks` before it. A chunk of
  // 0 is the whole input, and fewer than 0 chunks are all.
  int chunk, left_chunks;
  bool keeps_rows;  // the request's values get the encoder's output
  Heard *past;      // REQUEST_HEAR_ON: whole chunks before this input, which is added to them
  bool reverses;    // REQUEST_RESCORE: with the second decoder too
} Frames;
