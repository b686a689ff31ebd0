// What attention kernels share: where a sequence's keys lie, which of them a query sees, and what
// is done to a new head.
#pragma once

#include "kernels/cuda/attention.h"
#include "kernels/cuda/bytes.cuh"
#include "kernels/search.h"

// A softmax starts from this rather than from minus infinity, so that a tile in which a query sees
// no key changes nothing.
constexpr float NO_SCORE = -1e30f;

// The type that a cache of C is multiplied in. FP8 widens to fp16 in one instruction, and queries
// that meet keys of at most 448 fit it too.
template <class C>
using Widened = std::conditional_t<std::is_same_v<C, fp8>, half, C>;

template <class T>
constexpr DType TYPE_OF = std::is_same_v<T, half> ? DTYPE_F16 : DTYPE_BF16;

DEVICE int cell_row(const Past &past, unsigned cell) {
  return past.page_map ? past.page_map[cell / PAGE_CELLS] * PAGE_CELLS + cell % PAGE_CELLS : cell;
}

DEVICE int first_seen(const Heads &heads, int index) {
  return heads.window ? max(index - heads.window + 1, 0) : 0;
}

// The approximate tanh instruction is good to 2^-11, which a cap of 50 would magnify.
DEVICE float capped(float score, float cap) {
  return cap - 2 * cap * reciprocal(1 + power_of_two(score * __fdividef(2 * LOG2_E, cap)));
}

// A whole warp finds the last of `count` rising values that is at most `wanted`, or else the first.
template <class Value>
DEVICE int find_last(int count, int wanted, Value value) {
  int first = 0;
  while (count > 1) {
    int step = ceil_div(count, 32), at = threadIdx.x % 32 * step;
    int passed = __popc(__ballot_sync(WHOLE_WARP, at < count && value(first + at) <= wanted));
    int skipped = max(passed - 1, 0) * step;
    first += skipped;
    count = min(step, count - skipped);
  }
  return first;
}

struct Sequence {
  int row, rows;         // of the queries
  int index;             // the first query's place among the keys
  int keys, first_key;   // their count, and their first row if they are not cached
  const int32_t *cells;  // or NULL

  __device__ __forceinline__ int key_row(const AttendOp &op, int key) const {
    return cells ? cell_row(op.past, cells[key]) : first_key + key;
  }

  // The query at place `at` sees the keys from first_seen to before this one.
  __device__ __forceinline__ int end_seen(const AttendOp &op, int at) const {
    return op.causal ? at + 1 : op.heads.window ? at + min(op.heads.window, keys - at) : keys;
  }
};

DEVICE Sequence packed_sequence(const AttendOp &op, int number) {
  int row = op.query_starts[number], first_key = op.key_starts[number];
  Sequence s = {row, op.query_starts[number + 1] - row, 0, op.key_starts[number + 1] - first_key,
                first_key};
  if (!op.past.keys.data || s.rows == 0) return s;
  s.keys = op.past.lengths[number];
  s.index = s.keys - s.rows;
  s.cells = op.past.cells + int64_t(op.past.tables[number]) * op.past.cells_stride;
  return s;
}

// A whole warp finds a row's sequence, cut down to that one query. It has no keys if the row is
// idle or outside every sequence.
DEVICE Sequence sequence_of_row(const AttendOp &op, int row, int sequences) {
  if (op.map.slots) {
    int owner = op.k.data ? state_row(op.map, row) : op.map.slots[row / op.map.beams];
    int keys = owner < 0 ? 0 : op.past.lengths[owner];
    int64_t table = op.chained ? owner / op.map.beams : owner;
    return {row, 1, keys - 1, keys, 0, op.past.cells + table * op.past.cells_stride};
  }
  Sequence s = packed_sequence(
      op, find_last(sequences, row, [&](int number) { return op.query_starts[number]; }));
  bool inside = row >= s.row && row < s.row + s.rows;
  return {row, 1, s.index + row - s.row, inside ? s.keys : 0, s.first_key, s.cells};
}

// ---- Eight columns of a 16-bit head to a lane ----

DEVICE Pack<float, 8> unpack_as(DType type, uint4 bits) {
  return type == DTYPE_F16 ? unpack_eight<half>(bits) : unpack_eight<bfloat>(bits);
}

DEVICE uint4 pack_as(DType type, Pack<float, 8> x) {
  return type == DTYPE_F16 ? pack_eight<half>(x) : pack_eight<bfloat>(x);
}

DEVICE unsigned pack_pair_as(DType type, float low, float high) {
  return type == DTYPE_F16 ? pack_pair<half>(low, high) : pack_pair<bfloat>(low, high);
}

enum class Part { QUERY, KEY, VALUE };

DEVICE uint16_t *head_of(const AttendOp &op, Part part, int row, int head) {
  Rows rows = part == Part::QUERY ? op.q : part == Part::KEY ? op.k : op.v;
  return row_of<uint16_t>(rows, row) + head * op.heads.size;
}

// Whole warps call this, `lanes` lanes to a head. Gives columns [column, column + 8), normed and
// rotated unless they are a value's; or zeros, if they are not `wanted`.
DEVICE uint4 prepare_columns(const AttendOp &op, Part part, bool wanted, const uint16_t *head,
                             int column, int lanes, int position) {
  const Heads &heads = op.heads;
  int pairs = heads.rotary_size / 2, partner = column < pairs ? column + pairs : column - pairs;
  bool changes = wanted && part != Part::VALUE;
  bool turns = changes && heads.rotation && column < heads.rotary_size;
  uint4 own = {}, other = {};
  load_if(wanted, own, head + column);
  load_if(turns, other, head + partner);
  Pack<float, 8> cosines = {}, sines = {};
  if (turns) {
    const float *angles =
        heads.rotation + int64_t(position) * heads.rotary_size + min(column, partner);
    cosines = load_pack<8>(angles), sines = load_pack<8>(angles + pairs);
  }
  Pack<float, 8> x = unpack_as(op.q.type, own), y = unpack_as(op.q.type, other);
  auto norm = [&](bool with_partner) {
    const float *gains = part == Part::QUERY ? heads.query_norm.scale : heads.key_norm.scale;
    float epsilon = part == Part::QUERY ? heads.query_norm.epsilon : heads.key_norm.epsilon;
    Pack<float, 8> gain = load_pack<8>(gains + (changes ? column : 0)),
                   partner_gain = load_pack<8>(gains + (turns ? partner : 0));
    float squares = 0;
#pragma unroll
    for (float value : x.values) squares += value * value;
    float factor = inverse_root(__fdividef(lanes_sum(squares, lanes), heads.size) + epsilon);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      x[i] *= factor * gain[i];
      if (with_partner) y[i] *= factor * partner_gain[i];
    }
  };
  bool normed = heads.key_norm.kind != NORM_NONE;
  if (normed && !heads.norm_after_rotation) norm(true);
#pragma unroll
  for (int i = 0; i < 8; i++)
    if (turns) x[i] = x[i] * cosines[i] + (column < pairs ? -y[i] : y[i]) * sines[i];
  if (normed && heads.norm_after_rotation) norm(false);
  return changes ? pack_as(op.q.type, x) : own;
}

// Writes eight activations to element `at` of memory that has the cache's type.
DEVICE void store_as_cached(const AttendOp &op, void *to, int64_t at, uint4 bits) {
  if (op.past.keys.type == DTYPE_FP8)
    *reinterpret_cast<uint2 *>(static_cast<char *>(to) + at) = pack_fp8(unpack_as(op.q.type, bits));
  else
    *reinterpret_cast<uint4 *>(static_cast<uint16_t *>(to) + at) = bits;
}

DEVICE void store_in_cell(const AttendOp &op, Part part, int row, int column, uint4 bits) {
  Rows rows = part == Part::KEY ? op.past.keys : op.past.values;
  store_as_cached(op, rows.data, row * rows.stride + column, bits);
}

// ---- Packed sequences, in tiles of queries that share a key head ----

// A sequence's queries are numbered row by row, with a group of heads to each row. Sequence n has
// the blocks from its first query / QUERIES + n on, which is always enough, and the last come
// first, since they see the most keys. blockIdx.y is the key head.
template <int QUERIES>
struct QueryTile {
  Sequence s;
  Divisor group;
  int lead, count;  // of its queries; none or fewer if the block is spare
  int from, to;     // the keys that any of them sees

  static unsigned blocks(const Heads &heads, Extent extent) {
    return int64_t(extent.rows) * (heads.count / heads.kv_count) / QUERIES + extent.sequences;
  }

  __device__ __forceinline__ QueryTile(const AttendOp &op, Divisor heads, int sequences)
      : group(heads) {
    auto first_block = [&](int n) {
      return int(int64_t(op.query_starts[n]) * group.value / QUERIES) + n;
    };
    int block = gridDim.x - 1 - blockIdx.x, number = find_last(sequences, block, first_block);
    s = packed_sequence(op, number);
    lead = (block - first_block(number)) * QUERIES;
    count = lead < 0 ? 0 : min(s.rows * group.value - lead, QUERIES);
    from = first_seen(op.heads, index(0)), to = s.end_seen(op, index(QUERIES - 1));
  }

  // Queries past the count repeat the last.
  __device__ __forceinline__ int index(int query) const {
    return s.index + group.quotient(lead + min(query, count - 1));
  }

  __device__ __forceinline__ int head(int query) const {
    return blockIdx.y * group.value + group.remainder(lead + min(query, count - 1));
  }

  __device__ __forceinline__ uint16_t *find(const Rows &rows, int size, int query) const {
    return row_of<uint16_t>(rows, s.row + index(query) - s.index) + head(query) * size;
  }

  // The row of a key, or -1 if no query sees it.
  __device__ __forceinline__ int key_row(const AttendOp &op, int key) const {
    return key >= from && key < to ? s.key_row(op, key) : -1;
  }
};

// The kernel for an op's cache type, or without a cache its activations', and its head size.
#define FOR_CELLS_OF_TYPE(op, name, C) \
  (op.heads.size <= 64 ? name<C, 64> : op.heads.size <= 128 ? name<C, 128> : name<C, 256>)
#define FOR_CELLS(op, name)                                           \
  (op.past.keys.type == DTYPE_FP8 ? FOR_CELLS_OF_TYPE(op, name, fp8)  \
   : op.q.type == DTYPE_F16       ? FOR_CELLS_OF_TYPE(op, name, half) \
                                  : FOR_CELLS_OF_TYPE(op, name, bfloat))
