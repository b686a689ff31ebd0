// Attention over packed sequences, on tensor cores, with a softmax that never stores its scores.
// A block takes one head of up to 64 queries, 16 to a warp, and walks the keys 64 at a time,
// fetching the next while it works. The blocks of a head are neighbours, and so share its keys in
// L2.
#include "kernels/cuda/attention.h"

enum { TILE = 64, HALF_TILE = TILE / 2, THREADS = 128 };

// The 8 puts the rows of a matrix in different banks.
template <class T, int SIZE>
using Tile = T[TILE][SIZE + 8];

// Rows past `count`, up to a multiple of HALF_TILE, become zeros.
template <class T, int SIZE>
DEVICE void fetch_tile(Tile<T, SIZE> &tile, const Rows &rows, int first, int count, int column) {
  constexpr int SWEEP = THREADS / (SIZE / 8);
  int row = threadIdx.x / (SIZE / 8), offset = threadIdx.x % (SIZE / 8) * 8;
  const T *from = row_of<T>(rows, first + row) + column + offset;
#pragma unroll
  for (int i = 0; i < TILE; i += SWEEP) {
    if (i == HALF_TILE && count <= HALF_TILE) break;
    if (row + i < count)
      copy_16_bytes_async(&tile[row + i][offset], from + i * rows.stride);
    else
      *reinterpret_cast<uint4 *>(&tile[row + i][offset]) = {};
  }
}

// A warp's 16 queries. Scores are in units of log 2. Index r is 0 for row g, and 1 for g + 8.
template <class T, int SIZE>
struct Attention {
  float out[SIZE / 8][4] = {}, best[2] = {-INFINITY, -INFINITY}, total[2] = {};

  // Turns scores into weights, and rescales what earlier tiles gave.
  template <int KEYS>
  __device__ __forceinline__ void soften(float (&scores)[KEYS / 8][4]) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float top = best[r];
#pragma unroll
      for (auto &s : scores) top = fmaxf(top, fmaxf(s[2 * r], s[2 * r + 1]));
      top = lanes_max(top, 4);
      float shrink = power_of_two(best[r] - top);
      best[r] = top;
      total[r] *= shrink;
#pragma unroll
      for (auto &s : scores) {
        s[2 * r] = power_of_two(s[2 * r] - top), s[2 * r + 1] = power_of_two(s[2 * r + 1] - top);
        total[r] += s[2 * r] + s[2 * r + 1];
      }
#pragma unroll
      for (auto &o : out) o[2 * r] *= shrink, o[2 * r + 1] *= shrink;
    }
  }

  // The count of keys is fixed, since a branch among the products would make each wait for its
  // loads. adjust(scores) scales and masks them.
  template <int KEYS, class Adjust>
  __device__ __forceinline__ void add(const Tile<T, SIZE> &queries, const Tile<T, SIZE> &keys,
                                      const Tile<T, SIZE> &values, Adjust adjust) {
    int lane = threadIdx.x % 32;
    float scores[KEYS / 8][4] = {};
#pragma unroll
    for (int k = 0; k < SIZE; k += 16) {
      uint4 q =
          load_matrices<false>(&queries[threadIdx.x / 32 * 16 + lane % 16][k + lane / 16 * 8]);
#pragma unroll
      for (int j = 0; j < KEYS; j += 16) {
        uint4 key = load_matrices<false>(&keys[j + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
        mma<T>(scores[j / 8], q.x, q.y, q.z, q.w, key.x, key.y);
        mma<T>(scores[j / 8 + 1], q.x, q.y, q.z, q.w, key.z, key.w);
      }
    }
    adjust(scores);
    soften<KEYS>(scores);
#pragma unroll
    for (int j = 0; j < KEYS; j += 16) {
      const float *low = scores[j / 8], *high = scores[j / 8 + 1];
      uint4 p = {pack_pair<T>(low[0], low[1]), pack_pair<T>(low[2], low[3]),
                 pack_pair<T>(high[0], high[1]), pack_pair<T>(high[2], high[3])};
#pragma unroll
      for (int d = 0; d < SIZE; d += 16) {
        uint4 value = load_matrices<true>(&values[j + lane % 16][d + lane / 16 * 8]);
        mma<T>(out[d / 8], p.x, p.y, p.z, p.w, value.x, value.y);
        mma<T>(out[d / 8 + 1], p.x, p.y, p.z, p.w, value.z, value.w);
      }
    }
  }

  // The rows pass through the warp's own part of the query tile, so that they leave in whole lines.
  __device__ __forceinline__ void write(Tile<T, SIZE> &queries, T *to, int stride, int count) {
    int first = threadIdx.x / 32 * 16, lane = threadIdx.x % 32;
    __syncwarp();
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float inverse = reciprocal(lanes_sum(total[r], 4));
#pragma unroll
      for (int d = 0; d < SIZE / 8; d++)
        *reinterpret_cast<unsigned *>(&queries[first + 8 * r + lane / 4][8 * d + lane % 4 * 2]) =
            pack_pair<T>(out[d][2 * r] * inverse, out[d][2 * r + 1] * inverse);
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16 * SIZE / 8; i += 32) {
      int row = first + (i + lane) / (SIZE / 8), offset = (i + lane) % (SIZE / 8) * 8;
      store_if(row < count, to + row * stride + offset,
               *reinterpret_cast<uint4 *>(&queries[row][offset]));
    }
  }
};

// Calls body(score, r, key) for each of a lane's scores.
template <int GROUPS, class Body>
DEVICE void for_scores(float (&scores)[GROUPS][4], Body body) {
#pragma unroll
  for (int i = 0; i < 4 * GROUPS; i++)
    body(scores[i / 4][i % 4], i / 2 % 2, i / 4 * 8 + int(threadIdx.x % 4) * 2 + i % 2);
}

template <class T, int SIZE, bool BIASED>
static __global__ void __launch_bounds__(THREADS, SIZE == 128 ? 2 : 4)
    attend_kernel(Stage stage, const __grid_constant__ AttendOp op, int query_tiles,
                  bool backward) {
  extern __shared__ __align__(16) char pool[];
  __shared__ int all_key_positions[2][TILE];
  auto *tiles = reinterpret_cast<Tile<T, SIZE> *>(pool);  // queries, then twice keys and values
  auto &queries = tiles[0];
  stage.begin();
  const Heads &heads = op.heads;
  unsigned block = backward ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  int warp_row = threadIdx.x / 32 * 16, own_row = warp_row + threadIdx.x % 32 / 4;
  int lead = block % query_tiles * TILE, head = block / query_tiles % heads.count,
      sequence = block / query_tiles / heads.count;
  int column = head / (heads.count / heads.kv_count) * SIZE;
  int first_query = op.query_starts[sequence] + lead, first_key = op.key_starts[sequence];
  int query_count = min(op.query_starts[sequence + 1] - first_query, int(TILE));
  int key_count = op.causal ? lead + query_count : op.key_starts[sequence + 1] - first_key;
  stage.wait();
  if (query_count <= 0) return;
  fetch_tile<T, SIZE>(queries, op.q, first_query, query_count, head * SIZE);
  int positions[2] = {};
  for (int r = 0; BIASED && r < 2; r++)
    positions[r] = op.positions[first_query + min(own_row + 8 * r, query_count - 1)];

  auto fetch_keys = [&](int first) {
    int count = min(key_count - first, int(TILE)), side = first / TILE % 2;
    fetch_tile<T, SIZE>(tiles[1 + 2 * side], op.k, first_key + first, count, column);
    fetch_tile<T, SIZE>(tiles[2 + 2 * side], op.v, first_key + first, count, column);
    if (BIASED && threadIdx.x < TILE)
      all_key_positions[side][threadIdx.x] =
          op.positions[first_key + first + min(int(threadIdx.x), count - 1)];
  };
  fetch_keys(0);

  Attention<T, SIZE> attention;
  for (int first = 0; first < key_count; first += TILE) {
    int count = min(key_count - first, int(TILE)), side = first / TILE % 2;
    await_async_copies();
    __syncthreads();
    if (first + TILE < key_count) fetch_keys(first + TILE);
    if (warp_row >= query_count) continue;
    auto adjust = [&](auto &scores) {
      for_scores(scores, [&](float &score, int r, int key) {
        score *= heads.scale * LOG2_E;
        if (BIASED)
          score += LOG2_E * relative_bias(heads, head, all_key_positions[side][key] - positions[r]);
      });
      bool diagonal = op.causal && first == lead;
      if (!diagonal && count % HALF_TILE == 0) return;
      for_scores(scores, [&](float &score, int r, int key) {
        if (key >= (diagonal ? min(count, own_row + 8 * r + 1) : count)) score = -INFINITY;
      });
    };
    auto &keys = tiles[1 + 2 * side], &values = tiles[2 + 2 * side];
    if (count > HALF_TILE)
      attention.template add<TILE>(queries, keys, values, adjust);
    else
      attention.template add<HALF_TILE>(queries, keys, values, adjust);
  }
  if (warp_row < query_count)
    attention.write(queries, row_of<T>(op.out, first_query) + head * SIZE, op.out.stride,
                    query_count);
}

template <class T, bool BIASED>
static auto pick_kernel(int size) {
  return size == 32   ? attend_kernel<T, 32, BIASED>
         : size == 64 ? attend_kernel<T, 64, BIASED>
                      : attend_kernel<T, 128, BIASED>;
}

void launch_attend(Launcher &launcher, const AttendOp &op, Extent extent) {
  const Heads &heads = op.heads;
  double width = double(extent.rows) * heads.size;
  Work work = {"attend", 2 * width * (heads.count + heads.kv_count) * dtype_size(op.q.type),
               4 * width * heads.count * extent.rows / extent.sequences};
  if (heads.rotation) launch_rotate(launcher, op, extent);
  if (!suits_tensor_cores(heads, {op.q, op.k, op.v, op.out}))
    return launch_attend_general(launcher, op, extent, work);
  auto pick = op.q.type == DTYPE_F16
                  ? (heads.bias ? pick_kernel<half, true> : pick_kernel<half, false>)
                  : (heads.bias ? pick_kernel<bfloat, true> : pick_kernel<bfloat, false>);
  int query_tiles = ceil_div(extent.longest, TILE), held = query_tiles > 1 ? 5 : 3;
  launcher.launch(pick(heads.size),
                  {unsigned(extent.sequences) * heads.count * query_tiles, THREADS,
                   held * TILE * (heads.size + 8) * 2},
                  work, op, query_tiles, launcher.turn_round());
}
