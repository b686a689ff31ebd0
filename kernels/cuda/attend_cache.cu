// Attention of a decode step over the cache, on tensor cores, with operands loaded straight from
// memory into registers.
//
// A unit of work is one key head of one list of cells, with up to 8 queries that share it: the
// heads of a group and, in cross-attention, the beams of a request. One or more warps take its keys
// in tiles of 16. The first tile is loaded, and the next few are fetched into L2, before the kernel
// that makes the queries has ended.
//
// Scores are Q K^T, which leaves lane (g, t) with query g and keys 2t, 2t + 1, 2t + 8, 2t + 9. That
// is just the second operand of V^T P^T, so the weights never change lanes. The order of columns is
// free in both products, and is chosen so that each lane loads whole 16-byte pieces.
#include <algorithm>

#include "kernels/cuda/attention.h"
#include "kernels/search.h"

enum { TILE = 16, QUERIES = 8, MAX_WARPS = 8, PREFETCHED_TILES = 4 };
// So many warps keep a multiprocessor's memory requests coming.
enum { BUSY_WARPS = 16 };

// A block takes some units of one list: blockIdx.x is the list, y the units, z the split.
struct Division {
  Divisor group;       // query heads for each key head
  Divisor chunks;      // of 8 queries, for each key head of a list
  Divisor lists;       // of a request
  int queries, units;  // of a key head; of a list
  int warp_shift;      // log2 of the warps of a unit in one block
  int repeats;         // units that a warp takes in turn; 1 if it shares them
  int splits;          // blocks of a unit
  float *scratch;      // [list][unit][split][query] of Partial
};

// A softmax over some of the keys.
template <int SIZE>
struct alignas(16) Partial {
  float sums[SIZE];
  float best, total;
};

struct Unit {
  int row;  // of the list's first query
  int kv_head, first_query, queries;

  __device__ __forceinline__ Unit(const AttendCacheOp &op, const Division &d, int index) {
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

// Columns [i, i + 8) of a query or new key.
template <class T, bool ROTARY>
DEVICE uint4 load_rotated(const Heads &heads, const T *head, int i, int position) {
  uint4 own = load_16_bytes(head + i);
  if (!ROTARY) return own;
  bool turns = i < heads.rotary_size;
  if (!turns) i = 0;
  int pairs = heads.rotary_size / 2;
  bool low = i < pairs;
  uint4 other = load_16_bytes(head + (low ? i + pairs : i - pairs));
  const float *angles =
      heads.rotation + int64_t(position) * heads.rotary_size + (low ? i : i - pairs);
  auto turn = [&](unsigned x_pair, unsigned y_pair, int j) {
    float2 x = unpack_pair<T>(x_pair), y = unpack_pair<T>(low ? y_pair ^ 0x80008000 : y_pair);
    float2 cosine = *reinterpret_cast<const float2 *>(angles + j),
           sine = *reinterpret_cast<const float2 *>(angles + pairs + j);
    return pack_pair<T>(x.x * cosine.x + y.x * sine.x, x.y * cosine.y + y.y * sine.y);
  };
  uint4 turned = {turn(own.x, other.x, 0), turn(own.y, other.y, 2), turn(own.z, other.z, 4),
                  turn(own.w, other.w, 6)};
  return turns ? turned : own;
}

// A lane's share of a value: columns [g * SIZE / 8, (g + 1) * SIZE / 8), in pairs.
template <int SIZE>
struct alignas(SIZE == 32 ? 8 : 16) Slice {
  unsigned pairs[SIZE / 16];

  __device__ __forceinline__ void store(void *to) const {
    if constexpr (SIZE == 32) __stcg(static_cast<uint2 *>(to), {pairs[0], pairs[1]});
#pragma unroll
    for (int i = 0; i < SIZE / 64; i++)
      __stcg(static_cast<uint4 *>(to) + i,
             {pairs[4 * i], pairs[4 * i + 1], pairs[4 * i + 2], pairs[4 * i + 3]});
  }

  __device__ __forceinline__ void load(bool wanted, const void *from) {
    using Piece = std::conditional_t<SIZE == 32, uint2, uint4>;
    auto pieces = bits_as<Pack<Piece, sizeof pairs / sizeof(Piece)>>(*this);
#pragma unroll
    for (int i = 0; i < sizeof pairs / sizeof(Piece); i++)
      load_if(wanted, pieces[i], static_cast<const Piece *>(from) + i);
    *this = bits_as<Slice>(pieces);
  }
};

DEVICE int scored_key(int t, int e) { return 2 * t + e % 2 + e / 2 * 8; }

template <class T, int SIZE>
struct KeyTile {
  uint4 keys[2][SIZE / 32];  // keys g and g + 8, columns 32c + 8t onward
  Slice<SIZE> values[4];     // of the lane's scored keys
  float bias[4];

  // `cell` is that of key lane % 16 of the tile. Keys from `count` on become zeros.
  __device__ __forceinline__ void load(const AttendCacheOp &op, int cell, int count, int column,
                                       int head) {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const T *all_keys = static_cast<const T *>(op.keys.data) + column + 8 * t;
    const T *all_values = static_cast<const T *>(op.values.data) + column + g * SIZE / 8;
    *this = {};
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const T *key = all_keys + uint64_t(unsigned(__shfl_sync(WHOLE_WARP, cell, g + 8 * h))) *
                                    unsigned(op.keys.stride);
#pragma unroll
      for (int c = 0; c < SIZE / 32; c++) load_if(g + 8 * h < count, keys[h][c], key + 32 * c);
    }
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const T *value =
          all_values + uint64_t(unsigned(__shfl_sync(WHOLE_WARP, cell, scored_key(t, e)))) *
                           unsigned(op.values.stride);
      values[e].load(scored_key(t, e) < count, value);
    }
    if (!op.heads.bias) return;
#pragma unroll
    for (int e = 0; e < 4; e++) bias[e] = relative_bias(op.heads, head, scored_key(t, e) - count);
  }

  // The lanes that hold place `index` of the tile load the step's own key and value.
  template <bool ROTARY>
  __device__ __forceinline__ void load_new(const AttendCacheOp &op, int index, int position,
                                           int column) {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const T *key = row_of<T>(op.k, blockIdx.x) + column,
            *value = row_of<T>(op.v, blockIdx.x) + column + g * SIZE / 8;
#pragma unroll
    for (int e = 0; e < 4; e++) values[e].load(index == scored_key(t, e), value);
#pragma unroll
    for (int c = 0; c < SIZE / 32; c++) {
      uint4 turned =
          ROTARY ? load_rotated<T, true>(op.heads, key, 32 * c + 8 * t, position) : uint4{};
#pragma unroll
      for (int h = 0; h < 2; h++) {
        if (!ROTARY) load_if(index == g + 8 * h, keys[h][c], key + 32 * c + 8 * t);
        if (ROTARY && index == g + 8 * h) keys[h][c] = turned;
      }
    }
  }

  __device__ __forceinline__ void store_new(const AttendCacheOp &op, int index, int cell,
                                            int column) const {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    T *key = row_of<T>(op.keys, cell) + column + 8 * t,
      *value = row_of<T>(op.values, cell) + column + g * SIZE / 8;
#pragma unroll
    for (int c = 0; c < SIZE / 32; c++) {
      uint4 piece = keys[0][c];
      if (index >= 8) piece = keys[1][c];
      if (index % 8 == g) __stcg(reinterpret_cast<uint4 *>(key + 32 * c), piece);
    }
    Slice<SIZE> slice;
#pragma unroll
    for (int i = 0; i < SIZE / 16; i++) {
      unsigned low = index % 2 ? values[1].pairs[i] : values[0].pairs[i],
               high = index % 2 ? values[3].pairs[i] : values[2].pairs[i];
      slice.pairs[i] = index >= 8 ? high : low;
    }
    if (index % 8 / 2 == t) slice.store(value);
  }
};

template <class T, int SIZE>
struct Softmax {
  float sums[SIZE / 16][4] =
      {};  // columns 2i (0, 1) and 2i + 1 of the slice, for queries 2t and 2t + 1
  float best = -INFINITY, total = 0;  // of query g; `total` over this lane's keys

  __device__ __forceinline__ void add(const KeyTile<T, SIZE> &tile, const uint4 (&query)[SIZE / 32],
                                      float scale, int count) {
    int t = threadIdx.x % 4;
    float products[2][4] = {}, scores[4], top = best;
#pragma unroll
    for (int c = 0; c < SIZE / 32; c++)
#pragma unroll
      for (int h = 0; h < 2; h++) {
        mma<T>(products[h], query[c].x, 0, query[c].y, 0, tile.keys[h][c].x, tile.keys[h][c].y);
        mma<T>(products[h], query[c].z, 0, query[c].w, 0, tile.keys[h][c].z, tile.keys[h][c].w);
      }
#pragma unroll
    for (int e = 0; e < 4; e++) {
      scores[e] =
          scored_key(t, e) < count ? products[e / 2][e % 2] * scale + tile.bias[e] : -INFINITY;
      top = fmaxf(top, scores[e]);
    }
    top = lanes_max(top, 4);
    float shrink = __expf(best - top);
    best = top;
#pragma unroll
    for (float &score : scores) score = __expf(score - top);
    total = total * shrink + (scores[0] + scores[1]) + (scores[2] + scores[3]);
    float shrinks[2] = {__shfl_sync(WHOLE_WARP, shrink, 8 * t),
                        __shfl_sync(WHOLE_WARP, shrink, 8 * t + 4)};
    unsigned low = pack_pair<T>(scores[0], scores[1]), high = pack_pair<T>(scores[2], scores[3]);
#pragma unroll
    for (int i = 0; i < SIZE / 16; i++) {
#pragma unroll
      for (int e = 0; e < 4; e++) sums[i][e] *= shrinks[e % 2];
      unsigned v0 = tile.values[0].pairs[i], v1 = tile.values[1].pairs[i],
               v2 = tile.values[2].pairs[i], v3 = tile.values[3].pairs[i];
      mma<T>(sums[i], __byte_perm(v0, v1, 0x5410), __byte_perm(v0, v1, 0x7632),
             __byte_perm(v2, v3, 0x5410), __byte_perm(v2, v3, 0x7632), low, high);
    }
  }

  // For a warp that has seen all the keys. `outs` are for queries 2t and 2t + 1, or NULL.
  __device__ __forceinline__ void write(T *const (&outs)[2]) {
    total = lanes_sum(total, 4);
    float inverse = total == 0 ? 0 : __fdividef(1, total);
#pragma unroll
    for (int q = 0; q < 2; q++) {
      float factor = __shfl_sync(WHOLE_WARP, inverse, threadIdx.x % 4 * 8 + 4 * q);
      Slice<SIZE> slice;
#pragma unroll
      for (int i = 0; i < SIZE / 16; i++)
        slice.pairs[i] = pack_pair<T>(sums[i][q] * factor, sums[i][2 + q] * factor);
      if (outs[q]) slice.store(outs[q] + threadIdx.x % 32 / 4 * SIZE / 8);
    }
  }

  __device__ __forceinline__ void save(Partial<SIZE> *partials, int queries) {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    total = lanes_sum(total, 4);
    if (t == 0 && g < queries) partials[g].best = best, partials[g].total = total;
#pragma unroll
    for (int q = 0; q < 2; q++)
#pragma unroll
      for (int i = 0; i < SIZE / 16; i += 2)
        if (2 * t + q < queries)
          *reinterpret_cast<float4 *>(&partials[2 * t + q].sums[g * SIZE / 8 + 2 * i]) = {
              sums[i][q], sums[i][2 + q], sums[i + 1][q], sums[i + 1][2 + q]};
  }
};

// Merges four columns of `count` partials, `step` apart, into `merged` or else into `out`.
template <class T, int SIZE>
DEVICE void merge(const Partial<SIZE> *partials, int count, int step, int column,
                  Partial<SIZE> *merged, T *out) {
  float best = -INFINITY, total = 0;
  float4 sum = {};
#pragma unroll 4
  for (int i = 0; i < count; i++) best = fmaxf(best, partials[i * step].best);
#pragma unroll 4
  for (int i = 0; i < count; i++) {
    const Partial<SIZE> &p = partials[i * step];
    float weight = p.best == -INFINITY ? 0 : __expf(p.best - best);
    float4 part = *reinterpret_cast<const float4 *>(&p.sums[column]);
    total += weight * p.total;
    sum.x += weight * part.x, sum.y += weight * part.y, sum.z += weight * part.z,
        sum.w += weight * part.w;
  }
  if (merged) {
    *reinterpret_cast<float4 *>(&merged->sums[column]) = sum;
    if (column == 0) merged->best = best, merged->total = total;
    return;
  }
  float inverse = total == 0 ? 0 : __fdividef(1, total);
  *reinterpret_cast<uint2 *>(out + column) = {pack_pair<T>(sum.x * inverse, sum.y * inverse),
                                              pack_pair<T>(sum.z * inverse, sum.w * inverse)};
}

// The cells of a list, and the tiles of it that one warp takes.
struct KeyList {
  const int32_t *cells;
  int capacity, keys, cached;  // the step's own key is not cached yet
  int first, stride, first_cell;

  __device__ __forceinline__ KeyList(const AttendCacheOp &op, const Division &d, int part) {
    int slot = op.map.slots[d.lists.quotient(blockIdx.x)],
        list = max(slot, 0) * d.lists.value + d.lists.remainder(blockIdx.x);
    cells = op.cells + int64_t(list) * op.cells_stride;
    capacity = op.cells_stride;
    first = ((blockIdx.z << d.warp_shift) + part) * TILE;
    stride = (d.splits << d.warp_shift) * TILE;
    first_cell = cell_at(first);
    keys = slot < 0 ? 0 : op.lengths[list];
    cached = keys - (op.k.data != nullptr);
  }

  // Past the length this is rubbish, but the load need not wait to learn the length.
  __device__ __forceinline__ int cell_at(int key) const {
    return cells[min(key + int(threadIdx.x % TILE), capacity - 1)];
  }

  template <class T, int SIZE>
  __device__ __forceinline__ void prefetch(const AttendCacheOp &op, int key, int column) const {
    if (key + threadIdx.x % TILE >= max(cached, 0)) return;
    const T *row = row_of<T>(threadIdx.x % 32 < TILE ? op.keys : op.values, cell_at(key)) + column;
    for (int i = 0; i < SIZE; i += 64) prefetch_line(row + i);
  }
};

// SHARED: several warps share a unit. Otherwise a warp takes several units in turn.
template <class T, int SIZE, bool ROTARY, bool SHARED>
static __global__ void __launch_bounds__(32 * MAX_WARPS, SIZE == 128 ? 1 : 2)
    attend_cache_kernel(Stage stage, const __grid_constant__ AttendCacheOp op,
                        const __grid_constant__ Division d) {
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
    if (first < keys) tile.load(op, cell, list.cached - first, column, head);
#pragma unroll 1
    for (int i = 1; i <= PREFETCHED_TILES && first + i * list.stride < keys; i++)
      list.prefetch<T, SIZE>(op, first + i * list.stride, column);
    settle(q, outs[0]);
    if (repeat == 0) stage.wait();

    Softmax<T, SIZE> softmax;
    uint4 query[SIZE / 32];
#pragma unroll
    for (int c = 0; c < SIZE / 32; c++)
      query[c] = load_rotated<T, ROTARY>(op.heads, q, 32 * c + 8 * t, max(list.cached, 0));
    while (first < keys) {
      int place = list.cached - first;
      bool appends = op.k.data && place < TILE;
      if (appends) tile.template load_new<ROTARY>(op, place, list.cached, column);
      int next_cell = list.cell_at(first + list.stride);
      softmax.add(tile, query, op.heads.scale, keys - first);
      if (appends && unit.first_query == 0)
        tile.store_new(op, place, __shfl_sync(WHOLE_WARP, cell, place), column);
      if ((first += list.stride) >= keys) break;
      tile.load(op, cell = next_cell, list.cached - first, column, head);
      list.prefetch<T, SIZE>(op, first + PREFETCHED_TILES * list.stride, column);
    }
    if constexpr (!SHARED) {
      softmax.write(outs);
    } else {
      auto *partials = reinterpret_cast<Partial<SIZE> *>(pool);
      softmax.save(partials + warp * unit.queries, unit.queries);
      __syncthreads();
      auto *scratch = reinterpret_cast<Partial<SIZE> *>(d.scratch) +
                      ((blockIdx.x * d.units + index) * d.splits + blockIdx.z) * QUERIES;
#pragma unroll 1
      for (int i = threadIdx.x; i < unit.queries * SIZE / 4; i += blockDim.x) {
        int query = i / (SIZE / 4);
        merge<T, SIZE>(partials + query, blockDim.x / 32, unit.queries, i % (SIZE / 4) * 4,
                       d.splits > 1 ? scratch + query : nullptr,
                       i == threadIdx.x ? outs[0] : unit.find<T, SIZE>(d, op.out, query));
      }
    }
  }
}

template <class T, int SIZE>
static __global__ void merge_splits_kernel(Stage stage, const __grid_constant__ AttendCacheOp op,
                                           const __grid_constant__ Division d) {
  stage.begin();
  Unit unit(op, d, blockIdx.y);
  int query = threadIdx.x / (SIZE / 4);
  auto *partials = reinterpret_cast<Partial<SIZE> *>(d.scratch) +
                   (blockIdx.x * d.units + blockIdx.y) * d.splits * QUERIES + query;
  stage.wait();
  if (query < unit.queries)
    merge<T, SIZE>(partials, d.splits, QUERIES, threadIdx.x % (SIZE / 4) * 4, nullptr,
                   unit.find<T, SIZE>(d, op.out, query));
}

// Blocks are split only while there are fewer than multiprocessors.
size_t attend_cache_scratch_bytes(const Card &card, const AttendCacheOp &op) {
  return size_t(card.processors) * QUERIES * (op.heads.size + 4) * sizeof(float);
}

static Division divide(const AttendCacheOp &op, Extent extent, int processors) {
  int group = op.heads.count / op.heads.kv_count, queries = group * (op.k.data ? 1 : op.map.beams);
  Division d = {Divisor(group), Divisor(ceil_div(queries, QUERIES)),
                Divisor(op.k.data ? op.map.beams : 1), queries};
  d.units = op.heads.kv_count * d.chunks.value;
  d.repeats = d.splits = 1;
  int64_t all = int64_t(extent.rows / op.map.beams) * d.lists.value * d.units,
          room = BUSY_WARPS * processors;
  int tiles = ceil_div(extent.longest, TILE);
  while (1 << d.warp_shift < std::min<int>(MAX_WARPS, tiles) &&
         all << (d.warp_shift + 1) <= room / 2)
    d.warp_shift++;
  // The second kernel costs about as much as two more tiles for each warp.
  if (1 << d.warp_shift == MAX_WARPS && tiles > 4 * MAX_WARPS)
    d.splits = std::clamp<int>(processors / all, 1, std::min(tiles / MAX_WARPS, 32));
  // With many lists a block takes all the heads of one, so that memory is read in long runs.
  if (all >= 2 * room) d.repeats = ceil_div(d.units, 4);
  return d;
}

template <class T, int SIZE>
static void launch_sized(Launcher &launcher, const AttendCacheOp &op, Extent extent, float *scratch,
                         Work work) {
  Division d = divide(op, extent, launcher.card->processors);
  d.scratch = scratch;
  int lists = extent.rows / op.map.beams * d.lists.value, warps = 1 << d.warp_shift;
  if (warps == 1) {
    warps = d.repeats > 1 ? ceil_div(d.units, d.repeats)
                          : std::min<int>(d.units, lists < 256 ? 4 : MAX_WARPS);
    launcher.launch(op.heads.rotation ? attend_cache_kernel<T, SIZE, true, false>
                                      : attend_cache_kernel<T, SIZE, false, false>,
                    {dim3(lists, ceil_div(d.units, warps * d.repeats)), 32 * warps}, work, op, d);
    return;
  }
  launcher.launch(op.heads.rotation ? attend_cache_kernel<T, SIZE, true, true>
                                    : attend_cache_kernel<T, SIZE, false, true>,
                  {dim3(lists, d.units, d.splits), 32 * warps,
                   warps * std::min<int>(d.queries, QUERIES) * int(sizeof(Partial<SIZE>))},
                  work, op, d);
  if (d.splits > 1)
    launcher.launch(merge_splits_kernel<T, SIZE>, {dim3(lists, d.units), QUERIES * SIZE / 4},
                    {"merge"}, op, d);
}

template <class T>
static auto pick_launch(int size) {
  return size == 32 ? launch_sized<T, 32> : size == 64 ? launch_sized<T, 64> : launch_sized<T, 128>;
}

void launch_attend_cache(Launcher &launcher, const AttendCacheOp &op, Extent extent,
                         float *scratch) {
  const Heads &heads = op.heads;
  // For the floor: beams share most ancestors, and a sequence is on average half its longest.
  double columns = double(heads.size) * extent.longest * (op.k.data ? 0.5 : 1);
  Work work = {"attend", 2 * columns * heads.kv_count * extent.sequences * dtype_size(op.q.type),
               4 * columns * heads.count * extent.rows};
  if (!suits_tensor_cores(heads, {op.q, op.k, op.v, op.out, op.keys, op.values}) ||
      (heads.rotation && heads.rotary_size % 16))
    return launch_attend_cache_general(launcher, op, extent, work);
  (op.q.type == DTYPE_F16 ? pick_launch<half> : pick_launch<bfloat>)(heads.size)(
      launcher, op, extent, scratch, work);
}
