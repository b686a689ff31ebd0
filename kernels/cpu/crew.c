#include "kernels/cpu/crew.h"

#include <omp.h>
#include <sched.h>

#include "base/machine.h"

// About a tenth of a millisecond: a longer wait means that the awaited thread has lost its core.
enum { SPINS_BEFORE_YIELD = 4096 };

static void wait_until(atomic_int *counter, int target) {
  for (int spins = 0; atomic_load_explicit(counter, memory_order_acquire) < target;) {
    if (spins == SPINS_BEFORE_YIELD) {
      sched_yield();
      continue;
    }
    spins++;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
  }
}

// Ranges shrink as the stage runs out: long ones stream well, and short ones end together.
static void help_with(const Crew *crew, Stage *stage, Work *work) {
  int finished = 0, items = stage->items, shares = crew->threads > 1 ? 2 * crew->threads : 1;
  for (;;) {
    int left = items - atomic_load_explicit(&stage->taken, memory_order_relaxed);
    if (left <= 0) break;
    int count = divide_up(left, shares);
    int first = atomic_fetch_add_explicit(&stage->taken, count, memory_order_relaxed);
    if (first >= items) break;
    count = least(count, items - first);
    stage->routine(work, first, first + count);
    finished += count;
  }
  if (finished == 0) return;
  int before = atomic_fetch_add_explicit(&stage->done, finished, memory_order_acq_rel);
  if (crew->timed && before + finished == items) stage->finished = machine_seconds();
}

void crew_run(const Crew *crew, Stage *stages, int count, Extent extent) {
  atomic_int arrived = 0;
#pragma omp parallel num_threads(crew->threads) if (crew->threads > 1)
  {
    char *scratch = crew->scratch + omp_get_thread_num() * crew->scratch_bytes;
    for (Stage *stage = stages; stage < stages + count; stage++) {
      Work work = {crew->kernels, stage->op, extent, scratch, -1};
      help_with(crew, stage, &work);
      wait_until(&stage->done, stage->items);
    }
    // OpenMP's closing barrier spins for milliseconds without yielding, so meet here first.
    atomic_fetch_add(&arrived, 1);
    wait_until(&arrived, omp_get_num_threads());
  }
}
