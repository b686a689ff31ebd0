// A borrowed run of bytes.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
  const uint8_t *data;
  size_t size;
} Bytes;

static inline void bytes_skip(Bytes *bytes, size_t count) {
  bytes->data += count;
  bytes->size -= count;
}
