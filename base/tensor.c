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
    [DTYPE_I4] = {"int4", 0},
};

size_t dtype_size(DType type) { return TYPES[type].size; }
size_t dtype_bytes(DType type, size_t count) {
  return type == DTYPE_I4 ? count / 2 : count * dtype_size(type);
}
const char *dtype_name(DType type) { return TYPES[type].name; }

DType dtype_from_name(const char *name) {
  for (DType type = DTYPE_F32; type <= DTYPE_I4; type++)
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

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t FourBits __attribute__((vector_size(16)));

static float sum_of(Four v) { return (v[0] + v[2]) + (v[1] + v[3]); }

static Four choose(FourBits mask, Four yes, Four no) {
  return (Four)(((FourBits)yes & mask) | ((FourBits)no & ~mask));
}

// The nearest of -8..7.
static Four nearest_levels(Four values) {
  const Four low = {-8, -8, -8, -8}, high = {7, 7, 7, 7};
  values = choose(values > low, values, low);
  return choose(values < high, values, high) + 12582912.0F - 12582912.0F;
}

// Tries a few places for the value of the greatest magnitude, about the level -8, fits a scale to
// the levels of each by least squares, and keeps the one that leaves the least error. Large values
// count for more: a model leans on them, and with equal counts it loses more than by plain
// rounding.
static float fit_int4_scale(const float *in) {
  static const float PLACES[] = {-8, -7, -7.5F, -8.5F};
  float extreme = 0, best = 0, scale = 0;
  for (int i = 0; i < INT4_GROUP; i++) extreme = fabsf(in[i]) > fabsf(extreme) ? in[i] : extreme;
  if (fabsf(extreme) < 1e-12F || fabsf(extreme) > 1e12F) return extreme / -8;
  Four shares[INT4_GROUP / 4], counts[INT4_GROUP / 4], total = {0};
  for (size_t i = 0; i < INT4_GROUP / 4; i++) {
    shares[i] = *(const Four *)(in + 4 * i) * (1 / extreme);
    total += counts[i] = shares[i] * shares[i];
  }
  for (size_t i = 0; i < INT4_GROUP / 4; i++) counts[i] += sum_of(total) / INT4_GROUP;
  for (size_t place = 0; place < sizeof PLACES / sizeof *PLACES; place++) {
    Four products = {0}, squares = {0};
    for (size_t i = 0; i < INT4_GROUP / 4; i++) {
      Four levels = nearest_levels(shares[i] * PLACES[place]), counted = levels * counts[i];
      products += counted * shares[i];
      squares += counted * levels;
    }
    float fitted = sum_of(products) / sum_of(squares), explained = fitted * sum_of(products);
    if (explained > best) best = explained, scale = fitted;
  }
  return scale * extreme;
}

void dtype_quantize_int4(const float *in, uint8_t *levels, float *scales, size_t count) {
  for (const float *end = in + count; in < end; in += INT4_GROUP, levels += INT4_GROUP) {
    float scale =
        floats_are_finite(in, INT4_GROUP) ? half_to_float(float_to_half(fit_int4_scale(in))) : NAN;
    float inverse = scale == 0 ? 0 : 1 / scale;
    for (int i = 0; i < INT4_GROUP; i += 4) {
      FourBits four =
          __builtin_convertvector(nearest_levels(*(const Four *)(in + i) * inverse), FourBits);
      for (int lane = 0; lane < 4; lane++) levels[i + lane] = (uint8_t)(four[lane] + 8);
    }
    *scales++ = scale;
  }
}

void dtype_pack_int4(const uint8_t *levels, void *raw, size_t count) {
  for (size_t i = 0; i < count / 2; i++)
    ((uint8_t *)raw)[i] = (uint8_t)(levels[2 * i] | levels[2 * i + 1] << 4);
}

bool floats_are_finite(const float *values, size_t count) {
  uint32_t carries = 0;  // only an exponent of all ones carries into the sign bit
  for (size_t i = 0; i < count; i++) carries |= (to_bits(values[i]) & 0x7f800000) + 0x00800000;
  return carries >> 31 == 0;
}

static size_t row_bytes(const Tensor *tensor) {
  const BlockFormat *blocks = tensor->blocks;
  return blocks ? (size_t)(tensor->columns / blocks->columns) * (size_t)blocks->bytes
                : dtype_bytes(tensor->type, (size_t)tensor->columns);
}

static DType scale_type(const Tensor *tensor) {
  return tensor->half_scales ? DTYPE_F16 : DTYPE_F32;
}

static size_t row_scale_bytes(const Tensor *tensor) {
  if (!dtype_is_quantized(tensor->type) || tensor->blocks) return 0;
  return dtype_bytes(scale_type(tensor),
                     tensor->group ? (size_t)(tensor->columns / tensor->group) : 1);
}

size_t tensor_bytes(const Tensor *tensor) { return (size_t)tensor->rows * row_bytes(tensor); }

size_t tensor_scale_bytes(const Tensor *tensor) {
  return (size_t)tensor->rows * row_scale_bytes(tensor);
}

bool tensor_is_well_formed(const Tensor *t) {
  if (t->blocks) return t->columns % t->blocks->columns == 0 && !t->scales && !t->offsets;
  if (t->type < DTYPE_F32 || t->type > DTYPE_I4 || dtype_is_quantized(t->type) != !!t->scales)
    return false;
  if (!t->group) return t->type != DTYPE_I4 && !t->offsets && !t->half_scales;
  return t->scales && t->group > 0 && t->columns % t->group == 0 &&
         t->group % (t->type == DTYPE_I4 ? INT4_GROUP : LEAST_GROUP) == 0;
}

Tensor tensor_rows(const Tensor *tensor, int64_t first, int64_t count) {
  Tensor view = *tensor;
  size_t skipped = (size_t)first * row_scale_bytes(tensor);
  view.rows = count;
  view.data = (const char *)view.data + (size_t)first * row_bytes(tensor);
  if (view.scales) view.scales = (const char *)view.scales + skipped;
  if (view.offsets) view.offsets = (const char *)view.offsets + skipped;
  return view;
}

static void read_plain_levels(const Tensor *row, size_t first, size_t count, uint8_t *levels) {
  const uint8_t *from = (const uint8_t *)row->data + dtype_bytes(row->type, first);
  if (row->type != DTYPE_I4) memcpy(levels, from, count);
  for (size_t i = 0; row->type == DTYPE_I4 && i < count / 2; i++) {
    levels[2 * i] = from[i] & 15;
    levels[2 * i + 1] = from[i] >> 4;
  }
}

static void read_plain_scales(const Tensor *row, size_t first, size_t count, float *scales,
                              float *offsets) {
  DType type = scale_type(row);
  dtype_to_floats(type, (const char *)row->scales + dtype_bytes(type, first), scales, count);
  if (row->offsets)
    dtype_to_floats(type, (const char *)row->offsets + dtype_bytes(type, first), offsets, count);
  for (size_t i = 0; !row->offsets && i < count; i++)
    offsets[i] = row->type == DTYPE_I4 ? -8 * scales[i] : 0;
}

void tensor_read_levels(const Tensor *tensor, int64_t row, uint8_t *levels, float *scales,
                        float *offsets) {
  Tensor view = tensor_rows(tensor, row, 1);
  const BlockFormat *blocks = tensor->blocks;
  if (!blocks) {
    read_plain_levels(&view, 0, (size_t)view.columns, levels);
    read_plain_scales(&view, 0, (size_t)(view.columns / view.group), scales, offsets);
    return;
  }
  const uint8_t *block = view.data;
  for (int64_t i = 0; i < view.columns; i += blocks->columns, block += blocks->bytes)
    blocks->read(block, levels + i, scales + i / view.group, offsets + i / view.group);
}

static void widen_levels(DType type, const uint8_t *levels, float scale, float offset, float *out) {
  dtype_to_floats(type == DTYPE_I4 ? DTYPE_I8 : type, levels, out, LEAST_GROUP);
  for (int i = 0; i < LEAST_GROUP; i++) out[i] = out[i] * scale + offset;
}

static void read_grouped_row(const Tensor *row, float *out) {
  uint8_t levels[WIDEST_BLOCK];
  float scales[WIDEST_BLOCK / LEAST_GROUP], offsets[WIDEST_BLOCK / LEAST_GROUP];
  const BlockFormat *blocks = row->blocks;
  size_t step = blocks ? (size_t)blocks->columns : LEAST_GROUP, group = (size_t)row->group;
  for (size_t at = 0; at < (size_t)row->columns; at += step) {
    if (blocks) {
      blocks->read((const uint8_t *)row->data + at / step * blocks->bytes, levels, scales, offsets);
    } else {
      read_plain_levels(row, at, step, levels);
      read_plain_scales(row, at / group, 1, scales, offsets);
    }
    for (size_t i = 0; i < step; i += LEAST_GROUP)
      widen_levels(row->type, levels + i, scales[i / group], offsets[i / group], out + at + i);
  }
}

void tensor_read_rows(const Tensor *tensor, int64_t first, int64_t count, float *out) {
  size_t columns = (size_t)tensor->columns;
  for (int64_t i = 0; i < count; i++, out += columns) {
    Tensor row = tensor_rows(tensor, first + i, 1);
    if (row.group) {
      read_grouped_row(&row, out);
      continue;
    }
    dtype_to_floats(row.type, row.data, out, columns);
    if (!row.scales) continue;
    float scale;
    memcpy(&scale, row.scales, sizeof scale);
    for (size_t column = 0; column < columns; column++) out[column] *= scale;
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
