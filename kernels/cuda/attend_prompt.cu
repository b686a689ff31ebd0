// Packed attention with all that a decoder may ask for (a cache, a window, a cap, heads of any size
// up to 256), on the tensor cores that every supported card has. A block takes 64 queries that
// share a key head. Tiles of keys start at multiples of their size, so a query's bits do not depend
// on how its prompt was cut into chunks.
#include "kernels/cuda/attend_warp.cuh"

// Two tiles of keys and of values must fit in Ada's shared memory beside the queries.
template <int SIZE>
constexpr int KEYS = SIZE == 256 ? HALF_TILE : TILE;

template <class C, int SIZE>
DEVICE void fetch_columns(Widened<C> *to, const Rows &rows, int row, int column, bool wanted) {
  const C *from = row_of<C>(rows, max(row, 0)) + (wanted ? column : 0);
  if constexpr (std::is_same_v<C, fp8>) {
    uint2 bytes = {};
    load_if(wanted, bytes, from);
    *reinterpret_cast<uint4 *>(to) = widen_eight<half, true>(bytes);
  } else {
    copy_16_bytes_async(to, from, wanted ? 16 : 0);
  }
}

template <class C, int SIZE>
static __global__ void __launch_bounds__(THREADS, SIZE == 64 ? 3 : 1)
    attend_prompt_kernel(Stage stage, const __grid_constant__ AttendOp op, Divisor group,
                         int sequences) {
  using T = Widened<C>;
  constexpr int STEP = KEYS<SIZE>, SWEEP = THREADS / (SIZE / 8);
  extern __shared__ __align__(16) char pool[];
  auto &queries = *reinterpret_cast<Tile<T, SIZE> *>(pool);
  auto buffer = [&](int first, int part) -> Tile<T, SIZE> & {
    int row = TILE + (first / STEP % 2 * 2 + part) * STEP;
    return *reinterpret_cast<Tile<T, SIZE> *>(pool + row * sizeof queries[0]);
  };
  stage.begin();
  const Heads &heads = op.heads;
  QueryTile<TILE> tile(op, group, sequences);
  int column = threadIdx.x % (SIZE / 8) * 8, warp_row = threadIdx.x / 32 * 16;
  bool exists = column < heads.size;
  stage.wait();
  if (tile.count <= 0) return;

  auto fetch_keys = [&](int first) {
    Rows keys = tile.s.cells ? op.past.keys : op.k, values = tile.s.cells ? op.past.values : op.v;
#pragma unroll 4
    for (int i = threadIdx.x / (SIZE / 8); i < STEP; i += SWEEP) {
      int row = tile.key_row(op, first + i), at = blockIdx.y * heads.size + column;
      fetch_columns<C, SIZE>(&buffer(first, 0)[i][column], keys, row, at, exists && row >= 0);
      fetch_columns<C, SIZE>(&buffer(first, 1)[i][column], values, row, at, exists && row >= 0);
    }
  };
  fetch_keys(tile.from / STEP * STEP);
#pragma unroll 4
  for (int i = threadIdx.x / (SIZE / 8); i < TILE; i += SWEEP) {
    uint4 bits = {};
    load_if(exists && i < tile.count, bits, tile.find(op.q, heads.size, i) + column);
    *reinterpret_cast<uint4 *>(&queries[i][column]) = pack_eight<T>(unpack_as(op.q.type, bits));
  }

  int own = warp_row + threadIdx.x % 32 / 4, indices[2] = {tile.index(own), tile.index(own + 8)};
  Attention<T, SIZE> attention;
  attention.best[0] = attention.best[1] = NO_SCORE;
  for (int first = tile.from / STEP * STEP; first < tile.to; first += STEP) {
    await_async_copies();
    __syncthreads();
    if (first + STEP < tile.to) fetch_keys(first + STEP);
    if (warp_row >= tile.count) continue;
    attention.template add<STEP>(queries, buffer(first, 0), buffer(first, 1), [&](auto &scores) {
      for_scores(scores, [&](float &score, int, int) { score *= heads.scale; });
      if (heads.cap)
        for_scores(scores, [&](float &score, int, int) { score = capped(score, heads.cap); });
      if (heads.bias)
        for_scores(scores, [&](float &score, int r, int key) {
          score += relative_bias(heads, tile.head(own + 8 * r), first + key - indices[r]);
        });
      for_scores(scores, [&](float &score, int r, int key) {
        bool seen = first + key >= first_seen(heads, indices[r]) &&
                    first + key < tile.s.end_seen(op, indices[r]);
        score = seen ? score * LOG2_E : -INFINITY;
      });
    });
  }
  if (warp_row >= tile.count) return;
  attention.write(queries, op.out.type, [&](int row, int offset, uint4 bits) {
    store_if(row < tile.count && offset < heads.size, tile.find(op.out, heads.size, row) + offset,
             bits);
  });
}

template <class C, int SIZE>
static void launch_sized(Launcher &launcher, const AttendOp &op, Extent extent, Work work) {
  dim3 blocks(QueryTile<TILE>::blocks(op.heads, extent), op.heads.kv_count);
  launcher.launch(attend_prompt_kernel<C, SIZE>,
                  {blocks, THREADS, (TILE + 4 * KEYS<SIZE>)*(SIZE + 8) * 2}, work, op,
                  Divisor(op.heads.count / op.heads.kv_count), extent.sequences);
}

void launch_attend_prompt(Launcher &launcher, const AttendOp &op, Extent extent, Work work) {
  FOR_CELLS(op, launch_sized)(launcher, op, extent, work);
}
