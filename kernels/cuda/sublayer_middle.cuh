// What lies between a fused sub-layer's two products. A block finishes its share of the first one's
// sums, attends or activates, and sends the result to every block of the cluster.
#pragma once

#include <float.h>

#include "kernels/cuda/sublayer_block.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Eight lanes take a piece.
template <class L>
struct Activating {
  using T = typename L::Type;

  __device__ __forceinline__ explicit Activating(const Block<L> &) {}
  __device__ __forceinline__ void look_ahead(const Block<L> &) {}

  __device__ __forceinline__ void run(const Block<L> &b) {
    int pieces = b.count * L::PIECES;
    if (4 * b.warp * b.a.ranks + b.rank >= pieces) return;
    int own = threadIdx.x / 8, at = threadIdx.x % 8 * 4;
    bool valid = own * b.a.ranks + b.rank < pieces, odd = threadIdx.x % 2;
    if (!valid) own = 0;
    int piece = own * b.a.ranks + b.rank, row = piece / L::PIECES,
        feature = piece % L::PIECES * L::PIECE + at;
    b.has_sums()->wait(0);
    Pack<float, 4> before = b.template finish<4>(own, at, feature, b.row_moments(row)), y = before;
    activate_all(b.a.activation, y.values);
    // Neighbours join their results, and each sends them to every other block.
    auto join = [&](unsigned own_pair) {
      unsigned other = __shfl_xor_sync(WHOLE_WARP, own_pair, 1);
      return odd ? uint2{other, own_pair} : uint2{own_pair, other};
    };
    auto send = [&](int column, auto values) {
#pragma unroll
      for (int i = 0; i < MOST_RANKS; i += 2)
        if (valid && i + odd < b.a.ranks)
          send_to_block(i + odd, &b.s.hidden[row][column], values, b.has_hidden());
    };
    if constexpr (L::MIDDLE == Middle::GATED) {
      send(feature / 8 * 4, join(pack_pair<T>(y[0] * before[1], y[2] * before[3])));
    } else {
      uint2 low = join(pack_pair<T>(y[0], y[1])), high = join(pack_pair<T>(y[2], y[3]));
      send(feature / 8 * 8, uint4{low.x, high.x, low.y, high.y});
    }
  }
};

// One, two or four warps take a row, and deal its cached keys among them in tiles. Outside the
// tensor cores, a lane has columns 2 lane and 2 lane + 1 of the head.
template <class L>
struct Attending {
  using T = typename L::Type;
  static constexpr int PREFETCHED_TILES = 6;
  int own, part, row, keys, cached, first, stride, next_cell, new_cell;
  const int32_t *cells;
  KeyTile<T, FUSED_HEAD> tile, next;

  // Ahead of the wait: the first tile goes to registers, and the next few to L2.
  __device__ __forceinline__ explicit Attending(const Block<L> &b) {
    const AttendOp &op = b.a.attention;
    own = b.warp >> b.a.part_shift, part = b.warp - (own << b.a.part_shift);
    row = own * b.a.ranks + b.rank;
    first = part * TILE, stride = TILE << b.a.part_shift;
    int place = b.first_row + row,
        slot = row < b.count ? op.map.slots[b.a.beams.quotient(place)] : -1, list = max(slot, 0);
    if (L::SELF) list = list * b.a.beams.value + b.a.beams.remainder(place);
    cells = op.past.cells + int64_t(list) * op.past.cells_stride;
    int cell = cell_at(op, first);
    next_cell = cell_at(op, first + stride);
    keys = slot < 0 ? 0 : op.past.lengths[list];
    cached = max(keys - L::SELF, 0);
    new_cell = L::SELF && keys ? cells[cached] : 0;
    load(b, tile, cell, first);
#pragma unroll 1
    for (int i = 1; i <= PREFETCHED_TILES && first + i * stride < cached; i++)
      prefetch(b, first + i * stride);
  }

  // Past the length this is rubbish, but the load need not wait to learn the length.
  __device__ __forceinline__ int cell_at(const AttendOp &op, int key) const {
    return cells[min(key + int(threadIdx.x % TILE), op.past.cells_stride - 1)];
  }

  __device__ __forceinline__ void load(const Block<L> &b, KeyTile<T, FUSED_HEAD> &to, int cell,
                                       int key) const {
    to.template load<false>(b.a.attention, cell, cached - key, b.cluster * FUSED_HEAD, b.cluster);
  }

  __device__ __forceinline__ void prefetch(const Block<L> &b, int key) const {
    const AttendOp &op = b.a.attention;
    if (key + b.lane % TILE >= cached) return;
    prefetch_line(row_of<T>(b.lane < TILE ? op.past.keys : op.past.values, cell_at(op, key)) +
                  b.cluster * FUSED_HEAD);
  }

  // Loads the tile after the one in hand, into registers that the first product has left.
  __device__ __forceinline__ void look_ahead(const Block<L> &b) {
    if (first + stride >= cached) return;
    load(b, next, next_cell, first + stride);
    next_cell = cell_at(b.a.attention, first + 2 * stride);
  }

  // Of the query (0), the new key (1) or the new value (2).
  __device__ __forceinline__ unsigned own_pair(const Block<L> &b, int which, float2 moments) const {
    int at = which * FUSED_HEAD + 2 * b.lane;
    Pack<float, 2> y = b.template finish<2>(own, at, at, moments);
    return pack_pair<T>(y[0], y[1]);
  }

  // Stores the step's own key and value, which make a partial softmax by themselves.
  __device__ __forceinline__ void append(const Block<L> &b, unsigned query, float2 moments,
                                         Partial<FUSED_HEAD> *to) const {
    const AttendOp &op = b.a.attention;
    unsigned key = own_pair(b, 1, moments), value = own_pair(b, 2, moments);
    int column = b.cluster * FUSED_HEAD + 2 * b.lane;
    store_if(keys, row_of<T>(op.past.keys, new_cell) + column, key);
    store_if(keys, row_of<T>(op.past.values, new_cell) + column, value);
    float2 q = unpack_pair<T>(query), k = unpack_pair<T>(key);
    float bias = op.heads.bias ? relative_bias(op.heads, b.cluster, 0) : 0,
          score = lanes_sum(q.x * k.x + q.y * k.y) * op.heads.scale + bias;
    *reinterpret_cast<float2 *>(to->sums + 2 * b.lane) = keys ? unpack_pair<T>(value) : float2{};
    if (b.lane == 0) to->best = keys ? score : -INFINITY, to->total = keys > 0;
  }

  __device__ __forceinline__ void attend(const Block<L> &b, unsigned pair,
                                         Partial<FUSED_HEAD> *to) {
    auto from = [&](int lane) { return __shfl_sync(WHOLE_WARP, pair, lane + b.lane % 4 * 4); };
    uint4 query[2] = {{from(0), from(1), from(2), from(3)},
                      {from(16), from(17), from(18), from(19)}};
    Softmax<T, FUSED_HEAD> softmax;
    while (first < cached) {
      softmax.add(tile, query, b.a.attention.heads.scale, cached - first);
      if ((first += stride) >= cached) break;
      tile = next;
      look_ahead(b);
      prefetch(b, first + PREFETCHED_TILES * stride);
    }
    softmax.save(to, 1);
  }

  __device__ __forceinline__ void merge_and_send(const Block<L> &b,
                                                 const Partial<FUSED_HEAD> *partials,
                                                 int count) const {
    constexpr int MOST = L::WARPS + L::SELF;
    float2 heads[MOST], values[MOST], sum = {};
    float best = -FLT_MAX, total = 0;
#pragma unroll
    for (int i = 0; i < MOST; i++) {
      heads[i] = {-INFINITY, 0}, values[i] = {};
      if (i < count) {
        heads[i] = *reinterpret_cast<const float2 *>(&partials[i].best);
        values[i] = *reinterpret_cast<const float2 *>(partials[i].sums + 2 * b.lane);
      }
      best = fmaxf(best, heads[i].x);
    }
#pragma unroll
    for (int i = 0; i < MOST; i++) {
      float weight = power_of_two((heads[i].x - best) * LOG2_E);
      total += weight * heads[i].y, sum.x += weight * values[i].x, sum.y += weight * values[i].y;
    }
    float inverse = total == 0 ? 0 : reciprocal(total);
    unsigned pair = pack_pair<T>(sum.x * inverse, sum.y * inverse);
    auto from = [&](int lane) { return __shfl_sync(WHOLE_WARP, pair, lane, 4); };
    uint4 eight = {from(0), from(1), from(2), from(3)};
#pragma unroll
    for (int i = 0; i < MOST_RANKS; i += 4)
      if (int to = i + b.lane % 4; to < b.a.ranks)
        send_to_block(to, &b.s.hidden[row][b.lane / 4 * 8], eight, b.has_hidden());
  }

  __device__ __forceinline__ void run(const Block<L> &b) {
    int parts = 1 << b.a.part_shift;
    Partial<FUSED_HEAD> *partials = b.s.partials + own * (parts + 1);
    if (row < b.count) {
      b.has_sums()->wait(0);
      float2 moments = b.row_moments(row);
      unsigned query = own_pair(b, 0, moments);
      // The last warp has the fewest cached keys.
      if (L::SELF && part == parts - 1) append(b, query, moments, partials + parts);
      attend(b, query, partials + part);
    }
    __syncthreads();
    if (row < b.count && part == 0) merge_and_send(b, partials, parts + L::SELF);
  }
};

#endif
