// Plain attention of a decode step over short lists of cells, on tensor cores, with operands loaded
// straight from memory into registers.
//
// A unit of work is one key head of one list of cells, with up to 8 queries that share it: the
// heads of a group and, in cross-attention, the beams of a request. One or more warps take its keys
// in tiles of 16. The first tile is loaded, and the next few are fetched into L2, before the kernel
// that makes the queries has ended.
#include <algorithm>

#include "kernels/cuda/attend_tile.cuh"
#include "kernels/search.h"

enum { MAX_WARPS = 8, PREFETCHED_TILES = 4 };
// So many warps keep a multiprocessor's memory requests coming.
enum { BUSY_WARPS = 16 };

// A block takes some units of one list: blockIdx.x is the list, and y the units.
struct Division {
  Divisor group;       // query heads for each key head
  Divisor chunks;      // of 8 queries, for each key head of a list
  Divisor lists;       // of a request
  int queries, units;  // of a key head; of a list
  int warp_shift;      // log2 of the warps of a unit in one block
  int repeats;         // units that a warp takes in turn; 1 if it shares them
};

struct Unit {
  int row;  // of the list's first query
  int kv_head, first_query, queries;

  __device__ __forceinline__ Unit(const AttendOp &op, const Division &d, int index) {
    row = op.k.data ? blockIdx.x : blockIdx.x * op.map.beams;
    kv_head = d.chunks.quotient(min(index, d.units - 1));
    first_query = d.chunks.remainder(min(index, d.units - 1)) * QUERIES;
    queries = index < d.units ? min(d.queries - first_query, int(QUERIES)) : 0;
  }

  __device__ __forceinline__ int head(const Division &d, int query) const {
    return kv_head * d.group.value + d.group.remainder(first_query + query);
  }

  template <class T, int SIZE>
  __device__ __forceinline__ T *find(const Division &d, const Rows &rows, int query) const {
    return row_of<T>(rows, row + d.group.quotient(first_query + query)) + head(d, query) * SIZE;
  }
};

// The cells of a list, and the tiles of it that one warp takes.
struct KeyList {
  const int32_t *cells;
  int capacity, keys, cached;  // the step's own key is not cached yet
  int first, stride, first_cell;

  __device__ __forceinline__ KeyList(const AttendOp &op, const Division &d, int part) {
    int slot = op.map.slots[d.lists.quotient(blockIdx.x)],
        list = max(slot, 0) * d.lists.value + d.lists.remainder(blockIdx.x);
    cells = op.past.cells + int64_t(op.chained ? max(slot, 0) : list) * op.past.cells_stride;
    capacity = op.past.cells_stride;
    first = part * TILE;
    stride = TILE << d.warp_shift;
    first_cell = cell_at(first);
    keys = slot < 0 ? 0 : op.past.lengths[list];
    cached = keys - (op.k.data != nullptr);
  }

  // Past the length this is rubbish, but the load need not wait to learn the length.
  __device__ __forceinline__ int cell_at(int key) const {
    return cells[min(key + int(threadIdx.x % TILE), capacity - 1)];
  }

  template <class T, int SIZE>
  __device__ __forceinline__ void prefetch(const AttendOp &op, int key, int column) const {
    if (key + threadIdx.x % TILE >= max(cached, 0)) return;
    const T *row =
        row_of<T>(threadIdx.x % 32 < TILE ? op.past.keys : op.past.values, cell_at(key)) + column;
    for (int i = 0; i < SIZE; i += 64) prefetch_line(row + i);
  }
};

// SHARED: several warps share a unit. Otherwise a warp takes several units in turn.
template <class T, int SIZE, bool SHARED>
static __global__ void __launch_bounds__(32 * MAX_WARPS, SIZE == 128 ? 1 : 2)
    attend_cache_kernel(Stage stage, const __grid_constant__ AttendOp op,
                        const __grid_constant__ Division d) {
  // A large cache should not push the activations out of L2.
  constexpr bool STREAMED = !SHARED;
  extern __shared__ __align__(16) char pool[];
  stage.begin();
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  int index = SHARED ? blockIdx.y : blockIdx.y * blockDim.x / 32 * d.repeats + warp;
  KeyList list(op, d, SHARED ? warp : 0);
#pragma unroll 1
  for (int repeat = 0; repeat < (SHARED ? 1 : d.repeats); repeat++, index += blockDim.x / 32) {
    Unit unit(op, d, index);
    int own_query = g < unit.queries ? g : 0, head = unit.head(d, own_query),
        column = unit.kv_head * SIZE;
    int first = list.first, cell = list.first_cell, keys = unit.queries ? list.keys : 0;
    const T *q = unit.find<T, SIZE>(d, op.q, own_query);
    T *outs[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      int query = SHARED ? threadIdx.x / (SIZE / 4) : 2 * t + i;
      outs[i] = query < unit.queries ? unit.find<T, SIZE>(d, op.out, query) : nullptr;
    }
    KeyTile<T, SIZE> tile;
    if (first < keys) tile.template load<STREAMED>(op, cell, list.cached - first, column, head);
#pragma unroll 1
    for (int i = 1; i <= PREFETCHED_TILES && first + i * list.stride < keys; i++)
      list.prefetch<T, SIZE>(op, first + i * list.stride, column);
    settle(q, outs[0]);
    if (repeat == 0) stage.wait();

    Softmax<T, SIZE> softmax;
    uint4 query[SIZE / 32];
#pragma unroll
    for (int c = 0; c < SIZE / 32; c++) query[c] = load_16_bytes(q + 32 * c + 8 * t);
    while (first < keys) {
      int place = list.cached - first;
      bool appends = op.k.data && place < TILE;
      if (appends) tile.load_new(op, place, column);
      int next_cell = list.cell_at(first + list.stride);
      softmax.add(tile, query, op.heads.scale, keys - first);
      if (appends && unit.first_query == 0)
        tile.store_new(op, place, __shfl_sync(WHOLE_WARP, cell, place), column);
      if ((first += list.stride) >= keys) break;
      tile.template load<STREAMED>(op, cell = next_cell, list.cached - first, column, head);
      list.prefetch<T, SIZE>(op, first + PREFETCHED_TILES * list.stride, column);
    }
    if constexpr (!SHARED) {
      softmax.write(outs);
    } else {
      auto *partials = reinterpret_cast<Partial<SIZE> *>(pool);
      softmax.save(partials + warp * unit.queries, unit.queries);
      __syncthreads();

#pragma unroll 1
      for (int i = threadIdx.x; i < unit.queries * SIZE / 4; i += blockDim.x) {
        int query = i / (SIZE / 4);
        merge<SIZE>(partials + query, blockDim.x / 32, unit.queries, i % (SIZE / 4) * 4, nullptr,
                    TYPE_OF<T>, i == threadIdx.x ? outs[0] : unit.find<T, SIZE>(d, op.out, query));
      }
    }
  }
}

static Division divide(const Card &card, const AttendOp &op, Extent extent) {
  int processors = card.processors;
  int group = op.heads.count / op.heads.kv_count, queries = group * (op.k.data ? 1 : op.map.beams);
  Division d = {Divisor(group), Divisor(ceil_div(queries, QUERIES)),
                Divisor(op.k.data ? op.map.beams : 1), queries};
  d.units = op.heads.kv_count * d.chunks.value;
  d.repeats = 1;
  int64_t all = int64_t(extent.rows / op.map.beams) * d.lists.value * d.units,
          room = BUSY_WARPS * processors;
  // How the keys are shared out sets the order of their sum.
  int tiles = card.base.reproducible ? 1 : ceil_div(extent.longest, TILE);
  while (1 << d.warp_shift < std::min<int>(MAX_WARPS, tiles) &&
         all << (d.warp_shift + 1) <= room / 2)
    d.warp_shift++;
  // With many lists a block takes all the heads of one, so that memory is read in long runs.
  if (all >= 2 * room) d.repeats = ceil_div(d.units, 4);
  return d;
}

template <class T, int SIZE>
static void launch_sized(Launcher &launcher, const AttendOp &op, Extent extent) {
  Division d = divide(*launcher.card, op, extent);
  Work work = attend_step_work(op, extent);
  int lists = extent.rows / op.map.beams * d.lists.value, warps = 1 << d.warp_shift;
  if (warps > 1)
    return launcher.launch(attend_cache_kernel<T, SIZE, true>,
                           {dim3(lists, d.units), 32 * warps,
                            warps * std::min<int>(d.queries, QUERIES) * int(sizeof(Partial<SIZE>))},
                           work, op, d);
  warps = d.repeats > 1 ? ceil_div(d.units, d.repeats)
                        : std::min<int>(d.units, lists < 256 ? 4 : MAX_WARPS);
  launcher.launch(attend_cache_kernel<T, SIZE, false>,
                  {dim3(lists, ceil_div(d.units, warps * d.repeats)), 32 * warps}, work, op, d);
}

template <class T>
static auto pick_launch(int size) {
  return size == 32 ? launch_sized<T, 32> : size == 64 ? launch_sized<T, 64> : launch_sized<T, 128>;
}

void launch_attend_cache(Launcher &launcher, const AttendOp &op, Extent extent) {
  (op.q.type == DTYPE_F16 ? pick_launch<half> : pick_launch<bfloat>)(op.heads.size)(launcher, op,
                                                                                    extent);
}
