// What a warp of the lean product does with its share of a stage: 32 features by 64 inputs by
// GROUPS of 8 rows. The weights are mma's 16-high operand. They are widened exactly, and the scale
// of a group is applied to its fp32 sum, so no weight is ever rounded.
//
// Rows of x, and of weights that are not in bricks, are 128 bytes in the tensor copies' swizzle.
#pragma once

#include "kernels/cuda/bytes.cuh"
#include "kernels/cuda/lean.h"
#include "kernels/cuda/tensor_map.h"

// The last has fp16 scales and no offsets.
enum class Format { PLAIN, FP8_ROWS, INT8_ROWS, FP8_BRICKS, INT8_BRICKS, NIBBLES, SHORT_NIBBLES };

enum { CHUNK_STEPS = BRICK_INPUTS / 16 };

template <int GROUPS>
using LeanSums = float[GROUPS][2][4];  // [8 rows][16 features][as mma has them]

// Where in a stage a lane reads.
struct LeanLane {
  int weights, x;
  int scales, offsets;  // in bricks

  __device__ __forceinline__ LeanLane(Format format, const Bricks &bricks, int lane, int strip,
                                      int chunk, const LeanShape &shape) {
    int g = lane / 4, t = lane % 4, height = shape.height;
    // A lane takes 16 neighbouring weights of an 8-bit row. That is not mma's order, but it takes
    // the same inputs.
    bool bytes = format == Format::FP8_ROWS || format == Format::INT8_ROWS;
    int row = min(bytes ? g : lane % 8, height - 1), piece = bytes ? 2 * t : lane / 8;
    x = shape.weight_bytes + (chunk * height + row) * BOX_BYTES + (piece ^ row) * 16;
    int brick = (strip * shape.chunks + chunk) * bricks.bytes;
    scales = brick + bricks.scales_start + g * (bricks.half ? 8 : 16);
    offsets = brick + bricks.offsets_start + g * 16;
    row = strip * BRICK_ROWS + (bytes ? g : lane % 16);
    piece = bytes ? chunk % 2 * 4 + t : lane / 16;
    weights = format >= Format::FP8_BRICKS
                  ? brick + lane * 16
                  : ((chunk >> bytes) * shape.features + row) * BOX_BYTES + (piece ^ row % 8) * 16;
  }

  // Likewise in bricks, so many chunks on. Past the last brick the inputs are zeros, but the scales
  // could be NaN, so this one's stand in.
  __device__ __forceinline__ LeanLane later(int chunks, bool exists, const Bricks &bricks,
                                            const LeanShape &shape) const {
    LeanLane other = *this;
    int bytes = exists ? chunks * bricks.bytes : 0;
    other.weights += bytes, other.scales += bytes, other.offsets += bytes;
    other.x += chunks * shape.height * BOX_BYTES;
    return other;
  }
};

DEVICE uint4 load_two_matrices(const void *row) {
  uint4 v = {};
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(v.x), "=r"(v.y)
               : "r"(shared_address(row))
               : "memory");
  return v;
}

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

// The operands of [16 features][16 inputs], for STEPS of 16 inputs from step `first` on.
template <class T, Format FORMAT, int STEPS>
DEVICE void read_operands(uint4 (&a)[2][STEPS], const char *stage, int at, int first,
                          unsigned zero) {
  constexpr bool FP8 = FORMAT == Format::FP8_ROWS || FORMAT == Format::FP8_BRICKS;
  auto read = [&](int offset) {
    return *reinterpret_cast<const Pack<unsigned, 4> *>(stage + at + offset);
  };
#pragma unroll
  for (int i = 0; i < 2 * STEPS; i++) {
    int m = i / STEPS, k = i % STEPS;
    if constexpr (FORMAT == Format::PLAIN) {
      a[m][k] = load_matrices<false>(stage + (at ^ 32 * (first + k)) + 16 * m * BOX_BYTES);
    } else if constexpr (FORMAT >= Format::NIBBLES) {
      a[m][k] = widen_nibbles<T>(read(256 * first)[i], zero);
    } else if constexpr (FORMAT >= Format::FP8_BRICKS) {
      Pack<unsigned, 4> words = read(512 * (first + k));
      a[m][k] = widen_eight<T, FP8>({words[2 * m], words[2 * m + 1]});
    } else {
      uint4 wide = widen_eight<T, FP8>(
          {read(16 * m * BOX_BYTES)[first + k], read((16 * m + 8) * BOX_BYTES)[first + k]});
      a[m][k] = {wide.x, wide.z, wide.y, wide.w};
    }
  }
}

// Likewise for a group of 8 rows.
template <Format FORMAT, int STEPS>
DEVICE uint4 read_inputs(const char *stage, int at, int first, int group) {
  stage += 8 * group * BOX_BYTES;
  if constexpr (FORMAT == Format::FP8_ROWS || FORMAT == Format::INT8_ROWS)
    return *reinterpret_cast<const uint4 *>(stage + (at ^ 8 * first));
  else if constexpr (STEPS == 2)
    return load_matrices<false>(stage + (at ^ 32 * first));
  else
    return load_two_matrices(stage + (at ^ 32 * first));
}

template <class T, Format FORMAT, int GROUPS>
DEVICE void multiply_rows(LeanSums<GROUPS> &sums, const char *stage, const LeanLane &lane) {
#pragma unroll
  for (int first = 0; first < CHUNK_STEPS; first += 2) {
    uint4 a[2][2];
    read_operands<T, FORMAT>(a, stage, lane.weights, first, 0);
#pragma unroll
    for (int n = 0; n < GROUPS; n++) {
      uint4 x = read_inputs<FORMAT, 2>(stage, lane.x, first, n);
      mma<T>(sums[n][0], a[0][0], x.x, x.y), mma<T>(sums[n][1], a[1][0], x.x, x.y);
      mma<T>(sums[n][0], a[0][1], x.z, x.w), mma<T>(sums[n][1], a[1][1], x.z, x.w);
    }
  }
}

// The scales or offsets of the lane's four features, at a step of the brick.
DEVICE Pack<float, 4> read_factors(const char *start, int shift, int step) {
  return *reinterpret_cast<const Pack<float, 4> *>(start + (16 * step >> shift) * BRICK_ROWS * 4);
}

// Adds each group's offset times the sum of its inputs.
template <class T, int STEPS, int GROUPS>
DEVICE void add_offsets(LeanSums<GROUPS> &sums, const char *stage, const LeanLane &lane,
                        int shift) {
  [[maybe_unused]] constexpr unsigned ONES = std::is_same_v<T, half> ? 0x3c003c00 : 0x3f803f80;
  constexpr int UNROLLED = GROUPS == 1 ? CHUNK_STEPS : 1;
#pragma unroll UNROLLED
  for (int first = 0; first < CHUNK_STEPS; first += STEPS) {
    Pack<float, 4> offsets = read_factors(stage + lane.offsets, shift, first);
#pragma unroll
    for (int n = 0; n < GROUPS; n++) {
      uint4 x = read_inputs<Format::PLAIN, STEPS>(stage, lane.x, first, n);
      float totals[4] = {};
      mma<T>(totals, {ONES, ONES, ONES, ONES}, x.x, x.y);
      if (STEPS == 2) mma<T>(totals, {ONES, ONES, ONES, ONES}, x.z, x.w);
#pragma unroll
      for (int i = 0; i < 8; i++) sums[n][i / 4][i % 4] += offsets[i / 2] * totals[i % 2];
    }
  }
}

// For SPANS of STEPS each, from step `first` on.
template <Format FORMAT, int STEPS, int SPANS>
DEVICE void read_scales(Pack<float, 4> (&scales)[SPANS], const char *start, const Bricks &bricks,
                        int first) {
#pragma unroll
  for (int i = 0; i < SPANS; i++)
    scales[i] = FORMAT == Format::SHORT_NIBBLES
                    ? load_pack<4>(reinterpret_cast<const half *>(start) + 16 * first + 32 * i)
                    : read_factors(start, bricks.shift, first + STEPS * i);
}

// The inputs of a span share their scales.
template <class T, Format FORMAT, int STEPS, int GROUPS>
DEVICE void multiply_span(LeanSums<GROUPS> &sums, const char *stage, const LeanLane &lane,
                          int first, unsigned zero, Pack<float, 4> scales) {
  uint4 a[2][STEPS];
  read_operands<T, FORMAT>(a, stage, lane.weights, first, zero);
#pragma unroll
  for (int n = 0; n < GROUPS; n++) {
    uint4 x = read_inputs<FORMAT, STEPS>(stage, lane.x, first, n);
#pragma unroll
    for (int m = 0; m < 2; m++) {
      float part[4] = {};
      mma<T>(part, a[m][0], x.x, x.y);
      if (STEPS == 2) mma<T>(part, a[m][STEPS - 1], x.z, x.w);
#pragma unroll
      for (int i = 0; i < 4; i++) sums[n][m][i] += scales[2 * m + i / 2] * part[i];
    }
  }
}

template <class T, Format FORMAT, int GROUPS>
DEVICE void multiply_brick(LeanSums<GROUPS> &sums, const char *stage, const LeanLane &lane,
                           const Bricks &bricks) {
  constexpr int STEPS = FORMAT == Format::INT8_BRICKS ? 1 : 2;
  // With more sums there are no registers for several spans at once.
  constexpr int SPANS = GROUPS == 1 ? CHUNK_STEPS / STEPS : 1;
  bool has_offsets = FORMAT != Format::SHORT_NIBBLES && bricks.offsets_start;
  unsigned zero = NIBBLE_BASE<T> + (has_offsets ? 0 : 0x00080008);
#pragma unroll 1
  for (int first = 0; first < CHUNK_STEPS; first += SPANS * STEPS) {
    Pack<float, 4> scales[SPANS];
    read_scales<FORMAT, STEPS>(scales, stage + lane.scales, bricks, first);
#pragma unroll
    for (int i = 0; i < SPANS; i++)
      multiply_span<T, FORMAT, STEPS>(sums, stage, lane, first + i * STEPS, zero, scales[i]);
  }
  if (has_offsets) add_offsets<T, STEPS>(sums, stage, lane, bricks.shift);
}

template <class T, Format FORMAT, int GROUPS>
DEVICE void multiply_chunk(LeanSums<GROUPS> &sums, const char *stage, const LeanLane &lane,
                           const Bricks &bricks) {
  if constexpr (FORMAT >= Format::FP8_BRICKS)
    multiply_brick<T, FORMAT>(sums, stage, lane, bricks);
  else
    multiply_rows<T, FORMAT>(sums, stage, lane);
}
