#include "engine/pages.h"

#include <assert.h>
#include <search.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

static void give(FreeList *list, int32_t number) { list->numbers[list->count++] = number; }

static int32_t take(FreeList *list) {
  assert(list->count > 0);
  return list->numbers[--list->count];
}

static bool reserve(FreeList *list, int count) {
  int32_t *numbers = realloc(list->numbers, ((size_t)count + 1) * sizeof *numbers);
  if (numbers) list->numbers = numbers;
  return numbers != NULL;
}

bool pages_reserve(Pages *pages, CacheSize size, Error *error) {
  Page *all = realloc(pages->all, ((size_t)size.pages + 1) * sizeof *all);
  if (all) pages->all = all;
  return (all && reserve(&pages->free, size.pages) && reserve(&pages->free_frames, size.frames)) ||
         FAIL_MEMORY(error);
}

// The new numbers go under the old ones, so that memory which has been touched is used first.
static void extend(FreeList *list, int first, int end) {
  memmove(list->numbers + (end - first), list->numbers, (size_t)list->count * sizeof(int32_t));
  for (int i = 0; i < end - first; i++) list->numbers[i] = end - 1 - i;
  list->count += end - first;
}

void pages_extend(Pages *pages, CacheSize size) {
  if (!pages->size.pages) {
    TAILQ_INIT(&pages->idle);
    TAILQ_INIT(&pages->idle_frames);
  }
  for (int page = pages->size.pages; page < size.pages; page++)
    pages->all[page] = (Page){.frame = NO_PAGE};
  extend(&pages->free, pages->size.pages, size.pages);
  extend(&pages->free_frames, pages->size.frames, size.frames);
  pages->size = size;
}

void pages_release(Pages *pages) {
  tdestroy(pages->index, free);
  free(pages->all);
  free(pages->free.numbers);
  free(pages->free_frames.numbers);
  *pages = (Pages){0};
}

static int compare_keys(const void *a, const void *b) {
  return memcmp(a, b, offsetof(Prefix, page));
}

// Of a page that nothing views.
static void drop_frame(Pages *pages, Page *page) {
  if (page->frame == NO_PAGE) return;
  if (page->prefix) TAILQ_REMOVE(&pages->idle_frames, page->prefix, idle_frame);
  give(&pages->free_frames, page->frame);
  page->frame = NO_PAGE;
}

static void free_page(Pages *pages, int32_t number) {
  Page *page = &pages->all[number];
  drop_frame(pages, page);
  if (page->prefix) tdelete(page->prefix, &pages->index, compare_keys);
  free(page->prefix);
  page->prefix = NULL;
  give(&pages->free, number);
}

static void wake(Pages *pages, Prefix *prefix) {
  TAILQ_REMOVE(&pages->idle, prefix, idle);
  pages->idle_count--;
}

static void evict(Pages *pages) {
  Prefix *oldest = TAILQ_FIRST(&pages->idle);
  wake(pages, oldest);
  free_page(pages, oldest->page);
}

void pages_forget_idle(Pages *pages) {
  while (pages->idle_count) evict(pages);
}

int32_t pages_take(Pages *pages) {
  if (!pages->free.count) evict(pages);
  int32_t page = take(&pages->free);
  pages->all[page].holders = 1;
  return page;
}

void pages_hold(Pages *pages, int32_t page) {
  if (pages->all[page].holders++ == 0) wake(pages, pages->all[page].prefix);
}

void pages_let_go(Pages *pages, int32_t page) {
  if (--pages->all[page].holders > 0) return;
  Prefix *prefix = pages->all[page].prefix;
  if (!prefix || !prefix->filled) {
    free_page(pages, page);
    return;
  }
  TAILQ_INSERT_TAIL(&pages->idle, prefix, idle);
  pages->idle_count++;
}

static Prefix key_of(int32_t before, const int32_t *ids) {
  Prefix key = {.before = before};
  memcpy(key.ids, ids, sizeof key.ids);
  return key;
}

int32_t pages_find(const Pages *pages, int32_t before, const int32_t *ids) {
  Prefix key = key_of(before, ids), *const *found = tfind(&key, &pages->index, compare_keys);
  return found ? (*found)->page : NO_PAGE;
}

bool pages_publish(Pages *pages, int32_t page, int32_t before, const int32_t *ids, bool filled) {
  Prefix *prefix = malloc(sizeof *prefix);
  if (!prefix) return false;
  *prefix = key_of(before, ids);
  prefix->page = page;
  prefix->filled = filled;
  Prefix *const *found = tsearch(prefix, &pages->index, compare_keys);
  if (!found || *found != prefix) {
    free(prefix);
    return false;
  }
  pages->all[page].prefix = prefix;
  return true;
}

bool pages_view(Pages *pages, int32_t number) {
  Page *page = &pages->all[number];
  if (page->viewers++ > 0) return false;
  if (page->frame != NO_PAGE) {
    TAILQ_REMOVE(&pages->idle_frames, page->prefix, idle_frame);
    return false;
  }
  const Prefix *oldest = TAILQ_FIRST(&pages->idle_frames);
  if (!pages->free_frames.count && oldest) drop_frame(pages, &pages->all[oldest->page]);
  page->frame = take(&pages->free_frames);
  return true;
}

void pages_stop_viewing(Pages *pages, int32_t number) {
  Page *page = &pages->all[number];
  if (--page->viewers > 0) return;
  if (page->prefix)
    TAILQ_INSERT_TAIL(&pages->idle_frames, page->prefix, idle_frame);
  else
    drop_frame(pages, page);
}
