// What this process may use of the host, within its affinity mask and its container's limits.
#pragma once

#include <stddef.h>

int machine_threads(void);
size_t machine_free_memory(void);
// The processor's own name, or "CPU".
void machine_name(char *name, size_t size);
// A monotonic clock.
double machine_seconds(void);
