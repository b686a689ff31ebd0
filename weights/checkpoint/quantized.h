// Checkpoints that were published quantised: AWQ, GPTQ, compressed-tensors and FP8. Each stores a
// matrix as several tensors. Their scales for inputs and for the cache go unused.
#pragma once

#include "weights/checkpoint/config.h"
#include "weights/checkpoint/state_dict.h"

typedef enum { SCHEME_NONE, SCHEME_AWQ, SCHEME_GPTQ, SCHEME_SCALED } SchemeKind;

typedef struct {
  SchemeKind kind;
  bool zeros_less_one;            // GPTQ's first format
  int block_rows, block_columns;  // that share a scale, where the shapes leave doubt; 0: unstated
} Scheme;

// From config.json's quantization_config. What xfrun cannot hold exactly fails the config.
Scheme quantized_scheme(Config *);

// Replaces each matrix's tensors with one, MODULE.weight, that has `quantized` set.
bool quantized_join(StateDict *, Scheme, Error *);
