#include "engine/cache.h"

#include "kernels/search.h"

Cache cache_create(Backend *backend, int pages, int64_t width, Error *error) {
  Cache cache = {.arena = arena_begin(backend, error), .pages = pages};
  cache.cells = arena_rows(&cache.arena, (int64_t)pages * PAGE_CELLS, width, backend->type);
  cache.free_pages = arena_host(&cache.arena, (size_t)pages, sizeof *cache.free_pages);
  for (int page = pages; cache.free_pages && page-- > 0;) cache_give(&cache, page);
  return cache;
}

void cache_release(Cache *cache) {
  arena_release(&cache->arena);
  *cache = (Cache){0};
}

bool cache_move(const Cache *from, Cache *to, Error *error) {
  if (cache_is_empty(from)) return true;
  to->free_count = to->pages - from->pages;
  for (int i = 0; i < from->free_count; i++) cache_give(to, from->free_pages[i]);
  Backend *backend = to->arena.backend;
  size_t bytes =
      (size_t)from->pages * PAGE_CELLS * (size_t)from->cells.stride * dtype_size(from->cells.type);
  return backend->calls->copy(backend, to->cells.data, bytes, from->cells.data, bytes, 1, error);
}
