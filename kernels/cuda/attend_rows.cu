// Self-attention of a decode step with many rows, when each key head has one query. A tile of 16
// keys for one head would spend most of its instructions on addresses and empty places.
//
// A warp takes 256 columns of a row, eight to a lane, and four keys at a time. The beams of a
// request are neighbouring warps, so they find the ancestors that they share in L1.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/bytes.cuh"

enum { THREADS = 128, SLAB = 32 * 8, BATCH = 4 };

// The products of the query with two keys, in every lane of the head. Each group of four lanes is
// a row of one operand and a column of the other, so the sums lie on the diagonal.
template <class T, int SIZE>
DEVICE float2 dot_products(uint4 query, uint4 first, uint4 second) {
  float c[4] = {};
  mma<T>(c, first.x, second.x, first.y, second.y, query.x, query.y);
  mma<T>(c, first.z, second.z, first.w, second.w, query.z, query.w);
  int g = threadIdx.x % 32 / 4;
  auto gather = [&](float even, float odd) {
    float sum = __shfl_sync(WHOLE_WARP, g % 2 ? odd : even, 4 * g + g / 2);
#pragma unroll
    for (int step = 4; step < SIZE / 8; step *= 2) sum += __shfl_xor_sync(WHOLE_WARP, sum, step);
    return sum;
  };
  return {gather(c[0], c[1]), gather(c[2], c[3])};
}

// A softmax over the keys so far, in powers of two, for a lane's columns of one head.
struct Running {
  Pack<float, 8> sums;
  float best, total;

  template <class T>
  __device__ __forceinline__ void add(const float (&scores)[BATCH], const uint4 (&values)[BATCH]) {
    float top = best;
#pragma unroll
    for (float score : scores) top = fmaxf(top, score);
    float shrink = power_of_two(best - top);
    best = top, total *= shrink, sums *= shrink;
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

// Where a warp works. Lanes past the last head repeat it, and write nothing.
struct Place {
  int row, list, column;
  bool idle, writes;

  __device__ __forceinline__ Place(const AttendOp &op, Divisor beams, Divisor slabs, int requests) {
    int warp = (blockIdx.x * THREADS + threadIdx.x) / 32, group = beams.quotient(warp);
    int request = min(slabs.quotient(group), requests - 1), slot = op.map.slots[request];
    int size = op.heads.size, width = op.heads.count * size;
    row = request * beams.value + beams.remainder(warp);
    list = max(slot, 0) * beams.value + beams.remainder(warp);
    column = slabs.remainder(group) * SLAB + threadIdx.x % 32 * 8;
    idle = slot < 0;
    writes = column < width && slabs.quotient(group) < requests;
    column = min(column, width - size + (column & (size - 1)));
  }
};

template <class T, int SIZE, bool BIASED>
static __global__ void __launch_bounds__(THREADS, 6)
    attend_rows_kernel(Stage stage, const __grid_constant__ AttendOp op,
                       const __grid_constant__ ByteRows bytes, Divisor beams, Divisor slabs,
                       int requests) {
  stage.begin();
  Place at(op, beams, slabs, requests);
  const int32_t *cells = op.past.cells + int64_t(op.chained ? beams.quotient(at.list) : at.list) *
                                             op.past.cells_stride;
  // The step's own key is not cached yet. Each lane knows the cell of one key in 32.
  int lane = threadIdx.x % 32, cached = at.idle ? -1 : op.past.lengths[at.list] - 1;
  unsigned cell = cells[min(lane, op.past.cells_stride - 1)], own_cell = cells[max(cached, 0)];
  auto score = [&](float product, int key) {
    float bias = BIASED ? relative_bias(op.heads, at.column / SIZE, key - cached) : 0;
    return product * (op.heads.scale * LOG2_E) + bias * LOG2_E;
  };
  char *keys = reinterpret_cast<char *>(row_of<T>(op.past.keys, 0) + at.column),
       *values = reinterpret_cast<char *>(row_of<T>(op.past.values, 0) + at.column);
  unsigned key_pitch = op.past.keys.stride * sizeof(T),
           value_pitch = op.past.values.stride * sizeof(T);
  settle(keys, values);
  stage.wait();

  uint4 q = load_16_bytes(row_of<T>(op.q, at.row) + at.column),
        k = load_16_bytes(row_of<T>(op.k, at.row) + at.column), v = {};
  load_if(cached >= 0, v, row_of<T>(op.v, at.row) + at.column);
  store_if(at.writes && cached >= 0, keys + uint64_t(own_cell) * key_pitch, k);
  store_if(at.writes && cached >= 0, values + uint64_t(own_cell) * value_pitch, v);
  float own_score = score(dot_products<T, SIZE>(q, k, k).x, cached);
  // The key's weight is 1, but NaN if its score is.
  Running softmax = {unpack_eight<T>(v), own_score, cached < 0 ? 1 : 1 + 0 * own_score};
#pragma unroll 1
  for (int first = 0; first < cached; first += BATCH) {
    uint4 some_keys[BATCH], some_values[BATCH];
#pragma unroll
    for (int j = 0; j < BATCH; j++) {
      uint64_t own = __shfl_sync(WHOLE_WARP, cell, min(first + j, cached - 1));
      some_keys[j] = stream_through_l1(keys + own * key_pitch);
      some_values[j] = stream_through_l1(values + own * value_pitch);
    }
    if ((first + BATCH) % 32 == 0) cell = cells[min(first + BATCH + lane, cached)];
    float scores[BATCH];
#pragma unroll
    for (int j = 0; j < BATCH; j += 2) {
      float2 products = dot_products<T, SIZE>(q, some_keys[j], some_keys[j + 1]);
      scores[j] = first + j < cached ? score(products.x, first + j) : -INFINITY;
      scores[j + 1] = first + j + 1 < cached ? score(products.y, first + j + 1) : -INFINITY;
    }
    softmax.add<T>(scores, some_values);
  }
  softmax.sums *= reciprocal(softmax.total);
  store_if(at.writes, row_of<T>(op.out, at.row) + at.column, pack_eight<T>(softmax.sums));
  if (bytes.rows.data) store_as_fp8(at.writes, bytes, at.row, at.column, softmax.sums);
}

template <class T, bool BIASED>
static auto pick_kernel(int size) {
  return size == 32   ? attend_rows_kernel<T, 32, BIASED>
         : size == 64 ? attend_rows_kernel<T, 64, BIASED>
                      : attend_rows_kernel<T, 128, BIASED>;
}

static int slab_count(const Heads &heads) { return ceil_div(heads.count * heads.size, SLAB); }

// A warp walks all its keys alone, so there must be enough warps to keep memory busy.
bool has_rows_enough(const Card &card, const AttendOp &op, Extent extent) {
  return card.base.reproducible || extent.rows * slab_count(op.heads) >= 6 * card.processors;
}

void launch_attend_rows(Launcher &launcher, const AttendOp &op, Extent extent,
                        const ByteRows &bytes) {
  int slabs = slab_count(op.heads);
  auto pick = op.q.type == DTYPE_F16
                  ? (op.heads.bias ? pick_kernel<half, true> : pick_kernel<half, false>)
                  : (op.heads.bias ? pick_kernel<bfloat, true> : pick_kernel<bfloat, false>);
  launcher.launch(pick(op.heads.size),
                  {unsigned(ceil_div(extent.rows * slabs, THREADS / 32)), THREADS},
                  attend_step_work(op, extent), op, bytes, Divisor(op.map.beams), Divisor(slabs),
                  extent.rows / op.map.beams);
}
