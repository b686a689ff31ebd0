// An array that grows at its end, and is no more than a pointer and a count. Both start at zero,
// the count never falls, and the owner frees the pointer.
#pragma once

#include "base/error.h"

#include <stddef.h>

// Copies `*item` to the end of `items`, which may move.
#define LIST_APPEND(items, count, item, error) \
  list_append(&(items), &(count), item, sizeof *(items), error)

bool list_append(void *items_pointer, int *count, const void *item, size_t size, Error *);

// A binary search: raises `first` to the first index below `end` of which `is_before` is false, or
// to `end`. That expression calls the index `middle`.
#define LIST_SKIP(first, end, is_before)         \
  for (int high = (end); (first) < high;) {      \
    int middle = (first) + (high - (first)) / 2; \
    if (is_before)                               \
      (first) = middle + 1;                      \
    else                                         \
      high = middle;                             \
  }
