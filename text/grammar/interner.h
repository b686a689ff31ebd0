// Numbers arrays of words from 0, in the order of their first coming.
#pragma once

#include "base/text.h"

// Starts zeroed.
typedef struct {
  Text words, ends;
  int32_t *table;  // open addressing; a number plus 1, or 0
  int count, table_size;
} Interner;

// The array's number, or -1 without memory. The array must not lie in the interner.
int32_t interner_add(Interner *, const void *words, size_t count);
// The words stay in place until the next addition.
const int32_t *interner_get(const Interner *, int32_t number, size_t *count);
size_t interner_bytes(const Interner *);
void interner_free(Interner *);
