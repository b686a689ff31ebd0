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
} Bytes;

static inline const char *bytes_take(Bytes *bytes, uint64_t count) {
  bytes->overrun |= bytes->at > bytes->size || count > bytes->size - bytes->at;
  if (bytes->overrun) return NULL;
  bytes->at += count;
  return bytes->data + bytes->at - count;
}

// An unsigned number of `width` bytes, 8 at most.
static inline uint64_t bytes_number(Bytes *bytes, int width) {
  const char *raw = bytes_take(bytes, (uint64_t)width);
  uint64_t value = 0;
  for (int i = 0; raw && i < width; i++) value |= (uint64_t)(uint8_t)raw[i] << 8 * i;
  return value;
}
