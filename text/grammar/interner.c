#include "text/grammar/interner.h"

#include <stdlib.h>

const int32_t *interner_get(const Interner *interner, int32_t number, size_t *count) {
  const size_t *ends = (const size_t *)interner->ends.bytes;
  size_t start = number ? ends[number - 1] : 0;
  if (count) *count = ends[number] - start;
  return (const int32_t *)interner->words.bytes + start;
}

static int32_t *find(const Interner *interner, const void *words, size_t count) {
  uint64_t hash = count;
  for (size_t i = 0; i < count; i++) {
    hash = (hash + word_at(words, i)) * 0x9e3779b97f4a7c15U;
    hash ^= hash >> 32;
  }
  for (;; hash++) {
    int32_t *place = &interner->table[hash & (uint64_t)(interner->table_size - 1)];
    if (!*place) return place;
    size_t size;
    const int32_t *other = interner_get(interner, *place - 1, &size);
    if (size == count && (!count || !memcmp(other, words, count * sizeof *other))) return place;
  }
}

static bool grow(Interner *interner) {
  int size = interner->table_size ? 2 * interner->table_size : 16;
  int32_t *table = calloc((size_t)size, sizeof *table);
  if (!table) return false;
  free(interner->table);
  interner->table = table;
  interner->table_size = size;
  for (int32_t number = 0; number < interner->count; number++) {
    size_t count;
    const int32_t *words = interner_get(interner, number, &count);
    *find(interner, words, count) = number + 1;
  }
  return true;
}

int32_t interner_add(Interner *interner, const void *words, size_t count) {
  if (2 * interner->count >= interner->table_size && !grow(interner)) return -1;
  int32_t *place = find(interner, words, count);
  if (*place) return *place - 1;
  Error ignored;
  size_t end = interner->words.length / sizeof(int32_t) + count;
  if (!text_reserve(&interner->ends, sizeof end, &ignored) ||
      !text_add(&interner->words, words, count * sizeof(int32_t), &ignored) ||
      !text_add(&interner->ends, &end, sizeof end, &ignored))
    return -1;
  *place = ++interner->count;
  return *place - 1;
}

size_t interner_bytes(const Interner *interner) {
  return interner->words.capacity + interner->ends.capacity +
         (size_t)interner->table_size * sizeof *interner->table;
}

void interner_free(Interner *interner) {
  free(interner->words.bytes);
  free(interner->ends.bytes);
  free(interner->table);
  *interner = (Interner){0};
}
