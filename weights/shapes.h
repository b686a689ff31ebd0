// Models of well-known sizes with seeded random weights, for timing and for self-checks.
// A shape's weights are the same on every machine and in every type, up to that type's rounding.
#pragma once

#include "engine/model/model.h"

typedef struct {
  DType type;   // of the matrices: fp32, fp16 or bf16
  int threads;  // 0: all that this process may use
} ShapeOptions;

// A checked model. An unknown name is FAULT_USAGE. Ids from SHAPE_FIRST_WORD up are ordinary.
// "tiny" is an encoder-decoder of under a megabyte. NAME:N has at most N layers in each stack.
Model *shape_create(const char *name, const ShapeOptions *, Error *);

enum { SHAPE_FIRST_WORD = 3 };

// A pre-norm decoder over random memory. Its encoder has no layers and no norms, so the memory of
// an input is just the rows of a random table that its ids pick.
typedef struct {
  int layers, heads, head_size, ff_size, vocabulary, max_length;
  int memory_rows, memory_width;
} DecoderShape;

Model *shape_create_decoder(const DecoderShape *, const ShapeOptions *, Error *);
