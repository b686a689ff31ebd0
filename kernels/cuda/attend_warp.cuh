// One warp's attention for 16 queries over tiles of keys in shared memory, with a softmax that
// never stores its scores.
#pragma once

#include "kernels/cuda/attend_heads.cuh"

enum { TILE = 64, HALF_TILE = TILE / 2, THREADS = 128 };

// The 8 puts the rows of a matrix in different banks.
template <class T, int SIZE>
using Tile = T[TILE][SIZE + 8];

// A warp's 16 queries. Scores are in units of log 2. Index r is 0 for row g, and 1 for g + 8.
template <class T, int SIZE>
struct Attention {
  float out[SIZE / 8][4] = {}, best[2] = {-INFINITY, -INFINITY}, total[2] = {};

  // Turns scores into weights, and rescales what earlier tiles gave.
  template <int KEYS>
  __device__ __forceinline__ void soften(float (&scores)[KEYS / 8][4]) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float top = best[r];
#pragma unroll
      for (auto &s : scores) top = fmaxf(top, fmaxf(s[2 * r], s[2 * r + 1]));
      top = lanes_max(top, 4);
      float shrink = power_of_two(best[r] - top);
      best[r] = top;
      total[r] *= shrink;
#pragma unroll
      for (auto &s : scores) {
        s[2 * r] = power_of_two(s[2 * r] - top), s[2 * r + 1] = power_of_two(s[2 * r + 1] - top);
        total[r] += s[2 * r] + s[2 * r + 1];
      }
#pragma unroll
      for (auto &o : out) o[2 * r] *= shrink, o[2 * r + 1] *= shrink;
    }
  }

  // The count of keys is fixed, since a branch among the products would make each wait for its
  // loads. adjust(scores) scales and masks them.
  template <int KEYS, class Adjust>
  __device__ __forceinline__ void add(const Tile<T, SIZE> &queries, const Tile<T, SIZE> &keys,
                                      const Tile<T, SIZE> &values, Adjust adjust) {
    int lane = threadIdx.x % 32;
    float scores[KEYS / 8][4] = {};
#pragma unroll
    for (int k = 0; k < SIZE; k += 16) {
      uint4 q =
          load_matrices<false>(&queries[threadIdx.x / 32 * 16 + lane % 16][k + lane / 16 * 8]);
#pragma unroll
      for (int j = 0; j < KEYS; j += 16) {
        uint4 key = load_matrices<false>(&keys[j + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
        mma<T>(scores[j / 8], q.x, q.y, q.z, q.w, key.x, key.y);
        mma<T>(scores[j / 8 + 1], q.x, q.y, q.z, q.w, key.z, key.w);
      }
    }
    adjust(scores);
    soften<KEYS>(scores);
#pragma unroll
    for (int j = 0; j < KEYS; j += 16) {
      const float *low = scores[j / 8], *high = scores[j / 8 + 1];
      uint4 p = {pack_pair<T>(low[0], low[1]), pack_pair<T>(low[2], low[3]),
                 pack_pair<T>(high[0], high[1]), pack_pair<T>(high[2], high[3])};
#pragma unroll
      for (int d = 0; d < SIZE; d += 16) {
        uint4 value = load_matrices<true>(&values[j + lane % 16][d + lane / 16 * 8]);
        mma<T>(out[d / 8], p.x, p.y, p.z, p.w, value.x, value.y);
        mma<T>(out[d / 8 + 1], p.x, p.y, p.z, p.w, value.z, value.w);
      }
    }
  }

  // The rows go to the warp's own part of the query tile, so that they can leave in whole lines.
  // send(row, column, bits) then gets each 16 bytes of them.
  template <class Send>
  __device__ __forceinline__ void write(Tile<T, SIZE> &queries, DType type, Send send) {
    int first = threadIdx.x / 32 * 16, lane = threadIdx.x % 32;
    __syncwarp();
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float inverse = reciprocal(lanes_sum(total[r], 4));
#pragma unroll
      for (int d = 0; d < SIZE / 8; d++)
        *reinterpret_cast<unsigned *>(&queries[first + 8 * r + lane / 4][8 * d + lane % 4 * 2]) =
            pack_pair_as(type, out[d][2 * r] * inverse, out[d][2 * r + 1] * inverse);
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16 * SIZE / 8; i += 32) {
      int row = first + (i + lane) / (SIZE / 8), column = (i + lane) % (SIZE / 8) * 8;
      send(row, column, *reinterpret_cast<uint4 *>(&queries[row][column]));
    }
  }
};

// Calls body(score, r, key) for each of a lane's scores.
template <int GROUPS, class Body>
DEVICE void for_scores(float (&scores)[GROUPS][4], Body body) {
#pragma unroll
  for (int i = 0; i < 4 * GROUPS; i++)
    body(scores[i / 4][i % 4], i / 2 % 2, i / 4 * 8 + int(threadIdx.x % 4) * 2 + i % 2);
}
