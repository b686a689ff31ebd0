// A job's queue, and the calls of engine.h that drive its runner.
#include "engine/job.h"

#include <stdlib.h>
#include <string.h>

#include "base/machine.h"

const char NOT_FINITE_MESSAGE[] =
    "the model gave a value that is not finite; if it ran in fp16, try --dtype bf16 or fp32";
const char NO_MEMORY_MESSAGE[] = "out of host memory";

static bool check_search(const JobSettings *settings, const ModelSpec *spec, Error *error) {
  if (settings->stop_count && settings->token_texts.count == 0)
    return FAIL_USAGE(error, "--stop needs a tokenizer");
  for (int i = 0; i < settings->stop_count; i++)
    if (settings->stops[i][0] == '\0') return FAIL_USAGE(error, "--stop cannot be empty");
  return search_settings_check(&settings->search, spec->decoder.vocabulary, error);
}

static bool check_settings(const JobSettings *settings, const ModelSpec *spec, Error *error) {
  if (settings->batch < 0) return FAIL_USAGE(error, "--batch must be at least 1");
  if (settings->kind == JOB_EMBED)
    return spec->encoder.vocabulary || FAIL_USAGE(error, "this model has no encoder to embed with");
  if (settings->kind == JOB_CLASSIFY)
    return spec->head >= HEAD_SEQUENCE || FAIL_USAGE(error, "this model has no classifier head");
  if (!spec->decoder.vocabulary)
    return FAIL_USAGE(error, "this model has no decoder; try embed or classify");
  return settings->kind == JOB_SCORE || check_search(settings, spec, error);
}

Job *job_create(Engine *engine, const JobSettings *settings, Error *error) {
  if (!check_settings(settings, &engine->model->spec, error)) return NULL;
  Job *job = calloc(1, sizeof *job);
  if (!job) {
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  job->engine = engine;
  job->backend = engine->backend;
  job->settings = *settings;
  job->runner = settings->kind == JOB_GENERATE ? &GENERATE_RUNNER : &PASS_RUNNER;
  // Scoring has no search, but its decoder still needs a token to start with.
  if (settings->kind == JOB_SCORE) job->settings.search = engine->model->search;
  return job;
}

bool job_rejoin(Job *job, Error *error) {
  return !job->backend->calls->rejoin || job->backend->calls->rejoin(job->backend, error);
}

bool job_sync(Job *job, Error *error) {
  uint64_t mark;
  return job_rejoin(job, error) && job->backend->calls->mark(job->backend, &mark, error) &&
         job->backend->calls->wait(job->backend, mark, error);
}

void job_destroy(Job *job) {
  if (!job) return;
  Error ignored;
  job_sync(job, &ignored);  // queued steps still use the job's memory and timers
  arena_release(&job->arena);
  free(job);
}

static void deliver(Job *job, Request *request, const char *failure) {
  if (failure) {
    request_clear(request);
    const char *copy = strdup(failure);
    request->failure = copy ? copy : NO_MEMORY_MESSAGE;
  }
  job->settings.done(job->settings.context, request);
}

void job_submit(Job *job, Request *request) {
  Error error;
  if (!request_check(job, request, &error)) {
    deliver(job, request, error.message);
    return;
  }
  request->next = NULL;
  *(job->first ? &job->last->next : &job->first) = request;
  job->last = request;
  job->status.waiting++;
  job->queue_changed = true;
}

Request *job_take(Job *job) {
  Request *request = job->first;
  job->first = request->next;
  job->status.waiting--;
  job->status.running++;
  return request;
}

void job_requeue(Job *job, Request *request) {
  if (!job->first) job->last = request;
  request->next = job->first;
  job->first = request;
  job->status.waiting++;
  job->status.running--;
  job->queue_changed = true;
}

void job_return(Job *job, Request *request, const char *failure) {
  job->status.running--;
  deliver(job, request, failure);
}

void job_reject(Job *job, Request *request, const char *failure) {
  Request *before = NULL;
  for (Request *other = job->first; other != request; other = other->next) before = other;
  *(before ? &before->next : &job->first) = request->next;
  if (job->last == request) job->last = before;
  job->status.waiting--;
  deliver(job, request, failure);
}

bool job_run(Job *job, Plan *plan, Extent extent, RunKind kind, Error *error) {
  Backend *backend = job->backend;
  double *seconds = kind == RUN_STEP ? &job->status.step_seconds : &job->status.encode_seconds;
  bool by_clock = job->timed && backend->run_ahead == 0;
  double start = by_clock ? machine_seconds() : 0;
  backend->timer = job->timed ? seconds : NULL;
  bool ok = (kind == RUN_PASS_ASIDE ? backend->calls->run_aside : backend->calls->run)(
      backend, plan, extent, error);
  backend->timer = NULL;
  if (by_clock) *seconds += machine_seconds() - start;
  return ok;
}

bool job_step(Job *job, Error *error) {
  if (job->queue_changed && job->first) job->must_grow = capacity_outgrown(job);
  job->queue_changed = false;
  if (job->must_grow && job->status.running == 0) {
    if (!capacity_rebuild(job, error)) return false;
    job->must_grow = false;
  }
  bool admit = !job->must_grow && !(job->settings.fixed_batches && job->status.running);
  return !job->state || job->runner->step(job, admit, error);
}

bool job_finish(Job *job, Error *error) {
  while (job->status.waiting + job->status.running > 0)
    if (!job_step(job, error)) return false;
  return true;
}

JobStatus job_status(const Job *job) { return job->status; }
void job_time_device(Job *job) { job->timed = true; }
