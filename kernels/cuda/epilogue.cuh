// The end of the slim and tiled products: from the sums of four neighbouring features of a row, a
// quad, to everything that the op writes. linear.h has the algebra. With few rows a product's time
// is the length of its chain of instructions, so addresses are worked out ahead of the wait.
// Multiply-adds are spelt out: left to the compiler, tiles of other heights round differently.
#pragma once

#include "kernels/cuda/linear.h"

// Gathers the mean and 1 / deviation of `count` rows, 2^shift lanes to a row.
struct MomentReader {
  static constexpr int BATCH = 4;
  const float2 *next;
  int left, shift;
  float2 *out;  // in shared memory
  bool normed;
  float centering, inverse_width, epsilon;
  uint2 parts[BATCH];

  // Without a norm the result is 0 and 1.
  __device__ __forceinline__ MomentReader(const LinearArgs &a, int first_row, int count, int shift,
                                          float2 *results)
      : shift(shift), out(results + (threadIdx.x >> shift)), normed(a.moments.sums) {
    int index = threadIdx.x >> shift, lane = threadIdx.x & ((1 << shift) - 1);
    next = a.moments.sums + int64_t(first_row + index) * a.moments.parts + lane;
    left = index < count ? a.moments.parts - lane : 0;
    inverse_width = a.inverse_width;
    centering = a.centered ? a.inverse_width : 0;
    epsilon = a.epsilon;
    if (!normed && lane == 0) *out = {0, 1};
    settle(next, left, centering, inverse_width, epsilon);
  }

  __device__ __forceinline__ void load() {
#pragma unroll
    for (int i = 0; i < BATCH; i++) load_if(i << shift < left, parts[i] = {}, next + (i << shift));
  }

  __device__ __forceinline__ void finish() {
    if (!normed) return;
    float sum = 0, squares = 0;
    while (true) {
#pragma unroll
      for (uint2 part : parts) sum += __uint_as_float(part.x), squares += __uint_as_float(part.y);
      if ((left -= BATCH << shift) <= 0) break;
      next += BATCH << shift;
      load();
    }
    float mean = lanes_sum(sum, 1 << shift) * centering;
    float variance = fmaf(-mean, mean, lanes_sum(squares, 1 << shift) * inverse_width);
    if ((threadIdx.x & ((1 << shift) - 1)) == 0)
      *out = {mean, rsqrtf(fmaxf(variance, 0) + epsilon)};
  }
};

// Where a thread's quads go: `left` of them, `sweep` rows apart. A row's sums or logit tiles each
// cover `part_width` features.
struct Cursor {
  char *out, *shadow;
  float2 *summary;
  int left, out_step, shadow_step, summary_step;

  __device__ __forceinline__ Cursor(const LinearArgs &a, int row, int feature, int count, int sweep,
                                    int part_width) {
    int size = a.out.type == DTYPE_F32 ? 4 : 2,
        parts = a.residual ? a.new_moments.parts : ceil_div(a.weight.rows, 64);
    out = static_cast<char *>(a.out.data) +
          (row * a.out.stride + (feature >> a.weight.base.gated)) * size;
    shadow = static_cast<char *>(a.shadow.data) + (row * a.shadow.stride + feature) * 2;
    summary = (a.residual ? a.new_moments.sums : a.logit_tiles) + int64_t(row) * parts +
              feature / part_width;
    left = feature < a.weight.rows ? count : 0;
    out_step = sweep * a.out.stride * size, shadow_step = sweep * a.shadow.stride * 2,
    summary_step = sweep * parts;
    settle(out, shadow, summary, left);
  }

  __device__ __forceinline__ void advance(int quads) {
    out += quads * out_step, shadow += quads * shadow_step, summary += quads * summary_step,
        left -= quads;
  }

  template <int Q>
  __device__ __forceinline__ void load_residuals(const LinearArgs &a, float4 (&old)[Q],
                                                 int first) const {
#pragma unroll
    for (int q = 0; q < Q; q++) {
      uint4 bits = {};
      load_if(a.residual && first + q < left, bits, out + (first + q) * out_step);
      old[q] = bits_as<float4>(bits);
    }
  }
};

template <class T, int LANES, int Q>
DEVICE void finish_residual(const LinearArgs &a, const Constants &c, const Cursor &at,
                            const float4 (&sums)[Q], const float2 (&moments)[Q],
                            const float4 (&old)[Q]) {
#pragma unroll
  for (int q = 0; q < Q; q++) {
    auto x = bits_as<Pack<float, 4>>(old[q]), y = bits_as<Pack<float, 4>>(sums[q]);
    float sum = 0, squares = 0;
    bool valid = q < at.left, odd = threadIdx.x % 2;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      y[i] =
          fmaf(y[i], c.scale[i], fmaf((x[i] - moments[q].x) * moments[q].y, c.gain[i], c.bias[i]));
      x[i] = y[i] * c.next_gain[i];
      sum += y[i], squares = fmaf(y[i], y[i], squares);
    }
    store_if(valid, at.out + q * at.out_step, bits_as<float4>(y));
    store_if(valid && a.shadow.data, at.shadow + q * at.shadow_step,
             uint2{pack_pair<T>(x[0], x[1]), pack_pair<T>(x[2], x[3])});
    // Even lanes add up the sums while odd ones add up the squares.
    if (!valid) sum = squares = 0;
    float total = (odd ? squares : sum) + __shfl_xor_sync(WHOLE_WARP, odd ? sum : squares, 1);
#pragma unroll
    for (int step = 2; step < LANES; step *= 2) total += __shfl_xor_sync(WHOLE_WARP, total, step);
    float2 both = {total, __shfl_xor_sync(WHOLE_WARP, total, 1)};
    store_if(valid && a.new_moments.sums && threadIdx.x % LANES == 0,
             at.summary + q * at.summary_step, both);
  }
}

// Sixteen lanes hold a tile of logits. `y * 0` is NaN unless y is finite.
template <int Q>
DEVICE void summarize_logits(const Cursor &at, const float (&logits)[4 * Q]) {
#pragma unroll
  for (int q = 0; q < Q; q++) {
    const float *y = logits + 4 * q;
    float best = lanes_max(fmaxf(fmaxf(y[0], y[1]), fmaxf(y[2], y[3])), 16), sum = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) sum += fmaf(y[i], 0, __expf(y[i] - best));
    store_if(q < at.left && threadIdx.x % 16 == 0, at.summary + q * at.summary_step,
             float2{best, lanes_sum(sum, 16)});
  }
}

// Whole warps call this. LANES neighbouring lanes make one part of a row; with a residual they are
// a power of two.
template <class T, int LANES, int Q>
DEVICE void finish_quads(const LinearArgs &a, const Constants &c, const Cursor &at,
                         const float4 (&sums)[Q], const float2 (&moments)[Q],
                         const float4 (&old)[Q]) {
  if (a.residual) return finish_residual<T, LANES>(a, c, at, sums, moments, old);
  float y[4 * Q], before[4 * Q];
#pragma unroll
  for (int i = 0; i < 4 * Q; i++) {
    float sum = bits_as<Pack<float, 4>>(sums[i / 4])[i % 4];
    float centered = fmaf(sum, c.scale[i % 4], -moments[i / 4].x * c.gain[i % 4]);
    before[i] = y[i] = fmaf(centered, moments[i / 4].y, c.bias[i % 4]);
  }
  activate_all(a.activation, y);
  bool gated = a.weight.base.gated, wide = a.out.type == DTYPE_F32;
#pragma unroll
  for (int q = 0; q < Q; q++) {
    const float *v = y + 4 * q;
    char *out = at.out + q * at.out_step;
    store_if(q < at.left && !gated && !wide, out,
             uint2{pack_pair<T>(v[0], v[1]), pack_pair<T>(v[2], v[3])});
    store_if(q < at.left && gated, out,
             pack_pair<T>(v[0] * before[4 * q + 1], v[2] * before[4 * q + 3]));
    store_if(q < at.left && wide, out, float4{v[0], v[1], v[2], v[3]});
  }
  if (LANES == 16 && a.logit_tiles) summarize_logits<Q>(at, y);
}
