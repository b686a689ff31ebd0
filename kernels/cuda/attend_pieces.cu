// Attention of a decode step for today's decoders: rotation, norms, windows, caps, an FP8 cache,
// heads of any size up to 256, and chains of drafts.
//
// A list is a table of cells with the queries that share it; a unit is one key head of it with up
// to 8 of them. A long list is cut into pieces, so that the work is shared out by keys. A block
// takes one unit of one piece, and its warps take tiles of 16 keys in turn, each through a ring in
// shared memory that starts filling before the wait. The last block of a unit to end merges its
// pieces, in order.
#include <algorithm>

#include "kernels/cuda/attend_heads.cuh"
#include "kernels/cuda/attend_tile.cuh"

enum { MAX_WARPS = 8, MOST_PIECES = 32, BLOCKS_OF_PROCESSOR = 12 };
// A round is a tile for each warp. A merge costs about as much as two rounds.
enum { UNCUT_ROUNDS = 4, PIECE_ROUNDS = 2 };

struct Piece {
  int list, number, count;  // a count of 0 marks a spare block
  int place;                // of the list's first piece in the scratch memory
};

struct Division {
  Divisor group, chunks;  // query heads, and units, for each key head
  int rows;               // of a list
  int splits;             // without `pieces`: blocks for each unit
  Piece *pieces;
  unsigned *arrivals;  // [place][unit], zero between launches
  float *partials;     // [place][unit][QUERIES] of Partial
};

struct List {
  const int32_t *cells;
  int from, cached, keys;  // its queries see some of [from, keys); those from `cached` on are new

  __device__ __forceinline__ List(const AttendOp &op, int rows, int list) {
    int owner = op.k.data ? state_row(op.map, list * rows) : op.map.slots[list];
    cells = op.past.cells + int64_t(op.chained ? owner / rows : owner) * op.past.cells_stride;
    keys = owner < 0 ? 0 : op.past.lengths[owner];
    from = first_seen(op.heads, keys - 1);
    cached = op.k.data ? max(keys - 1, 0) : keys;
    for (int i = 1; op.chained && owner >= 0 && i < rows; i++)
      keys = max(keys, op.past.lengths[owner + i]);
  }

  // The keys that the query of one of its rows has before it, and its own; 0 if it is idle.
  __device__ __forceinline__ int length(const AttendOp &op, int row) const {
    return !op.k.data ? keys : cached + row < keys ? cached + row + 1 : 0;
  }
};

// Cuts the lists into pieces of about equal length. A list's first piece is at `spare` + its
// number, and the others lie before those, in any order.
static __global__ void cut_lists_kernel(Stage stage, const __grid_constant__ AttendOp op, int rows,
                                        int lists, int spare, int least, Piece *pieces) {
  __shared__ unsigned long long total;
  __shared__ int used, places;
  stage.begin();
  if (threadIdx.x == 0) total = used = places = 0;
  __syncthreads();
  auto keys_of = [&](int number) {
    List list(op, rows, number);
    return list.keys - list.from;
  };
  unsigned own = 0;
  for (int i = threadIdx.x; i < lists; i += blockDim.x) own += keys_of(i);
  own = __reduce_add_sync(WHOLE_WARP, own);
  if (threadIdx.x % 32 == 0) atomicAdd(&total, own);
  __syncthreads();
  int size = max(int(total / spare) + 1, least);
  stage.wait();
  for (int i = threadIdx.x; i < lists; i += blockDim.x) {
    int count = min(max((keys_of(i) + size / 2) / size, 1), int(MOST_PIECES));
    int place = count > 1 ? atomicAdd(&places, count) : 0;
    int at = count > 1 ? atomicAdd(&used, count - 1) : 0;
    for (int n = 0; n < count; n++) pieces[n ? at + n - 1 : spare + i] = {i, n, count, place};
  }
  __syncthreads();
  for (int i = used + threadIdx.x; i < spare; i += blockDim.x) pieces[i] = {};
}

template <class C, int SIZE>
struct Stored {
  static constexpr int BYTES = SIZE * sizeof(C), PIECES = BYTES / 16, STAGES = BYTES <= 128 ? 3 : 2;
  // The spare piece spreads the rows over the banks.
  uint4 cells[2][TILE][PIECES + 1];  // keys, then values

  // Lane i has the row of key i % 16, or -1 for zeros.
  __device__ __forceinline__ void fetch(const AttendOp &op, int own_row, int head_column) {
    int piece = threadIdx.x % PIECES, column = piece * 16 / sizeof(C);
    bool exists = column < op.heads.size;
    column = head_column + (exists ? column : 0);
    const C *keys = row_of<C>(op.past.keys, 0) + column,
            *values = row_of<C>(op.past.values, 0) + column;
#pragma unroll
    for (int i = 0; i < TILE; i += 32 / PIECES) {
      int key = i + threadIdx.x % 32 / PIECES, row = __shfl_sync(WHOLE_WARP, own_row, key);
      int bytes = exists && row >= 0 ? 16 : 0;
      uint64_t at = unsigned(max(row, 0));
      copy_16_bytes_async(&cells[0][key][piece], keys + at * unsigned(op.past.keys.stride), bytes);
      copy_16_bytes_async(&cells[1][key][piece], values + at * unsigned(op.past.values.stride),
                          bytes);
    }
  }

  // `fresh` has a key and a value for each new position.
  __device__ __forceinline__ void add_new(const uint4 *fresh, const List &list, int first) {
    for (int key = max(first, list.cached); key < min(first + TILE, list.keys); key++)
      for (int i = threadIdx.x % 32; i < 2 * PIECES; i += 32)
        cells[i / PIECES][key - first][i % PIECES] = fresh[(key - list.cached) * 2 * PIECES + i];
    __syncwarp();
  }

  __device__ __forceinline__ uint4 eight(int part, int key, int number) const {
    if constexpr (std::is_same_v<C, fp8>)
      return widen_eight<half, true>(reinterpret_cast<const uint2 *>(cells[part][key])[number]);
    else
      return cells[part][key][number];
  }

  __device__ __forceinline__ void read(KeyTile<Widened<C>, SIZE> &tile) const {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < SIZE / 16; i++)
      tile.keys[i % 2][i / 2] = eight(0, g + i % 2 * 8, i / 2 * 4 + t);
#pragma unroll
    for (int i = 0; i < SIZE / 16; i++) {
      uint4 bits = eight(1, scored_key(t, i % 4), g * SIZE / 64 + i / 4);
      unsigned *pairs = tile.values[i % 4].pairs + i / 4 * 4;
      pairs[0] = bits.x, pairs[1] = bits.y, pairs[2] = bits.z, pairs[3] = bits.w;
    }
  }
};

// A block's work. blockIdx.x is the unit, so that neighbours read the same cells.
struct Share {
  Piece piece;
  List list;
  int kv_head, first_query, queries;
  int first, end;  // keys

  DEVICE Piece find_piece(const Division &d) {
    if (d.pieces) return d.pieces[blockIdx.y];
    return {int(blockIdx.y), int(blockIdx.z), d.splits, int(blockIdx.y) * d.splits};
  }

  __device__ __forceinline__ Share(const AttendOp &op, const Division &d)
      : piece(find_piece(d)), list(op, d.rows, piece.list) {
    kv_head = d.chunks.quotient(blockIdx.x);
    first_query = d.chunks.remainder(blockIdx.x) * QUERIES;
    queries = min(d.rows * d.group.value - first_query, int(QUERIES));
    int round = blockDim.x / 2, start = list.from & -round;
    int rounds = ceil_div(list.keys - start, round);
    if (!d.pieces)
      piece.count = rounds <= UNCUT_ROUNDS ? 1 : min(piece.count, rounds / PIECE_ROUNDS);
    int count = max(piece.count, 1);
    first = start + piece.number * rounds / count * round;
    end = min(start + (piece.number + 1) * rounds / count * round, list.keys);
    if (piece.number >= piece.count) end = 0;
  }

  // Of the list.
  __device__ __forceinline__ int row(const Division &d, int query) const {
    return d.group.quotient(first_query + query);
  }

  __device__ __forceinline__ int head(const Division &d, int query) const {
    return kv_head * d.group.value + d.group.remainder(first_query + query);
  }

  __device__ __forceinline__ int cell_row_at(const AttendOp &op, int tile) const {
    int key = tile + threadIdx.x % TILE;
    return key >= list.from && key < min(list.cached, end) ? cell_row(op.past, list.cells[key])
                                                           : -1;
  }
};

// Puts the queries, and the new keys and values of this piece, in shared memory; the first unit of
// a key head also stores the latter in their cells. This is where the block waits.
template <class C, int SIZE>
DEVICE void enter_rows(Stage stage, const AttendOp &op, const Division &d, const Share &share,
                       uint4 *queries, uint4 *fresh) {
  constexpr int LANES = SIZE / 8;
  const List &list = share.list;
  int first_new = max(list.cached, share.first), column = threadIdx.x % LANES * 8;
  int heads = share.queries + 2 * max(share.end - first_new, 0);
#pragma unroll 1
  for (int lead = 0; lead < heads; lead += blockDim.x / LANES) {
    int item = lead + threadIdx.x / LANES, extra = item - share.queries;
    Part part = extra < 0 ? Part::QUERY : extra % 2 ? Part::VALUE : Part::KEY;
    int row = extra < 0 ? share.row(d, item) : first_new - list.cached + extra / 2;
    int position = list.cached + row;
    bool wanted = item < heads && column < op.heads.size && list.length(op, row) > 0;
    bool stores = wanted && extra >= 0 && share.first_query == 0;
    int cell = stores ? cell_row(op.past, list.cells[position]) : 0;
    const uint16_t *head = head_of(op, part, share.piece.list * d.rows + row,
                                   extra < 0 ? share.head(d, item) : share.kv_head);
    if (lead == 0) {
      if (wanted && op.heads.rotation && column < op.heads.rotary_size)
        prefetch_line(op.heads.rotation + int64_t(position) * op.heads.rotary_size + column);
      settle(head, cell);
      stage.wait();
    }
    uint4 bits = prepare_columns(op, part, wanted, head, column, LANES, position);
    if (extra < 0)
      queries[item * LANES + column / 8] = pack_eight<Widened<C>>(unpack_as(op.q.type, bits));
    else if (item < heads)
      store_as_cached(op, fresh, (2 * row + extra % 2) * SIZE + column, bits);
    if (stores) store_in_cell(op, part, cell, share.kv_head * op.heads.size + column, bits);
  }
  __syncthreads();
}

// Merges `count` partials of each query, `step` apart, into `merged` or else into the output.
template <int SIZE>
DEVICE void merge_queries(const AttendOp &op, const Division &d, const Share &share,
                          const Partial<SIZE> *partials, int count, int step,
                          Partial<SIZE> *merged) {
#pragma unroll 1
  for (int i = threadIdx.x; i < share.queries * SIZE / 4; i += blockDim.x) {
    int query = i / (SIZE / 4), column = i % (SIZE / 4) * 4;
    if (column >= op.heads.size) continue;
    uint16_t *out = row_of<uint16_t>(op.out, share.piece.list * d.rows + share.row(d, query)) +
                    share.head(d, query) * op.heads.size;
    merge(partials + query, count, step, column, merged ? merged + query : nullptr, op.out.type,
          out);
  }
}

template <int SIZE>
DEVICE void finish(const AttendOp &op, const Division &d, const Share &share,
                   const Partial<SIZE> *of_warps) {
  const Piece &piece = share.piece;
  int place = piece.place * gridDim.x + blockIdx.x, step = gridDim.x * QUERIES;
  auto *of_pieces = reinterpret_cast<Partial<SIZE> *>(d.partials) + place * QUERIES;
  merge_queries(op, d, share, of_warps, blockDim.x / 32, share.queries,
                piece.count > 1 ? of_pieces + piece.number * step : nullptr);
  if (piece.count == 1) return;
  __threadfence();
  __syncthreads();
  unsigned last = piece.count - 1;
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(d.arrivals + place, last) == last)) return;
  __threadfence();
  merge_queries<SIZE>(op, d, share, of_pieces, piece.count, step, nullptr);
}

template <class C, int SIZE>
static __global__ void __launch_bounds__(32 * MAX_WARPS, SIZE * sizeof(C) <= 128 ? 2 : 1)
    attend_pieces_kernel(Stage stage, const __grid_constant__ AttendOp op,
                         const __grid_constant__ Division d) {
  using T = Widened<C>;
  constexpr int STAGES = Stored<C, SIZE>::STAGES;
  extern __shared__ __align__(16) char pool[];
  int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4,
      round = blockDim.x / 2;
  auto *rings = reinterpret_cast<Stored<C, SIZE> *>(pool), *ring = rings + warp * STAGES;
  auto *queries = reinterpret_cast<uint4 *>(rings + blockDim.x / 32 * STAGES),
       *fresh = queries + QUERIES * SIZE / 8;
  stage.begin();
  Share share(op, d);
  if (share.piece.number >= share.piece.count) return stage.wait();
  int first = share.first + warp * TILE, column = share.kv_head * op.heads.size, rows[STAGES + 1];
#pragma unroll
  for (int i = 0; i <= STAGES; i++) rows[i] = share.cell_row_at(op, first + i * round);
#pragma unroll
  for (int i = 0; i < STAGES; i++) {
    if (first + i * round < share.end) ring[i].fetch(op, rows[i], column);
    commit_async_copies();
  }
  int own = min(g, share.queries - 1), to = share.list.length(op, share.row(d, own));
  int from = first_seen(op.heads, to - 1), next_row = rows[STAGES];
  enter_rows<C, SIZE>(stage, op, d, share, queries, fresh);

  uint4 query[SIZE / 32];
#pragma unroll
  for (int c = 0; c < SIZE / 32; c++) query[c] = queries[own * SIZE / 8 + 4 * c + t];
  Softmax<T, SIZE> softmax;
  softmax.best = NO_SCORE;
#pragma unroll 1
  for (int side = 0; first < share.end; first += round, side = side + 1 == STAGES ? 0 : side + 1) {
    await_committed_copies<STAGES - 1>();
    __syncwarp();
    if (first + TILE > share.list.cached) ring[side].add_new(fresh, share.list, first);
    KeyTile<T, SIZE> tile;
    ring[side].read(tile);
    softmax.add(tile, query, [&](float product, int e) {
      int key = first + scored_key(t, e);
      float score = product * op.heads.scale;
      if (op.heads.cap) score = capped(score, op.heads.cap);
      return key >= from && key < to ? score : -INFINITY;
    });
    __syncwarp();
    if (first + STAGES * round < share.end) ring[side].fetch(op, next_row, column);
    commit_async_copies();
    next_row = share.cell_row_at(op, first + (STAGES + 1) * round);
  }
  __syncthreads();  // the partials take the rings' place
  auto *partials = reinterpret_cast<Partial<SIZE> *>(pool);
  softmax.save(partials + warp * share.queries, share.queries);
  __syncthreads();
  finish(op, d, share, partials);
}

static int enough_blocks(const Card &card) { return BLOCKS_OF_PROCESSOR * card.processors; }

// How the keys are shared out sets the order of their sum. So a reproducible run cuts all of an
// op's lists alike, or none.
static int steady_splits(const AttendOp &op) { return op.many_keys ? 4 : 0; }

static int rows_of_list(const AttendOp &op) { return op.k.data && !op.chained ? 1 : op.map.beams; }

static int chunk_count(const AttendOp &op) {
  return ceil_div(rows_of_list(op) * op.heads.count / op.heads.kv_count, QUERIES);
}

// Units of the pieces of lists that are cut. Unless all are, those are at most twice the spare
// blocks.
static size_t most_cut_units(const Card &card, const AttendOp &op, int rows) {
  if (!card.base.reproducible) return 2 * enough_blocks(card);
  return size_t(rows / rows_of_list(op)) * steady_splits(op) * op.heads.kv_count * chunk_count(op);
}

static size_t arrival_bytes(size_t units) { return (units + 3) / 4 * sizeof(uint4); }

static size_t partial_bytes(const AttendOp &op, size_t units) {
  int size = op.heads.size <= 64 ? 64 : op.heads.size <= 128 ? 128 : 256;
  return units * QUERIES * (size + 4) * sizeof(float);
}

size_t piece_scratch_bytes(const Card &card, const AttendOp &op, int rows) {
  size_t units = most_cut_units(card, op, rows);
  if (!units || op.past.cells_stride <= UNCUT_ROUNDS * 2 * TILE) return 0;
  return arrival_bytes(units) + partial_bytes(op, units) +
         (enough_blocks(card) + rows) * sizeof(Piece);
}

static bool cut_alike(const AttendOp *a, const AttendOp &b) {
  return a && a->past.lengths == b.past.lengths && a->heads.window == b.heads.window &&
         a->heads.count == b.heads.count && a->heads.kv_count == b.heads.kv_count &&
         a->heads.size == b.heads.size;
}

template <class C, int SIZE>
static void launch_sized(Launcher &launcher, const AttendOp &op, Extent extent,
                         PieceScratch *scratch) {
  const Card &card = *launcher.card;
  int rows = rows_of_list(op);
  Division d = {Divisor(op.heads.count / op.heads.kv_count), Divisor(chunk_count(op)), rows, 1};
  int units = op.heads.kv_count * d.chunks.value, lists = extent.rows / rows;
  auto shared_bytes = [&](int warps, int fresh) {
    using S = Stored<C, SIZE>;
    return int(warps * S::STAGES * sizeof(S)) + QUERIES * SIZE * 2 + fresh * 2 * S::BYTES;
  };
  int keys = std::min(extent.longest, op.past.cells_stride), spare = enough_blocks(card) / units;
  if (op.heads.window) keys = std::min(keys, op.heads.window + rows);
  bool few = !card.base.reproducible && lists * units <= card.processors;
  int warps = few && keys > 8 * TILE && keys <= UNCUT_ROUNDS * MAX_WARPS * TILE ? MAX_WARPS : 4;
  // With blocks to spare, smaller ones let more of them overlap their starts and ends.
  if (!card.base.reproducible && lists * units > 16 * card.processors) warps = 2;
  while (shared_bytes(warps, LONGEST_CHAIN) > card.shared_limit) warps /= 2;

  int rounds = ceil_div(keys, warps * TILE);
  dim3 blocks(units, lists);
  if (rounds > UNCUT_ROUNDS && (card.base.reproducible ? steady_splits(op) : spare) > 0) {
    size_t cut_units = most_cut_units(card, op, scratch->most_rows);
    char *partials = scratch->data + arrival_bytes(cut_units);
    d.arrivals = reinterpret_cast<unsigned *>(scratch->data);
    d.partials = reinterpret_cast<float *>(partials);
    int wanted = std::min<int>(rounds / PIECE_ROUNDS, MOST_PIECES);
    if (card.base.reproducible) {
      blocks.z = d.splits = steady_splits(op);
    } else if (2 * spare >= lists * wanted || rounds <= 2 * UNCUT_ROUNDS) {
      // Blocks enough for every list to be cut finely are cheaper than a kernel that cuts them.
      blocks.z = d.splits = std::clamp(spare / lists, 1, wanted);
    } else {
      d.pieces = reinterpret_cast<Piece *>(partials + partial_bytes(op, cut_units));
      blocks.y += spare;
    }
  }
  if (d.pieces && !cut_alike(scratch->listed, op)) {
    launcher.launch(cut_lists_kernel, {1, 1024}, {"cut"}, op, rows, lists, spare,
                    UNCUT_ROUNDS * warps * TILE, d.pieces);
    launcher.fenced = true;  // they are read ahead of the wait
    scratch->listed = &op;
  }
  launcher.launch(attend_pieces_kernel<C, SIZE>,
                  {blocks, 32 * warps, shared_bytes(warps, op.k.data ? rows : 0)},
                  attend_step_work(op, extent), op, d);
}

void launch_attend_pieces(Launcher &launcher, const AttendOp &op, Extent extent,
                          PieceScratch *scratch) {
  FOR_CELLS(op, launch_sized)(launcher, op, extent, scratch);
}
