// stream += rms_norm(branch), and the shadow for the next product, in one kernel. It comes twice in
// each of Gemma's layers.
#include "kernels/cuda/eights.cuh"

enum { MOST_THREADS = 1024 };

template <class T>
static __global__ void __launch_bounds__(MOST_THREADS)
    branch_kernel(Stage stage, const __grid_constant__ NormOp op,
                  const __grid_constant__ ShadowRequest request) {
  stage.begin();
  int i = 8 * threadIdx.x;
  bool inside = i < op.width;
  Eight gain = load_if(inside, op.norm.scale + i);
  EightOfShadow<T> shadow(request, op.width);
  float *stream = row_of<float>(op.out, blockIdx.x) + i;
  const float *branch = row_of<float>(op.in, blockIdx.x) + i;
  settle(stream, branch);
  stage.wait();

  Eight y = load_if(inside, branch), x = load_if(inside, stream);
  y *= rsqrtf(row_sums(y).y * shadow.inverse_width + op.norm.epsilon);
#pragma unroll
  for (int j = 0; j < 8; j++) x[j] += y[j] * gain[j];
  if (inside) store_pack(stream, x);
  shadow.write(x);
}

void launch_branch(Launcher &launcher, const NormOp &op, const ShadowRequest &shadow, int rows) {
  if (!is_plain_rms(op.norm) || !in_packs(8, op.width, {op.in}) ||
      !fits_eights(shadow, op.out, op.width, MOST_THREADS))
    return launch_stream_update(launcher, {op.in, op.norm, {}, nullptr, op.out, op.width, true},
                                shadow, rows);
  DType type = launcher.card->base.type;
  launcher.launch(PICK_EIGHTS(branch_kernel, type), eights_grid(rows, op.width),
                  {"branch", (12.0 + dtype_size(type)) * rows * op.width}, op, shadow);
}
