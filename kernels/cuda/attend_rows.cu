// Attention of a decode step with many rows, when each key head has one query. A tensor-core
// tile would be nearly empty then, and plain arithmetic takes a quarter of the instructions.
//
// A warp takes 256 columns of a row, eight to a lane, and several keys at a time. The beams of a
// request are neighbouring warps, so they find the keys that they share in L1.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/bytes.cuh"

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
sums *= shrink;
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

// The cached keys of a warp's row. Each lane knows the cell of one in 32.
template <class T>
struct KeyWalk {
  const AttendCacheOp &op;
  const int32_t *cells;
  int count, column, beam, cell;

  __device__ __forceinline__ const T *find(const Rows &rows, int key) const {
    uint64_t at = unsigned(__shfl_sync(WHOLE_WARP, cell, min(key, count - 1)));
    return static_cast<const T *>(rows.data) + column + at * unsigned(rows.stride);
  }

  // The beams share the work of asking L2 for the 32 keys from `first` on. A lane in eight starts
  // a line.
  __device__ __forceinline__ void prefetch(int first) const {
    int end = min(first + 32, count), own = threadIdx.x % 8;
#pragma unroll 1
    for (int key = first + beam; key < end; key += 4 * op.map.beams) {
      int wanted = key + own / 2 * op.map.beams;
      const T *line = find(own % 2 ? op.values : op.keys, wanted);
      if (wanted < end) prefetch_line(line);
    }
  }
};

template <class T, int SIZE>
static __global__ void __launch_bounds__(THREADS, 6)
    attend_rows_kernel(Stage stage, const __grid_constant__ AttendCacheOp op, ByteRows bytes,
                       Divisor beams, Divisor slabs, int requests, int prefetches) {
  stage.begin();
  int lane = threadIdx.x % 32, warp = (blockIdx.x * THREADS + threadIdx.x) / 32;
  int group = beams.quotient(warp), beam = beams.remainder(warp);
  int request = min(slabs.quotient(group), requests - 1), row = request * beams.value + beam;
  // Lanes past the last head repeat it, and write nothing.
  int width = op.heads.count * SIZE, column = slabs.remainder(group) * SLAB + 8 * lane;
  bool writes = column < width && slabs.quotient(group) < requests, self = op.k.data;
  column = min(column, width - SIZE + column % SIZE);
  int slot = op.map.slots[request], list = self ? max(slot, 0) * beams.value + beam : max(slot, 0);
  int length = slot < 0 ? 0 : op.lengths[list];
  KeyWalk<T> walk = {op, op.cells + int64_t(list) * op.cells_stride, length - self, column, beam};
  walk.cell = walk.cells[min(lane, op.cells_stride - 1)];
  int own_cell = walk.cells[max(length - 1, 0)];
  auto bias = [&](int key) {
    return op.heads.bias ? LOG2_E * relative_bias(op.heads, column / SIZE, key - walk.count) : 0;
  };
  if (prefetches) walk.prefetch(0);
  stage.wait();

  uint4 q = load_16_bytes(row_of<T>(op.q, row) + column), k = {}, v = {};
  bool appends = self && length > 0;
  load_if(appends, k, row_of<T>(op.k, row) + column);
  load_if(appends, v, row_of<T>(op.v, row) + column);
  store_if(writes && appends, row_of<T>(op.keys, own_cell) + column, k);
  store_if(writes && appends, row_of<T>(op.values, own_cell) + column, v);
  Running<T, SIZE> softmax = {unpack_eight<T>(q), unpack_eight<T>(v), -INFINITY, float(appends)};
  softmax.query *= op.heads.scale * LOG2_E;
  if (appends) softmax.best = softmax.score(k) + bias(walk.count);
#pragma unroll 1
  for (int first = 0; first < walk.count; first += BATCH) {
    uint4 keys[BATCH], values[BATCH];
#pragma unroll
    for (int j = 0; j < BATCH; j++)
      keys[j] = load_cached(walk.find(op.keys, first + j)),
      values[j] = load_cached(walk.find(op.values, first + j));
    if ((first + BATCH) % 32 == 0) {
      walk.cell = walk.cells[min(first + BATCH + lane, length - 1)];
      if (prefetches) walk.prefetch(first + BATCH);
    }
    float scores[BATCH];
#pragma unroll
    for (int j = 0; j < BATCH; j++) {
      float score = softmax.score(keys[j]) + bias(first + j);
      scores[j] = first + j < walk.count ? score : -INFINITY;
    }
    softmax.add(scores, values);
  }
  softmax.sums *= length > 0 ? reciprocal(softmax.total) : 0;
  store_if(writes, row_of<T>(op.out, row) + column, pack_eight<T>(softmax.sums));
  if (bytes.rows.data) store_as_fp8(writes, bytes, row, column, softmax.sums);
}

template <class T>
static auto pick_kernel(int size) {
  return size == 32   ? attend_rows_kernel<T, 32>
         : size == 64 ? attend_rows_kernel<T, 64>
                      : attend_rows_kernel<T, 128>;
}

// A warp walks all its keys alone, so there must be enough warps to keep memory busy.
bool suits_attend_rows(const Card &card, const AttendCacheOp &op, Extent extent) {
  return suits_tensor_cores(op.heads, {op.q, op.k, op.v, op.out, op.keys, op.values}) &&
         op.heads.count == op.heads.kv_count && !op.heads.rotation &&
         (op.k.data || op.map.beams <= 4) &&
         extent.rows * ceil_div(op.heads.count * op.heads.size, SLAB) >=
             (op.k.data ? tune("AR", 6) : tune("XR", 12)) * card.processors;
}

void launch_attend_rows(Launcher &launcher, const AttendCacheOp &op, Extent extent,
                        const ByteRows &bytes) {
  int slabs = ceil_div(op.heads.count * op.heads.size, SLAB);
  auto pick = op.q.type == DTYPE_F16 ? pick_kernel<half> : pick_kernel<bfloat>;
  launcher.launch(pick(op.heads.size),
                  {unsigned(ceil_div(extent.rows * slabs, THREADS / 32)), THREADS},
                  attend_cache_work(op, extent), op, bytes, Divisor(op.map.beams), Divisor(slabs),
                  extent.rows / op.map.beams, tune("APF", 1));
}
