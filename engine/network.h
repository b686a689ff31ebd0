// A model's weights on a device, grouped as the program builder uses them.
#pragma once

#include "engine/arena.h"
#include "engine/model/model.h"

typedef struct {
  const Matrix *weight;  // NULL if the model has no such product
  const float *bias;
  const int32_t *order;  // the input that each column of the weight meets; NULL: its own
} Product;

// norm, a product into a wider space, something there, and a product back to the stream.
typedef struct {
  Norm norm;
  Product in, out;  // `in` is q, k and v for self-attention, q alone for cross-attention
  Norm query_norm, key_norm, out_norm;
  Product router;  // with one, `in` and `out` hold all the experts
} Sublayer;

typedef struct {
  Sublayer self, cross, ff;
} Layer;

typedef struct {
  StackSpec spec;
  const Matrix *embedding;
  const float *embedding_bias, *positions;
  const float *relative_bias;        // by distance, as Heads.bias
  const Tensor *rotary_frequencies;  // on the host; programs tabulate them for the lengths in use
  Norm embedding_norm, final_norm;
  Layer *layers;
} Stack;

typedef struct {
  ModelSpec spec;
  Stack encoder, decoder;
  Product convolutions[2];  // before an encoder of audio
  Product memory;  // every decoder layer's cross-attention k and v, in the order of a cache cell
  Product patches;
  Product output, head_dense, later_dense[MAX_DENSE - 1], head_output;
  Norm head_norm;
  const struct CtcNetwork *ctc;  // the rest of a model of CTC
} Network;

// `asked` is model_matrix_type's. Check arena->ok afterwards.
void network_load(Network *, const Model *, DType asked, Arena *);

// T5's bucket for `key position - query position`.
int relative_bucket(int offset, int buckets, int max_distance, bool both_directions);
