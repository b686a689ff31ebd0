#include "kernels/cpu/crew.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/machine.h"

// About a tenth of a millisecond: a longer wait means that the awaited thread has lost its core.
enum { MOST_SPINS = 4096 };

typedef struct {
  Stage *stages;
  int count;
  Extent extent;
} Run;

// An OpenMP region for each run would be simpler. But a region cannot start or end without every
// thread, and libgomp spins for milliseconds meanwhile, perhaps on the core that the late one
// needs.
typedef struct Workers {
  _Atomic(const Run *) run;  // NULL between runs
  atomic_int present;        // workers that may be looking at it
  atomic_uint calls;         // one for each run, and one to stop
  atomic_bool stopping;
  pthread_mutex_t lock;
  pthread_cond_t called;
  pthread_t host;
} Workers;

static void spin(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

static void wait_until(atomic_int *counter, int target) {
  for (int spins = 0; *counter != target; spins += spins < MOST_SPINS) {
    if (spins < MOST_SPINS)
      spin();
    else
      sched_yield();
  }
}

// Ranges shrink as the part runs out: long ones stream well, and short ones end together. Returns
// how many items this thread did.
static int help_with_part(const Crew *crew, Stage *stage, int part, Work *work) {
  int start = (int)((int64_t)stage->items * part / crew->teams);
  int items = (int)((int64_t)stage->items * (part + 1) / crew->teams) - start;
  int finished = 0, shares = crew->threads > 1 ? 2 * crew->threads / crew->teams : 1;
  atomic_int *taken = &stage->parts[part].taken;
  for (;;) {
    int left = items - atomic_load_explicit(taken, memory_order_relaxed);
    if (left <= 0) return finished;
    int count = divide_up(left, shares);
    int first = atomic_fetch_add_explicit(taken, count, memory_order_relaxed);
    if (first >= items) return finished;
    count = least(count, items - first);
    stage->routine(work, start + first, start + first + count);
    finished += count;
  }
}

static void help_with(const Crew *crew, Stage *stage, int member, Work *work) {
  int finished = 0, own = member * crew->teams / crew->threads;
  for (int i = 0; i < crew->teams; i++)
    finished += help_with_part(crew, stage, (own + i) % crew->teams, work);
  if (finished == 0) return;
  int before = atomic_fetch_add_explicit(&stage->done, finished, memory_order_acq_rel);
  if (crew->timed && before + finished == stage->items) stage->finished = machine_seconds();
}

static void take_part(const Crew *crew, const Run *run, int member) {
  char *scratch = crew->scratch + member * crew->scratch_bytes;
  for (Stage *stage = run->stages; stage < run->stages + run->count; stage++) {
    Work work = {crew->kernels, stage->op, run->extent, crew->teams, scratch, -1, crew->common};
    help_with(crew, stage, member, &work);
    wait_until(&stage->done, stage->items);
  }
}

static void call_workers(Workers *workers) {
  pthread_mutex_lock(&workers->lock);
  workers->calls++;
  pthread_mutex_unlock(&workers->lock);
  pthread_cond_broadcast(&workers->called);
}

// The next decode step comes within the spinning, so a worker sleeps only when the job pauses.
static unsigned wait_for_call(Workers *workers, unsigned seen) {
  for (int spins = 0; spins < MOST_SPINS && workers->calls == seen; spins++) spin();
  if (workers->calls == seen) {
    pthread_mutex_lock(&workers->lock);
    while (workers->calls == seen) pthread_cond_wait(&workers->called, &workers->lock);
    pthread_mutex_unlock(&workers->lock);
  }
  return workers->calls;
}

static void serve(const Crew *crew, int member) {
  Workers *workers = crew->workers;
  for (unsigned seen = 0; !workers->stopping;) {
    seen = wait_for_call(workers, seen);
    workers->present++;
    const Run *run = workers->run;
    if (run) take_part(crew, run, member);
    workers->present--;
  }
}

// The workers are an OpenMP team, so that OMP_PROC_BIND and OMP_PLACES place them. Its first thread
// only sleeps, and leaves its place to the caller of crew_run.
static void *host_workers(void *context) {
  const Crew *crew = context;
#pragma omp parallel num_threads(crew->threads)
  if (omp_get_thread_num() > 0) serve(crew, omp_get_thread_num());
  return NULL;
}

bool crew_start(Crew *crew, Error *error) {
  if (crew->threads == 1) return true;
  crew->workers = malloc(sizeof *crew->workers);
  if (!crew->workers) return FAIL_MEMORY(error);
  *crew->workers = (Workers){.lock = PTHREAD_MUTEX_INITIALIZER, .called = PTHREAD_COND_INITIALIZER};
  int failure = pthread_create(&crew->workers->host, NULL, host_workers, crew);
  if (!failure) return true;
  free(crew->workers);
  return FAIL(error, "cannot start a thread: %s", strerror(failure));
}

void crew_stop(Crew *crew) {
  if (!crew->workers) return;
  crew->workers->stopping = true;
  call_workers(crew->workers);
  pthread_join(crew->workers->host, NULL);
  free(crew->workers);
}

void crew_run(const Crew *crew, Stage *stages, int count, Extent extent) {
  Workers *workers = crew->workers;
  Run run = {stages, count, extent};
  for (Stage *stage = stages; stage < stages + count; stage++) {
    for (int i = 0; i < crew->teams; i++) atomic_init(&stage->parts[i].taken, 0);
    atomic_init(&stage->done, 0);
  }
  if (workers) {
    workers->run = &run;
    call_workers(workers);
  }
  take_part(crew, &run, 0);
  if (!workers) return;
  workers->run = NULL;
  wait_until(&workers->present, 0);
}
