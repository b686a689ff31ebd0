// Attention over packed sequences, on tensor cores, with a softmax that never stores its scores.
// A block takes one head of up to 64 queries, 16 to a warp, and walks the keys 64 at a time,
// fetching the next while it works. The blocks of a head are neighbours, and so share its keys in
// L2.
#include "kernels/cuda/attention.h"

enum { TILE = 64, THREADS = 128 };

// The 8 puts the rows of a matrix in different banks.
template <class T, int SIZE>
using Tile = T[TILE][SIZE + 8];

// Rows past `count`, up to a multiple of 16, become zeros.
template <class T, int SIZE>
DEVICE void fetch_tile(Tile<T, SIZE> &tile, const Rows &rows, int first, int count, int column) {
  for (int i = threadIdx.x; i < round_up(count, 16) * (SIZE / 8); i += THREADS) {
    int row = i / (SIZE / 8), offset = i % (SIZE / 8) * 8;
    copy_16_bytes_async(&tile[row][offset],
                        row_of<T>(rows, first + min(row, count - 1)) + column + offset,
                        row < count);
  }
}

// Turns scores into weights, and rescales what earlier tiles gave. Index 0 is row g, 1 is g + 8.
template <int SIZE>
DEVICE void soften(float (&scores)[TILE / 8][4], float (&out)[SIZE / 8][4], float (&best)[2],
                   float (&total)[2]) {
#pragma unroll
  for (int r = 0; r < 2; r++) {
    float top = best[r];
#pragma unroll
    for (auto &s : scores) top = fmaxf(top, fmaxf(s[2 * r], s[2 * r + 1]));
    top = lanes_max(top, 4);
    float shrink = __expf(best[r] - top);
    best[r] = top;
    total[r] *= shrink;
#pragma unroll
    for (auto &s : scores) {
      s[2 * r] = __expf(s[2 * r] - top), s[2 * r + 1] = __expf(s[2 * r + 1] - top);
      total[r] += s[2 * r] + s[2 * r + 1];
    }
#pragma unroll
    for (auto &o : out) o[2 * r] *= shrink, o[2 * r + 1] *= shrink;
  }
}

template <class T, int SIZE, bool BIASED>
static __global__ void __launch_bounds__(THREADS, SIZE == 128 ? 2 : 4)
    attend_kernel(Stage stage, const __grid_constant__ AttendOp op, int query_tiles) {
  extern __shared__ __align__(16) char pool[];
  __shared__ int all_key_positions[2][TILE];
  auto *tiles = reinterpret_cast<Tile<T, SIZE> *>(pool);  // queries, then twice keys and values
  auto &queries = tiles[0];
  stage.begin();
  const Heads &heads = op.heads;
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  int lead = blockIdx.x % query_tiles * TILE, head = blockIdx.x / query_tiles % heads.count,
      sequence = blockIdx.x / query_tiles / heads.count;
  int column = head / (heads.count / heads.kv_count) * SIZE;
  int first_query = op.query_starts[sequence] + lead, first_key = op.key_starts[sequence];
  int query_count = min(op.query_starts[sequence + 1] - first_query, int(TILE));
  int key_count = op.causal ? lead + query_count : op.key_starts[sequence + 1] - first_key;
  stage.wait();
  if (query_count <= 0) return;
  fetch_tile<T, SIZE>(queries, op.q, first_query, query_count, head * SIZE);
  float out[SIZE / 8][4] = {}, best[2] = {-INFINITY, -INFINITY}, total[2] = {};
  int positions[2] = {};
  if (BIASED)
    for (int r = 0; r < 2; r++)
      positions[r] = op.positions[first_query + min(16 * warp + 8 * r + g, query_count - 1)];

  auto fetch_keys = [&](int first) {
    int count = min(key_count - first, int(TILE)), side = first / TILE % 2;
    fetch_tile<T, SIZE>(tiles[1 + 2 * side], op.k, first_key + first, count, column);
    fetch_tile<T, SIZE>(tiles[2 + 2 * side], op.v, first_key + first, count, column);
    if (BIASED && threadIdx.x < TILE)
      all_key_positions[side][threadIdx.x] =
          op.positions[first_key + first + min(int(threadIdx.x), count - 1)];
  };
  fetch_keys(0);

  for (int first = 0; first < key_count; first += TILE) {
    int count = min(key_count - first, int(TILE)), side = first / TILE % 2;
    auto &keys = tiles[1 + 2 * side], &values = tiles[2 + 2 * side];
    const int *key_positions = all_key_positions[side];
    await_async_copies();
    __syncthreads();
    if (first + TILE < key_count) fetch_keys(first + TILE);
    if (16 * warp >= query_count) continue;

    float scores[TILE / 8][4] = {};
#pragma unroll
    for (int k = 0; k < SIZE; k += 16) {
      uint4 q = load_matrices<false>(&queries[16 * warp + lane % 16][k + lane / 16 * 8]);
#pragma unroll
      for (int j = 0; j < TILE; j += 16) {
        if (j >= count) break;
        uint4 key = load_matrices<false>(&keys[j + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
        mma<T>(scores[j / 8], q.x, q.y, q.z, q.w, key.x, key.y);
        mma<T>(scores[j / 8 + 1], q.x, q.y, q.z, q.w, key.z, key.w);
      }
    }
    int limits[2];
    for (int r = 0; r < 2; r++)
      limits[r] = op.causal ? min(count, lead + 16 * warp + 8 * r + g + 1 - first) : count;
#pragma unroll
    for (int j = 0; j < TILE / 8; j++)
#pragma unroll
      for (int e = 0; e < 4; e++) {
        int key = 8 * j + 2 * t + e % 2;
        float bias = BIASED ? relative_bias(heads, head, key_positions[key] - positions[e / 2]) : 0;
        scores[j][e] = key < limits[e / 2] ? scores[j][e] * heads.scale + bias : -INFINITY;
      }
    soften<SIZE>(scores, out, best, total);
#pragma unroll
    for (int j = 0; j < TILE; j += 16) {
      if (j >= count) break;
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

  // The warp's rows pass through its own part of the query tile, so that they leave in whole lines.
  if (16 * warp >= query_count) return;
  __syncwarp();
#pragma unroll
  for (int r = 0; r < 2; r++) {
    float inverse = 1 / lanes_sum(total[r], 4);
#pragma unroll
    for (int d = 0; d < SIZE / 8; d++)
      *reinterpret_cast<unsigned *>(&queries[16 * warp + 8 * r + g][8 * d + 2 * t]) =
          pack_pair<T>(out[d][2 * r] * inverse, out[d][2 * r + 1] * inverse);
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 16 * SIZE / 8; i += 32) {
    int row = 16 * warp + (i + lane) / (SIZE / 8), offset = (i + lane) % (SIZE / 8) * 8;
    if (row < query_count)
      *reinterpret_cast<uint4 *>(row_of<T>(op.out, first_query + row) + head * SIZE + offset) =
          *reinterpret_cast<uint4 *>(&queries[row][offset]);
  }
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
                  work, op, query_tiles);
}
