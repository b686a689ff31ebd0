// Attention for any type and head size, without tensor cores. A warp takes one head of one query,
// 32 keys at a time: a lane scores a key, then the lanes share out the columns of the values.
#include "kernels/cuda/attend_heads.cuh"

enum { WARPS = 4 };

DEVICE float adjusted(const AttendOp &op, const Sequence &s, int head, int key, float product) {
  const Heads &heads = op.heads;
  float score = product * heads.scale;
  if (heads.cap) score = heads.cap * tanhf(score / heads.cap);
  if (!heads.bias) return score;
  int distance = s.cells ? key - s.index : op.positions[s.first_key + key] - op.positions[s.row];
  return score + relative_bias(heads, head, distance);
}

// C is the type of the keys and values.
template <class C>
static __global__ void attend_general_kernel(Stage stage, const __grid_constant__ AttendOp op,
                                             int sequences) {
  extern __shared__ float vectors[];
  stage.begin();
  stage.wait();
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, head = blockIdx.y * WARPS + warp;
  int size = op.heads.size, column = head / (op.heads.count / op.heads.kv_count) * size;
  Sequence s = sequence_of_row(op, blockIdx.x, sequences);
  if (head >= op.heads.count || (s.keys == 0 && !op.map.slots)) return;
  Rows keys = s.cells ? op.past.keys : op.k, values = s.cells ? op.past.values : op.v;
  float *query = vectors + 2 * warp * size, *sums = query + size, best = -INFINITY, total = 0;
  for (int i = lane; i < size; i += 32) {
    query[i] = load_any(op.q.data, op.q.type, s.row * op.q.stride + head * size + i);
    sums[i] = 0;
  }
  __syncwarp();
  int end = s.end_seen(op, s.index);
  for (int first = first_seen(op.heads, s.index); first < end; first += 32) {
    int index = min(first + lane, end - 1), count = min(32, end - first),
        row = s.key_row(op, index);
    const C *key = row_of<C>(keys, row) + column;
    float product = 0;
#pragma unroll 8
    for (int i = 0; i < size; i++) product += query[i] * float(key[i]);
    float score = adjusted(op, s, head, index, product);
    float new_best = fmaxf(best, lanes_max(score)), shrink = expf(best - new_best);
    float weight = lane < count ? expf(score - new_best) : 0;
    total = total * shrink + lanes_sum(weight);
    best = new_best;
    for (int i = lane; i < round_up(size, 32); i += 32) {
      float sum = 0;
#pragma unroll 8
      for (int j = 0; j < count; j++) {
        const C *value = row_of<C>(values, __shfl_sync(WHOLE_WARP, row, j)) + column;
        sum += __shfl_sync(WHOLE_WARP, weight, j) * float(value[min(i, size - 1)]);
      }
      if (i < size) sums[i] = sums[i] * shrink + sum;
    }
  }
  for (int i = lane; i < size; i += 32)
    store_any(op.out.data, op.out.type, s.row * op.out.stride + head * size + i,
              s.keys ? sums[i] / total : 0);
}

void launch_attend_general(Launcher &launcher, const AttendOp &op, Extent extent, Work work) {
  auto kernel = op.past.keys.type == DTYPE_FP8 ? attend_general_kernel<fp8>
                : op.q.type == DTYPE_F32       ? attend_general_kernel<float>
                : op.q.type == DTYPE_F16       ? attend_general_kernel<half>
                                               : attend_general_kernel<bfloat>;
  dim3 blocks(extent.rows, ceil_div(op.heads.count, WARPS));
  launcher.launch(kernel, {blocks, 32 * WARPS, 2 * WARPS * op.heads.size * int(sizeof(float))},
                  work, op, extent.sequences);
}
