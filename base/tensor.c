#include "base/tensor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const struct {
  const char *name;
  size_t size;
} TYPES[] = {
    [DTYPE_NONE] = {"auto", 0}, [DTYPE_F32] = {"fp32", 4}, [DTYPE_F16] = {"fp16", 2},
    [DTYPE_BF16] = {"bf16", 2}, [DTYPE_I8] = {"int8", 1},  [DTYPE_FP8] = {"fp8", 1},
};

size_t dtype_size(DType type) { return TYPES[type].size; }
const char *dtype_name(DType type) { return TYPES[type].name; }

DType dtype_from_name(const char *name) {
  for (DType type = DTYPE_F32; type <= DTYPE_FP8; type++)
    if (strcmp(name, TYPES[type].name) == 0) return type;
  return DTYPE_NONE;
}

typedef union {
  float value;
  uint32_t bits;
} Word;

static float from_bits(uint32_t bits) { return (Word){.bits = bits}.value; }
static uint32_t to_bits(float value) { return (Word){.value = value}.bits; }

// The finite magnitude of a small float with `mantissa` fraction bits and the given exponent bias.
static float widen(uint32_t magnitude, int mantissa, int bias) {
  if (magnitude >> mantissa == 0)
    return (float)magnitude * from_bits((uint32_t)(128 - bias - mantissa) << 23);
  return from_bits((magnitude << (23 - mantissa)) + ((uint32_t)(127 - bias) << 23));
}

// The inverse, rounding to nearest even. The caller deals with overflow and NaN.
static uint32_t narrow(float magnitude, int mantissa, int bias) {
  int dropped = 23 - mantissa;
  if (magnitude < from_bits((uint32_t)(128 - bias) << 23)) {
    // Adding a number whose last place is the smallest subnormal makes the hardware round.
    float anchor = from_bits((uint32_t)(128 - bias + dropped) << 23);
    return to_bits(magnitude + anchor) - to_bits(anchor);
  }
  uint32_t bits = to_bits(magnitude) - ((uint32_t)(127 - bias) << 23);
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static float half_to_float(uint32_t half) {
  uint32_t magnitude = half & 0x7fff;
  uint32_t bits =
      magnitude >= 0x7c00 ? 0x7f800000 | magnitude << 13 : to_bits(widen(magnitude, 10, 15));
  return from_bits(bits | (half & 0x8000) << 16);
}

static uint16_t float_to_half(float value) {
  uint32_t sign = to_bits(value) >> 16 & 0x8000;
  if (isnan(value)) return (uint16_t)(sign | 0x7e00);
  return (uint16_t)(sign | (fabsf(value) >= 65520.0F ? 0x7c00 : narrow(fabsf(value), 10, 15)));
}

static uint16_t float_to_bfloat(float value) {
  uint32_t bits = to_bits(value);
  return (uint16_t)(isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static float fp8_to_float(uint32_t byte) {
  float magnitude = (byte & 0x7f) == 0x7f ? NAN : widen(byte & 0x7f, 3, 7);
  return byte & 0x80 ? -magnitude : magnitude;
}

static uint8_t float_to_fp8(float value) {
  if (isnan(value)) return 0x7f;
  uint32_t magnitude = fabsf(value) >= 448.0F ? 0x7e : narrow(fabsf(value), 3, 7);
  return (uint8_t)((to_bits(value) >> 24 & 0x80) | magnitude);
}

static int8_t float_to_int8(float value) {
  float clamped = value > 127.0F ? 127.0F : value >= -127.0F ? value : -127.0F;
  return (int8_t)(to_bits(clamped + 12582912.0F) & 0xff);  // 1.5 * 2^23 leaves the rounded integer
}

typedef uint16_t Unaligned16 __attribute__((aligned(1), may_alias));

void dtype_to_floats(DType type, const void *raw, float *out, size_t count) {
  const Unaligned16 *halves = raw;
  if (type == DTYPE_F32) memcpy(out, raw, count * sizeof *out);
  if (type == DTYPE_F16)
    for (size_t i = 0; i < count; i++) out[i] = half_to_float(halves[i]);
  if (type == DTYPE_BF16)
    for (size_t i = 0; i < count; i++) out[i] = from_bits((uint32_t)halves[i] << 16);
  if (type == DTYPE_I8)
    for (size_t i = 0; i < count; i++) out[i] = ((const int8_t *)raw)[i];
  if (type == DTYPE_FP8)
    for (size_t i = 0; i < count; i++) out[i] = fp8_to_float(((const uint8_t *)raw)[i]);
}

static void narrow_to_8bit(DType type, const float *in, float factor, void *raw, size_t count) {
  if (type == DTYPE_I8)
    for (size_t i = 0; i < count; i++) ((int8_t *)raw)[i] = float_to_int8(in[i] * factor);
  if (type == DTYPE_FP8)
    for (size_t i = 0; i < count; i++) ((uint8_t *)raw)[i] = float_to_fp8(in[i] * factor);
}

void dtype_from_floats(DType type, const float *in, void *raw, size_t count) {
  Unaligned16 *halves = raw;
  if (type == DTYPE_F32) memcpy(raw, in, count * sizeof *in);
  if (type == DTYPE_F16)
    for (size_t i = 0; i < count; i++) halves[i] = float_to_half(in[i]);
  if (type == DTYPE_BF16)
    for (size_t i = 0; i < count; i++) halves[i] = float_to_bfloat(in[i]);
  narrow_to_8bit(type, in, 1.0F, raw, count);
}

float dtype_quantize_row(DType type, const float *in, void *raw, size_t count) {
  uint32_t largest = 0;  // compared as bits, so that a NaN wins
  for (size_t i = 0; i < count; i++) {
    uint32_t magnitude = to_bits(in[i]) & 0x7fffffff;
    largest = magnitude > largest ? magnitude : largest;
  }
  float scale = from_bits(largest) / (type == DTYPE_I8 ? 127.0F : 448.0F);
  if (scale < 1e-30F) scale = 1e-30F;
  narrow_to_8bit(type, in, 1.0F / scale, raw, count);
  return scale;
}

bool floats_are_finite(const float *values, size_t count) {
  uint32_t carries = 0;  // only an exponent of all ones carries into the sign bit
  for (size_t i = 0; i < count; i++) carries |= (to_bits(values[i]) & 0x7f800000) + 0x00800000;
  return carries >> 31 == 0;
}

size_t tensor_bytes(const Tensor *tensor) {
  return (size_t)tensor->rows * (size_t)tensor->columns * dtype_size(tensor->type);
}

void tensor_read_rows(const Tensor *tensor, int64_t first, int64_t count, float *out) {
  size_t columns = (size_t)tensor->columns, row_bytes = columns * dtype_size(tensor->type);
  dtype_to_floats(tensor->type, (const char *)tensor->data + (size_t)first * row_bytes, out,
                  (size_t)count * columns);
  for (int64_t row = 0; tensor->scales && row < count; row++) {
    float scale;
    memcpy(&scale, (const char *)tensor->scales + (first + row) * sizeof scale, sizeof scale);
    for (size_t i = 0; i < columns; i++) out[row * columns + i] *= scale;
  }
}

bool tensor_check_finite(const Tensor *tensor, Error *error) {
  float *row = calloc((size_t)tensor->columns, sizeof *row);
  if (!row) return FAIL_MEMORY(error);
  bool finite = true;
  for (int64_t i = 0; finite && i < tensor->rows; i++) {
    tensor_read_rows(tensor, i, 1, row);
    finite = floats_are_finite(row, (size_t)tensor->columns);
  }
  free(row);
  return finite || FAIL(error, "tensor %s holds a value that is not finite", tensor->name);
}

void tensor_evict(const Tensor *tensor) {
  if (!tensor->mapped) return;
  size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = (uintptr_t)tensor->data % page;
  madvise((char *)tensor->data - lead, lead + tensor_bytes(tensor), MADV_DONTNEED);
}
