// What the engine's own files share about engines and jobs. A job is a queue of requests and a
// runner; the runner has the programs and memory, sized by what has been asked for so far.
#pragma once

#include "engine/engine.h"
#include "engine/network.h"

struct Engine {
  const Model *model;
  Backend *backend;
  Arena arena;
  Network network;
  DType quantization;
  size_t weight_bytes;
};

// What one request takes. For a runner's capacity: the most that any one request may take.
typedef struct {
  int source;      // encoder tokens
  int prompt;      // decoder tokens that go through a packed pass
  int max_length;  // of the decoder's sequence
  int pages;       // of the cache, if it runs to max_length
} Need;

typedef struct {
  Need largest;
  int requests;
  int source_rows, prompt_rows;  // of one packed pass
  int pages;
} Capacity;

typedef struct {
  // Allocates from job->arena, for job->capacity. The arena says whether it worked.
  void *(*create)(Job *);
  // Starts waiting requests if `admit`, moves the running ones on, and returns those that end.
  bool (*step)(Job *, bool admit, Error *);
} Runner;

extern const Runner GENERATE_RUNNER, PASS_RUNNER;

struct Job {
  Engine *engine;
  Backend *backend;
  JobSettings settings;
  JobStatus status;
  bool timed;
  Request *first, *last;  // waiting

  const Runner *runner;
  void *state;  // the runner's; NULL until it is first needed
  Arena arena;
  Capacity capacity;
  Capacity wanted;  // what was last asked for, which memory may have cut down to `capacity`
  bool queue_changed, must_grow;
  int page_pressure;  // how many times running out has doubled the estimate of pages
};

static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int max_int(int a, int b) { return a > b ? a : b; }

// request.c
bool request_check(const Job *, const Request *, Error *);
Need request_need(const Job *, const Request *);
// The decoder's prompt is `head`, then `tail`. Only for a request that has passed the check.
void request_prompt(const Job *, const Request *, IdList *head, IdList *tail);
int request_min_length(const Job *, const Request *);
// The pages that it will probably need, which it gets when it starts.
int request_likely_pages(const Job *, const Request *);
int pages_for(const Job *, Need, int steps);

// capacity.c
// Whether the waiting requests need a larger runner, or would run much faster with one.
bool capacity_outgrown(const Job *);
// Replaces the runner, which must be idle, with the largest wanted one that memory allows.
bool capacity_rebuild(Job *, Error *);

// job.c
Request *job_take(Job *);  // the first waiting request, which now counts as running
void job_requeue(Job *, Request *);
void job_return(Job *, Request *, const char *failure);
// Fails a waiting request.
void job_reject(Job *, Request *, const char *failure);
typedef enum { RUN_STEP, RUN_PASS, RUN_PASS_ASIDE } RunKind;
bool job_run(Job *, Plan *, Extent, RunKind, Error *);
// Puts later work after the passes that ran aside.
bool job_rejoin(Job *, Error *);
// Waits for everything queued on the device.
bool job_sync(Job *, Error *);

// Failures of one request. The second is the only one that a request does not own a copy of.
extern const char NOT_FINITE_MESSAGE[], NO_MEMORY_MESSAGE[];
