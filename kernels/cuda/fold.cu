// Computes a product's Constants, once, when its plan is compiled. A warp takes a row of the
// matrix.
#include "kernels/cuda/linear.h"
#include "kernels/cuda/weights.cuh"

DEVICE float value_or(const float *values, int index, bool valid, float otherwise) {
  return values && valid ? values[index] : otherwise;
}

static __global__ void fold_kernel(Stage stage, LinearOp op, DeviceMatrix weight, Norm next,
                                   Constants *table) {
  stage.wait();
  int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  float gain_sum = 0, bias_sum = 0;
  for (int i = threadIdx.x % 32; op.norm.kind != NORM_NONE && i < weight.base.inputs; i += 32) {
    float w = weight_at(weight, row, i);
    gain_sum += w * op.norm.scale[i];
    bias_sum += w * value_or(op.norm.bias, i, true, 0);
  }
  gain_sum = lanes_sum(gain_sum);
  bias_sum = lanes_sum(bias_sum);
  if (threadIdx.x % 32) return;
  bool real = row < weight.rows, normed = real && op.residual && op.residual_norm.kind != NORM_NONE;
  int output = weight.base.gated ? row % 2 * weight.base.outputs + row / 2 : row, i = row % 4;
  float scale = op.scale * value_or(weight.scales, row, real, 1);
  Constants &c = table[row / 4];
  c.scale[i] = scale;
  c.gain[i] = op.residual ? value_or(op.residual_norm.scale, row, normed, real) : scale * gain_sum;
  // Padding comes out as a logit that counts for nothing, or else as zero.
  c.bias[i] = !real ? (op.out.type == DTYPE_F32 && !op.residual ? -1e30f : 0)
                    : scale * bias_sum + value_or(op.bias, output, true, 0) +
                          value_or(op.residual_norm.bias, row, normed, 0);
  c.next_gain[i] = value_or(next.scale, row, real && next.kind != NORM_NONE, 1);
}

void launch_fold(Launcher &launcher, const LinearOp &op, Norm next, Constants *table) {
  const DeviceMatrix &weight = device_matrix(op.weight);
  unsigned blocks = round_up(weight.rows, MATRIX_ROW_PADDING) / 8;
  launcher.launch(fold_kernel, {blocks, 256}, {"fold"}, op, weight, next, table);
}
