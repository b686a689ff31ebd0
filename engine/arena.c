#include "engine/arena.h"

#include <stdlib.h>

typedef enum { ITEM_HOST, ITEM_SHARED, ITEM_DEVICE, ITEM_MATRIX, ITEM_PLAN } ItemKind;

typedef struct ArenaItem {
  struct ArenaItem *next;
  ItemKind kind;
  void *thing;
} ArenaItem;

Arena arena_begin(Backend *backend, Error *error) { return (Arena){backend, error, true, NULL}; }

static void release(Backend *backend, ItemKind kind, void *thing) {
  switch (kind) {
  case ITEM_HOST: free(thing); break;
  case ITEM_SHARED: backend->calls->release_shared(backend, thing); break;
  case ITEM_DEVICE: backend->calls->release(backend, thing); break;
  case ITEM_MATRIX: backend->calls->release_matrix(backend, thing); break;
  case ITEM_PLAN: backend->calls->release_plan(backend, thing); break;
  }
}

void arena_release(Arena *arena) {
  for (ArenaItem *item = arena->items, *next; item; item = next) {
    next = item->next;
    release(arena->backend, item->kind, item->thing);
    free(item);
  }
  arena->items = NULL;
}

// A NULL thing has already set the error.
static void *keep(Arena *arena, ItemKind kind, void *thing) {
  ArenaItem *item = thing ? malloc(sizeof *item) : NULL;
  if (!item) {
    if (thing) release(arena->backend, kind, thing);
    arena->ok = thing ? FAIL_MEMORY(arena->error) : false;
    return NULL;
  }
  *item = (ArenaItem){arena->items, kind, thing};
  arena->items = item;
  return thing;
}

// Too large a product becomes a size that no allocator will grant.
static size_t total_bytes(size_t count, size_t size) {
  if (size && count > (SIZE_MAX / 4) / size) return SIZE_MAX / 4;
  return count && size ? count * size : 1;
}

void *arena_host(Arena *arena, size_t count, size_t size) {
  if (!arena->ok) return NULL;
  void *memory = calloc(1, total_bytes(count, size));
  if (!memory) (void)FAIL_MEMORY(arena->error);
  return keep(arena, ITEM_HOST, memory);
}

void *arena_shared(Arena *arena, size_t count, size_t size) {
  if (!arena->ok) return NULL;
  Backend *backend = arena->backend;
  return keep(arena, ITEM_SHARED,
              backend->calls->allocate_shared(backend, total_bytes(count, size), arena->error));
}

void *arena_device(Arena *arena, size_t count, size_t size) {
  if (!arena->ok) return NULL;
  Backend *backend = arena->backend;
  return keep(arena, ITEM_DEVICE,
              backend->calls->allocate(backend, total_bytes(count, size), arena->error));
}

void *arena_upload(Arena *arena, const void *data, size_t count, size_t size) {
  void *memory = arena_device(arena, count, size);
  if (memory && count)
    arena->ok =
        arena->backend->calls->put(arena->backend, memory, data, count * size, arena->error);
  return memory;
}

Rows arena_rows(Arena *arena, int64_t rows, int64_t width, DType type) {
  int64_t stride = (width + 63) / 64 * 64;
  return (Rows){arena_device(arena, (size_t)rows, (size_t)stride * dtype_size(type)), stride, type};
}

Matrix *arena_matrix(Arena *arena, const MatrixSource *source) {
  if (!arena->ok) return NULL;
  return keep(arena, ITEM_MATRIX,
              arena->backend->calls->pack(arena->backend, source, arena->error));
}

Plan *arena_plan(Arena *arena, const Op *ops, int count, Extent capacity) {
  if (!arena->ok) return NULL;
  return keep(arena, ITEM_PLAN,
              arena->backend->calls->compile(arena->backend, ops, count, capacity, arena->error));
}
