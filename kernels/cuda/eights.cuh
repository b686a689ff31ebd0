// What the row kernels of a model with RMS norms share. They come several times in each layer, so
// their time is their chain of loads: a block takes a row, a thread holds eight columns in
// registers, and the gains are asked for ahead of the wait.
#pragma once

#include "kernels/cuda/rows.h"

using Eight = Pack<float, 8>;

DEVICE Eight load_if(bool wanted, const float *from) {
  uint4 halves[2] = {};
  load_if(wanted, halves[0], from);
  load_if(wanted, halves[1], from + 4);
  Eight x;
  memcpy(&x, halves, sizeof x);
  return x;
}

DEVICE float2 row_sums(Eight x) {
  float2 sums = {};
#pragma unroll
  for (float value : x.values) sums.x += value, sums.y += value * value;
  sums = across_warps(float2{lanes_sum(sums.x), lanes_sum(sums.y)}, float2{});
  return {lanes_sum(sums.x), lanes_sum(sums.y)};
}

// A thread's part of a shadow. It is made ahead of the wait.
template <class T>
struct EightOfShadow {
  const ShadowRequest &request;
  bool wanted;
  float inverse_width;
  Eight gain;

  __device__ __forceinline__ EightOfShadow(const ShadowRequest &request, int width)
      : request(request),
        wanted(8 * threadIdx.x < width && request.rows.data),
        inverse_width(1.0f / width),
        gain(load_if(wanted, request.norm.scale + 8 * threadIdx.x)) {
    settle(inverse_width);
  }

  // All threads call it, with zeros past the row's end.
  __device__ __forceinline__ void write(Eight x) {
    if (!request.rows.data) return;
    float2 sums = row_sums(x);
#pragma unroll
    for (int j = 0; j < 8; j++) x[j] *= gain[j];
    if (request.normalized) x *= rsqrtf(sums.y * inverse_width + request.norm.epsilon);
    if (wanted) store_pack(row_of<T>(request.rows, blockIdx.x) + 8 * threadIdx.x, x);
    if (request.moments && threadIdx.x == 0) request.moments[blockIdx.x] = sums;
  }
};

static inline bool is_plain_rms(const Norm &norm) {
  return norm.kind == NORM_RMS && !norm.bias && uintptr_t(norm.scale) % 16 == 0;
}

static inline bool fits_eights(const ShadowRequest &shadow, Rows stream, int width,
                               int most_threads) {
  return (!shadow.rows.data || is_plain_rms(shadow.norm)) && width <= 8 * most_threads &&
         in_packs(8, width, {stream, shadow.rows});
}

static inline Grid eights_grid(int rows, int width) {
  return {unsigned(rows), int(round_up(width / 8, 32))};
}

#define PICK_EIGHTS(kernel, type) \
  (type == DTYPE_F32 ? kernel<float> : type == DTYPE_F16 ? kernel<half> : kernel<bfloat>)
