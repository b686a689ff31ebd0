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
  DTYPE_I8,   // times a scale for each row, or for each group
  DTYPE_FP8,  // E4M3, likewise
  DTYPE_I4,   // 0..15, two in a byte with the even column low; always in groups
} DType;

// A file's own interleaving of levels and scales, which lets its tensors be used where they lie.
typedef struct {
  const char *name;
  DType type;
  int group;
  int columns, bytes;  // of a block, which is a whole number of groups
  int bits;            // that a level needs. It is signed, unless the format is int4 or has offsets
  bool offsets;
  // One block, as tensor_read_levels gives it.
  void (*read)(const uint8_t *block, uint8_t *levels, float *scales, float *offsets);
  // The fp16 numbers of which the block's scales, and its offsets, are multiples by an int8_t.
  // NULL if they are fp16 numbers themselves.
  void (*read_units)(const uint8_t *block, float *scale_unit, float *offset_unit);
} BlockFormat;

// A vector (one row) or a row-major matrix, little-endian. No pointer need be aligned.
//
// In a grouped matrix each `group` columns of a row have a scale and an offset, and a weight is
// level * scale + offset. Without `offsets` an offset is -8 * scale for int4, and else 0. Read
// such a matrix with tensor_rows and tensor_read_levels, which hide how it is stored.
typedef struct {
  const char *name;
  DType type;
  int64_t rows, columns;
  const void *data;
  const void *scales;   // [rows] for the 8-bit types, [rows, columns / group] in groups, else NULL
  bool mapped;          // data lies in a read-only file mapping, so tensor_evict may drop its pages
  int group;            // 0, or a divisor of `columns` and multiple of 16; for int4, of INT4_GROUP
  bool half_scales;     // scales and offsets are fp16, not fp32; in groups only
  const void *offsets;  // shaped like the scales, or NULL
  const BlockFormat *blocks;  // if not NULL, `data` is such blocks, and holds the scales too
} Tensor;

enum { INT4_GROUP = 32, LEAST_GROUP = 16, WIDEST_BLOCK = 256 };

size_t dtype_size(DType type);                 // 0 for int4
size_t dtype_bytes(DType type, size_t count);  // of any type
const char *dtype_name(DType type);            // "fp32", "bf16", "int8", "int4"...; "auto" for none
DType dtype_from_name(const char *name);       // DTYPE_NONE if unknown
static inline bool dtype_is_8bit(DType type) { return type == DTYPE_I8 || type == DTYPE_FP8; }
static inline bool dtype_is_quantized(DType type) { return type >= DTYPE_I8; }

// Plain conversions, rounding to nearest even. No scale is applied. `raw` need not be aligned.
void dtype_to_floats(DType type, const void *raw, float *out, size_t count);
void dtype_from_floats(DType type, const float *in, void *raw, size_t count);

// Writes a row in an 8-bit type, its largest magnitude at the type's limit, and returns the scale.
// A row that holds a NaN or an infinity gets a scale that is not finite.
float dtype_quantize_row(DType type, const float *in, void *raw, size_t count);

// Rounds a row, of a multiple of INT4_GROUP values, to a byte of 0..15 for each and a scale for
// each group, without offsets. Every scale is exactly an fp16 number, or else is not finite.
void dtype_quantize_int4(const float *in, uint8_t *levels, float *scales, size_t count);
// An even count of levels, from a byte each to two in a byte. `raw` may be `levels`.
void dtype_pack_int4(const uint8_t *levels, void *raw, size_t count);

bool floats_are_finite(const float *values, size_t count);

size_t tensor_bytes(const Tensor *tensor);        // of the data, without the scales
size_t tensor_scale_bytes(const Tensor *tensor);  // of `scales`, and of `offsets` if it has them
static inline bool tensor_has_offsets(const Tensor *tensor) {
  return tensor->blocks ? tensor->blocks->offsets : tensor->offsets != NULL;
}

// Whether its type, group, scales and columns agree as set out above.
bool tensor_is_well_formed(const Tensor *tensor);

// Rows [first, first + count) as a tensor that shares the memory.
Tensor tensor_rows(const Tensor *tensor, int64_t first, int64_t count);

// One row of a grouped matrix: a byte for each column (0..15, an int8_t or E4M3, by its type), and
// a scale and an offset for each group. Offsets are written whether or not it stores any.
void tensor_read_levels(const Tensor *tensor, int64_t row, uint8_t *levels, float *scales,
                        float *offsets);

// Rows [first, first + count) as fp32, scales applied.
void tensor_read_rows(const Tensor *tensor, int64_t first, int64_t count, float *out);

// Fails, naming the tensor, if it holds a NaN or an infinity.
bool tensor_check_finite(const Tensor *tensor, Error *error);
// Says that the data will not be read again soon, so that it stops counting as resident memory.
void tensor_evict(const Tensor *tensor);

#ifdef __cplusplus
}
#endif
