#include "base/list.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_ITEMS = 1 << 24 };

// The capacity is the count rounded up to a power of two.
bool list_append(void *items_pointer, int *count, const void *item, size_t size, Error *error) {
  char *items;
  memcpy(&items, items_pointer, sizeof items);
  if ((*count & (*count - 1)) == 0) {
    items = *count < MAX_ITEMS ? realloc(items, (*count ? 2 * (size_t)*count : 1) * size) : NULL;
    if (!items) return FAIL_MEMORY(error);
    memcpy(items_pointer, &items, sizeof items);
  }
  memcpy(items + (size_t)(*count)++ * size, item, size);
  return true;
}
