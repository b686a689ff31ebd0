// Packed attention on Hopper's warpgroup products, for long sequences.
//
// A block takes queries that share a key head, 64 to each of two or three warpgroups. Those take
// turns at the tensor cores: while one multiplies (the next keys, then the last weights by their
// values), the others work on their softmax. A further one brings keys and values from their cells
// into a ring each. Tiles of keys start at multiples of their size, so a query's bits do not depend
// on how its prompt was cut.
#include "kernels/cuda/attend_heads.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/tensor_map.h"

enum { GROUP_QUERIES = 64 };
enum { FIRST_TURN = 1, FIRST_GROUP = 4 };  // names of hardware barriers

// A block's sizes, for heads of up to HEAD and so many warpgroups of queries.
template <int HEAD, int COUNT>
struct Shape {
  static constexpr int SIZE = HEAD, GROUPS = COUNT, QUERIES = GROUPS * GROUP_QUERIES;
  static constexpr int THREADS = 128 * (GROUPS + 1), KEYS = SIZE == 256 ? 64 : 128;
  static constexpr unsigned STAGES = SIZE == 256 ? 2 : 3;  // as many as fit
  static constexpr bool PLAIN = GROUPS == 3;  // no registers are left for a cap or a window
};

// Of the keys and of the values, in boxes of a page's rows and of one.
struct CellMaps {
  CUtensorMap pages[2], rows[2];
};

template <class C>
constexpr bool WIDENS = std::is_same_v<C, fp8>;

// ROWS rows, as panels of 64 columns in the 128-byte swizzle.
template <int ROWS, int SIZE>
struct Panels {
  uint4 pieces[SIZE / 64][ROWS][8];

  __device__ __forceinline__ uint4 &at(int row, int piece) {
    return pieces[piece / 8][row][(piece ^ row) & 7];
  }
};

template <class S>
struct Buffers {
  Panels<GROUP_QUERIES, S::SIZE> queries[S::GROUPS];
  Panels<S::KEYS, S::SIZE> cells[2][S::STAGES];  // keys, then values
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// clang-format off
// d = a * b^T, or with `adds` d += that; both lie in shared memory.
#define DEFINE_SCORE(n, T, type, o0, o1, o2)                                              \
  DEVICE void multiply_keys(T, float (&d)[n / 2], uint64_t a, uint64_t b, int adds) {     \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %" #o2 ", 0;" WGMMA(n, type) "%" #o0      \
                 ", %" #o1 ", p, 1, 1, 0, 0;}" : BIND_##n("+f", 0) : "l"(a), "l"(b), "r"(adds)); \
  }
// d += a * b, with a in registers and b's rows in shared memory.
#define DEFINE_MIX(n, T, type, o0, o1, o2, o3, o4)                                        \
  DEVICE void multiply_values(T, float (&d)[n / 2], uint4 a, uint64_t b) {                \
    asm volatile(WGMMA(n, type) "{%" #o0 ", %" #o1 ", %" #o2 ", %" #o3 "}, %" #o4 ", 1, 1, 1, 1;" \
                 : BIND_##n("+f", 0) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));   \
  }
#define FOR_TYPES(DEFINE, n, ...) DEFINE(n, half, "f16", __VA_ARGS__) DEFINE(n, bfloat, "bf16", __VA_ARGS__)
FOR_TYPES(DEFINE_SCORE, 64, 32, 33, 34)
FOR_TYPES(DEFINE_SCORE, 128, 64, 65, 66)
FOR_TYPES(DEFINE_MIX, 64, 32, 33, 34, 35, 36)
FOR_TYPES(DEFINE_MIX, 128, 64, 65, 66, 67, 68)
FOR_TYPES(DEFINE_MIX, 256, 128, 129, 130, 131, 132)
// clang-format on

struct Signals {
  Barrier full[2][3], empty[2][3];  // as Buffers::cells
};

// Both of these bring 32 keys to `first`, from the rows that the lanes hold; -1 stands for zeros.
// Sixteen rows in sequence, as in a full page, are one box.
template <int KEYS, int SIZE>
DEVICE void fetch(Panels<KEYS, SIZE> &to, int first, int row, const CellMaps &maps, int part,
                  Barrier *full) {
  int lane = threadIdx.x % 32, place = lane % PAGE_CELLS;
  int lead = __shfl_sync(WHOLE_WARP, row, 0, PAGE_CELLS);
  unsigned strays = __ballot_sync(WHOLE_WARP, row != (lead < 0 ? lead : lead + place));
  bool whole = uint16_t(strays >> (lane - place)) == 0;
  if (whole && place) return;
#pragma unroll
  for (int panel = 0; panel < SIZE / 64; panel++)
    copy_head_box(to.pieces[panel][first + lane], whole ? &maps.pages[part] : &maps.rows[part],
                  64 * panel, blockIdx.y, row < 0 ? -PAGE_CELLS : row, full);
}

// FP8 cells pass through registers. `from` points at the lane's piece of row 0.
template <int KEYS, int SIZE>
DEVICE void widen(Panels<KEYS, SIZE> &to, int first, int own_row, const char *from, unsigned pitch,
                  bool exists) {
  constexpr int PIECES = SIZE / 16, SWEEP = 32 / PIECES, BATCH = PIECES < 8 ? PIECES : 8;
  int piece = threadIdx.x % PIECES;
  settle(piece, first);  // or every address is worked out ahead of the loop over tiles, and spilt
#pragma unroll 1
  for (int lead = threadIdx.x % 32 / PIECES; lead < 32; lead += BATCH * SWEEP) {
    uint4 bytes[BATCH] = {};
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      int row = __shfl_sync(WHOLE_WARP, own_row, lead + i * SWEEP);
      load_if(exists && row >= 0, bytes[i], from + uint64_t(unsigned(max(row, 0))) * pitch);
    }
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      int key = first + lead + i * SWEEP;
      to.at(key, 2 * piece) = widen_eight<half, true>({bytes[i].x, bytes[i].y});
      to.at(key, 2 * piece + 1) = widen_eight<half, true>({bytes[i].z, bytes[i].w});
    }
  }
}

// Two warps bring the keys and two the values, each half of a tile.
template <class C, class S>
DEVICE void feed(const AttendOp &op, const CellMaps &maps, const QueryTile<S::QUERIES> &tile,
                 Buffers<S> &buffers, Signals &signals) {
  constexpr int STEP = S::KEYS, RUNS = STEP / 64;
  int part = threadIdx.x / 64 % 2, lead = threadIdx.x / 32 % 2 * STEP / 2, lane = threadIdx.x % 32;
  int first = tile.from / STEP * STEP, own[RUNS], next[RUNS], column = lane * 16 % S::SIZE;
  bool exists = column < op.heads.size;
  Rows cells = part ? op.past.values : op.past.keys;
  const char *from = row_of<char>(cells, 0) + blockIdx.y * op.heads.size + (exists ? column : 0);
#pragma unroll
  for (int i = 0; i < RUNS; i++) next[i] = tile.key_row(op, first + lead + 32 * i + lane);
#pragma unroll 1
  for (unsigned turn = 0; first < tile.to; turn++, first += STEP) {
    unsigned slot = turn % S::STAGES;
#pragma unroll
    for (int i = 0; i < RUNS; i++) own[i] = next[i];
#pragma unroll
    for (int i = 0; i < RUNS; i++) next[i] = tile.key_row(op, first + STEP + lead + 32 * i + lane);
    signals.empty[part][slot].wait(turn / S::STAGES % 2 ^ 1);
    if (!WIDENS<C> && lane == 0) signals.full[part][slot].expect(sizeof buffers.cells[0][0] / 2);
#pragma unroll 1
    for (int i = 0; i < RUNS; i++) {
      int row = i ? own[RUNS - 1] : own[0];
      if constexpr (WIDENS<C>)
        widen(buffers.cells[part][slot], lead + 32 * i, row, from, cells.stride, exists);
      else
        fetch(buffers.cells[part][slot], lead + 32 * i, row, maps, part, &signals.full[part][slot]);
    }
    if (WIDENS<C>) signals.full[part][slot].arrive();
  }
}

// A warpgroup's 64 queries. Index r is 0 for a lane's row g, and 1 for g + 8.
template <class T, class S>
struct Attention {
  static constexpr int SIZE = S::SIZE, STEP = S::KEYS;
  float out[SIZE / 2] = {}, scores[STEP / 2] = {};
  uint4 weights[STEP / 16];
  float best[2] = {NO_SCORE, NO_SCORE}, total[2] = {}, shrinks[2];
  int from[2], to[2];  // the keys that they see, less the lane's first column

  // Both take shared addresses, divided by 16.
  __device__ __forceinline__ void start_scores(unsigned queries, unsigned keys) {
#pragma unroll
    for (int k = 0; k < SIZE / 16; k++)
      multiply_keys(T(), scores, tile_descriptor(queries + k / 4 * GROUP_QUERIES * 8 + k % 4 * 2),
                    tile_descriptor(keys + k / 4 * STEP * 8 + k % 4 * 2), k > 0);
    warpgroup_commit();
  }

  // A descriptor of rows that are read across also holds the distance from one panel to the next.
  __device__ __forceinline__ void start_mix(unsigned values) {
#pragma unroll
    for (int k = 0; k < STEP / 16; k++)
      multiply_values(T(), out, weights[k],
                      tile_descriptor(values + k * 16 * 8 + (STEP * 8 << 16)));
    warpgroup_commit();
  }

  __device__ __forceinline__ void mask(int first) {
#pragma unroll
    for (int i = 0; i < STEP / 2; i++) {
      int key = i / 4 * 8 + i % 2, r = i / 2 % 2;
      if ((!S::PLAIN && key < from[r] - first) || key >= to[r] - first) scores[i] = -INFINITY;
    }
  }

  __device__ __forceinline__ void soften(const Heads &heads, int first, bool all_seen) {
    pin(scores);
    bool caps = !S::PLAIN && heads.cap;
    if (caps) {
#pragma unroll
      for (float &score : scores) score = capped(score * heads.scale, heads.cap);
    }
    if (!all_seen) mask(first);
    float factor = caps ? LOG2_E : heads.scale * LOG2_E;
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float top = best[r], sum = 0;
#pragma unroll
      for (int i = 2 * r; i < STEP / 2; i += 4) top = fmaxf(top, fmaxf(scores[i], scores[i + 1]));
      top = lanes_max(top, 4);
      shrinks[r] = power_of_two((best[r] - top) * factor);
      best[r] = top;
#pragma unroll
      for (int i = 2 * r; i < STEP / 2; i += 4) {
        scores[i] = power_of_two(fmaf(scores[i], factor, -top * factor));
        scores[i + 1] = power_of_two(fmaf(scores[i + 1], factor, -top * factor));
        sum += scores[i] + scores[i + 1];
      }
      total[r] = fmaf(total[r], shrinks[r], sum);
    }
    pin(scores);
  }

  // Once no product is running.
  __device__ __forceinline__ void take_weights() {
    pin(out), pin(scores);
    if (__any_sync(WHOLE_WARP, shrinks[0] != 1 || shrinks[1] != 1)) {
#pragma unroll
      for (int i = 0; i < SIZE / 2; i++) out[i] *= shrinks[i / 2 % 2];
    }
#pragma unroll
    for (int k = 0; k < STEP / 16; k++) {
      const float *s = scores + 8 * k;
      weights[k] = {pack_pair<T>(s[0], s[1]), pack_pair<T>(s[2], s[3]), pack_pair<T>(s[4], s[5]),
                    pack_pair<T>(s[6], s[7])};
      settle(weights[k].x, weights[k].y, weights[k].z, weights[k].w);
    }
    pin(out);
  }

  __device__ __forceinline__ void save(Panels<GROUP_QUERIES, SIZE> &rows, DType type) {
    pin(out);
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float inverse = reciprocal(lanes_sum(total[r], 4));
      int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + 8 * r;
#pragma unroll
      for (int piece = 0; piece < SIZE / 8; piece++)
        reinterpret_cast<unsigned *>(&rows.at(row, piece))[threadIdx.x % 4] = pack_pair_as(
            type, out[4 * piece + 2 * r] * inverse, out[4 * piece + 2 * r + 1] * inverse);
    }
  }
};

// Calls body(row, piece) for the lane's share of its warp's 16 rows.
template <int SIZE, class Body>
DEVICE void for_own_pieces(Body body) {
#pragma unroll
  for (int i = 0; i < 16 * SIZE / 8; i += 32) {
    int at = i + threadIdx.x % 32;
    body(i / 32, threadIdx.x % 128 / 32 * 16 + at / (SIZE / 8), at % (SIZE / 8));
  }
}

template <class T, int QUERIES, int SIZE>
DEVICE void load_queries(const AttendOp &op, const QueryTile<QUERIES> &tile, int group,
                         Panels<GROUP_QUERIES, SIZE> &queries) {
  uint4 bits[SIZE / 16] = {};
  for_own_pieces<SIZE>([&](int i, int row, int piece) {
    load_if(8 * piece < op.heads.size, bits[i],
            tile.find(op.q, op.heads.size, group * GROUP_QUERIES + row) + 8 * piece);
  });
  for_own_pieces<SIZE>([&](int i, int row, int piece) {
    queries.at(row, piece) =
        op.q.type == TYPE_OF<T> ? bits[i] : pack_eight<T>(unpack_eight<bfloat>(bits[i]));
  });
  publish_to_copies();
  sync_named(FIRST_GROUP + group, 128);
}

template <class S>
DEVICE void pass_turn(int group) {
  int next = group + 1 == S::GROUPS ? 0 : group + 1;
  asm volatile("bar.arrive %0, 256;" ::"r"(FIRST_TURN + next) : "memory");
}

DEVICE void release(Barrier &empty) {
  if (threadIdx.x % 32 == 0) empty.arrive();
}

template <class C, class S>
DEVICE void attend(const AttendOp &op, const QueryTile<S::QUERIES> &tile, Buffers<S> &buffers,
                   Signals &signals, int group) {
  using T = Widened<C>;
  constexpr int SIZE = S::SIZE, STEP = S::KEYS, QUERIES = S::QUERIES;
  if (group == S::GROUPS - 1) pass_turn<S>(group);
  load_queries<T>(op, tile, group, buffers.queries[group]);
  Attention<T, S> a;
#pragma unroll
  for (int r = 0; r < 2; r++) {
    int index = tile.index(threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * r);
    a.from[r] = first_seen(op.heads, index) - threadIdx.x % 4 * 2;
    a.to[r] = tile.s.end_seen(op, index) - threadIdx.x % 4 * 2;
  }
  int common_from = first_seen(op.heads, tile.index(QUERIES - 1)),
      common_last = tile.s.end_seen(op, tile.index(0)) - STEP, first = tile.from / STEP * STEP;
  unsigned queries = shared_address(&buffers.queries[group]) / 16;
  auto await = [&](int part, unsigned turn) {
    signals.full[part][turn % S::STAGES].wait(turn / S::STAGES % 2);
  };
  auto cells = [&](int part, unsigned turn) {
    return shared_address(&buffers.cells[part][turn % S::STAGES]) / 16;
  };
  // For the products after those of `turn`. In the widening warps the fence would wait for their
  // next loads, so it is here.
  auto await_next = [&](unsigned turn) {
    await(1, turn);
    if (first + STEP < tile.to) await(0, turn + 1);
    if (WIDENS<C>) publish_to_copies();
  };

  await(0, 0);
  if (WIDENS<C>) publish_to_copies();
  sync_named(FIRST_TURN + group, 256);
  warpgroup_fence();
  a.start_scores(queries, cells(0, 0));
  pass_turn<S>(group);
  warpgroup_wait<0>();
  release(signals.empty[0][0]);
  a.soften(op.heads, first, false);
  a.take_weights();
  await_next(0);
  unsigned turn = 1;
#pragma unroll 1
  for (; (first += STEP) < tile.to; turn++) {
    sync_named(FIRST_TURN + group, 256);
    warpgroup_fence();
    a.start_scores(queries, cells(0, turn));
    a.start_mix(cells(1, turn - 1));
    pass_turn<S>(group);
    warpgroup_wait<1>();
    release(signals.empty[0][turn % S::STAGES]);
    a.soften(op.heads, first, first >= common_from && first <= common_last);
    await_next(turn);  // its loops also keep ptxas from lifting the next wait over the softmax
    warpgroup_wait<0>();
    release(signals.empty[1][(turn - 1) % S::STAGES]);
    a.take_weights();
  }
  warpgroup_fence();
  a.start_mix(cells(1, turn - 1));
  warpgroup_wait<0>();
  if (group == 0) sync_named(FIRST_TURN, 256);  // the turn that was passed last

  sync_named(FIRST_GROUP + group, 128);
  a.save(buffers.queries[group], op.out.type);
  __syncwarp();
  for_own_pieces<SIZE>([&](int, int row, int piece) {
    int query = group * GROUP_QUERIES + row;
    store_if(query < tile.count && 8 * piece < op.heads.size,
             tile.find(op.out, op.heads.size, query) + 8 * piece,
             buffers.queries[group].at(row, piece));
  });
}

#endif

template <class C, class S>
static __global__ void __launch_bounds__(S::THREADS, 1)
    attend_wide_kernel(Stage stage, const __grid_constant__ AttendOp op,
                       const __grid_constant__ CellMaps maps, Divisor heads, int sequences) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(16) char pool[];
  __shared__ Signals signals;
  auto &buffers =
      *reinterpret_cast<Buffers<S> *>(pool + (-shared_address(pool) % SWIZZLE_ALIGNMENT));
  stage.begin();
  if (threadIdx.x < 2 * S::STAGES) {
    signals.full[threadIdx.x % 2][threadIdx.x / 2].init(WIDENS<C> ? 64 : 2);
    signals.empty[threadIdx.x % 2][threadIdx.x / 2].init(4 * S::GROUPS);
    publish_to_copies();
  }
  if (!WIDENS<C> && threadIdx.x / 2 == 16)
    prefetch_map(&maps.pages[threadIdx.x % 2]), prefetch_map(&maps.rows[threadIdx.x % 2]);
  QueryTile<S::QUERIES> tile(op, heads, sequences);
  __syncthreads();
  stage.wait();
  if (tile.count <= 0) return;
  int group = __shfl_sync(WHOLE_WARP, threadIdx.x / 128, 0);
  constexpr int FEEDING = S::GROUPS == 3 ? 32 : WIDENS<C> ? 88 : 72;  // registers
  constexpr int WORKING = S::GROUPS == 3 ? 160 : (504 - FEEDING) / 2;
  if (group == S::GROUPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(FEEDING));
    feed<C>(op, maps, tile, buffers, signals);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(WORKING));
    attend<C>(op, tile, buffers, signals, group);
  }
#endif
}

template <class C, class S>
static void launch_shaped(Launcher &launcher, const AttendOp &op, Extent extent, Work work) {
  dim3 blocks(QueryTile<S::QUERIES>::blocks(op.heads, extent), op.heads.kv_count);
  CellMaps maps = {};
  for (int part = 0; !WIDENS<C> && part < 2; part++) {
    Rows cells = op.past.keys.data ? (part ? op.past.values : op.past.keys) : part ? op.v : op.k;
    maps.pages[part] = map_heads(launcher, cells, op.heads, PAGE_CELLS);
    maps.rows[part] = map_heads(launcher, cells, op.heads, 1);
  }
  launcher.launch(attend_wide_kernel<C, S>,
                  {blocks, S::THREADS, int(sizeof(Buffers<S>)) + SWIZZLE_ALIGNMENT}, work, op, maps,
                  Divisor(op.heads.count / op.heads.kv_count), extent.sequences);
}

// With heads of 64 a softmax takes longer than its products, so the tensor cores have time for a
// third group. Its larger blocks pay where they are mostly full, and cover the card twice.
static bool suits_three_groups(const Card &card, const Heads &heads, Extent extent) {
  int64_t full_blocks = int64_t(extent.rows) * heads.count / (3 * GROUP_QUERIES);
  return !heads.cap && !heads.window && full_blocks >= 2 * card.processors &&
         full_blocks >= 4 * int64_t(extent.sequences) * heads.kv_count;
}

template <class C, int SIZE>
static void launch_sized(Launcher &launcher, const AttendOp &op, Extent extent, Work work) {
  if constexpr (SIZE == 64 && !WIDENS<C>)
    if (suits_three_groups(*launcher.card, op.heads, extent))
      return launch_shaped<C, Shape<SIZE, 3>>(launcher, op, extent, work);
  launch_shaped<C, Shape<SIZE, 2>>(launcher, op, extent, work);
}

void launch_attend_wide(Launcher &launcher, const AttendOp &op, Extent extent, Work work) {
  FOR_CELLS(op, launch_sized)(launcher, op, extent, work);
}
