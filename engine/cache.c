#include "engine/cache.h"

static int64_t layer_width(const StackSpec *decoder) {
  return 2 * (int64_t)decoder->kv_heads * decoder->head_size;
}

static CacheLayer add_part(Cache *cache, int64_t width, DType type, bool has_frames) {
  Rows rows = {NULL, (width + 63) / 64 * 64, type};
  cache->parts[cache->part_count] = (CachePart){
      .page_bytes = PAGE_CELLS * (size_t)rows.stride * dtype_size(type), .has_frames = has_frames};
  return (CacheLayer){rows, .part = cache->part_count++};
}

static void lay_out(Cache *cache, CacheLayer *layers, const StackSpec *decoder, bool has_source,
                    DType type) {
  int64_t width = layer_width(decoder);
  for (int i = 0; i < decoder->layers; i++) {
    if (has_source) {
      layers[i] = i ? layers[0] : add_part(cache, width * decoder->layers, type, false);
      layers[i].column = i * width;
      continue;
    }
    int window = layers == cache->layers ? decoder->layer[i].window : 0;
    layers[i] = add_part(cache, width, type, window > 0);
    if (window > cache->window) cache->window = window < MAX_SEQUENCE ? window : MAX_SEQUENCE;
  }
}

Cache cache_describe(Arena *arena, const ModelSpec *spec, const ModelSpec *draft, DType type) {
  size_t layers = (size_t)spec->decoder.layers + (size_t)(draft ? draft->decoder.layers : 0);
  Cache cache = {.backend = arena->backend,
                 .layers = arena_host(arena, layers, sizeof(CacheLayer)),
                 .parts = arena_host(arena, layers + 1, sizeof(CachePart))};
  if (!arena->ok) return (Cache){0};
  bool has_source = stack_exists(&spec->encoder);
  lay_out(&cache, cache.layers, &spec->decoder, has_source, type);
  if (draft) {
    cache.draft_layers = cache.layers + spec->decoder.layers;
    lay_out(&cache, cache.draft_layers, &draft->decoder, has_source, type);
  }
  cache.layer_count = (int)layers;
  if (cache.window) cache.parts[cache.part_count++] = (CachePart){.page_bytes = sizeof(int32_t)};
  return cache;
}

static void find_layers(Cache *cache) {
  cache->page_map = cache->window ? cache->parts[cache->part_count - 1].data : NULL;
  for (CacheLayer *layer = cache->layers; layer < cache->layers + cache->layer_count; layer++) {
    const CachePart *part = &cache->parts[layer->part];
    size_t offset = (size_t)layer->column * dtype_size(layer->keys.type);
    layer->keys.data = part->data ? (char *)part->data + offset : NULL;
    layer->page_map = part->has_frames ? cache->page_map : NULL;
  }
}

static int room_in(const CachePart *part, CacheSize size) {
  return part->has_frames ? size.frames : size.pages;
}

bool cache_check_size(const Cache *cache, CacheSize size, Error *error) {
  Backend *backend = cache->backend;
  size_t added = 0, beside = 0;
  for (const CachePart *part = cache->parts; part < cache->parts + cache->part_count; part++) {
    if (room_in(part, size) <= part->room) continue;
    added += (size_t)(room_in(part, size) - part->room) * part->page_bytes;
    if (part->room * part->page_bytes > beside) beside = part->room * part->page_bytes;
  }
  bool fits = !backend->limit || added + beside <= backend->limit - backend->used;
  return fits || backend_charge(backend, added + beside, error);  // which words the failure
}

static bool resize_part(Backend *backend, CachePart *part, int room, Error *error) {
  const BackendCalls *calls = backend->calls;
  Arena arena = arena_begin(backend, error);
  void *data = room ? arena_device(&arena, (size_t)room, part->page_bytes) : NULL;
  size_t kept = (size_t)(room < part->room ? room : part->room) * part->page_bytes;
  uint64_t mark;
  if (!arena.ok ||
      (kept && !(calls->copy(backend, data, kept, part->data, kept, 1, error) &&
                 calls->mark(backend, &mark, error) && calls->wait(backend, mark, error)))) {
    arena_release(&arena);
    return false;
  }
  arena_release(&part->arena);
  *part = (CachePart){arena, data, part->page_bytes, part->has_frames, room};
  return true;
}

bool cache_resize(Cache *cache, CacheSize size, Error *error) {
  bool ok = cache_check_size(cache, size, error);
  for (CachePart *part = cache->parts; ok && part < cache->parts + cache->part_count; part++)
    if (part->room != room_in(part, size))
      ok = resize_part(cache->backend, part, room_in(part, size), error);
  find_layers(cache);
  return ok;
}

void cache_clear(Cache *cache) {
  Error ignored;
  if (cache->parts) cache_resize(cache, (CacheSize){0}, &ignored);
  pages_release(&cache->pages);
}

size_t cache_page_bytes(const Cache *cache) {
  size_t bytes = 0;
  for (int i = 0; i < cache->part_count; i++) bytes += cache->parts[i].page_bytes;
  return bytes;
}
