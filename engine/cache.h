// The keys and values of every running request, whatever its lane: cells, handed out in pages.
#pragma once

#include "engine/arena.h"

typedef struct {
  Arena arena;
  Rows cells;
  int pages, free_count;
  int32_t *free_pages;  // the last is taken first
} Cache;

// `width` is that of a cell. Check cache.arena.ok afterwards.
Cache cache_create(Backend *, int pages, int64_t width, Error *);
void cache_release(Cache *);
// Gives a new, larger cache the cells of an old one, under the same numbers.
bool cache_move(const Cache *from, Cache *to, Error *);

static inline bool cache_is_empty(const Cache *cache) { return cache->free_count == cache->pages; }
static inline int32_t cache_take(Cache *cache) { return cache->free_pages[--cache->free_count]; }
static inline void cache_give(Cache *cache, int32_t page) {
  cache->free_pages[cache->free_count++] = page;
}
