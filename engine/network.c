#include "engine/loader.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/precision.h"

static float *host_floats(Loader *loader, int64_t count) {
  float *values = loader->arena->ok ? calloc((size_t)count, sizeof *values) : NULL;
  if (!values && loader->arena->ok) loader->arena->ok = FAIL_MEMORY(loader->arena->error);
  return values;
}

// ReLU and softmax can hide a NaN from the check on the logits, so weights are checked on arrival.
static void read_finite(Loader *loader, const Tensor *tensor, float *out) {
  tensor_read_rows(tensor, 0, tensor->rows, out);
  tensor_evict(tensor);
  bool finite = floats_are_finite(out, tensor->rows * tensor->columns);
  if (!finite && loader->arena->ok)
    loader->arena->ok =
        FAIL(loader->arena->error, "tensor %s holds a value that is not finite", tensor->name);
}

static const float *upload_and_free(Loader *loader, float *values, int64_t count) {
  const float *uploaded = arena_upload(loader->arena, values, (size_t)count, sizeof *values);
  free(values);
  return uploaded;
}

const float *load_floats(Loader *loader, const Tensor *tensor) {
  float *values = tensor ? host_floats(loader, tensor->rows * tensor->columns) : NULL;
  if (!values) return NULL;
  read_finite(loader, tensor, values);
  return upload_and_free(loader, values, tensor->rows * tensor->columns);
}

// With segments the table is doubled, and its second half also holds the second segment's
// difference from the first. A pair then needs nothing of the kernels but other positions.
static const float *load_positions(Loader *loader, const char *side) {
  const Tensor *table = model_tensor(loader->model, "%s.positions", side);
  const Tensor *second = model_tensor(loader->model, "%s.second_segment", side);
  if (!second) return load_floats(loader, table);
  int64_t width = table->columns, size = table->rows * width;
  float *values = host_floats(loader, 2 * (size + width));
  if (!values) return NULL;
  float *segments = values + 2 * size;
  read_finite(loader, table, values);
  read_finite(loader, model_tensor(loader->model, "%s.embedding_bias", side), segments);
  read_finite(loader, second, segments + width);
  for (int64_t row = 0; row < size; row += width)
    for (int64_t i = 0; i < width; i++)
      values[size + row + i] = values[row + i] + (segments[width + i] - segments[i]);
  return upload_and_free(loader, values, 2 * size);
}

Norm load_norm(Loader *loader, const char *stem, const char *name) {
  const Model *model = loader->model;
  const Tensor *scale = model_tensor(model, "%s.%s.scale", stem, name);
  if (!scale) return (Norm){0};
  return (Norm){model->spec.norm, model->spec.norm_epsilon, load_floats(loader, scale),
                load_floats(loader, model_tensor(model, "%s.%s.bias", stem, name))};
}

static const Matrix *load_matrix(Loader *loader, const Tensor *const *parts, int count, bool gated,
                                 int experts) {
  DType quantize = model_stack_quantization(loader->model, parts, count, loader->asked);
  return arena_matrix(loader->arena, &(MatrixSource){parts, count, gated, quantize, experts});
}

// Stacks products that share an input. Where only some have a bias, the others get zeros.
static Product stack_products(Loader *loader, const Tensor *const *weights,
                              const Tensor *const *biases, int count, bool gated, int experts) {
  Product product = {load_matrix(loader, weights, count, gated, experts), NULL};
  int64_t outputs = 0;
  bool biased = false;
  for (int i = 0; i < count; i++) {
    outputs += weights[i]->rows;
    biased |= biases[i] != NULL;
  }
  float *values = biased ? host_floats(loader, outputs) : NULL;
  if (!values) return product;
  for (int64_t i = 0, first = 0; i < count; first += weights[i++]->rows)
    if (biases[i]) read_finite(loader, biases[i], values + first);
  product.bias = upload_and_free(loader, values, outputs);
  return product;
}

static const int32_t *load_order(Loader *loader, const Tensor *order) {
  float *values = order ? host_floats(loader, order->columns) : NULL;
  if (!values) return NULL;
  read_finite(loader, order, values);
  for (int64_t i = 0; i < order->columns; i++)
    memcpy(&values[i], &(int32_t){(int32_t)values[i]}, sizeof(int32_t));
  return (const int32_t *)upload_and_free(loader, values, order->columns);
}

Product load_products(Loader *loader, const char *stem, const char *const *names) {
  const Tensor *weights[3], *biases[3];
  int count = 0;
  for (; *names; names++) {
    weights[count] = model_tensor(loader->model, "%s.%s.weight", stem, *names);
    biases[count] = model_tensor(loader->model, "%s.%s.bias", stem, *names);
    count += weights[count] != NULL;
  }
  if (!count) return (Product){0};
  Product product = stack_products(loader, weights, biases, count, count == 2, 0);
  product.order = load_order(loader, model_tensor(loader->model, "%s.%s.order", stem, names[-1]));
  return product;
}

Sublayer load_sublayer(Loader *loader, const char *side, int layer, const char *name,
                       const char *const *in, const char *out) {
  char stem[64];
  snprintf(stem, sizeof stem, "%s.%d.%s", side, layer, name);
  Sublayer sublayer = {.norm = load_norm(loader, stem, "norm")};
  sublayer.in = load_products(loader, stem, in);
  sublayer.out = load_products(loader, stem, NAMES(out));
  sublayer.query_norm = load_norm(loader, stem, "q_norm");
  sublayer.key_norm = load_norm(loader, stem, "k_norm");
  sublayer.out_norm = load_norm(loader, stem, "out_norm");
  return sublayer;
}

// As load_products, for each expert in turn.
static Product load_experts(Loader *loader, const char *stem, int experts,
                            const char *const *names) {
  const Tensor **weights = arena_host(loader->arena, 4 * (size_t)experts, sizeof(const Tensor *));
  if (!weights) return (Product){0};
  const Tensor **biases = weights + 2 * (size_t)experts;
  int count = 0;
  for (int e = 0; e < experts; e++) {
    for (const char *const *name = names; *name; name++) {
      weights[count] = model_tensor(loader->model, "%s.%d.%s.weight", stem, e, *name);
      biases[count] = model_tensor(loader->model, "%s.%d.%s.bias", stem, e, *name);
      count += weights[count] != NULL;
    }
  }
  return stack_products(loader, weights, biases, count, count == 2 * experts, experts);
}

static Sublayer load_feed_forward(Loader *loader, const char *side, int layer, int experts) {
  if (!experts) return load_sublayer(loader, side, layer, "ff", NAMES("gate", "up"), "down");
  char stem[64];
  snprintf(stem, sizeof stem, "%s.%d.ff", side, layer);
  Sublayer sublayer = {.norm = load_norm(loader, stem, "norm")};
  sublayer.router = load_products(loader, stem, NAMES("router"));
  sublayer.in = load_experts(loader, stem, experts, NAMES("gate", "up"));
  sublayer.out = load_experts(loader, stem, experts, NAMES("down"));
  return sublayer;
}

int relative_bucket(int offset, int buckets, int max_distance, bool both_directions) {
  int span = both_directions ? buckets / 2 : buckets, exact = span / 2;
  int base = both_directions && offset > 0 ? span : 0;
  int distance = both_directions || offset < 0 ? abs(offset) : 0;
  if (distance < exact) return base + distance;
  // In fp32, as the reference computes it: the edges of some buckets depend on the rounding.
  float share = logf((float)distance / (float)exact) / (float)log((double)max_distance / exact);
  int bucket = exact + (int)(share * (float)(span - exact));
  return base + (bucket < span ? bucket : span - 1);
}

static const float *load_relative_bias(Loader *loader, const Tensor *tensor, bool both_directions) {
  if (!tensor) return NULL;
  int reach = loader->model->spec.relative_max_distance;
  int64_t heads = tensor->columns, width = 2 * (int64_t)reach + 1;
  float *table = host_floats(loader, heads * (width + tensor->rows));
  if (!table) return NULL;
  float *by_bucket = table + heads * width;
  read_finite(loader, tensor, by_bucket);
  for (int offset = -reach; offset <= reach; offset++) {
    int bucket = relative_bucket(offset, (int)tensor->rows, reach, both_directions);
    for (int64_t head = 0; head < heads; head++)
      table[head * width + reach + offset] = by_bucket[bucket * heads + head];
  }
  return upload_and_free(loader, table, heads * width);
}

void load_stack(Loader *loader, Stack *stack, const StackSpec *spec, const char *side) {
  const Model *model = loader->model;
  const Tensor *embedding = model_tensor(model, "%s.embedding", side);
  stack->spec = *spec;
  if (embedding) stack->embedding = load_matrix(loader, &embedding, 1, false, 0);
  stack->embedding_bias = load_floats(loader, model_tensor(model, "%s.embedding_bias", side));
  stack->positions = load_positions(loader, side);
  stack->relative_bias = load_relative_bias(loader, model_tensor(model, "%s.relative_bias", side),
                                            spec == &model->spec.encoder);
  stack->rotary_frequencies = model_tensor(model, "%s.rotary_frequencies", side);
  stack->embedding_norm = load_norm(loader, side, "embedding_norm");
  stack->final_norm = load_norm(loader, side, "final_norm");
  stack->layers = arena_host(loader->arena, (size_t)spec->layers, sizeof *stack->layers);
  for (int i = 0; loader->arena->ok && i < spec->layers; i++) {
    stack->layers[i].self = load_sublayer(loader, side, i, "self", NAMES("q", "k", "v"), "out");
    stack->layers[i].cross = load_sublayer(loader, side, i, "cross", NAMES("q"), "out");
    stack->layers[i].ff = load_feed_forward(loader, side, i, spec->layer[i].experts);
  }
}

static Product load_memory(Loader *loader, const char *side, int layers) {
  int count = 2 * layers;
  const Tensor **tensors = arena_host(loader->arena, 2 * (size_t)count, sizeof(const Tensor *));
  if (!tensors) return (Product){0};
  for (int i = 0; i < count; i++) {
    tensors[i] = model_tensor(loader->model, "%s.%d.cross.%c.weight", side, i / 2, "kv"[i % 2]);
    tensors[count + i] =
        model_tensor(loader->model, "%s.%d.cross.%c.bias", side, i / 2, "kv"[i % 2]);
  }
  return stack_products(loader, tensors, tensors + count, count, false, 0);
}

void load_decoder(Loader *loader, Network *network, const char *side) {
  const Model *model = loader->model;
  const StackSpec *spec = &network->spec.decoder;
  network->decoder.embedding = network->encoder.embedding;
  load_stack(loader, &network->decoder, spec, side);
  if (stack_exists(&model->spec.encoder)) network->memory = load_memory(loader, side, spec->layers);
  const Tensor *output = model_tensor(model, "%s.output.weight", side);
  network->output.weight =
      output ? load_matrix(loader, &output, 1, false, 0) : network->decoder.embedding;
  network->output.bias = load_floats(loader, model_tensor(model, "%s.output.bias", side));
}

void network_load(Network *network, const Model *model, DType asked, Arena *arena) {
  Loader loader = {model, asked, arena};
  *network = (Network){.spec = model->spec};
  if (model_is_ctc(&model->spec)) {
    load_ctc(&loader, network);
    return;
  }
  if (stack_exists(&model->spec.encoder)) {
    load_stack(&loader, &network->encoder, &model->spec.encoder, "encoder");
    network->convolutions[0] = load_products(&loader, "encoder.convolution", NAMES("0"));
    network->convolutions[1] = load_products(&loader, "encoder.convolution", NAMES("1"));
    network->patches = load_products(&loader, "encoder", NAMES("patches"));
    network->head_dense = load_products(&loader, "head", NAMES("dense"));
    for (int i = 1; i < MAX_DENSE; i++)
      network->later_dense[i - 1] = load_products(&loader, "head", NAMES(dense_name(i)));
    network->head_norm = load_norm(&loader, "head", "norm");
    network->head_output = load_products(&loader, "head", NAMES("output"));
  }
  if (model->spec.decoder.vocabulary) load_decoder(&loader, network, "decoder");
}
