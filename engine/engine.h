// The engine's front door. An Engine is a model's weights on one device. It runs any mix of
// requests, batching them continuously: submit some, then step until they have come back.
// One thread at a time uses an engine. What runs when depends only on the order of the calls, never
// on the clock, so the same calls give the same bits.
#pragma once

#include "engine/request.h"
#include "kernels/backend.h"

enum { MAX_DRAFTS = 7 };

typedef enum { DEVICE_CPU, DEVICE_CUDA } DeviceKind;

typedef struct {
  DeviceKind device;
  int card;
  DType dtype;  // DTYPE_NONE: fp32 on the CPU; on a card fp16, or bf16 if the model overflows it
  // DTYPE_NONE: stored 8-bit weights stay so, unless `dtype` is given or spec.dequantize is set.
  DType quantize;
  int threads;               // 0: all that this process may use
  size_t max_memory;         // weights included; 0: what is free
  const char *instructions;  // for tests: see BackendOptions
  // The most requests generating at once, and in one pass of another kind.
  int batch;          // 0: chosen from the device and its free memory
  bool reproducible;  // a request's results depend on that request alone
  DType cache_type;   // DTYPE_FP8, or DTYPE_NONE for the type of the activations
  bool no_prefix_cache;
  // Drafts, for requests of one row: by this model, which must outlive the engine, or by n-grams.
  const Model *draft;
  bool ngram_drafts;
  int draft_tokens;  // so many at every step; 0: a few, while they pay
} EngineOptions;

typedef struct Engine Engine;

// The model must have passed model_check, and must outlive the engine.
Engine *engine_create(const Model *, const EngineOptions *, Error *);
// Requests still in the engine are dropped without an event, and are not looked at.
void engine_destroy(Engine *);
// Drops them in the same way, frees all memory but the weights', and starts afresh with this batch.
void engine_reset(Engine *, int batch);
// Empties the prefix cache of all that no running request holds.
void engine_forget_prompts(Engine *);

// For the device's name, type, memory figures, rates, launch mode and profile.
Backend *engine_backend(Engine *);
DType engine_quantization(const Engine *);  // DTYPE_NONE, DTYPE_I8 or DTYPE_FP8
size_t engine_weight_bytes(const Engine *);
// The bytes held for each weight of the layers. The CPU holds bf16 where that is exact.
double engine_weight_size(const Engine *);

typedef enum {
  EVENT_TOKENS,  // only for a request that `streams`; together they are its hypothesis
  EVENT_DONE,    // each request's last event: it has its results or its failure
} EventKind;

typedef struct {
  EventKind kind;
  Request *request;
  IdList new_ids;  // EVENT_TOKENS: the end of request->streamed
} Event;

// Queues a request; a faulty one ends at the next step. Those of one kind and width start in the
// order given, so callers with many sort them by length.
void engine_submit(Engine *, Request *);
// The request still ends with one EVENT_DONE, within three steps. Unless it had ended already, it
// is `cancelled` and has a failure. Not for a request whose EVENT_DONE has been handed out.
void engine_cancel(Engine *, Request *);

// Starts what fits, and takes every running request one step further. The events last until the
// next step. False means that the engine as a whole has failed.
bool engine_step(Engine *, const Event **events, int *count, Error *);
// Steps until no request is left, for callers that need no events.
bool engine_finish(Engine *, Error *);

typedef struct {
  int requests;           // submitted, whose EVENT_DONE has not been handed out
  int waiting, running;   // of those
  int batch;              // the most in flight that memory and settings allow at present
  bool batch_lowered;     // memory did not allow the `batch` asked for
  int pages, free_pages;  // of the cache; those kept only for their prompts count as free
  int64_t steps;          // decode steps run
  int64_t preemptions;
  int64_t drafts, accepted_drafts;
  int64_t prompt_tokens, reused_tokens;  // of decoders' prompts: computed; found in the cache
  // Seconds of device time, counted only after engine_time_device.
  double encode_seconds, step_seconds;
} EngineStatus;

EngineStatus engine_status(const Engine *);
void engine_time_device(Engine *);
