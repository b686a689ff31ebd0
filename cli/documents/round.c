#include "cli/documents/round.h"

#include "base/machine.h"
#include "cli/report.h"

#include <stdlib.h>
#include <sys/param.h>

enum { MOST_THREADS = 16 };

typedef struct {
  xfrun_engine *engine;
  xfrun_task **tasks;
  size_t count;
  pthread_t thread;
  bool shows_progress, ok;
  Error error;
} Share;

int round_threads(void) { return MIN(machine_threads(), MOST_THREADS); }

static void *run_share(void *context) {
  Share *share = context;
  xfrun_submit(share->engine, share->tasks, share->count);
  share->ok = true;
  for (size_t done = 0, count; share->ok && done < share->count;) {
    const xfrun_event *events;
    share->ok = xfrun_step(share->engine, &events, &count, &share->error);
    done += share->ok ? count : 0;
    if (share->shows_progress)
      report_status((double)done / (double)share->count, "%zu of %zu texts", done, share->count);
  }
  return NULL;
}

static bool run_tasks(xfrun_task **tasks, size_t count, const Setup *setup, Error *error) {
  Share shares[MAX_REPLICAS] = {0};
  size_t replicas = (size_t)setup->replica_count, started = 1;
  for (size_t i = 0; i < replicas; i++)
    shares[i] =
        (Share){setup->engines[i], tasks + count * i / replicas,
                count * (i + 1) / replicas - count * i / replicas, .shows_progress = i == 0};
  while (started < replicas &&
         pthread_create(&shares[started].thread, NULL, run_share, &shares[started]) == 0)
    started++;
  run_share(shares);
  for (size_t i = started; i < replicas; i++) run_share(&shares[i]);
  for (size_t i = 1; i < started; i++) pthread_join(shares[i].thread, NULL);
  report_status_clear();
  for (size_t i = 0; i < replicas; i++)
    if (!shares[i].ok) return *error = shares[i].error, false;
  return true;
}

// False if there is no memory even for that.
static bool keep_failure(Item *item, const Error *error) {
  if ((item->failure = malloc(sizeof *error))) *item->failure = *error;
  return item->failure;
}

bool round_run(Item *items, int count, const xfrun_job *job, const Setup *setup, Error *error) {
  xfrun_task **tasks = calloc((size_t)count + 1, sizeof(xfrun_task *));
  bool ok = tasks;
#pragma omp parallel for schedule(dynamic, 16) num_threads(round_threads()) reduction(&& : ok)
  for (Item *item = items; item < items + count; item++) {
    Error own;
    item->task = xfrun_document_task(item->document, item->index, job, &own);
    ok = (item->task || keep_failure(item, &own)) && ok;
  }
  size_t made = 0;
  for (int i = 0; ok && i < count; i++)
    if (items[i].task) tasks[made++] = items[i].task;
  ok = ok ? run_tasks(tasks, made, setup, error) : FAIL_MEMORY(error);
  free(tasks);
  if (!ok) return false;
#pragma omp parallel for schedule(dynamic, 16) num_threads(round_threads()) reduction(&& : ok)
  for (Item *item = items; item < items + count; item++) {
    Error own;
    ok = (!item->task || xfrun_document_take(item->document, item->index, item->task, &own) ||
          keep_failure(item, &own)) &&
         ok;
  }
  return ok || FAIL_MEMORY(error);
}
