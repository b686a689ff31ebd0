// Attention over short packed sequences without a cache, on tensor cores. A block takes one head of
// up to 64 queries, 16 to a warp, and walks the keys 64 at a time, fetching the next while it
// works. The blocks of a head are neighbours, and so share its keys in L2.
#include "kernels/cuda/attend_warp.cuh"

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
  if (warp_row >= query_count) return;
  T *out = row_of<T>(op.out, first_query) + head * SIZE;
  attention.write(queries, TYPE_OF<T>, [&](int row, int offset, uint4 bits) {
    store_if(row < query_count, out + row * int(op.out.stride) + offset, bits);
  });
}

template <class T, bool BIASED>
static auto pick_kernel(int size) {
  return size == 32   ? attend_kernel<T, 32, BIASED>
         : size == 64 ? attend_kernel<T, 64, BIASED>
                      : attend_kernel<T, 128, BIASED>;
}

void launch_attend_packed(Launcher &launcher, const AttendOp &op, Extent extent, Work work) {
  const Heads &heads = op.heads;
  auto pick = op.q.type == DTYPE_F16
                  ? (heads.bias ? pick_kernel<half, true> : pick_kernel<half, false>)
                  : (heads.bias ? pick_kernel<bfloat, true> : pick_kernel<bfloat, false>);
  int query_tiles = ceil_div(extent.longest, TILE), held = query_tiles > 1 ? 5 : 3;
  launcher.launch(pick(heads.size),
                  {unsigned(extent.sequences) * heads.count * query_tiles, THREADS,
                   held * TILE * (heads.size + 8) * 2},
                  work, op, query_tiles, launcher.turn_round());
}
