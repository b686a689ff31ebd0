// The bookkeeping that every back end shares.
#include "kernels/backend.h"

#include <stdio.h>
#include <string.h>

bool backend_charge(Backend *backend, size_t bytes, Error *error) {
  if (backend->limit && bytes > backend->limit - backend->used) {
    error_format(error, FAULT_MEMORY,
                 "needs more than the %.1f MiB that free memory and `max_memory` allow",
                 (double)backend->limit / (1 << 20));
    return false;
  }
  backend->used += bytes;
  if (backend->used > backend->peak) backend->peak = backend->used;
  return true;
}

void profile_add(Profile *profile, const char *name, double seconds, double bytes,
                 double operations) {
  int i = 0;
  while (i < profile->count && strcmp(profile->kernels[i].name, name) != 0) i++;
  if (i == MAX_KERNEL_TIMES) {
    i--;
    name = "others";
  } else if (i == profile->count) {
    profile->kernels[profile->count++] = (KernelTime){0};
  }
  KernelTime *kernel = &profile->kernels[i];
  snprintf(kernel->name, sizeof kernel->name, "%s", name);
  kernel->launches++;
  kernel->seconds += seconds;
  kernel->bytes += bytes;
  kernel->operations += operations;
}
