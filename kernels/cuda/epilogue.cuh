// The end of both own products: from the sums of four neighbouring features of a row to everything
// that the op writes. linear.h has the algebra.
#pragma once

#include "kernels/cuda/linear.h"

// Writes the mean and 1 / deviation of `count` rows to shared memory. All LINEAR_THREADS call it.
DEVICE void gather_moments(const LinearArgs &a, int first_row, int count, float2 *out) {
  constexpr int BATCH = 8;  // loads in flight
  if (!a.moments.sums) return;
  int shift = min(5, 31 - __clz(LINEAR_THREADS / count)), lanes = 1 << shift;
  int index = threadIdx.x >> shift, lane = threadIdx.x & (lanes - 1), row = first_row + index;
  int parts = index < count && row < a.rows ? a.moments.parts : 0;
  const float2 *sums = a.moments.sums + int64_t(row) * parts;
  float sum = 0, squares = 0;
#pragma unroll 1
  for (int first = lane; first < parts; first += BATCH * lanes) {
    float2 part[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      part[i] = first + i * lanes < parts ? __ldcg(sums + first + i * lanes) : float2{};
#pragma unroll
    for (int i = 0; i < BATCH; i++) sum += part[i].x, squares += part[i].y;
  }
  float mean = lanes_sum(sum, lanes) * (a.centered ? a.inverse_width : 0);
  float variance = lanes_sum(squares, lanes) * a.inverse_width - mean * mean;
  if (lane == 0 && index < count) out[index] = {mean, rsqrtf(fmaxf(variance, 0) + a.epsilon)};
}

// A thread's place in the output.
struct Quad {
  int row, feature;
  bool valid;
};

DEVICE float4 load_residual(const LinearArgs &a, Quad quad) {
  if (!a.residual || !quad.valid) return {};
  return bits_as<float4>(load_16_bytes(row_of<float>(a.out, quad.row) + quad.feature));
}

template <class T>
DEVICE void store_quad(const Rows &out, Quad quad, const float (&y)[4]) {
  if (!quad.valid) return;
  if (out.type == DTYPE_F32)
    *reinterpret_cast<float4 *>(row_of<float>(out, quad.row) + quad.feature) = {y[0], y[1], y[2],
                                                                                y[3]};
  else
    *reinterpret_cast<uint2 *>(row_of<T>(out, quad.row) + quad.feature) = {
        pack_pair<T>(y[0], y[1]), pack_pair<T>(y[2], y[3])};
}

template <class T>
DEVICE void emit_shadow(const LinearArgs &a, const Constants &c, Quad quad, const float (&x)[4],
                        int lanes) {
  float scaled[4], sum = 0, squares = 0;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    scaled[i] = x[i] * c.next_gain[i];
    if (quad.valid) sum += x[i], squares += x[i] * x[i];
  }
  if (quad.valid)
    *reinterpret_cast<uint2 *>(row_of<T>(a.shadow, quad.row) + quad.feature) = {
        pack_pair<T>(scaled[0], scaled[1]), pack_pair<T>(scaled[2], scaled[3])};
  float2 moments = {lanes_sum(sum, lanes), lanes_sum(squares, lanes)};
  int part = quad.feature >> (__ffs(lanes) + 1);
  if (quad.valid && (threadIdx.x & (lanes - 1)) == 0)
    a.new_moments.sums[int64_t(quad.row) * a.new_moments.parts + part] = moments;
}

// Sixteen lanes hold a tile of logits. Padding does not count; `y - y` is NaN unless y is finite.
DEVICE void emit_logit_tile(const LinearArgs &a, Quad quad, const float (&y)[4]) {
  float best = -INFINITY, sum = 0;
#pragma unroll
  for (int i = 0; i < 4; i++)
    if (quad.feature + i < a.weight.rows) best = fmaxf(best, y[i]);
  best = lanes_max(best, 16);
#pragma unroll
  for (int i = 0; i < 4; i++)
    if (quad.feature + i < a.weight.rows) sum += __expf(y[i] - best) + (y[i] - y[i]);
  sum = lanes_sum(sum, 16);
  if (quad.valid && threadIdx.x % 16 == 0)
    a.logit_tiles[int64_t(quad.row) * ceil_div(a.weight.rows, 64) + quad.feature / 64] = {best,
                                                                                          sum};
}

template <Activation ACTIVATION>
DEVICE void activate_all(float (&y)[4]) {
#pragma unroll
  for (int i = 0; i < 4; i++) y[i] = activate(ACTIVATION, y[i]);
}

DEVICE void activate_quad(Activation activation, float (&y)[4]) {
  if (activation == ACTIVATION_NONE) return;
  if (activation == ACTIVATION_RELU)
    activate_all<ACTIVATION_RELU>(y);
  else if (activation == ACTIVATION_GELU)
    activate_all<ACTIVATION_GELU>(y);
  else if (activation == ACTIVATION_GELU_TANH)
    activate_all<ACTIVATION_GELU_TANH>(y);
  else if (activation == ACTIVATION_SILU)
    activate_all<ACTIVATION_SILU>(y);
  else
    activate_all<ACTIVATION_TANH>(y);
}

// Whole warps call this. `moments` is the row's from gather_moments, `old` is from load_residual,
// and `lanes` neighbouring lanes, a power of two if there is a shadow, make one part of a row.
template <class T>
DEVICE void finish_quad(const LinearArgs &a, const Constants &c, Quad quad, float4 sums,
                        float2 moments, float4 old, int lanes) {
  float y[4] = {sums.x, sums.y, sums.z, sums.w};
  if (!a.moments.sums) moments = {0, 1};
  float2 input = a.residual ? float2{0, 1} : moments;
#pragma unroll
  for (int i = 0; i < 4; i++)
    y[i] = (y[i] * c.scale[i] - input.x * c.gain_sum[i]) * input.y + c.bias[i];
  float partners[2] = {y[1], y[3]};
  activate_quad(a.activation, y);
  if (a.weight.base.gated) {
    if (quad.valid)
      *reinterpret_cast<unsigned *>(row_of<T>(a.out, quad.row) + quad.feature / 2) =
          pack_pair<T>(y[0] * partners[0], y[2] * partners[1]);
    return;
  }
  if (a.residual) {
    float x[4] = {old.x, old.y, old.z, old.w};
#pragma unroll
    for (int i = 0; i < 4; i++)
      y[i] += (x[i] - moments.x) * moments.y * c.residual_gain[i] + c.residual_bias[i];
  }
  store_quad<T>(a.out, quad, y);
  if (a.shadow.data) emit_shadow<T>(a, c, quad, y, lanes);
  if (a.logit_tiles) emit_logit_tile(a, quad, y);
}
