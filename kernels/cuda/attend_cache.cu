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

struct Division {
  int units, chunks;  // chunks of 8 queries for each key head of a list
  int warps;          // of a unit in one block, a power of two
  int splits;         // blocks of a unit
  float *scratch;     // [unit][split][query] of Partial
};

// A softmax over some of the keys.
template <int SIZE>
struct alignas(16) Partial {
  float sums[SIZE];
  float best, total;
};

struct Unit {
  int row;  // of its first query
  int kv_head, group, first_query, queries;

  __device__ Unit(const AttendCacheOp &op, const Division &d, int index) {
    int rows = op.k.data ? 1 : op.map.beams;
    group = op.heads.count / op.heads.kv_count;
    first_query = index % d.chunks * QUERIES;
    kv_head = index / d.chunks % op.heads.kv_count;
    row = index / d.chunks / op.heads.kv_count * rows;
    queries = index < d.units ? min(rows * group - first_query, int(QUERIES)) : 0;
  }

  __device__ int head(int query) const { return kv_head * group + (first_query + query) % group; }

  template <class T>
  __device__ T *find(const Rows &rows, int query, int size) const {
    return row_of<T>(rows, row + (first_query + query) / group) + head(query) * size;
  }
};

// Columns [i, i + 8) of a query or new key.
template <class T, bool ROTARY>
DEVICE uint4 load_rotated(const Heads &heads, const T *head, int i, int position) {
  uint4 own = load_16_bytes(head + i);
  if (!ROTARY || i >= heads.rotary_size) return own;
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
  return {turn(own.x, other.x, 0), turn(own.y, other.y, 2), turn(own.z, other.z, 4),
          turn(own.w, other.w, 6)};
}

// A lane's share of a value: columns [g * SIZE / 8, (g + 1) * SIZE / 8), in pairs.
template <int SIZE>
struct alignas(SIZE == 32 ? 8 : 16) Slice {
  unsigned pairs[SIZE / 16];

  __device__ __forceinline__ void load(const void *from) {
    if constexpr (SIZE == 32) {
      *this = bits_as<Slice>(__ldcg(static_cast<const uint2 *>(from)));
    } else {
#pragma unroll
      for (int i = 0; i < SIZE / 64; i++) {
        uint4 piece = load_16_bytes(static_cast<const uint4 *>(from) + i);
        pairs[4 * i] = piece.x, pairs[4 * i + 1] = piece.y, pairs[4 * i + 2] = piece.z,
                  pairs[4 * i + 3] = piece.w;
      }
    }
  }
};

DEVICE int scored_key(int t, int e) { return 2 * t + e % 2 + e / 2 * 8; }

template <class T, int SIZE>
struct KeyTile {
  uint4 keys[2][SIZE / 32];  // keys g and g + 8, columns 32c + 8t onward
  Slice<SIZE> values[4];     // of the lane's scored keys
  float bias[4];

  // Keys from `cached` on become zeros.
  __device__ __forceinline__ void load(const AttendCacheOp &op, const int32_t *cells, int first,
                                       int cached, int column, int head) {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, lane = threadIdx.x % TILE;
    int cell = first + lane < cached ? cells[first + lane] : -1;
    *this = {};
#pragma unroll
    for (int h = 0; h < 2; h++) {
      int own = __shfl_sync(WHOLE_WARP, cell, g + 8 * h);
#pragma unroll
      for (int c = 0; c < SIZE / 32; c++)
        if (own >= 0) keys[h][c] = load_16_bytes(row_of<T>(op.keys, own) + column + 32 * c + 8 * t);
    }
#pragma unroll
    for (int e = 0; e < 4; e++) {
      int own = __shfl_sync(WHOLE_WARP, cell, scored_key(t, e));
      if (own >= 0) values[e].load(row_of<T>(op.values, own) + column + g * SIZE / 8);
      if (op.heads.bias) bias[e] = relative_bias(op.heads, head, first + scored_key(t, e) - cached);
    }
  }

  // Puts the step's own key and value at `index`, and in `cell` unless that is negative.
  __device__ __forceinline__ void append(const AttendCacheOp &op, const uint4 (&key)[SIZE / 32],
                                         const Slice<SIZE> &value, int index, int cell,
                                         int column) {
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
#pragma unroll
    for (int c = 0; c < SIZE / 32; c++) {
      if (index == g) keys[0][c] = key[c];
      if (index == g + 8) keys[1][c] = key[c];
      if (cell >= 0 && g == 0)
        *reinterpret_cast<uint4 *>(row_of<T>(op.keys, cell) + column + 32 * c + 8 * t) = key[c];
    }
#pragma unroll
    for (int e = 0; e < 4; e++)
      if (index == scored_key(t, e)) values[e] = value;
    if (cell >= 0 && t == 0)
      *reinterpret_cast<Slice<SIZE> *>(row_of<T>(op.values, cell) + column + g * SIZE / 8) = value;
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

template <class T, int SIZE, bool ROTARY>
static __global__ void __launch_bounds__(32 * MAX_WARPS, SIZE == 128 ? 1 : 2)
    attend_cache_kernel(Stage stage, const __grid_constant__ AttendCacheOp op,
                        const __grid_constant__ Division d, int most_queries) {
  extern __shared__ __align__(16) char pool[];
  stage.begin();
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  int index = (blockIdx.x * blockDim.x / 32 + warp) / d.warps, part = warp & (d.warps - 1);
  Unit unit(op, d, index);
  bool self = op.k.data;
  int list = unit.queries == 0 ? -1
             : self            ? state_row(op.map, unit.row)
                               : op.map.slots[unit.row / op.map.beams];
  int keys = list < 0 ? 0 : op.lengths[list], cached = keys - self, column = unit.kv_head * SIZE;
  int first = (blockIdx.y * d.warps + part) * TILE, stride = d.splits * d.warps * TILE;
  int own_query = g < unit.queries ? g : 0, head = unit.head(own_query);
  const int32_t *cells = op.cells + int64_t(list) * op.cells_stride;
  bool appends = self && first < keys && (cached - first) % stride < TILE;
  int new_cell = appends && unit.first_query == 0 ? cells[cached] : -1;
  auto prefetch = [&](int key) {
    if (key >= cached) return;
    const T *row = row_of<T>(lane < TILE ? op.keys : op.values, cells[key]) + column;
    for (int i = 0; i < SIZE; i += 64) prefetch_line(row + i);
  };
  const T *q = unit.find<T>(op.q, own_query, SIZE);
  KeyTile<T, SIZE> tile;
  tile.load(op, cells, first, cached, column, head);
#pragma unroll
  for (int i = 1; i <= PREFETCHED_TILES; i++) prefetch(first + i * stride + lane % TILE);

  stage.wait();
  Softmax<T, SIZE> softmax;
  if (first < keys) {
    uint4 query[SIZE / 32], key[SIZE / 32] = {};
    Slice<SIZE> value = {};
#pragma unroll
    for (int c = 0; c < SIZE / 32; c++) {
      query[c] = load_rotated<T, ROTARY>(op.heads, q, 32 * c + 8 * t, cached);
      if (appends)
        key[c] = load_rotated<T, ROTARY>(op.heads, row_of<T>(op.k, unit.row) + column,
                                         32 * c + 8 * t, cached);
    }
    if (appends) value.load(row_of<T>(op.v, unit.row) + column + g * SIZE / 8);
    while (true) {
      if (self && cached - first < TILE)
        tile.append(op, key, value, cached - first, new_cell, column);
      softmax.add(tile, query, op.heads.scale, keys - first);
      if ((first += stride) >= keys) break;
      tile.load(op, cells, first, cached, column, head);
      prefetch(first + PREFETCHED_TILES * stride + lane % TILE);
    }
  }

  auto *partials = reinterpret_cast<Partial<SIZE> *>(pool) + (warp - part) * most_queries;
  softmax.save(partials + part * most_queries, unit.queries);
  if (d.warps > 1)
    __syncthreads();
  else
    __syncwarp();
  auto *scratch =
      reinterpret_cast<Partial<SIZE> *>(d.scratch) + (index * d.splits + blockIdx.y) * QUERIES;
  for (int i = 32 * part + lane; i < unit.queries * SIZE / 4; i += 32 * d.warps) {
    int query = i / (SIZE / 4);
    merge<T, SIZE>(partials + query, d.warps, most_queries, i % (SIZE / 4) * 4,
                   d.splits > 1 ? scratch + query : nullptr, unit.find<T>(op.out, query, SIZE));
  }
}

template <class T, int SIZE>
static __global__ void merge_splits_kernel(Stage stage, const __grid_constant__ AttendCacheOp op,
                                           const __grid_constant__ Division d) {
  stage.begin();
  Unit unit(op, d, blockIdx.x);
  int query = threadIdx.x / (SIZE / 4);
  auto *partials =
      reinterpret_cast<Partial<SIZE> *>(d.scratch) + blockIdx.x * d.splits * QUERIES + query;
  stage.wait();
  if (query < unit.queries)
    merge<T, SIZE>(partials, d.splits, QUERIES, threadIdx.x % (SIZE / 4) * 4, nullptr,
                   unit.find<T>(op.out, query, SIZE));
}

// Blocks are split only while there are fewer than multiprocessors.
size_t attend_cache_scratch_bytes(const Card &card, const AttendCacheOp &op) {
  return size_t(card.processors) * QUERIES * (op.heads.size + 4) * sizeof(float);
}

template <class T, int SIZE>
static void launch_sized(Launcher &launcher, const AttendCacheOp &op, Extent extent, float *scratch,
                         Work work) {
  int processors = launcher.card->processors, tiles = ceil_div(extent.longest, TILE);
  int queries = op.heads.count / op.heads.kv_count * (op.k.data ? 1 : op.map.beams);
  Division d = {0, ceil_div(queries, QUERIES), 1, 1, scratch};
  d.units = (op.k.data ? extent.rows : extent.rows / op.map.beams) * op.heads.kv_count * d.chunks;
  while (d.warps < MAX_WARPS && d.warps < tiles && 2 * d.warps * d.units <= BUSY_WARPS * processors)
    d.warps *= 2;
  // The second kernel costs about as much as two more tiles for each warp.
  if (d.warps == MAX_WARPS && tiles > 4 * MAX_WARPS)
    d.splits = std::clamp(processors / d.units, 1, std::min(tiles / MAX_WARPS, 32));
  int warps = d.units * d.warps <= 2 * processors ? d.warps : std::max(d.warps, 4),
      most = std::min<int>(queries, QUERIES);
  dim3 blocks(ceil_div(d.units * d.warps, warps), d.splits);
  launcher.launch(
      op.heads.rotation ? attend_cache_kernel<T, SIZE, true> : attend_cache_kernel<T, SIZE, false>,
      {blocks, 32 * warps, warps * most * int(sizeof(Partial<SIZE>))}, work, op, d, most);
  if (d.splits > 1)
    launcher.launch(merge_splits_kernel<T, SIZE>, {unsigned(d.units), QUERIES * SIZE / 4},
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
