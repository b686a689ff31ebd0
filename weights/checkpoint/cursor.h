// Reading little-endian numbers from untrusted bytes. A read past the end gives zero or NULL and
// sets `overrun`, so that a parser may test once after several reads.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  const char *data;
  size_t size, at;
  bool overrun;
} Cursor;

static inline const char *cursor_take(Cursor *cursor, uint64_t count) {
  cursor->overrun |= cursor->at > cursor->size || count > cursor->size - cursor->at;
  if (cursor->overrun) return NULL;
  cursor->at += count;
  return cursor->data + cursor->at - count;
}

// An unsigned number of `width` bytes, 8 at most.
static inline uint64_t cursor_number(Cursor *cursor, int width) {
  const char *raw = cursor_take(cursor, (uint64_t)width);
  uint64_t value = 0;
  for (int i = 0; raw && i < width; i++) value |= (uint64_t)(uint8_t)raw[i] << 8 * i;
  return value;
}
