// Puts the weights of a model of CTC on the device.
#include "engine/ctc.h"
#include "engine/loader.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static float *host_copy(Loader *loader, const char *name, int count) {
  const Tensor *tensor = model_tensor(loader->model, "encoder.convolution.0.%s", name);
  float *values = arena_host(loader->arena, (size_t)count, sizeof *values);
  if (values && tensor) tensor_read_rows(tensor, 0, tensor->rows, values);
  return values;
}

static void load_front(Loader *loader, CtcNetwork *own) {
  const CtcSpec *ctc = &loader->model->spec.ctc;
  char name[32];
  for (int i = 0; i < ctc->convolutions; i++) {
    snprintf(name, sizeof name, "convolution.%d", i);
    own->convolutions[i] = load_products(loader, "encoder", NAMES(name));
    snprintf(name, sizeof name, "convolution.%d.norm", i);
    own->norms[i] = load_norm(loader, "encoder", name);
    own->norms[i].epsilon = FRONT_EPSILON;
  }
  own->convolutions[ctc->convolutions] = load_products(loader, "encoder", NAMES("projection"));
  own->norms[ctc->convolutions] = load_norm(loader, "encoder", "projection.norm");
  for (int i = 0; i < ctc->position_groups; i++) {
    snprintf(name, sizeof name, "position.%d", i);
    own->positions[i] = load_products(loader, "encoder", NAMES(name));
  }
  if (ctc->norm != FRONT_NORM_TIME) return;
  own->convolutions[0].bias = NULL;  // the norm would take it away again
  own->first_weights = host_copy(loader, "weight", ctc->channels[0] * ctc->taps[0]);
  own->first_scale = host_copy(loader, "norm.scale", ctc->channels[0]);
  own->first_shift = host_copy(loader, "norm.bias", ctc->channels[0]);
}

// Sines and cosines take turns. The angles are rounded to fp32, as WeNet's are.
static const float *load_sinusoids(Arena *arena, int positions, int width) {
  size_t count = (size_t)positions * (size_t)width;
  float *table = arena->ok ? malloc(count * sizeof *table) : NULL;
  if (arena->ok && !table) arena->ok = FAIL_MEMORY(arena->error);
  for (int i = 0; table && i < width; i += 2) {
    float frequency = expf((float)i * (float)(-log(10000) / width));
    for (int position = 0; position < positions; position++) {
      float *pair = table + (size_t)position * width + i;
      sincosf((float)position * frequency, pair, pair + 1);
    }
  }
  const float *uploaded = arena_upload(arena, table, count, sizeof *table);
  free(table);
  return uploaded;
}

static ConformerLayer load_layer(Loader *loader, int i) {
  char stem[32];
  snprintf(stem, sizeof stem, "encoder.%d", i);
  ConformerLayer layer = {load_sublayer(loader, "encoder", i, "early", NAMES("up"), "down")};
  layer.self = load_sublayer(loader, "encoder", i, "self", NAMES("qv"), "out");
  layer.filter = load_sublayer(loader, "encoder", i, "filter", NAMES("in"), "out");
  layer.keys = load_products(loader, stem, NAMES("self.k"));
  layer.taps = load_floats(loader, model_tensor(loader->model, "%s.filter.taps", stem));
  layer.bias = load_floats(loader, model_tensor(loader->model, "%s.filter.bias", stem));
  layer.inner_norm = load_norm(loader, stem, "filter.inner_norm");
  layer.final_norm = load_norm(loader, stem, "final_norm");
  return layer;
}

static void load_conformer(Loader *loader, Stack *stack, CtcNetwork *own) {
  const ModelSpec *spec = &loader->model->spec;
  stack->spec = spec->encoder;
  stack->final_norm = load_norm(loader, "encoder", "final_norm");
  stack->layers = arena_host(loader->arena, (size_t)stack->spec.layers, sizeof *stack->layers);
  own->layers = arena_host(loader->arena, (size_t)stack->spec.layers, sizeof *own->layers);
  own->sinusoids =
      load_sinusoids(loader->arena, ctc_most_frames(&spec->ctc) + 1, stack->spec.width);
  for (int i = 0; loader->arena->ok && i < stack->spec.layers; i++) {
    own->layers[i] = load_layer(loader, i);
    stack->layers[i].ff = load_sublayer(loader, "encoder", i, "ff", NAMES("up"), "down");
  }
}

void load_ctc(Loader *loader, Network *network) {
  const ModelSpec *spec = &loader->model->spec;
  CtcNetwork *own = arena_host(loader->arena, 1, sizeof *own);
  if (!own) return;
  network->ctc = own;
  load_front(loader, own);
  if (spec->ctc.filter_taps)
    load_conformer(loader, &network->encoder, own);
  else
    load_stack(loader, &network->encoder, &spec->encoder, "encoder");
  own->head = load_products(loader, "head", NAMES("ctc"));
  if (!stack_exists(&spec->decoder)) return;
  load_decoder(loader, network, "decoder");
  network->decoder.positions = own->sinusoids;
  if (!spec->ctc.reverse_layers || !(own->reverse = arena_host(loader->arena, 1, sizeof(Network))))
    return;
  own->reverse->spec = *spec;
  own->reverse->spec.decoder.layers = spec->ctc.reverse_layers;
  load_decoder(loader, own->reverse, "reverse");
  own->reverse->decoder.positions = own->sinusoids;
}
