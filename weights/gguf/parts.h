// The steps from a parsed GGUF file to a model.
#pragma once

#include "weights/gguf/file.h"

// Where an architecture departs from Llama, beyond what its tensors and metadata say.
typedef enum {
  INTERLEAVED = 1,  // the rows of q and k are reordered, so that rotated pairs are neighbours
  FUSED = 2,        // q, k and v are one matrix, and so are the gate and its partner
  GEMMA = 4,
  LOCAL_ROTATION = 8,  // layers with a window have a rotation of their own
  SOME_UNROTATED = 16,
  NORM_AFTER_ROTATION = 32,
  TRIMS_AFTER_SPECIALS = 64,  // a special token swallows the white space after it
} Trait;

typedef struct {
  const char *name;
  unsigned traits;
  int window_period;  // the last layer in each so many has no window; 0: all have; -1: none has
  int large_layers;   // a Gemma of so many layers scales its scores by the width for each head
} Architecture;

// Sets the description and the rotations. NULL on failure.
const Architecture *gguf_describe(Gguf *);
bool gguf_take_tensors(Gguf *, const Architecture *);
// The tokenizer, chat templates and end tokens.
bool gguf_take_vocabulary(Gguf *, const Architecture *);
