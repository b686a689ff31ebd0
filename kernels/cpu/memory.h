// Host memory straight from the system: zeroed, and not resident until it is touched.
#pragma once

#include <stddef.h>

// Aligned to 256 bytes. NULL if there is none.
void *pages_allocate(size_t bytes);
size_t pages_size(const void *memory);
void pages_free(void *memory);

// Weights are cut from large slabs, so that small matrices too lie in huge pages. A decode step
// streams through all of them, and would otherwise miss the TLB every 4 KiB.
typedef struct Slab Slab;

// Takes from `*open`, which is replaced when it is NULL or full. Aligned to 64 bytes, not zeroed.
void *slab_take(Slab **open, size_t bytes);
void slab_return(Slab *, void *memory, size_t bytes);
// A slab goes back to the system once it is closed and all that was taken has been returned.
void slab_close(Slab *);
