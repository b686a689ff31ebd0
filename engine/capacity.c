// Sizes a job's runner by the requests that are waiting, within the memory there is.
#include "engine/job.h"

// Beyond these, a larger batch is no faster.
enum { GPU_STEP_ROWS = 8192, GPU_PASS_ROWS = 16384, CPU_STEP_ROWS = 96, CPU_PASS_ROWS = 512 };
enum { MOST_STEP_ROWS = 1 << 20, MOST_PAGES = 1 << 26, SHORT_INPUT = 64 };

static bool on_gpu(const Job *job) { return job->backend->run_ahead > 0; }

static int most_requests(const Job *job) {
  int beams = job->settings.kind == JOB_GENERATE ? job->settings.search.beams : 1;
  if (job->settings.batch) return min_int(job->settings.batch, MOST_STEP_ROWS / beams);
  return (on_gpu(job) ? GPU_STEP_ROWS : CPU_STEP_ROWS * job->backend->batch_factor) / beams;
}

// Rounds up to 2^n or 1.5 * 2^n, so that slightly longer requests do not cause another rebuild.
static int roomy(int count) {
  int size = 32;
  while (size < count) size += size & (size - 1) ? size / 3 : size / 2;
  return count ? size : 0;
}

static Need roomy_need(Need need) {
  return (Need){roomy(need.source), roomy(need.prompt), roomy(need.max_length), roomy(need.pages)};
}

static int bulk(Need need) { return need.source + need.prompt + need.max_length; }

static Need largest_need(Need a, Need b) {
  return (Need){max_int(a.source, b.source), max_int(a.prompt, b.prompt),
                max_int(a.max_length, b.max_length), max_int(a.pages, b.pages)};
}

// The share of `total` that `requests` of the waiting ones have on average. Sizing by the mean
// gives the same memory however long the file is; long requests just run fewer at a time.
static int share(const Job *job, int64_t total, int requests, int most) {
  int64_t part = (total * requests + job->status.waiting - 1) / job->status.waiting;
  return (int)(part < most ? part : most);
}

static Capacity demand(const Job *job) {
  Capacity c = {.requests = min_int(job->status.waiting + job->status.running, most_requests(job))};
  int64_t source = 0, prompt = 0, pages = 0;
  for (const Request *request = job->first; request; request = request->next) {
    Need need = request_need(job, request);
    c.largest = largest_need(c.largest, need);
    source += need.source;
    prompt += need.prompt;
    pages += request_likely_pages(job, request);
  }
  int pass_rows = on_gpu(job) ? GPU_PASS_ROWS : CPU_PASS_ROWS;
  c.source_rows = share(job, source, c.requests, pass_rows);
  c.prompt_rows = share(job, prompt, c.requests, pass_rows);
  c.pages = share(job, pages, c.requests, MOST_PAGES);
  return c;
}

static bool far_above(int count, int had) { return count > had + had / 2; }

// Whether memory cut the batch down to make room for far longer requests than those now waiting.
static bool held_back(const Job *job, Capacity demanded) {
  return job->capacity.requests < min_int(demanded.requests, job->wanted.requests) &&
         bulk(job->wanted.largest) > 2 * bulk(roomy_need(demanded.largest));
}

bool capacity_outgrown(const Job *job) {
  Capacity c = demand(job), had = job->wanted;
  return !job->state || held_back(job, c) || c.largest.source > had.largest.source ||
         c.largest.prompt > had.largest.prompt || c.largest.max_length > had.largest.max_length ||
         c.largest.pages > had.largest.pages || far_above(c.requests, had.requests) ||
         far_above(c.source_rows, had.source_rows) || far_above(c.prompt_rows, had.prompt_rows) ||
         far_above(c.pages, had.pages) || (c.requests > had.requests && job->settings.batch);
}

// Any one request must always fit.
static Capacity with_floor(Capacity c) {
  return (Capacity){c.largest, max_int(c.requests, 1), max_int(c.source_rows, c.largest.source),
                    max_int(c.prompt_rows, c.largest.prompt), max_int(c.pages, c.largest.pages)};
}

static Capacity grown(const Job *job) {
  Capacity c = demand(job), had = held_back(job, c) ? (Capacity){0} : job->wanted;
  Need largest = roomy_need(c.largest);
  return with_floor(
      (Capacity){largest_need(largest, had.largest), max_int(c.requests, had.requests),
                 max_int(c.source_rows, had.source_rows), max_int(c.prompt_rows, had.prompt_rows),
                 max_int(c.pages, had.pages)});
}

// Takes off about a third. False if there is nothing left to take.
static bool shrink(Capacity *c) {
  Capacity less = with_floor((Capacity){c->largest, c->requests * 2 / 3, c->source_rows / 3 * 2,
                                        c->prompt_rows / 3 * 2, c->pages / 3 * 2});
  bool smaller = less.requests < c->requests || less.source_rows < c->source_rows ||
                 less.prompt_rows < c->prompt_rows || less.pages < c->pages;
  *c = less;
  return smaller;
}

static bool build(Job *job, Error *error) {
  job->capacity = job->wanted = grown(job);
  do {
    job->arena = arena_begin(job->backend, error);
    job->state = job->runner->create(job);
    if (job->arena.ok) return true;
    arena_release(&job->arena);
    job->state = NULL;
  } while (error->fault == FAULT_MEMORY && shrink(&job->capacity));
  return false;
}

// One request that is too large for memory fails alone. If even a short one is, the job fails.
static bool reject_largest(Job *job, Error *error) {
  Request *largest = job->first;
  for (Request *request = job->first; request; request = request->next)
    if (bulk(request_need(job, request)) > bulk(request_need(job, largest))) largest = request;
  bool short_input = largest->input.count + largest->target.count <= SHORT_INPUT;
  error_prepend(error, "an input of %d tokens", largest->input.count);
  if (short_input && largest->max_tokens == 0) return false;
  job_reject(job, largest, error->message);
  return true;
}

bool capacity_rebuild(Job *job, Error *error) {
  if (!job_sync(job, error)) return false;
  arena_release(&job->arena);
  job->state = NULL;
  while (job->first && !build(job, error)) {
    if (error->fault != FAULT_MEMORY || !job->first) return false;
    // Earlier, longer requests may be all that made it too large.
    bool inherited = job->wanted.requests && job->status.batch;
    job->wanted = (Capacity){0};
    job->status.batch = 0;
    if (!inherited && !reject_largest(job, error)) return false;
  }
  job->status.batch = job->state ? job->capacity.requests : 0;
  job->status.batch_lowered |= job->settings.batch && job->capacity.requests < job->wanted.requests;
  return true;
}
