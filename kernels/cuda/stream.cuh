// What the kernels that write a row of the stream share. A block takes a row, which stays in shared
// memory between their two halves. A thread takes V columns at a time and comes back only to its
// own, so the reductions are the only barriers. T is the type of activations.
#pragma once

#include <algorithm>

#include "kernels/cuda/rows.h"

enum { MOST_THREADS = 512 };

extern __shared__ __align__(16) float values[];

template <int V, class Body>
DEVICE void for_columns(int width, Body body) {
#pragma unroll 1
  for (int i = V * threadIdx.x; i < width; i += V * blockDim.x) body(i);
}

template <int V>
DEVICE float2 deviations(int width, float centre) {
  float2 sums = {};
  for_columns<V>(width, [&](int i) {
    for (float x : load_pack<V>(values + i).values)
      sums.x += x - centre, sums.y += (x - centre) * (x - centre);
  });
  sums = across_warps(float2{lanes_sum(sums.x), lanes_sum(sums.y)}, float2{});
  return {lanes_sum(sums.x), lanes_sum(sums.y)};
}

// The mean and 1 / deviation. Only fp32 is exact enough to gain from a second pass.
template <class T, int V>
DEVICE float2 row_moments(const Norm &norm, int width) {
  if (norm.kind == NORM_NONE) return {0, 1};
  float2 sums = deviations<V>(width, 0);
  float mean = norm.kind == NORM_LAYER ? sums.x / width : 0,
        variance = fmaxf(sums.y / width - mean * mean, 0);
  if (sizeof(T) == 4 && norm.kind == NORM_LAYER) variance = deviations<V>(width, mean).y / width;
  return {mean, rsqrtf(variance + norm.epsilon)};
}

template <int V>
DEVICE Pack<float, V> normalize(const Norm &norm, float2 moments, bool biased, int i) {
  Pack<float, V> x = load_pack<V>(values + i);
  if (norm.kind == NORM_NONE) return x;
  Pack<float, V> gain = load_pack<V>(norm.scale + i);
#pragma unroll
  for (int j = 0; j < V; j++) x[j] = (x[j] - moments.x) * moments.y * gain[j];
  if (biased && norm.bias) x += load_pack<V>(norm.bias + i);
  return x;
}

template <class T, int V>
DEVICE void write_shadow(const ShadowRequest &s, int width) {
  if (s.rows.data) {
    float2 moments = s.normalized ? row_moments<T, V>(s.norm, width) : float2{0, 1};
    for_columns<V>(width, [&](int i) {
      store_pack(row_of<T>(s.rows, blockIdx.x) + i, normalize<V>(s.norm, moments, s.normalized, i));
    });
  }
  if (!s.moments) return;
  float2 sums = deviations<V>(width, 0);
  if (threadIdx.x == 0) s.moments[blockIdx.x] = sums;
}

static inline Rows as_row(const float *vector) {
  return {const_cast<float *>(vector), 0, DTYPE_F32};
}

static inline Grid row_grid(int rows, int width, bool wide) {
  return {unsigned(rows), std::min<int>(round_up(wide ? width / 4 : width, 32), MOST_THREADS),
          width * int(sizeof(float))};
}

#define PICK(kernel, type, wide)                                      \
  (type == DTYPE_F32   ? (wide ? kernel<float, 4> : kernel<float, 1>) \
   : type == DTYPE_F16 ? (wide ? kernel<half, 4> : kernel<half, 1>)   \
                       : (wide ? kernel<bfloat, 4> : kernel<bfloat, 1>))
