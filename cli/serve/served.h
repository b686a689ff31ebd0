// A model as the server holds it: a job for each thing that it can do, and a worker on each device.
#pragma once

#include "cli/serve/worker.h"
#include "cli/setup.h"

#include <stdatomic.h>

typedef enum {
  USE_CHAT,
  USE_GENERATE,
  USE_TRANSLATE,
  USE_EMBED,
  USE_RERANK,
  USE_TRANSCRIBE,
  USE_SCORE,  // from here on they only serve `echo`
  USE_TOKENIZE,
  USE_DETOKENIZE,
  USE_COUNT
} Use;

extern const char *const USE_NAMES[USE_COUNT];

typedef struct {
  char *name;
  Options options;
  Setup setup;
  xfrun_job *jobs[USE_COUNT];
  Error refusals[USE_COUNT];  // why there is no such job
  bool has_head;              // of a classifier, a tagger or a reranker
  Worker workers[MAX_REPLICAS];
  atomic_long admitted;  // tasks
  atomic_long input_tokens, output_tokens;
} Served;

// `given` is MODEL or NAME=MODEL. The Served starts zeroed and must not move afterwards.
bool served_name(Served *, const Options *, const char *given, Error *);
bool served_open(Served *, Error *);
void served_close(Served *);

double served_fact(const Served *, Use, const char *name);
// Whether it was made for this. A translator's encoder can embed, but only if asked by name.
bool served_is_for(const Served *, Use);
Worker *served_idlest_worker(Served *);
