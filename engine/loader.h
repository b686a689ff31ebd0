// What turns a model's tensors into a network's parts, for the files that do so. Failures stick in
// the arena. A part that the model lacks comes back empty.
#pragma once

#include "engine/network.h"

typedef struct {
  const Model *model;
  DType asked;
  Arena *arena;
} Loader;

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

const float *load_floats(Loader *, const Tensor *);
Norm load_norm(Loader *, const char *stem, const char *name);
// `names` ends with NULL. Two products are a gate and its partner.
Product load_products(Loader *, const char *stem, const char *const *names);
Sublayer load_sublayer(Loader *, const char *side, int layer, const char *name,
                       const char *const *in, const char *out);
void load_stack(Loader *, Stack *, const StackSpec *, const char *side);
// The network's decoder and all that goes with it, from the tensors of that side.
void load_decoder(Loader *, Network *, const char *side);

// ctc_network.c
void load_ctc(Loader *, Network *);
