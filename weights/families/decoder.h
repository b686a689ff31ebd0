// What the descendants of Llama share: a pre-norm decoder with RMS norms, rotary positions, grouped
// queries and a gated feed-forward block, under the same keys and mostly the same names.
#pragma once

#include "weights/families/family.h"
#include "weights/families/positions.h"

// Sets the sizes, the norm and the activation. Afterwards the stack's layers may be indexed.
void decoder_describe(ModelSpec *, Config *, const char *activation_key);
// Sets what follows from the rotation. Call it after the windows are set.
void decoder_describe_positions(ModelSpec *, const Rotation *);

// The embedding, the output matrix, the last norm and each layer's attention with its norm.
typedef struct {
  ModuleKind norm, in, out;  // `in` serves q, k and v
  bool fused;                // those three are stored as one
  const char *output;
} DecoderNames;

void decoder_import(Import *, Config *, DecoderNames);
// Each layer's norm and feed-forward block, by Llama's names.
void decoder_import_feed_forward(Import *, ModuleKind products);

static inline ModuleKind linear_if(bool bias) { return bias ? LINEAR : LINEAR_NO_BIAS; }
