// An engine: a back end with a model's weights on it.
#include <stdlib.h>

#include "engine/lane.h"
#include "engine/model/precision.h"

static DType choose_type(const Model *model, const EngineOptions *options) {
  if (options->dtype != DTYPE_NONE) return options->dtype;
  if (options->device == DEVICE_CPU) return DTYPE_F32;
  return model->spec.overflows_fp16 ? DTYPE_BF16 : DTYPE_F16;
}

// What model_matrix_type is asked for.
static DType choose_weights(const Model *model, const EngineOptions *options) {
  if (options->quantize != DTYPE_NONE) return options->quantize;
  return model->spec.dequantize ? DTYPE_F32 : options->dtype;
}

// A tenth of what is free stays so, for the driver's graphs and libraries and for other programs.
static void limit_to_free_memory(Backend *backend) {
  size_t limit = backend->used + backend->calls->free_memory(backend) / 10 * 9;
  if (backend->limit == 0 || limit < backend->limit) backend->limit = limit;
}

// The other tensors are checked on their way to the device. These never go there as they are.
static bool check_host_tensors(const Model *model, Error *error) {
  static const char *const NAMES[] = {"encoder.rotary_frequencies", "decoder.rotary_frequencies",
                                      "head.crf.start", "head.crf.end", "head.crf.transitions"};
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
    const Tensor *tensor = model_tensor(model, "%s", NAMES[i]);
    if (tensor && !tensor_check_finite(tensor, error)) return false;
  }
  return true;
}

static bool check_options(const Model *model, const EngineOptions *options, Error *error) {
  if (options->draft && !(draft_model_check(model, options->draft, error) &&
                          check_host_tensors(options->draft, error)))
    return false;
  return !options->cache_type || !stack_exists(&model->spec.encoder) ||
         FAIL_USAGE(error,
                    "`cache_dtype=fp8` is for a decoder alone, and this model has an encoder");
}

static void load_draft(Engine *engine, const Model *draft, size_t own_bytes) {
  size_t before = engine->backend->used;
  engine->draft = arena_host(&engine->arena, 1, sizeof *engine->draft);
  if (!engine->draft) return;
  network_load(engine->draft, draft, choose_weights(draft, &engine->options), &engine->arena);
  engine->draft_share = (float)(engine->backend->used - before) / (float)own_bytes;
  if (!engine->arena.ok) error_prepend(engine->arena.error, "`draft`");
}

Engine *engine_create(const Model *model, const EngineOptions *options, Error *error) {
  if (!check_host_tensors(model, error) || !check_options(model, options, error)) return NULL;
  Engine *engine = calloc(1, sizeof *engine);
  if (!engine) {
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  // A window's text decides where the next one starts, so one near-tie could change all the rest.
  bool reproducible = options->reproducible || model->spec.encoder.input == INPUT_AUDIO;
  BackendOptions device = {options->card, choose_type(model, options), options->threads,
                           options->instructions, reproducible};
  engine->model = model;
  engine->options = *options;
  engine->batch = options->batch;
  DType weights = choose_weights(model, options);
  engine->quantization = model_quantization(model, weights);
  engine->backend = options->device == DEVICE_CUDA ? cuda_backend_create(&device, error)
                                                   : cpu_backend_create(&device, error);
  if (!engine->backend) {
    free(engine);
    return NULL;
  }
  size_t before = engine->backend->used;
  engine->backend->limit = options->max_memory;
  engine->arena = arena_begin(engine->backend, error);
  network_load(&engine->network, model, weights, &engine->arena);
  if (options->draft) load_draft(engine, options->draft, engine->backend->used - before);
  engine->cache =
      cache_describe(&engine->arena, &model->spec, options->draft ? &options->draft->spec : NULL,
                     options->cache_type ? options->cache_type : engine->backend->type);
  if (!engine->arena.ok) {
    if (error->fault == FAULT_MEMORY) error_prepend(error, "loading the weights");
    engine_destroy(engine);
    return NULL;
  }
  engine->weight_bytes = engine->backend->used - before;
  limit_to_free_memory(engine->backend);
  return engine;
}

void engine_destroy(Engine *engine) {
  if (!engine) return;
  engine_reset(engine, 0);
  arena_release(&engine->arena);
  engine->backend->calls->destroy(engine->backend);
  free(engine);
}

Backend *engine_backend(Engine *engine) { return engine->backend; }
DType engine_quantization(const Engine *engine) { return engine->quantization; }
size_t engine_weight_bytes(const Engine *engine) { return engine->weight_bytes; }

double engine_weight_size(const Engine *engine) {
  const Network *network = &engine->network;
  const Stack *stack = network->decoder.embedding ? &network->decoder : &network->encoder;
  return (stack->spec.layers ? stack->layers[0].ff.out.weight : stack->embedding)->weight_size;
}
