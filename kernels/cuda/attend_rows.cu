// Self-attention of a decode step with many rows, when each key head has one query. A tensor-core
// tile would be nearly empty then, and plain arithmetic takes a quarter of the instructions.
//
// A warp takes 256 columns of a row, eight to a lane, and several keys at a time. The beams of a
// request are neighbouring warps, so they find the ancestors that they share in L1.
#include "kernels/cuda/attention.h"
#include "kernels/search.h"

enum { THREADS = 128, SLAB = 32 * 8, BATCH = 4 };

// Cells written by earlier steps cannot be stale in L1, since a step starts after the last has
// ended.
DEVICE uint4 load_cached(const void *pointer) { return __ldca(static_cast<const uint4 *>(pointer)); }

// A softmax over the keys so far, for a lane's columns of one head.
template <class T, int SIZE>
struct Running {
  Pack<float, 8> query, sums;
  float best, total;

  __device__ __forceinline__ float score(uint4 key) {
    Pack<float, 8> k = unpack_eight<T>(key);
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) sum += query[i] * k[i];
    return lanes_sum(sum, SIZE / 8);
  }

  __device__ __forceinline__ void add(const float (&scores)[BATCH], const uint4 (&values)[BATCH]) {
    float top = best;
#pragma unroll
    for (float score : scores) top = fmaxf(top, score);
    float shrink = power_of_two(best - top);
    best = top, total *= shrink;
#pragma unroll
    for (float &sum : sums.values) sum *= shrink;
#pragma unroll
    for (int j = 0; j < BATCH; j++) {
      float weight = power_of_two(scores[j] - top);
      Pack<float, 8> v = unpack_eight<T>(values[j]);
      total += weight;
#pragma unroll
      for (int i = 0; i < 8; i++) sums[i] += weight * v[i];
    }
  }
};

template <class T, int SIZE>
static __global__ void __launch_bounds__(THREADS, 6)
    attend_rows_kernel(Stage stage, const __grid_constant__ AttendCacheOp op, Divisor beams,
                       Divisor slabs, int requests) {
  stage.begin();
  int lane = threadIdx.x % 32, warp = (blockIdx.x * THREADS + threadIdx.x) / 32;
  int group = beams.quotient(warp), request = min(slabs.quotient(group), requests - 1);
  int row = request * beams.value + beams.remainder(warp), slot = op.map.slots[request];
  // Lanes past the last head repeat it, and write nothing.
  int width = op.heads.count * SIZE, column = slabs.remainder(group) * SLAB + 8 * lane;
  bool writes = column < width && slabs.quotient(group) < requests;
  column = min(column, width - SIZE + column % SIZE);
  int list = max(slot, 0) * beams.value + beams.remainder(warp);
  const int32_t *cells = op.cells + int64_t(list) * op.cells_stride;
  int cached = slot < 0 ? -1 : op.lengths[list] - 1, cell = cells[min(lane, op.cells_stride - 1)];
  int own_cell = cells[max(cached, 0)];
  auto bias = [&](int offset) {
    return op.heads.bias ? LOG2_E * relative_bias(op.heads, column / SIZE, offset) : 0;
  };
  stage.wait();
  T *out = row_of<T>(op.out, row) + column;
  if (cached < 0) return store_if(writes, out, uint4{});
  uint4 q = load_16_bytes(row_of<T>(op.q, row) + column),
        k = load_16_bytes(row_of<T>(op.k, row) + column),
        v = load_16_bytes(row_of<T>(op.v, row) + column);
  store_if(writes, row_of<T>(op.keys, own_cell) + column, k);
  store_if(writes, row_of<T>(op.values, own_cell) + column, v);
  Running<T, SIZE> softmax = {unpack_eight<T>(q), unpack_eight<T>(v), 0, 1};
#pragma unroll
  for (float &x : softmax.query.values) x *= op.heads.scale * LOG2_E;
  softmax.best = softmax.score(k) + bias(0);
#pragma unroll 1
  for (int first = 0; first < cached; first += BATCH) {
    uint4 keys[BATCH], values[BATCH];
#pragma unroll
    for (int j = 0; j < BATCH; j++) {
      uint64_t at = unsigned(__shfl_sync(WHOLE_WARP, cell, min(first + j, cached - 1)));
      keys[j] = load_cached(static_cast<T *>(op.keys.data) + column + at * unsigned(op.keys.stride));
      values[j] =
          load_cached(static_cast<T *>(op.values.data) + column + at * unsigned(op.values.stride));
    }
    if ((first + BATCH) % 32 == 0) cell = cells[min(first + BATCH + lane, cached)];
    float scores[BATCH];
#pragma unroll
    for (int j = 0; j < BATCH; j++) {
      float score = softmax.score(keys[j]) + bias(first + j - cached);
      scores[j] = first + j < cached ? score : -INFINITY;
    }
    softmax.add(scores, values);
  }
  float inverse = reciprocal(softmax.total);
#pragma unroll
  for (float &sum : softmax.sums.values) sum *= inverse;
  store_if(writes, out, pack_eight<T>(softmax.sums));
}

template <class T>
static auto pick_kernel(int size) {
  return size == 32   ? attend_rows_kernel<T, 32>
         : size == 64 ? attend_rows_kernel<T, 64>
                      : attend_rows_kernel<T, 128>;
}

// A warp walks all its keys alone, so there must be enough warps to keep memory busy.
bool suits_attend_rows(const Card &card, const AttendCacheOp &op, Extent extent) {
  return op.k.data && op.heads.count == op.heads.kv_count && !op.heads.rotation &&
         extent.rows * ceil_div(op.heads.count * op.heads.size, SLAB) >=
             tune("AR", 4) * card.processors;
}

void launch_attend_rows(Launcher &launcher, const AttendCacheOp &op, Extent extent, Work work) {
  int slabs = ceil_div(op.heads.count * op.heads.size, SLAB);
  auto pick = op.q.type == DTYPE_F16 ? pick_kernel<half> : pick_kernel<bfloat>;
  launcher.launch(pick(op.heads.size),
                  {unsigned(ceil_div(extent.rows * slabs, THREADS / 32)), THREADS}, work, op,
                  Divisor(op.map.beams), Divisor(slabs), extent.rows / op.map.beams);
}
