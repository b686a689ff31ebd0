// Puts a segment's marks into its translation: each once, and nested as they were.
#pragma once

#include "text/documents/skeleton.h"

// Starts zeroed. The chunks point into the text.
typedef struct {
  Text text;
  Chunk *chunks;
  int count;  // 0 if the source is to stay
} Placed;

bool place_marks(const Document *, const Segment *, const Translated *translations, Placed *,
                 Error *);
void placed_free(Placed *);
