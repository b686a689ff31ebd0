// What commands do before their work: load the model, choose devices and create engines.
//
//   Setup setup;
//   bool ok = setup_begin(&setup, options, &error) && setup_load(&setup, &error) &&
//             setup_engines(&setup, &error) && ...;
//   setup_end(&setup);
#pragma once

#include "cli/options.h"
#include "engine/engine.h"

#include <pthread.h>

// Freeing a model and a card's memory takes time that only a leak checker has a use for.
#if defined(__SANITIZE_ADDRESS__)
#define TEARS_DOWN 1
#elif defined(__has_feature)
#define TEARS_DOWN __has_feature(address_sanitizer)
#else
#define TEARS_DOWN 0
#endif

enum { MAX_REPLICAS = 16 };

typedef struct {
  const Options *options;
  const char *model_name;  // --model, or the hub id that the languages stand for
  xfrun_model *held;
  const Model *model;  // the inside of `held`, for commands that show or time it
  xfrun_engine *engines[MAX_REPLICAS];
  int replica_count;
  EngineOptions devices[MAX_REPLICAS];  // final once setup_engines has run

  bool automatic, probing, has_cuda;
  pthread_t probe;
  CudaInfo cuda;
  Error cuda_error;
} Setup;

// Reads --device and starts CUDA's slow initialisation on a thread, so that it overlaps loading.
// For a command without --device it does nothing. The Setup must not move afterwards.
bool setup_begin(Setup *, const Options *, Error *);

// Loads --model, showing downloads and the loader's warnings.
bool setup_load(Setup *, Error *);

// In place of setup_load: takes a model over, even if this fails. NULL is a failure already.
bool setup_adopt(Setup *, Model *, const char *name, Error *);

// Creates an engine on each device for `model`. Under `auto` it says which device it took.
bool setup_engines(Setup *, Error *);

// The first engine's inside, for bench.
Engine *setup_bare_engine(const Setup *);

// Such as "NVIDIA H100 80GB HBM3, fp16, int8 weights", or "2 x ..." with replicas.
void setup_describe(const Setup *, char *text, size_t size);

void setup_close_engines(Setup *);
// Call it after setup_begin, even a failed one.
void setup_end(Setup *);
