// Number types, and a tensor as it lies in host memory.
#pragma once

#include <stdbool.h>

#include <stddef.h>
#include <stdint.h>
#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  DTYPE_NONE,  // as an option: "auto", or "not quantised"
  DTYPE_F32,
  DTYPE_F16,
  DTYPE_BF16,
  DTYPE_I8,   // -127..127, times a scale for each row
  DTYPE_FP8,  // E4M3, times a scale for each row
} DType;

// A vector (one row) or a row-major matrix, little-endian. Neither pointer need be aligned.
typedef struct {
  const char *name;
  DType type;
  int64_t rows, columns;
  const void *data;
  const void *scales;  // `rows` fp32 values for the 8-bit types, else NULL
  bool mapped;         // data lies in a read-only file mapping, so tensor_evict may drop its pages
} Tensor;

size_t dtype_size(DType type);
const char *dtype_name(DType type);       // "fp32", "fp16", "bf16", "int8", "fp8"; "auto" for none
DType dtype_from_name(const char *name);  // DTYPE_NONE if unknown
static inline bool dtype_is_8bit(DType type) { return type == DTYPE_I8 || type == DTYPE_FP8; }

// Plain conversions, rounding to nearest even. No scale is applied. `raw` need not be aligned.
void dtype_to_floats(DType type, const void *raw, float *out, size_t count);
void dtype_from_floats(DType type, const float *in, void *raw, size_t count);

// Writes a row in an 8-bit type, its largest magnitude at the type's limit, and returns the scale.
// A row that holds a NaN or an infinity gets a scale that is not finite.
float dtype_quantize_row(DType type, const float *in, void *raw, size_t count);

bool floats_are_finite(const float *values, size_t count);

size_t tensor_bytes(const Tensor *tensor);  // of the data, without the scales

// Rows [first, first + count) as fp32, scales applied.
void tensor_read_rows(const Tensor *tensor, int64_t first, int64_t count, float *out);

// Fails, naming the tensor, if it holds a NaN or an infinity.
bool tensor_check_finite(const Tensor *tensor, Error *error);
// Says that the data will not be read again soon, so that it stops counting as resident memory.
void tensor_evict(const Tensor *tensor);

#ifdef __cplusplus
}
#endif
