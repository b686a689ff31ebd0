// The weights of cross-attention, for word alignments. A warp takes a row, and a lane some keys.
#include "kernels/cuda/attention.h"

enum { WARPS = 4 };

template <class T>
DEVICE float score_of(const AlignOp &op, int row, int key, int head) {
  const Heads &heads = op.heads;
  const T *q = row_of<T>(op.q, row) + head * heads.size,
          *k = row_of<T>(op.k, key) + head / (heads.count / heads.kv_count) * heads.size;
  float dot = 0;
#pragma unroll 8
  for (int i = 0; i < heads.size; i++) dot += float(q[i]) * float(k[i]);
  return dot * heads.scale;
}

// Most sentences have no more keys than a warp has lanes, so the first score is kept.
template <class T>
DEVICE void align_row(const AlignOp &op, int row, int first_key, int count) {
  int lane = threadIdx.x % 32;
  float *out = row_of<float>(op.out, row);
  for (int head = 0; head < op.heads.count; head++) {
    float first = 0, best = -1e38f, sum = 0;
    for (int j = lane; j < count; j += 32) {
      float score = score_of<T>(op, row, first_key + j, head), next = fmaxf(best, score);
      if (j == lane) first = score;
      sum = sum * expf(best - next) + expf(score - next), best = next;
    }
    float greatest = lanes_max(best);
    float unit = 1 / (lanes_sum(sum * expf(best - greatest)) * op.heads.count);
    for (int j = lane; j < count; j += 32) {
      float score = j == lane ? first : score_of<T>(op, row, first_key + j, head);
      out[j] = (head || op.adds ? out[j] : 0) + expf(score - greatest) * unit;
    }
  }
}

template <class T>
static __global__ void align_kernel(Stage stage, AlignOp op) {
  stage.begin();
  stage.wait();
  int first_key = op.key_starts[blockIdx.x], count = op.key_starts[blockIdx.x + 1] - first_key;
  int row = op.query_starts[blockIdx.x] + blockIdx.y * WARPS + threadIdx.x / 32;
  if (row < op.query_starts[blockIdx.x + 1]) align_row<T>(op, row, first_key, count);
}

void launch_align(Launcher &launcher, const AlignOp &op, Extent extent) {
  launcher.launch(op.q.type == DTYPE_F32   ? align_kernel<float>
                  : op.q.type == DTYPE_F16 ? align_kernel<half>
                                           : align_kernel<bfloat>,
                  {dim3(extent.sequences, ceil_div(extent.longest, WARPS)), 32 * WARPS},
                  {"align", 4.0 * extent.rows * op.heads.count * op.heads.size}, op);
}
