// One warp's attention over a tile of 16 cached keys, with every operand in registers.
//
// Scores are Q K^T, which leaves lane (g, t) with query g and keys 2t, 2t + 1, 2t + 8, 2t + 9. That
// is just the second operand of V^T P^T, so the weights never change lanes. The order of columns is
// free in both products, and is chosen so that each lane loads whole 16-byte pieces.
#pragma once

#include "kernels/cuda/attend_heads.cuh"

enum { TILE = 16, QUERIES = 8 };

// A softmax over some of the keys.
template <int SIZE>
struct alignas(16) Partial {
  float sums[SIZE];
  float best, total;
};

// A lane's share of a value: columns [g * SIZE / 8, (g + 1) * SIZE / 8), in pairs.
template <int SIZE>
struct alignas(SIZE == 32 ? 8 : 16) Slice {
  unsigned pairs[SIZE / 16];

  __device__ __forceinline__ void store(void *to) const {
    if constexpr (SIZE == 32) __stcg(static_cast<uint2 *>(to), {pairs[0], pairs[1]});
#pragma unroll
    for (int i = 0; i < SIZE / 64; i++)
      __stcg(static_cast<uint4 *>(to) + i,
             {pairs[4 * i], pairs[4 * i + 1], pairs[4 * i + 2], pairs[4 * i + 3]});
  }

  template <bool STREAMED = false>
  __device__ __forceinline__ void load(bool wanted, const void *from) {
    using Piece = std::conditional_t<SIZE == 32, uint2, uint4>;
    auto pieces = bits_as<Pack<Piece, sizeof pairs / sizeof(Piece)>>(*this);
    if constexpr (SIZE == 32) {
      load_if(wanted, pieces[0], from);
    } else {
#pragma unroll
      for (int i = 0; i < SIZE / 64; i++)
        load_if<STREAMED>(wanted, pieces[i], static_cast<const Piece *>(from) + i);
    }
    *this = bits_as<Slice>(pieces);
  }
};

DEVICE int scored_key(int t, int e) { return 2 * t + e % 2 + e / 2 * 8; }

template <class T, int SIZE>
struct KeyTile {
  uint4 keys[2][SIZE / 32];  // keys g and g + 8, columns 32c + 8t onward
  Slice<SIZE> values[4];     // of the lane's scored keys
  float bias[4];

  // `cell` is that of key lane % 16 of the tile. Keys from `count` on become zeros.
  template <bool STREAMED>
  __device__ __forceinline__ void load(const AttendOp &op, int cell, int count, int column,
                                       int head) {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const T *all_keys = static_cast<const T *>(op.past.keys.data) + column + 8 * t;
    const T *all_values = static_cast<const T *>(op.past.values.data) + column + g * SIZE / 8;
    *this = {};
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const T *key = all_keys + uint64_t(unsigned(__shfl_sync(WHOLE_WARP, cell, g + 8 * h))) *
                                    unsigned(op.past.keys.stride);
#pragma unroll
      for (int c = 0; c < SIZE / 32; c++)
        load_if<STREAMED>(g + 8 * h < count, keys[h][c], key + 32 * c);
    }
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const T *value =
          all_values + uint64_t(unsigned(__shfl_sync(WHOLE_WARP, cell, scored_key(t, e)))) *
                           unsigned(op.past.values.stride);
      values[e].template load<STREAMED>(scored_key(t, e) < count, value);
    }
    if (!op.heads.bias) return;
#pragma unroll
    for (int e = 0; e < 4; e++) bias[e] = relative_bias(op.heads, head, scored_key(t, e) - count);
  }

  // The lanes that hold place `index` of the tile load the step's own key and value.
  __device__ __forceinline__ void load_new(const AttendOp &op, int index, int column) {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const T *key = row_of<T>(op.k, blockIdx.x) + column,
            *value = row_of<T>(op.v, blockIdx.x) + column + g * SIZE / 8;
#pragma unroll
    for (int e = 0; e < 4; e++) values[e].load(index == scored_key(t, e), value);
#pragma unroll
    for (int c = 0; c < SIZE / 32; c++)
#pragma unroll
      for (int h = 0; h < 2; h++) load_if(index == g + 8 * h, keys[h][c], key + 32 * c + 8 * t);
  }

  __device__ __forceinline__ void store_new(const AttendOp &op, int index, int cell,
                                            int column) const {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    T *key = row_of<T>(op.past.keys, cell) + column + 8 * t,
      *value = row_of<T>(op.past.values, cell) + column + g * SIZE / 8;
#pragma unroll
    for (int c = 0; c < SIZE / 32; c++) {
      uint4 piece = keys[0][c];
      if (index >= 8) piece = keys[1][c];
      if (index % 8 == g) __stcg(reinterpret_cast<uint4 *>(key + 32 * c), piece);
    }
    Slice<SIZE> slice;
#pragma unroll
    for (int i = 0; i < SIZE / 16; i++) {
      unsigned low = index % 2 ? values[1].pairs[i] : values[0].pairs[i],
               high = index % 2 ? values[3].pairs[i] : values[2].pairs[i];
      slice.pairs[i] = index >= 8 ? high : low;
    }
    if (index % 8 / 2 == t) slice.store(value);
  }
};

template <class T, int SIZE>
struct Softmax {
  float sums[SIZE / 16][4] =
      {};  // columns 2i (0, 1) and 2i + 1 of the slice, for queries 2t and 2t + 1
  float best = -INFINITY, total = 0;  // of query g; `total` over this lane's keys

  __device__ __forceinline__ void add(const KeyTile<T, SIZE> &tile, const uint4 (&query)[SIZE / 32],
                                      float scale, int count) {
    int t = threadIdx.x % 4;
    add(tile, query, [&](float product, int e) {
      return scored_key(t, e) < count ? product * scale + tile.bias[e] : -INFINITY;
    });
  }

  // score_of(product, e) gives the score of the lane's key e.
  template <class Score>
  __device__ __forceinline__ void add(const KeyTile<T, SIZE> &tile, const uint4 (&query)[SIZE / 32],
                                      Score score_of) {
    int t = threadIdx.x % 4;
    float products[2][4] = {}, scores[4], top = best;
#pragma unroll
    for (int c = 0; c < SIZE / 32; c++)
#pragma unroll
      for (int h = 0; h < 2; h++) {
        mma<T>(products[h], query[c].x, 0, query[c].y, 0, tile.keys[h][c].x, tile.keys[h][c].y);
        mma<T>(products[h], query[c].z, 0, query[c].w, 0, tile.keys[h][c].z, tile.keys[h][c].w);
      }
#pragma unroll
    for (int e = 0; e < 4; e++) {
      scores[e] = score_of(products[e / 2][e % 2], e);
      top = fmaxf(top, scores[e]);
    }
    top = lanes_max(top, 4);
    float shrink = power_of_two((best - top) * LOG2_E);
    best = top;
#pragma unroll
    for (float &score : scores) score = power_of_two((score - top) * LOG2_E);
    total = total * shrink + (scores[0] + scores[1]) + (scores[2] + scores[3]);
    float shrinks[2] = {__shfl_sync(WHOLE_WARP, shrink, 8 * t),
                        __shfl_sync(WHOLE_WARP, shrink, 8 * t + 4)};
    unsigned low = pack_pair<T>(scores[0], scores[1]), high = pack_pair<T>(scores[2], scores[3]);
#pragma unroll
    for (int i = 0; i < SIZE / 16; i++) {
#pragma unroll
      for (int e = 0; e < 4; e++) sums[i][e] *= shrinks[e % 2];
      unsigned v0 = tile.values[0].pairs[i], v1 = tile.values[1].pairs[i],
               v2 = tile.values[2].pairs[i], v3 = tile.values[3].pairs[i];
      mma<T>(sums[i], __byte_perm(v0, v1, 0x5410), __byte_perm(v0, v1, 0x7632),
             __byte_perm(v2, v3, 0x5410), __byte_perm(v2, v3, 0x7632), low, high);
    }
  }

  // For a warp that has seen all the keys. `outs` are for queries 2t and 2t + 1, or NULL.
  __device__ __forceinline__ void write(T *const (&outs)[2]) {
    total = lanes_sum(total, 4);
    float inverse = total == 0 ? 0 : __fdividef(1, total);
#pragma unroll
    for (int q = 0; q < 2; q++) {
      float factor = __shfl_sync(WHOLE_WARP, inverse, threadIdx.x % 4 * 8 + 4 * q);
      Slice<SIZE> slice;
#pragma unroll
      for (int i = 0; i < SIZE / 16; i++)
        slice.pairs[i] = pack_pair<T>(sums[i][q] * factor, sums[i][2 + q] * factor);
      if (outs[q]) slice.store(outs[q] + threadIdx.x % 32 / 4 * SIZE / 8);
    }
  }

  __device__ __forceinline__ void save(Partial<SIZE> *partials, int queries) {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    total = lanes_sum(total, 4);
    if (t == 0 && g < queries) partials[g].best = best, partials[g].total = total;
#pragma unroll
    for (int q = 0; q < 2; q++)
#pragma unroll
      for (int i = 0; i < SIZE / 16; i += 2)
        if (2 * t + q < queries)
          *reinterpret_cast<float4 *>(&partials[2 * t + q].sums[g * SIZE / 8 + 2 * i]) = {
              sums[i][q], sums[i][2 + q], sums[i + 1][q], sums[i + 1][2 + q]};
  }
};

// Merges four columns of `count` partials, `step` apart, into `merged` or else into `out`.
template <int SIZE>
DEVICE void merge(const Partial<SIZE> *partials, int count, int step, int column,
                  Partial<SIZE> *merged, DType type, void *out) {
  float best = -INFINITY, total = 0;
  float4 sum = {};
#pragma unroll 4
  for (int i = 0; i < count; i++) best = fmaxf(best, partials[i * step].best);
#pragma unroll 4
  for (int i = 0; i < count; i++) {
    const Partial<SIZE> &p = partials[i * step];
    float weight = p.best == -INFINITY ? 0 : __expf(p.best - best);
    float4 part = *reinterpret_cast<const float4 *>(&p.sums[column]);
    total += weight * p.total;
    sum.x += weight * part.x, sum.y += weight * part.y, sum.z += weight * part.z,
        sum.w += weight * part.w;
  }
  if (merged) {
    *reinterpret_cast<float4 *>(&merged->sums[column]) = sum;
    if (column == 0) merged->best = best, merged->total = total;
    return;
  }
  float inverse = total == 0 ? 0 : __fdividef(1, total);
  static_cast<uint2 *>(out)[column / 4] = {pack_pair_as(type, sum.x * inverse, sum.y * inverse),
                                           pack_pair_as(type, sum.z * inverse, sum.w * inverse)};
}
