#include "base/blocks.h"

#include <string.h>

#define BLOCK_ARGUMENTS \
  const uint8_t *restrict block, uint8_t *restrict levels, float *scales, float *offsets

static float half_at(const uint8_t *bytes) {
  float value = 0;
  dtype_to_floats(DTYPE_F16, bytes, &value, 1);
  return value;
}

// The low halves of `count` bytes, then their high halves.
static inline void split_nibbles(const uint8_t *restrict from, uint8_t *restrict to, int count) {
  for (int i = 0; i < count; i++) to[i] = from[i] & 15;
  for (int i = 0; i < count; i++) to[count + i] = from[i] >> 4;
}

// A scale, then 32 bytes.
static void read_q8_0(BLOCK_ARGUMENTS) {
  *scales = half_at(block);
  *offsets = 0;
  memcpy(levels, block + 2, 32);
}

// A scale, then 32 nibbles.
static void read_q4_0(BLOCK_ARGUMENTS) {
  *scales = half_at(block);
  *offsets = -8 * *scales;
  split_nibbles(block + 2, levels, 16);
}

// A word of fifth bits, then 32 nibbles.
static inline void read_five_bits(const uint8_t *restrict from, uint8_t *restrict levels) {
  split_nibbles(from + 4, levels, 16);
  for (size_t i = 0; i < 4; i++) {
    uint64_t eight, bit_in_each = from[i] * 0x0101010101010101U & 0x8040201008040201U;
    memcpy(&eight, levels + 8 * i, sizeof eight);
    eight |= (bit_in_each + 0x7f7f7f7f7f7f7f7fU) >> 3 & 0x1010101010101010U;
    memcpy(levels + 8 * i, &eight, sizeof eight);
  }
}

static void read_q5_0(BLOCK_ARGUMENTS) {
  *scales = half_at(block);
  *offsets = 0;
  read_five_bits(block + 2, levels);
  for (int i = 0; i < 32; i++) levels[i] -= 16;
}

static void read_q5_1(BLOCK_ARGUMENTS) {
  *scales = half_at(block);
  *offsets = half_at(block + 2);
  read_five_bits(block + 4, levels);
}

// Q4_K and Q5_K begin with two units, then eight 6-bit multiples of each in 12 bytes.
static void read_k_units(const uint8_t *block, float *scale_unit, float *offset_unit) {
  *scale_unit = half_at(block);
  *offset_unit = -half_at(block + 2);
}

static void read_k_scales(const uint8_t *block, float *scales, float *offsets) {
  float scale_unit, offset_unit;
  read_k_units(block, &scale_unit, &offset_unit);
  const uint8_t *bits = block + 4;
  for (int i = 0; i < 4; i++) {
    scales[i] = scale_unit * (float)(bits[i] & 63);
    offsets[i] = offset_unit * (float)(bits[i + 4] & 63);
    scales[i + 4] = scale_unit * (float)((bits[i + 8] & 15) | bits[i] >> 6 << 4);
    offsets[i + 4] = offset_unit * (float)(bits[i + 8] >> 4 | bits[i + 4] >> 6 << 4);
  }
}

static void read_q4_k(BLOCK_ARGUMENTS) {
  read_k_scales(block, scales, offsets);
  for (size_t i = 0; i < 4; i++) split_nibbles(block + 16 + 32 * i, levels + 64 * i, 32);
}

// Byte i of the 32 before the nibbles has the fifth bit of each group's level i.
static void read_q5_k(BLOCK_ARGUMENTS) {
  read_k_scales(block, scales, offsets);
  for (size_t i = 0; i < 4; i++) split_nibbles(block + 48 + 32 * i, levels + 64 * i, 32);
  for (int group = 0; group < 8; group++, levels += 32)
    for (int i = 0; i < 32; i++) levels[i] |= block[16 + i] & (uint8_t)(1 << group) ? 16 : 0;
}

// 128 bytes of nibbles, 64 of upper bits, 16 multiples of the unit, and the unit.
static void read_q6_k_units(const uint8_t *block, float *scale_unit, float *offset_unit) {
  *scale_unit = half_at(block + 208);
  *offset_unit = 0;
}

static void read_q6_k(BLOCK_ARGUMENTS) {
  float unit = half_at(block + 208);
  for (int i = 0; i < 16; i++) {
    scales[i] = unit * (float)(int8_t)block[192 + i];
    offsets[i] = 0;
  }
  for (size_t half = 0; half < 2; half++) {
    const uint8_t *upper = block + 128 + 32 * half;
    split_nibbles(block + 64 * half, levels, 64);
#pragma GCC unroll 4
    for (int shift = 0; shift < 8; shift += 2, levels += 32)
      for (int i = 0; i < 32; i++) levels[i] += (uint8_t)((upper[i] >> shift & 3) * 16 - 32);
  }
}

static const BlockFormat FORMATS[] = {
    {"q8_0", DTYPE_I8, 32, 32, 34, 8, false, read_q8_0, NULL},
    {"q4_0", DTYPE_I4, 32, 32, 18, 4, false, read_q4_0, NULL},
    {"q5_0", DTYPE_I8, 32, 32, 22, 5, false, read_q5_0, NULL},
    {"q5_1", DTYPE_I8, 32, 32, 24, 5, true, read_q5_1, NULL},
    {"q4_k", DTYPE_I4, 32, 256, 144, 4, true, read_q4_k, read_k_units},
    {"q5_k", DTYPE_I8, 32, 256, 176, 5, true, read_q5_k, read_k_units},
    {"q6_k", DTYPE_I8, 16, 256, 210, 6, false, read_q6_k, read_q6_k_units},
};

const BlockFormat *block_format(const char *name) {
  for (size_t i = 0; i < sizeof FORMATS / sizeof *FORMATS; i++)
    if (strcmp(name, FORMATS[i].name) == 0) return &FORMATS[i];
  return NULL;
}

void tensor_set_blocks(Tensor *tensor, const BlockFormat *blocks) {
  tensor->blocks = blocks;
  tensor->type = blocks->type;
  tensor->group = blocks->group;
}
