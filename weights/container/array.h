// A run of little-endian numbers inside a file, in whatever type its writer chose.
#pragma once

#include "base/bytes.h"
#include "base/tensor.h"

typedef enum {
  ELEMENT_OTHER,  // one that xfrun cannot read
  ELEMENT_SIGNED,
  ELEMENT_UNSIGNED,
  ELEMENT_FLOAT,  // IEEE half, single or double
  ELEMENT_BFLOAT,
  ELEMENT_TEXT,  // the characters of one string
} ElementKind;

typedef struct {
  ElementKind kind;
  int width;  // bytes of an element
  int64_t count;
  const void *data;  // need not be aligned
  bool mapped;       // as in a Tensor
} Array;

bool array_is_numeric(const Array *);

// These two need a numeric array.
double array_value(const Array *, int64_t index);
void array_read_floats(const Array *, int64_t first, int64_t count, float *out);

// Like tensor_evict.
void array_evict(const Array *);

static inline Array array_of_bytes(const void *data, size_t size, bool mapped) {
  return (Array){ELEMENT_UNSIGNED, 1, (int64_t)size, data, mapped};
}
