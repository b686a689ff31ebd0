// What a warp of the lean product does with its share of a stage: 32 features by 64 inputs by
// GROUPS of 8 rows. The weights are mma's 16-high operand. They are widened exactly, and the scale
// of a group is applied to its fp32 sum, so no weight is ever rounded.
//
// Rows of x, and of weights that are not in bricks, are 128 bytes in the tensor copies' swizzle.
#pragma once

#include "kernels/cuda/bytes.cuh"
#include "kernels/cuda/tensor_map.h"

enum class Format { PLAIN, FP8_ROWS, INT8_ROWS, FP8_BRICKS, INT8_BRICKS, NIBBLE_BRICKS };

template <int GROUPS>
using LeanSums = float[GROUPS][2][4];  // [8 rows][16 features][as mma has them]

// Where in a stage a lane reads.
struct LeanLane {
  int weights, x;
  int scales, offsets;  // in bricks

  __device__ __forceinline__ LeanLane(Format format, const Bricks &bricks, int strip, int chunk,
                                      int features, int height, int weight_bytes) {
    int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    // A lane takes 16 neighbouring weights of an 8-bit row. That is not mma's order, but it takes
    // the same inputs.
    bool bytes = format == Format::FP8_ROWS || format == Format::INT8_ROWS;
    int row = min(bytes ? g : lane % 8, height - 1), piece = bytes ? 2 * t : lane / 8;
    x = weight_bytes + (chunk * height + row) * BOX_BYTES + (piece ^ row) * 16;
    int brick = (strip * (LINEAR_THREADS / features) + chunk) * bricks.bytes;
    scales = brick + bricks.scales_start + g * (bricks.half ? 8 : 16);
    offsets = brick + bricks.offsets_start + g * 16;
    row = strip * BRICK_ROWS + (bytes ? g : lane % 16);
    piece = bytes ? chunk % 2 * 4 + t : lane / 16;
    weights = bricks.bytes
                  ? brick + lane * 16
                  : ((chunk >> bytes) * features + row) * BOX_BYTES + (piece ^ row % 8) * 16;
  }
};

DEVICE uint4 read_16_bytes(const char *at) { return *reinterpret_cast<const uint4 *>(at); }

template <class T>
DEVICE void mma(float (&c)[4], uint4 a, unsigned b0, unsigned b1) {
  mma<T>(c, a.x, a.y, a.z, a.w, b0, b1);
}

// A nibble under the bits of 1024 in fp16, or of 128 in bf16, adds its value to that number.
template <class T>
constexpr unsigned NIBBLE_BASE = std::is_same_v<T, half> ? 0x64006400 : 0x43004300;

template <class T>
DEVICE uint4 widen_nibbles(unsigned word, unsigned zero) {
  using Pair = std::conditional_t<std::is_same_v<T, half>, half2, __nv_bfloat162>;
  auto pair = [&](int i) {
    unsigned bits;
    asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;"
        : "=r"(bits)
        : "r"(word >> 4 * i), "r"(NIBBLE_BASE<T>));
    return bits_as<unsigned>(bits_as<Pair>(bits) - bits_as<Pair>(zero));
  };
  return {pair(0), pair(1), pair(2), pair(3)};
}

// Of 32 inputs: the operands for [16 features][16 inputs].
template <class T, Format FORMAT>
DEVICE void read_operands(uint4 (&a)[2][2], const char *stage, int at, int half, unsigned zero) {
  constexpr bool FP8 = FORMAT == Format::FP8_ROWS || FORMAT == Format::FP8_BRICKS;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    int m = i / 2, k = i % 2;
    if constexpr (FORMAT == Format::PLAIN) {
      a[m][k] = load_matrices<false>(stage + (at ^ 32 * (2 * half + k)) + 16 * m * BOX_BYTES);
    } else if constexpr (FORMAT == Format::NIBBLE_BRICKS) {
      auto words = bits_as<Pack<unsigned, 4>>(read_16_bytes(stage + at + 512 * half));
      a[m][k] = widen_nibbles<T>(words[i], zero);
    } else if constexpr (FORMAT == Format::FP8_BRICKS || FORMAT == Format::INT8_BRICKS) {
      auto words = bits_as<Pack<unsigned, 4>>(read_16_bytes(stage + at + 512 * (2 * half + k)));
      a[m][k] = widen_eight<T, FP8>({words[2 * m], words[2 * m + 1]});
    } else {
      auto top = bits_as<Pack<unsigned, 4>>(read_16_bytes(stage + at + 16 * m * BOX_BYTES)),
           bottom =
               bits_as<Pack<unsigned, 4>>(read_16_bytes(stage + at + (16 * m + 8) * BOX_BYTES));
      uint4 wide = widen_eight<T, FP8>({top[2 * half + k], bottom[2 * half + k]});
      a[m][k] = {wide.x, wide.z, wide.y, wide.w};
    }
  }
}

// Of 32 inputs and 8 rows.
template <Format FORMAT>
DEVICE uint4 read_inputs(const char *stage, int at, int half, int group) {
  if (FORMAT == Format::FP8_ROWS || FORMAT == Format::INT8_ROWS)
    return read_16_bytes(stage + (at ^ 16 * half) + 8 * group * BOX_BYTES);
  return load_matrices<false>(stage + (at ^ 64 * half) + 8 * group * BOX_BYTES);
}

// Of the lane's four features, at an input of the brick.
DEVICE Pack<float, 4> read_factors(const char *first, int shift, int input) {
  return *reinterpret_cast<const Pack<float, 4> *>(first + (input >> shift) * BRICK_ROWS * 4);
}

template <class T, Format FORMAT, int GROUPS>
DEVICE void multiply_rows(LeanSums<GROUPS> &sums, const char *stage, const LeanLane &lane) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    uint4 a[2][2];
    read_operands<T, FORMAT>(a, stage, lane.weights, half, 0);
#pragma unroll
    for (int n = 0; n < GROUPS; n++) {
      uint4 x = read_inputs<FORMAT>(stage, lane.x, half, n);
      mma<T>(sums[n][0], a[0][0], x.x, x.y), mma<T>(sums[n][1], a[1][0], x.x, x.y);
      mma<T>(sums[n][0], a[0][1], x.z, x.w), mma<T>(sums[n][1], a[1][1], x.z, x.w);
    }
  }
}

// Adds each group's offset times the sum of its inputs.
template <class T, int GROUPS, int SPANS>
DEVICE void add_offsets(LeanSums<GROUPS> &sums, const char *stage, const LeanLane &lane,
                        int shift) {
  constexpr unsigned ONES = std::is_same_v<T, half> ? 0x3c003c00 : 0x3f803f80;
#pragma unroll 1
  for (int half = 0; half < 2; half++) {
    Pack<float, 4> offsets[SPANS];
#pragma unroll
    for (int k = 0; k < SPANS; k++)
      offsets[k] = read_factors(stage + lane.offsets, shift, 32 * half + 16 * k);
#pragma unroll
    for (int n = 0; n < GROUPS; n++) {
      uint4 x = read_inputs<Format::PLAIN>(stage, lane.x, half, n);
      float totals[SPANS][4] = {};
      mma<T>(totals[0], {ONES, ONES, ONES, ONES}, x.x, x.y);
      mma<T>(totals[SPANS - 1], {ONES, ONES, ONES, ONES}, x.z, x.w);
#pragma unroll
      for (int i = 0; i < 8 * SPANS; i++)
        sums[n][i / 4 % 2][i % 4] += offsets[i / 8][i / 2 % 4] * totals[i / 8][i % 2];
    }
  }
}

template <class T, Format FORMAT, int GROUPS>
DEVICE void multiply_brick(LeanSums<GROUPS> &sums, const char *stage, const LeanLane &lane,
                           const Bricks &bricks) {
  constexpr int SPANS = FORMAT == Format::INT8_BRICKS ? 2 : 1;  // of one scale, in 32 inputs
  Pack<float, 4> scales[2][SPANS];
  if (FORMAT == Format::NIBBLE_BRICKS && bricks.half) {
#pragma unroll
    for (int i = 0; i < 2; i++)
      scales[i][0] = load_pack<4>(reinterpret_cast<const half *>(stage + lane.scales) + 32 * i);
  } else {
#pragma unroll
    for (int i = 0; i < 2 * SPANS; i++)
      scales[i / SPANS][i % SPANS] =
          read_factors(stage + lane.scales, bricks.shift, 32 / SPANS * i);
  }
  unsigned zero = NIBBLE_BASE<T> + (bricks.offsets_start ? 0 : 0x00080008);
#pragma unroll
  for (int half = 0; half < 2; half++) {
    uint4 a[2][2];
    read_operands<T, FORMAT>(a, stage, lane.weights, half, zero);
#pragma unroll
    for (int n = 0; n < GROUPS; n++) {
      uint4 x = read_inputs<FORMAT>(stage, lane.x, half, n);
#pragma unroll
      for (int m = 0; m < 2; m++) {
        float parts[SPANS][4] = {};
        mma<T>(parts[0], a[m][0], x.x, x.y);
        mma<T>(parts[SPANS - 1], a[m][1], x.z, x.w);
#pragma unroll
        for (int i = 0; i < 4 * SPANS; i++)
          sums[n][m][i % 4] += scales[half][i / 4][2 * m + i / 2 % 2] * parts[i / 4][i % 4];
      }
    }
  }
  if (bricks.offsets_start) add_offsets<T, GROUPS, SPANS>(sums, stage, lane, bricks.shift);
}

template <class T, Format FORMAT, int GROUPS>
DEVICE void multiply_chunk(LeanSums<GROUPS> &sums, const char *stage, const LeanLane &lane,
                           const Bricks &bricks) {
  if constexpr (FORMAT >= Format::FP8_BRICKS)
    multiply_brick<T, FORMAT>(sums, stage, lane, bricks);
  else
    multiply_rows<T, FORMAT>(sums, stage, lane);
}
