#include "kernels/cpu/memory.h"

#include "base/machine.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HEADER = 256, SLAB_BYTES = 64 << 20 };

void *pages_allocate(size_t bytes) {
  if (bytes > SIZE_MAX - HEADER) return NULL;
  size_t *start =
      mmap(NULL, bytes + HEADER, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  // Small pages would make attention miss the TLB at every cell of the cache. Only a hint.
  if (bytes >= 2L * HUGE_PAGE) machine_prefer_huge_pages(start, bytes + HEADER);
  *start = bytes;
  return (char *)start + HEADER;
}

size_t pages_size(const void *memory) { return *(const size_t *)((const char *)memory - HEADER); }

void pages_free(void *memory) {
  if (memory) munmap((char *)memory - HEADER, pages_size(memory) + HEADER);
}

struct Slab {
  char *pages, *next, *end;
  int users;  // pieces taken, and one more while it is open
};

static size_t whole_lines(size_t bytes) { return (bytes + 63) / 64 * 64; }

static Slab *slab_open(size_t bytes) {
  Slab *slab = malloc(sizeof *slab);
  char *pages = slab ? pages_allocate(bytes + HUGE_PAGE) : NULL;
  if (!pages) {
    free(slab);
    return NULL;
  }
  char *start = pages + (HUGE_PAGE - (uintptr_t)pages % HUGE_PAGE);
  *slab = (Slab){pages, start, start + bytes, 1};
  return slab;
}

void *slab_take(Slab **open, size_t bytes) {
  bytes = whole_lines(bytes);
  if (!*open || bytes > (size_t)((*open)->end - (*open)->next)) {
    Slab *fresh = slab_open(bytes > SLAB_BYTES ? bytes : SLAB_BYTES);
    if (!fresh) return NULL;
    slab_close(*open);
    *open = fresh;
  }
  Slab *slab = *open;
  slab->users++;
  slab->next += bytes;
  return slab->next - bytes;
}

void slab_return(Slab *slab, void *memory, size_t bytes) {
  if ((char *)memory + whole_lines(bytes) == slab->next) slab->next = memory;
  slab_close(slab);
}

void slab_close(Slab *slab) {
  if (!slab || --slab->users > 0) return;
  pages_free(slab->pages);
  free(slab);
}
