// What one block of a fused sub-layer knows and holds, and its two products.
#pragma once

#include "kernels/cuda/attend_tile.cuh"
#include "kernels/cuda/bytes.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/sublayer.h"
#include "kernels/cuda/tensor_map.h"

struct SublayerArgs {
  CUtensorMap first, second;
  AttendOp attention;
  const Constants *first_constants, *second_constants;
  const float *gain;  // of the norm; may be NULL
  const float *in;
  float *out, *spare;
  int in_stride, width;
  bool in_is_split, normed_residual;
  bool fp8_weights;
  Activation activation;
  float epsilon, inverse_width, centering;
  int rows, group_rows;
  int ranks, rank_inverse;  // blocks of a cluster, and 2^16 / that, rounded up
  int part_shift;           // log2 of the warps that share a row's keys
  Divisor beams;
  unsigned interval;  // cycles between two warps' requests for weights
};

// BYTES: the weights have 8 bits.
template <class T, bool BYTES_, Middle MIDDLE_, int ROWS_, int WARPS_>
struct Layout {
  using Type = T;
  static constexpr Middle MIDDLE = MIDDLE_;
  static constexpr int ROWS = ROWS_, WARPS = WARPS_, THREADS = 32 * WARPS;
  static constexpr bool BYTES = BYTES_, SELF = MIDDLE == Middle::SELF,
                        ATTENDS = SELF || MIDDLE == Middle::CROSS;
  // A warp's tiles of 16 features in each product.
  static constexpr int FIRST_TILES = SELF      ? 3
                                     : ATTENDS ? 1
                                               : 2,
                       SECOND_TILES = SLICE / BOX_FEATURES / WARPS;
  // A cluster's outputs of the first product, and its inputs of the second.
  static constexpr int FEATURES = FIRST_TILES * BOX_FEATURES * WARPS,
                       HIDDEN = ATTENDS ? FUSED_HEAD : FEATURES >> (MIDDLE == Middle::GATED);
  // A row's features are finished in pieces, which are dealt to the blocks in turn.
  static constexpr int PIECES = ATTENDS ? 1 : WARPS, PIECE = FEATURES / PIECES;
  // The first matrix passes through a warp's slot into its registers. The second then stays there.
  static constexpr int FIRST_BOXES = FIRST_TILES * SLICE / BOX_INPUTS,
                       SECOND_BOXES = SECOND_TILES * HIDDEN / BOX_INPUTS,
                       SLOT_BOXES = ATTENDS ? 2 : 4, ROUNDS = FIRST_BOXES / SLOT_BOXES;
  static constexpr int BOX_SIZE = BOX_FEATURES * BOX_INPUTS * (BYTES ? 1 : 2);
  static constexpr int PADDING = BYTES ? 16 : 8;  // keeps the rows of an operand in different banks

  char slots[WARPS][SLOT_BOXES][BOX_SIZE];
  Constants first_constants[FEATURES / 4], second_constants[SLICE / 4];
  T inputs[round_up(ROWS, THREADS / 16)][SLICE + PADDING], hidden[ROWS][HIDDEN + PADDING];
  float2 moments[ROWS][MOST_RANKS];
  Partial<FUSED_HEAD> partials[ATTENDS ? 2 * WARPS : 1];
  uint64_t barriers[3 + WARPS];
  // [own piece][sender]. It comes last, since the number of blocks decides its length.
  alignas(16) float inbox[1][MOST_RANKS][PIECE];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The tensor-core operands of one box, 16 inputs each. With 8-bit weights a lane holds four
// neighbouring inputs, which is not the order in which mma numbers k; the rows are then read alike.
struct Box {
  uint4 operands[4];
};

template <class T, bool FP8>
DEVICE uint4 widen_operand(unsigned top, unsigned bottom) {
  return {widen_pair<T, FP8, 0>(top), widen_pair<T, FP8, 0>(bottom), widen_pair<T, FP8, 2>(top),
          widen_pair<T, FP8, 2>(bottom)};
}

// The boxes are swizzled, in pieces of 16 bytes.
template <class L, int COUNT>
DEVICE void read_boxes(Box *boxes, const char *slot, bool is_fp8) {
  using T = typename L::Type;
  constexpr int ROW_BYTES = L::BOX_SIZE / BOX_FEATURES, LOADS = ROW_BYTES / 32;
  int row = threadIdx.x % 16, piece = threadIdx.x % 32 / 16,
      twist = L::BYTES ? row / 2 % 4 : row % 8;
  uint4 raw[COUNT][LOADS];
#pragma unroll
  for (int i = 0; i < COUNT * LOADS; i++)
    raw[i / LOADS][i % LOADS] = load_matrices<false>(
        slot + i / LOADS * L::BOX_SIZE + row * ROW_BYTES + ((i % LOADS * 2 + piece) ^ twist) * 16);
  auto fill = [&](auto operand) {
#pragma unroll
    for (int i = 0; i < 4 * COUNT; i++) boxes[i / 4].operands[i % 4] = operand(raw[i / 4], i % 4);
  };
  auto widened = [](auto fp8) {
    return [](const uint4 *v, int k) {
      return widen_operand<T, decltype(fp8)::value>(k % 2 ? v[k / 2].z : v[k / 2].x,
                                                    k % 2 ? v[k / 2].w : v[k / 2].y);
    };
  };
  if constexpr (!L::BYTES)
    fill([](const uint4 *v, int k) { return v[k]; });
  else if (is_fp8)
    fill(widened(std::true_type()));
  else
    fill(widened(std::false_type()));
}

// Where a lane reads the first eight of these rows for multiply().
template <class L, class T, int PITCH>
DEVICE const T *operand_place(const T (*rows)[PITCH]) {
  int lane = threadIdx.x % 32;
  return L::BYTES ? &rows[lane / 4][lane % 4 * 4] : &rows[lane % 8][lane / 8 * 8];
}

// Eight rows by TILES of 16 features. Lane (g, t) is left with row 2t + g % 2, and features
// 4 (g / 2) onward of each tile.
template <class L, class T, int TILES, int BOXES>
DEVICE void multiply(const Box (&weights)[BOXES], const T *x, float4 (&quads)[TILES]) {
  constexpr int ALONG = BOXES / TILES, CHAINS = TILES == 1 ? 4 : 2;
  float sums[TILES][CHAINS][4] = {};
  uint4 inputs[2 * ALONG];
#pragma unroll
  for (int c = 0; c < 2 * ALONG; c++) {
    auto quads = reinterpret_cast<const uint2 *>(x + 32 * c);
    inputs[c] = L::BYTES ? uint4{quads[0].x, quads[0].y, quads[4].x, quads[4].y}
                         : load_matrices<false>(quads);
  }
#pragma unroll
  for (int c = 0; c < 2 * ALONG; c++)
#pragma unroll
    for (int m = 0; m < TILES; m++) {
      const uint4 *w = weights[m * ALONG + c / 2].operands + c % 2 * 2, &in = inputs[c];
      mma<T>(sums[m][2 * c % CHAINS], w[0].x, w[0].y, w[0].z, w[0].w, in.x, in.y);
      mma<T>(sums[m][(2 * c + 1) % CHAINS], w[1].x, w[1].y, w[1].z, w[1].w, in.z, in.w);
    }
  bool odd = threadIdx.x / 4 % 2;
#pragma unroll
  for (int m = 0; m < TILES; m++) {
    float c[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      c[i] = sums[m][0][i] + sums[m][1][i];
      if constexpr (CHAINS == 4) c[i] += sums[m][2][i] + sums[m][3][i];
    }
    float u = __shfl_xor_sync(WHOLE_WARP, odd ? c[0] : c[1], 4),
          v = __shfl_xor_sync(WHOLE_WARP, odd ? c[2] : c[3], 4);
    quads[m] = odd ? float4{u, c[1], v, c[3]} : float4{c[0], u, c[2], v};
  }
}

template <class L>
struct Block {
  const SublayerArgs &a;
  L &s;
  int warp, lane, rank, cluster;
  int first_row, count;  // of the group

  __device__ __forceinline__ Block(const SublayerArgs &arguments, L &shared)
      : a(arguments),
        s(shared),
        warp(__shfl_sync(WHOLE_WARP, threadIdx.x / 32, 0) & (L::WARPS - 1)),
        lane(threadIdx.x % 32),
        rank(blockIdx.x),
        cluster(blockIdx.y),
        first_row(blockIdx.z * a.group_rows),
        count(min(a.group_rows, a.rows - first_row)) {}

  __device__ __forceinline__ Barrier *barrier(int index) const {
    return reinterpret_cast<Barrier *>(s.barriers + index);
  }
  __device__ __forceinline__ Barrier *has_constants() const { return barrier(0); }
  __device__ __forceinline__ Barrier *has_sums() const { return barrier(1); }
  __device__ __forceinline__ Barrier *has_hidden() const { return barrier(2); }
  __device__ __forceinline__ Barrier *has_weights() const { return barrier(3 + warp); }

  __device__ __forceinline__ int over_ranks(int number) const {
    return number * a.rank_inverse >> 16;
  }

  // The mean and 1 / deviation. Without a norm the arguments make them 0 and 1.
  __device__ __forceinline__ float2 row_moments(int row) const {
    const float4 *pairs = reinterpret_cast<const float4 *>(s.moments[row]);
    float4 sum = pairs[0], rest = pairs[2];
    sum += pairs[1], rest += pairs[3], sum += rest;
    float mean = (sum.x + sum.z) * a.centering,
          variance = (sum.y + sum.w) * a.inverse_width - mean * mean;
    return {mean, inverse_root(fmaxf(variance, 0) + a.epsilon)};
  }

  // V outputs of the first product, from place `at` of the block's own piece number `own`.
  // `feature` counts within the cluster.
  template <int V>
  __device__ __forceinline__ Pack<float, V> finish(int own, int at, int feature,
                                                   float2 moments) const {
    Pack<float, V> parts[MOST_RANKS];
#pragma unroll
    for (int r = 0; r < MOST_RANKS; r++) parts[r] = load_pack<V>(&(s.inbox + own)[0][r][at]);
#pragma unroll
    for (int step = 1; step < MOST_RANKS; step *= 2)
#pragma unroll
      for (int r = 0; r < MOST_RANKS; r += 2 * step) parts[r] += parts[r + step];
    const Constants &c = s.first_constants[feature / 4];
    auto scale = load_pack<V>(c.scale + feature % 4), gain = load_pack<V>(c.gain + feature % 4),
         y = load_pack<V>(c.bias + feature % 4);
#pragma unroll
    for (int i = 0; i < V; i++) y[i] += (parts[0][i] * scale[i] - moments.x * gain[i]) * moments.y;
    return y;
  }
};

#endif
