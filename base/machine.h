// What this process may use of the host, within its affinity mask and its container's limits.
#pragma once

#include <stddef.h>

enum { HUGE_PAGE = 2 << 20 };

int machine_threads(void);
size_t machine_free_memory(void);
// The processor's own name, or "CPU".
void machine_name(char *name, size_t size);
// Asks for huge pages under fresh memory, which small pages make slow to fill and to stream
// through.
void machine_prefer_huge_pages(void *memory, size_t bytes);
// A monotonic clock.
double machine_seconds(void);
// Ends the process, or a forked child, without running exit handlers.
_Noreturn void machine_exit(int status);
