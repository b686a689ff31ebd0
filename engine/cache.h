// The keys and values of every running request, whatever its lane, and of prompts that may come
// again. A cell is one position's, and has the same number in every layer; pages.h hands them out.
#pragma once

#include "engine/arena.h"
#include "engine/model/model.h"
#include "engine/pages.h"

// One layer's cells. In each row the values follow the keys.
typedef struct {
  Rows keys;
  const int32_t *page_map;  // as in Past; NULL if it has memory for every page
  int part;
  int64_t column;
} CacheLayer;

// An allocation. A decoder alone has one for each layer, which keeps a head's keys close together
// and lets the cache grow a layer at a time. With an encoder the layers lie side by side in one, as
// a single product writes a source's keys and values for all of them.
typedef struct {
  Arena arena;
  void *data;
  size_t page_bytes;
  bool has_frames;
  int room;  // in pages or frames
} CachePart;

typedef struct {
  Backend *backend;
  Pages pages;
  int window;  // the widest of the layers that have frames; 0: there are none
  int32_t *page_map;
  CacheLayer *layers, *draft_layers;
  CachePart *parts;
  int layer_count, part_count;
} Cache;

// Lays the cache out, with no pages yet. `draft` may be NULL. The arena says whether that worked.
Cache cache_describe(Arena *, const ModelSpec *, const ModelSpec *draft, DType);
// Whether the back end's limit allows that size, with one part held twice meanwhile.
bool cache_check_size(const Cache *, CacheSize, Error *);
// Gives the memory this size. Cells keep their numbers and, as far as both sizes go, their
// contents, but not their address. After a failure the old size is still there to be used.
bool cache_resize(Cache *, CacheSize, Error *);
// Frees the memory and forgets every page.
void cache_clear(Cache *);

size_t cache_page_bytes(const Cache *);  // in all layers
