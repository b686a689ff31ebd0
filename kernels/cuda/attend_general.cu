// Attention for any type and head size, without tensor cores. A warp takes one head of one query,
// 32 keys at a time: a lane scores a key, then the lanes share out the columns of the values.
#include "kernels/cuda/attention.h"
#include "kernels/search.h"

enum { WARPS = 4 };

extern __shared__ float vectors[];

template <class T>
DEVICE T rotated(const Heads &heads, const T *head, int i, int position) {
  int pairs = heads.rotary_size / 2;
  if (!heads.rotation || i >= heads.rotary_size) return head[i];
  const float *angle = heads.rotation + int64_t(position) * heads.rotary_size + i % pairs;
  float partner = i < pairs ? -float(head[i + pairs]) : float(head[i - pairs]);
  return T(float(head[i]) * angle[0] + partner * angle[pairs]);
}

// `query` and `sums` are the warp's, in shared memory. The functions take a key's number.
template <class T, class Key, class Value, class Offset>
DEVICE void attend_head(const Heads &heads, int head, const float *query, float *sums, int keys,
                        Key key_of, Value value_of, Offset offset_of, T *out) {
  int lane = threadIdx.x % 32;
  float best = -INFINITY, total = 0;
  for (int i = lane; i < heads.size; i += 32) sums[i] = 0;
  __syncwarp();
  for (int first = 0; first < keys; first += 32) {
    int index = min(first + lane, keys - 1), count = min(32, keys - first);
    const T *key = key_of(index), *value = value_of(index);
    float score = 0;
#pragma unroll 8
    for (int i = 0; i < heads.size; i++) score += query[i] * float(key[i]);
    score = score * heads.scale + (heads.bias ? relative_bias(heads, head, offset_of(index)) : 0);
    float new_best = fmaxf(best, lanes_max(score)), shrink = expf(best - new_best);
    float weight = lane < count ? expf(score - new_best) : 0;
    total = total * shrink + lanes_sum(weight);
    best = new_best;
    for (int i = lane; i < round_up(heads.size, 32); i += 32) {
      float sum = 0;
#pragma unroll 8
      for (int j = 0; j < count; j++) {
        auto row = reinterpret_cast<const T *>(__shfl_sync(WHOLE_WARP, uintptr_t(value), j));
        sum += __shfl_sync(WHOLE_WARP, weight, j) * float(row[min(i, heads.size - 1)]);
      }
      if (i < heads.size) sums[i] = sums[i] * shrink + sum;
    }
  }
  for (int i = lane; i < heads.size; i += 32) out[i] = T(keys ? sums[i] / total : 0);
}

template <class T>
static __global__ void attend_general_kernel(Stage stage, const __grid_constant__ AttendOp op) {
  stage.begin();
  stage.wait();
  const Heads &heads = op.heads;
  int warp = threadIdx.x / 32, head = blockIdx.y, index = blockIdx.z * WARPS + warp;
  int row = op.query_starts[blockIdx.x] + index, first_key = op.key_starts[blockIdx.x];
  if (row >= op.query_starts[blockIdx.x + 1]) return;
  int column = head / (heads.count / heads.kv_count) * heads.size;
  float *query = vectors + 2 * warp * heads.size;
  for (int i = threadIdx.x % 32; i < heads.size; i += 32)
    query[i] = row_of<T>(op.q, row)[head * heads.size + i];
  attend_head(
      heads, head, query, query + heads.size,
      op.causal ? index + 1 : op.key_starts[blockIdx.x + 1] - first_key,
      [&](int key) { return row_of<T>(op.k, first_key + key) + column; },
      [&](int key) { return row_of<T>(op.v, first_key + key) + column; },
      [&](int key) { return op.positions[first_key + key] - op.positions[row]; },
      row_of<T>(op.out, row) + head * heads.size);
}

// Heads that share keys cannot wait for one another, so each keeps its own copy of the new key.
template <class T>
static __global__ void attend_cache_general_kernel(Stage stage,
                                                   const __grid_constant__ AttendCacheOp op) {
  stage.begin();
  stage.wait();
  const Heads &heads = op.heads;
  int warp = threadIdx.x / 32, row = blockIdx.x, head = blockIdx.y * WARPS + warp,
      group = heads.count / heads.kv_count;
  if (head >= heads.count) return;
  bool self = op.k.data;
  int list = self ? state_row(op.map, row) : op.map.slots[row / op.map.beams];
  int keys = list < 0 ? 0 : op.lengths[list], last = self ? keys - 1 : -1,
      column = head / group * heads.size;
  const int32_t *cells = op.cells + int64_t(list) * op.cells_stride;
  float *query = vectors + 3 * warp * heads.size;
  T *new_key = reinterpret_cast<T *>(query + 2 * heads.size),
    *new_value = row_of<T>(op.v, row) + column;
  for (int i = threadIdx.x % 32; keys > 0 && i < heads.size; i += 32) {
    query[i] = rotated(heads, row_of<T>(op.q, row) + head * heads.size, i, last);
    if (self) new_key[i] = rotated(heads, row_of<T>(op.k, row) + column, i, last);
    if (!self || head % group) continue;
    row_of<T>(op.keys, cells[last])[column + i] = new_key[i];
    row_of<T>(op.values, cells[last])[column + i] = new_value[i];
  }
  attend_head(
      heads, head, query, query + heads.size, keys,
      [&](int key) { return key == last ? new_key : row_of<T>(op.keys, cells[key]) + column; },
      [&](int key) { return key == last ? new_value : row_of<T>(op.values, cells[key]) + column; },
      [&](int key) { return key - last; }, row_of<T>(op.out, row) + head * heads.size);
}

template <class T>
static __global__ void rotate_kernel(Stage stage, const __grid_constant__ AttendOp op,
                                     int sequences) {
  stage.begin();
  stage.wait();
  const Heads &heads = op.heads;
  int row = blockIdx.x, pairs = heads.rotary_size / 2;
  if (row < op.query_starts[0] || row >= op.query_starts[sequences]) return;
  for (int item = threadIdx.x; item < (heads.count + heads.kv_count) * pairs; item += blockDim.x) {
    int head = item / pairs, i = item % pairs;
    T *x = head < heads.count ? row_of<T>(op.q, row) + head * heads.size
                              : row_of<T>(op.k, row) + (head - heads.count) * heads.size;
    T low = rotated(heads, x, i, op.positions[row]),
      high = rotated(heads, x, i + pairs, op.positions[row]);
    x[i] = low, x[i + pairs] = high;
  }
}

#define FOR_TYPE(type, kernel) \
  (type == DTYPE_F32 ? kernel<float> : type == DTYPE_F16 ? kernel<half> : kernel<bfloat>)

void launch_rotate(Launcher &launcher, const AttendOp &op, Extent extent) {
  double elements =
      double(extent.rows) * (op.heads.count + op.heads.kv_count) * op.heads.rotary_size;
  launcher.launch(FOR_TYPE(op.q.type, rotate_kernel), {unsigned(extent.rows), 512},
                  {"rotate", 2 * elements * dtype_size(op.q.type)}, op, extent.sequences);
}

void launch_attend_general(Launcher &launcher, const AttendOp &op, Extent extent, Work work) {
  dim3 blocks(extent.sequences, op.heads.count, ceil_div(extent.longest, WARPS));
  launcher.launch(FOR_TYPE(op.q.type, attend_general_kernel),
                  {blocks, 32 * WARPS, 2 * WARPS * op.heads.size * int(sizeof(float))}, work, op);
}

void launch_attend_cache_general(Launcher &launcher, const AttendCacheOp &op, Extent extent,
                                 Work work) {
  dim3 blocks(extent.rows, ceil_div(op.heads.count, WARPS));
  launcher.launch(FOR_TYPE(op.q.type, attend_cache_general_kernel),
                  {blocks, 32 * WARPS, 3 * WARPS * op.heads.size * int(sizeof(float))}, work, op);
}
