// Who has which page of the cache; cache.h has the memory itself.
//
// A page that holds a whole piece of a prompt is published under its ids and the page before it,
// so that requests with the same beginning find it and hold it too. When the last holder lets go
// it becomes idle: still to be found, until its room is needed. Holders let go of their last page
// first, so a page never outlives the one before it.
//
// Layers with a window have less memory than there are pages. A page has a frame of it while some
// request's window views the page, and after that, if it is published, until the frame is needed.
#pragma once

#include <sys/queue.h>

#include "base/error.h"
#include "kernels/search.h"

enum { NO_PAGE = -1 };

typedef struct {
  int pages, frames;
} CacheSize;

typedef struct Prefix {
  int32_t before, ids[PAGE_CELLS];  // the key
  int32_t page;
  bool filled;  // the pass that computes it has been queued
  TAILQ_ENTRY(Prefix) idle, idle_frame;
} Prefix;

typedef struct {
  int holders, viewers;
  int32_t frame;   // or NO_PAGE
  Prefix *prefix;  // NULL unless it is published
} Page;

typedef struct {
  int32_t *numbers;  // the last is taken first
  int count;
} FreeList;

// Starts zeroed, and must not move once it has pages.
typedef struct {
  CacheSize size;
  Page *all;
  FreeList free, free_frames;
  void *index;                             // a search tree of Prefix
  TAILQ_HEAD(, Prefix) idle, idle_frames;  // longest idle first
  int idle_count;
} Pages;

// Growing takes two calls, of which only the first can fail. It changes nothing that shows.
bool pages_reserve(Pages *, CacheSize, Error *);
void pages_extend(Pages *, CacheSize);
void pages_release(Pages *);

static inline int pages_spare(const Pages *pages) { return pages->free.count + pages->idle_count; }
int32_t pages_take(Pages *);  // one must be spare
void pages_hold(Pages *, int32_t page);
void pages_let_go(Pages *, int32_t page);

// `ids` has PAGE_CELLS of them. The first page of a prompt has a negative one before it.
int32_t pages_find(const Pages *, int32_t before, const int32_t *ids);
// For a page that is held. False if another is published under that key, or memory is short.
bool pages_publish(Pages *, int32_t page, int32_t before, const int32_t *ids, bool filled);
void pages_forget_idle(Pages *);

// For a page that is held. Returns whether it has just been given a frame, with nothing in it.
bool pages_view(Pages *, int32_t number);
void pages_stop_viewing(Pages *, int32_t number);
