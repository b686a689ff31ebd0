// The engine's front door. An Engine is a model's weights on one device. A Job runs requests of
// one kind on it, batching them continuously: submit some, then step until they have come back.
// One thread at a time uses an engine and its job. What runs when depends only on the order of
// the calls, never on the clock, so the same calls give the same bits.
#pragma once

#include "engine/model/model.h"
#include "kernels/backend.h"

enum { MAX_SEQUENCE = 1 << 17 };  // tokens in any one input or output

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
} EngineOptions;

typedef struct Engine Engine;

// The model must have passed model_check, and must outlive the engine.
Engine *engine_create(const Model *, const EngineOptions *, Error *);
void engine_destroy(Engine *);

// For the device's name, type, memory figures, rates, launch mode and profile.
Backend *engine_backend(Engine *);
DType engine_quantization(const Engine *);  // DTYPE_NONE, DTYPE_I8 or DTYPE_FP8
size_t engine_weight_bytes(const Engine *);

typedef struct {
  int32_t *ids;  // without the prompt, start token or target prefix; with the end token, if any
  int count;
  float logprob;  // the model's own, before any penalty or forcing
  float score;    // what beam search ranked by; without beams, logprob
  Finish finish;
} Hypothesis;

// The caller owns a request and its lists, and leaves them alone from job_submit until `done`.
typedef struct Request {
  IdList input;  // the encoder's input, or the prompt of a model without one
  // JOB_GENERATE: a target prefix, which follows the start token or the prompt.
  // JOB_SCORE: the tokens to score. Without an encoder they follow `input`; if there are none,
  // `input` itself is scored from its second token.
  IdList target;
  // JOB_EMBED and JOB_CLASSIFY, if model_has_segments: where in `input` the second starts; 0:
  // nowhere.
  int second_segment;
  int32_t start_id, forced_first_id;  // -1: the job's
  int max_tokens;                     // 0: the job's
  uint64_t seed, stream;              // draws depend on these two and the step alone
  void *user;

  // Results, freed by request_clear.
  const char *failure;     // why this request alone failed, or NULL
  Hypothesis *hypotheses;  // JOB_GENERATE: up to n_best, best first
  int hypothesis_count;
  // JOB_SCORE: a row with each token's log-probability. JOB_EMBED: one vector, or one for each
  // input token. JOB_CLASSIFY: the logits, of the sequence or of each token.
  float *values;
  int value_rows, value_columns;
  int32_t *tags;  // JOB_CLASSIFY: for each row the best label, or the CRF's; -1 at a masked token

  struct Request *next;  // the engine's
} Request;

// A request with nothing set.
Request request_empty(void);
void request_clear(Request *);

typedef enum { JOB_GENERATE, JOB_SCORE, JOB_EMBED, JOB_CLASSIFY } JobKind;

// The text of every token, for matching stop strings on the device.
typedef struct {
  const char *bytes;
  const int32_t *starts;  // count + 1 offsets into bytes
  int count;
} TokenTexts;

typedef struct {
  JobKind kind;
  int batch;  // the most requests in flight; 0: chosen from the device and its free memory
  // Admit only when nothing is in flight, as engines without continuous batching do.
  bool fixed_batches;

  // JOB_GENERATE. With no length set, a model with an encoder may write three times the source
  // plus 16 tokens and any other 128. The position limit always applies.
  SearchSettings search;
  const char *const *stops;  // a hypothesis ends with the token that completes one of these
  int stop_count;
  TokenTexts token_texts;  // needed only with stops

  Pooling pooling;  // JOB_EMBED
  bool normalize;

  // Called from job_step, or from job_submit for a request that fails at once, in no set order.
  void (*done)(void *context, Request *);
  // Optional, and only with one beam: the ids so far, each time there are more. A request that
  // had to give up its memory reports them again from the first.
  void (*progress)(void *context, Request *, const int32_t *ids, int count);
  void *context;
} JobSettings;

typedef struct {
  int waiting, running;  // requests
  int batch;             // the most in flight that memory and settings allow at present
  bool batch_lowered;    // memory did not allow the `batch` asked for
  int64_t steps;         // decode steps run
  // Seconds of device time, counted only after job_time_device.
  double encode_seconds, step_seconds;
} JobStatus;

typedef struct Job Job;

// Lists in the settings must outlive the job. A kind that the model cannot do is FAULT_USAGE.
Job *job_create(Engine *, const JobSettings *, Error *);
// Requests still in the job are dropped without a call to `done`.
void job_destroy(Job *);

// Queues a request. Requests start in the order given, so callers sort by length. The job sizes
// its memory by what is waiting, and growing it must first drain the batch: submit many at a time.
void job_submit(Job *, Request *);

// Starts what fits, queues one more step, and hands over what has finished. False means that the
// job as a whole has failed. There is work left while `waiting + running` is not 0.
bool job_step(Job *, Error *);
// Steps until no work is left.
bool job_finish(Job *, Error *);

JobStatus job_status(const Job *);
void job_time_device(Job *);
