#include "weights/container/array.h"

#include <string.h>

bool array_is_numeric(const Array *array) {
  return array->kind != ELEMENT_OTHER && array->kind != ELEMENT_TEXT;
}

// DTYPE_NONE for doubles and integers.
static DType float_type(const Array *array) {
  if (array->kind == ELEMENT_BFLOAT) return DTYPE_BF16;
  if (array->kind != ELEMENT_FLOAT || array->width == 8) return DTYPE_NONE;
  return array->width == 4 ? DTYPE_F32 : DTYPE_F16;
}

static const char *element(const Array *array, int64_t index) {
  return (const char *)array->data + index * array->width;
}

double array_value(const Array *array, int64_t index) {
  if (float_type(array) != DTYPE_NONE) {
    float value;
    dtype_to_floats(float_type(array), element(array, index), &value, 1);
    return value;
  }
  if (array->kind == ELEMENT_FLOAT) {
    double value;
    memcpy(&value, element(array, index), sizeof value);
    return value;
  }
  uint64_t bits = 0;
  memcpy(&bits, element(array, index), (size_t)array->width);
  if (array->kind == ELEMENT_UNSIGNED) return (double)bits;
  int unused = 64 - 8 * array->width;
  return (double)((int64_t)(bits << unused) >> unused);
}

typedef double UnalignedDouble __attribute__((aligned(1), may_alias));

void array_read_floats(const Array *array, int64_t first, int64_t count, float *out) {
  const void *start = element(array, first);
  if (float_type(array) != DTYPE_NONE)
    dtype_to_floats(float_type(array), start, out, (size_t)count);
  else if (array->kind == ELEMENT_FLOAT)
    for (int64_t i = 0; i < count; i++) out[i] = (float)((const UnalignedDouble *)start)[i];
  else
    for (int64_t i = 0; i < count; i++) out[i] = (float)array_value(array, first + i);
}

void array_evict(const Array *array) {
  tensor_evict(&(Tensor){.type = DTYPE_I8,
                         .rows = array->count,
                         .columns = array->width,
                         .data = array->data,
                         .mapped = array->mapped && array->count > 0});
}
