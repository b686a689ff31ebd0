// stream += rms_norm(branch), and the shadow for the next product, in one kernel. It comes twice in
// each of Gemma's layers, so its time is its chain of loads: a block takes a row, a thread holds
// eight columns in registers, and both gains are asked for ahead of the wait.
#include "kernels/cuda/rows.h"

enum { MOST_THREADS = 1024 };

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

template <class T>
static __global__ void __launch_bounds__(MOST_THREADS)
    branch_kernel(Stage stage, const __grid_constant__ NormOp op,
                  const __grid_constant__ ShadowRequest shadow) {
  stage.begin();
  int i = 8 * threadIdx.x;
  bool inside = i < op.width, shadowed = inside && shadow.rows.data;
  Eight gain = load_if(inside, op.norm.scale + i);
  Eight next = load_if(shadowed, shadow.norm.scale + i);
  float *stream = row_of<float>(op.out, blockIdx.x) + i, inverse_width = 1.0f / op.width;
  const float *branch = row_of<float>(op.in, blockIdx.x) + i;
  settle(stream, branch, inverse_width);
  stage.wait();

  Eight y = load_if(inside, branch), x = load_if(inside, stream);
  y *= rsqrtf(row_sums(y).y * inverse_width + op.norm.epsilon);
#pragma unroll
  for (int j = 0; j < 8; j++) x[j] += y[j] * gain[j], next[j] *= x[j];
  if (inside) store_pack(stream, x);
  if (!shadow.rows.data) return;
  float2 sums = row_sums(x);
  if (shadow.normalized) next *= rsqrtf(sums.y * inverse_width + shadow.norm.epsilon);
  if (inside) store_pack(row_of<T>(shadow.rows, blockIdx.x) + i, next);
  if (shadow.moments && threadIdx.x == 0) shadow.moments[blockIdx.x] = sums;
}

static bool is_plain_rms(const Norm &norm) {
  return norm.kind == NORM_RMS && !norm.bias && uintptr_t(norm.scale) % 16 == 0;
}

void launch_branch(Launcher &launcher, const NormOp &op, const ShadowRequest &shadow, int rows) {
  if (!is_plain_rms(op.norm) || (shadow.rows.data && !is_plain_rms(shadow.norm)) ||
      op.width > 8 * MOST_THREADS || !in_packs(8, op.width, {op.in, op.out, shadow.rows}))
    return launch_stream_update(launcher, {op.in, op.norm, {}, nullptr, op.out, op.width, true},
                                shadow, rows);
  DType type = launcher.card->base.type;
  launcher.launch(type == DTYPE_F32   ? branch_kernel<float>
                  : type == DTYPE_F16 ? branch_kernel<half>
                                      : branch_kernel<bfloat>,
                  {unsigned(rows), int(round_up(op.width / 8, 32))},
                  {"branch", (12.0 + dtype_size(type)) * rows * op.width}, op, shadow);
}
