#include "kernels/cpu/rates.h"

#include <math.h>
#include <string.h>

#include "base/machine.h"
#include "kernels/cpu/memory.h"

// 256 MiB in all, which outgrows the caches.
enum { PIECES = 256, PIECE_FLOATS = 1 << 18, ROUNDS = 1 << 15, TRIES = 4 };

// Reads the memory, or without any does arithmetic. Returns the best time.
static double best_seconds(const Kernels *kernels, int threads, const float *memory) {
  double best = INFINITY;
  for (int attempt = 0; attempt < TRIES; attempt++) {
    double start = machine_seconds();
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (size_t piece = 0; piece < PIECES; piece++) {
      if (memory)
        kernels->finite_max(memory + piece * PIECE_FLOATS, PIECE_FLOATS);
      else
        kernels->spin_arithmetic(ROUNDS, 0.5F);
    }
    best = fmin(best, machine_seconds() - start);
  }
  return best;
}

bool measure_host_rates(const Kernels *kernels, int threads, Rates *rates, Error *error) {
  size_t bytes = sizeof(float) * PIECES * PIECE_FLOATS;
  Slab *slab = NULL;
  float *memory = slab_take(&slab, bytes);
  if (!memory) return FAIL_MEMORY(error);
  memset(memory, 1, bytes);  // untouched pages would all be one page of zeros
  rates->bytes_per_second = (double)bytes / best_seconds(kernels, threads, memory);
  slab_return(slab, memory, bytes);
  slab_close(slab);
  double operations = 2.0 * PIECES * ROUNDS * SPIN_CHAINS * kernels->lanes;
  rates->operations_per_second = operations / best_seconds(kernels, threads, NULL);
  return true;
}
