// The fused sub-layer's kernel; sublayer.h has the plan. A block goes through these stages:
//
//   ahead of the wait  the first matrix goes to registers, and the second to shared memory
//   first product      of its own columns; sums and moments go to the blocks that finish them
//   middle             sublayer_middle.cuh
//   second product     into its own columns, which it adds to the next sums
#include "kernels/cuda/sublayer_middle.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <class L>
DEVICE void open_block(const Block<L> &b) {
  const SublayerArgs &a = b.a;
  int own_pieces = b.over_ranks(b.count * L::PIECES + a.ranks - 1 - b.rank);
  if (threadIdx.x == 0) {
    prefetch_map(&a.first), prefetch_map(&a.second);
    for (int i = 0; i < 3 + L::WARPS; i++) b.barrier(i)->init(1);
    b.has_sums()->expect(a.ranks *
                         (b.count * sizeof(float2) + own_pieces * L::PIECE * sizeof(float)));
    b.has_hidden()->expect(b.count * L::HIDDEN * 2);
    b.has_constants()->expect(sizeof b.s.first_constants + sizeof b.s.second_constants);
    publish_to_copies();
    constexpr int RUNS = L::SELF ? 3 : 1, QUADS = L::FEATURES / RUNS / 4;
    for (int i = 0; i < RUNS; i++)
      copy_bulk(b.s.first_constants + i * QUADS,
                a.first_constants + (i * gridDim.y + b.cluster) * QUADS, QUADS * sizeof(Constants),
                b.has_constants(), KEEP_NORMALLY);
    copy_bulk(b.s.second_constants, a.second_constants + b.rank * SLICE / 4,
              sizeof b.s.second_constants, b.has_constants(), KEEP_NORMALLY);
  }
  // Zeros stand for the blocks that a narrow stream lacks.
  for (int piece = b.warp; piece < own_pieces; piece += L::WARPS)
    for (int i = a.ranks * L::PIECE + 4 * b.lane; i < MOST_RANKS * L::PIECE; i += 128)
      *reinterpret_cast<float4 *>((b.s.inbox + piece)[0][0] + i) = {};
  for (int i = threadIdx.x; i < L::ROWS * MOST_RANKS; i += L::THREADS)
    if (i % MOST_RANKS >= a.ranks) b.s.moments[i / MOST_RANKS][i % MOST_RANKS] = {};
  __syncthreads();
  arrive_at_cluster();
}

// The first of a tile's features, within the cluster's.
template <class L>
DEVICE int first_feature(int warp, int tile) {
  return L::ATTENDS ? tile * FUSED_HEAD + warp * BOX_FEATURES
                    : (warp * L::FIRST_TILES + tile) * BOX_FEATURES;
}

// The column and group of rows of one of a warp's boxes of the first matrix.
template <class L>
DEVICE int2 first_box(const Block<L> &b, int box) {
  int tile = box / 2,
      row = L::ATTENDS ? (tile * gridDim.y + b.cluster) * FUSED_HEAD + b.warp * BOX_FEATURES
                       : b.cluster * L::FEATURES + first_feature<L>(b.warp, tile);
  return {b.rank * SLICE + box % 2 * BOX_INPUTS, row / BOX_FEATURES};
}

template <class L>
DEVICE int2 second_box(const Block<L> &b, int box) {
  constexpr int ALONG = L::HIDDEN / BOX_INPUTS;
  return {b.cluster * L::HIDDEN + box % ALONG * BOX_INPUTS,
          b.rank * SLICE / BOX_FEATURES + b.warp * L::SECOND_TILES + box / ALONG};
}

// Fills the warp's slot: in the last round with the second matrix. Requests are spaced out, or the
// running kernel's loads would wait behind them.
template <class L>
DEVICE void request_weights(const Block<L> &b, int round, unsigned start) {
  unsigned due = (round * L::WARPS + b.warp) * b.a.interval;
  // The last clusters start late, once the running kernel's blocks have made room.
  if (b.cluster >= gridDim.y * 15 / 16) due = 0;
  while (unsigned(clock()) - start < due) __nanosleep(20);
  bool last = round == L::ROUNDS;
  int boxes = last ? L::SECOND_BOXES : L::SLOT_BOXES;
  uint64_t policy = gridDim.z > 1 ? KEEP_NORMALLY : EVICT_FIRST;
  if (b.lane == 0) {
    b.has_weights()->expect(boxes * L::BOX_SIZE);
#pragma unroll
    for (int i = 0; i < boxes; i++) {
      int2 at = last ? second_box(b, i) : first_box(b, round * L::SLOT_BOXES + i);
      copy_weight_box(b.s.slots[b.warp][i], last ? &b.a.second : &b.a.first, at.x, at.y,
                      b.has_weights(), policy);
    }
  }
  __syncwarp();
}

// Four columns of the stream, as they are loaded.
struct Quad {
  uint4 fine = {}, coarse = {};

  __device__ __forceinline__ void load(const SublayerArgs &a, bool wanted, const float *from) {
    load_if(wanted, fine, from);
    load_if(wanted && a.in_is_split, coarse, from + a.width);
  }

  __device__ __forceinline__ Pack<float, 4> value() const {
    auto sum = bits_as<Pack<float, 4>>(fine);
    sum += bits_as<Pack<float, 4>>(coarse);
    return sum;
  }
};

// Adding a large number and taking it off again rounds to that number's last place.
DEVICE float round_by(float value, float large) {
  return __fadd_rn(__fadd_rn(value, large), -large);
}

DEVICE void add_exactly(bool wanted, float *to, int width, Pack<float, 4> y) {
  Pack<float, 4> coarse;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    coarse[i] = round_by(y[i], 0x1.8p24f);
    y[i] = round_by(y[i] - coarse[i], 0x1.8p5f);
  }
  uint4 bits = bits_as<uint4>(coarse);
  add_in_memory(wanted, to, bits_as<float4>(y));
  add_in_memory(wanted && (bits.x | bits.y | bits.z | bits.w), to + width, bits_as<float4>(coarse));
}

// Sixteen lanes take the block's columns of a row, in two runs of 64.
template <class L>
struct InputReader {
  static constexpr int AT_ONCE = L::THREADS / 16, PASSES = ceil_div(L::ROWS, AT_ONCE);
  const float *from;
  Pack<float, 4> gain[2];
  float2 moments[PASSES];

  __device__ __forceinline__ explicit InputReader(const Block<L> &b) {
    int column = b.rank * SLICE + threadIdx.x % 16 * 4;
    from = b.a.in + int64_t(b.first_row + threadIdx.x / 16) * b.a.in_stride + column;
#pragma unroll
    for (int i = 0; i < 2; i++) {
      gain[i] = b.a.gain ? load_pack<4>(b.a.gain + column + 64 * i) : Pack<float, 4>{{1, 1, 1, 1}};
      settle(gain[i][0], gain[i][1], gain[i][2], gain[i][3]);
    }
    settle(from);
  }

  __device__ __forceinline__ void read(const Block<L> &b) {
    using T = typename L::Type;
    Quad quads[PASSES][2];
#pragma unroll
    for (int i = 0; i < 2 * PASSES; i++)
      quads[i / 2][i % 2].load(b.a, i / 2 * AT_ONCE + threadIdx.x / 16 < b.count,
                               from + i / 2 * AT_ONCE * b.a.in_stride + i % 2 * 64);
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      int row = pass * AT_ONCE + threadIdx.x / 16;
      moments[pass] = {};
#pragma unroll
      for (int i = 0; i < 2; i++) {
        Pack<float, 4> x = quads[pass][i].value(), &g = gain[i];

        *reinterpret_cast<uint2 *>(&b.s.inputs[row][threadIdx.x % 16 * 4 + 64 * i]) = {
            pack_pair<T>(x[0] * g[0], x[1] * g[1]), pack_pair<T>(x[2] * g[2], x[3] * g[3])};
        moments[pass].x += (x[0] + x[1]) + (x[2] + x[3]);
        moments[pass].y += (x[0] * x[0] + x[1] * x[1]) + (x[2] * x[2] + x[3] * x[3]);
      }
    }
  }

  __device__ __forceinline__ void add_up_moments() {
#pragma unroll
    for (float2 &m : moments) m = {lanes_sum(m.x, 16), lanes_sum(m.y, 16)};
  }

  __device__ __forceinline__ void send_moments(const Block<L> &b) const {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++)
      if (int row = pass * AT_ONCE + threadIdx.x / 16; row < b.count && b.lane % 16 < b.a.ranks)
        send_to_block(b.lane % 16, &b.s.moments[row][b.rank], bits_as<uint2>(moments[pass]),
                      b.has_sums());
  }
};

template <class L>
DEVICE void first_product(const Block<L> &b, const Box (&weights)[L::FIRST_BOXES],
                          InputReader<L> &reader) {
  int g = b.lane / 4, t = b.lane % 4;
#pragma unroll
  for (int top = 0; top < L::ROWS; top += 8) {
    if (top > 0 && top >= b.count) break;
    float4 quads[L::FIRST_TILES];
    if (top == 0) reader.add_up_moments();
    multiply<L>(weights, operand_place<L>(b.s.inputs + top), quads);
    int row = top + 2 * t + g % 2, piece = row * L::PIECES + (L::ATTENDS ? 0 : b.warp),
        own = b.over_ranks(piece);
    float *to = &(b.s.inbox + own)[0][b.rank][g / 2 * 4];
#pragma unroll
    for (int m = 0; m < L::FIRST_TILES; m++)
      if (row < b.count)
        send_to_block(piece - own * b.a.ranks, to + first_feature<L>(L::ATTENDS ? b.warp : 0, m),
                      bits_as<uint4>(quads[m]), b.has_sums());
    if (top == 0) reader.send_moments(b);
  }
}

// A row's old value and the bias are one more addend, from one warp of one cluster. That warp also
// clears the row for the kernel after the next.
template <class L>
struct Residual {
  int row;
  int64_t place;
  Quad old;

  __device__ __forceinline__ explicit Residual(const Block<L> &b) {
    row = b.cluster + gridDim.y * (L::WARPS - 1 - b.warp);
    int column = b.rank * SLICE + 4 * b.lane;
    place = int64_t(b.first_row + row) * 2 * b.a.width + column;
    old.load(b.a, row < b.count, b.a.in + int64_t(b.first_row + row) * b.a.in_stride + column);
  }

  __device__ __forceinline__ void add(const Block<L> &b) const {
    if (row >= b.count) return;
    float2 moments = b.a.normed_residual ? b.row_moments(row) : float2{0, 1};
    const Constants &c = b.s.second_constants[b.lane];
    Pack<float, 4> x = old.value();
#pragma unroll
    for (int i = 0; i < 4; i++) x[i] = (x[i] - moments.x) * moments.y * c.gain[i] + c.bias[i];
    add_exactly(true, b.a.out + place, b.a.width, x);
    store_if(true, b.a.spare + place, float4{});
    store_if(true, b.a.spare + place + b.a.width, float4{});
  }
};

template <class L>
DEVICE void second_product(const Block<L> &b, const Box (&weights)[L::SECOND_BOXES]) {
  int g = b.lane / 4, t = b.lane % 4, column = b.warp * L::SECOND_TILES * BOX_FEATURES + g / 2 * 4;
  float *out =
      b.a.out + int64_t(b.first_row + 2 * t + g % 2) * 2 * b.a.width + b.rank * SLICE + column;
  Pack<float, 4> scales[L::SECOND_TILES];
#pragma unroll
  for (int m = 0; m < L::SECOND_TILES; m++)
    scales[m] = load_pack<4>(b.s.second_constants[(column + m * BOX_FEATURES) / 4].scale);
  const auto *x = operand_place<L>(b.s.hidden);
  settle(out);
  b.has_hidden()->wait(0);
#pragma unroll
  for (int top = 0; top < L::ROWS; top += 8) {
    if (top > 0 && top >= b.count) break;
    float4 quads[L::SECOND_TILES];
    multiply<L>(weights, x + top * (L::HIDDEN + L::PADDING), quads);
#pragma unroll
    for (int m = 0; m < L::SECOND_TILES; m++) {
      auto y = bits_as<Pack<float, 4>>(quads[m]);
#pragma unroll
      for (int i = 0; L::BYTES && i < 4; i++) y[i] *= scales[m][i];
      add_exactly(top + 2 * t + g % 2 < b.count, out + top * 2 * b.a.width + m * BOX_FEATURES,
                  b.a.width, y);
    }
  }
}

#endif

// With the fewest rows, a whole layer's three blocks fit the registers of a multiprocessor.
template <class L>
constexpr int REGISTERS = L::ROWS == 32   ? (L::SELF      ? 232
                                             : L::ATTENDS ? 168
                                                          : 152)
                          : L::ROWS == 16 ? (L::SELF      ? 200
                                             : L::ATTENDS ? 152
                                                          : 120)
                                          : (L::SELF      ? 168
                                             : L::ATTENDS ? 136
                                                          : 104);

// The attribute came with CUDA 12.4.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
#define AT_MOST_REGISTERS(count) __maxnreg__(count)
#else
#define AT_MOST_REGISTERS(count)
#endif

template <class L>
static __global__ void AT_MOST_REGISTERS(REGISTERS<L>)
    sublayer_kernel(Stage stage, const __grid_constant__ SublayerArgs a) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(SWIZZLE_ALIGNMENT) char aligned_pool[];
  stage.begin();
  unsigned start = clock();
  Block<L> b(a, *reinterpret_cast<L *>(aligned_pool));
  open_block(b);
  request_weights(b, 0, start);
  std::conditional_t<L::ATTENDS, Attending<L>, Activating<L>> middle(b);
  InputReader<L> reader(b);
  Box first[L::FIRST_BOXES], second[L::SECOND_BOXES];
#pragma unroll
  for (int round = 0; round < L::ROUNDS; round++) {
    b.has_weights()->wait(round % 2);
    read_boxes<L, L::SLOT_BOXES>(first + round * L::SLOT_BOXES, b.s.slots[b.warp][0],
                                 a.fp8_weights);
    publish_to_copies();
    __syncwarp();
    request_weights(b, round + 1, start);
  }
  b.has_constants()->wait(0);
  await_cluster();

  stage.wait();
  reader.read(b);
  __syncthreads();
  first_product(b, first, reader);
  Residual<L> residual(b);
  middle.look_ahead(b);
  middle.run(b);
  b.has_weights()->wait(L::ROUNDS % 2);
  read_boxes<L, L::SECOND_BOXES>(second, b.s.slots[b.warp][0], a.fp8_weights);
  b.has_sums()->wait(0);  // also since no block may leave before all that is sent to it has come
  residual.add(b);
  second_product(b, second);
#endif
}

// A thread takes four columns, and so a warp one slice.
template <class T>
static __global__ void join_kernel(Stage stage, const float *sums, float *first_sums, Rows stream,
                                   ShadowRequest shadow) {
  stage.begin();
  int width = 4 * blockDim.x, column = 4 * threadIdx.x, place = blockIdx.x * 2 * width + column;
  Pack<float, 4> gain = {{1, 1, 1, 1}};
  if (shadow.norm.kind != NORM_NONE) gain = load_pack<4>(shadow.norm.scale + column);
  settle(gain[0], gain[1], gain[2], gain[3]);
  stage.wait();
  auto x = bits_as<Pack<float, 4>>(load_16_bytes(sums + place));
  x += bits_as<Pack<float, 4>>(load_16_bytes(sums + place + width));
  store_pack(row_of<float>(stream, blockIdx.x) + column, x);
  store_if(true, first_sums + place, float4{});
  store_if(true, first_sums + place + width, float4{});
  float sum = 0, squares = 0;
#pragma unroll
  for (int i = 0; i < 4; i++) sum += x[i], squares += x[i] * x[i], x[i] *= gain[i];
  if (shadow.rows.data) store_pack(row_of<T>(shadow.rows, blockIdx.x) + column, x);
  store_if(shadow.moments && threadIdx.x % 32 == 0,
           shadow.moments + (blockIdx.x * blockDim.x + threadIdx.x) / 32,
           float2{lanes_sum(sum), lanes_sum(squares)});
}

void launch_join(Launcher &launcher, const SplitSums &sums, int length, Rows stream, int width,
                 const ShadowRequest &shadow, int rows) {
  launcher.launch(launcher.card->base.type == DTYPE_F16 ? join_kernel<half> : join_kernel<bfloat>,
                  {unsigned(rows), width / 4}, {"join", 14.0 * rows * width},
                  sums.buffers[(length - 1) % 3], sums.buffers[0], stream, shadow);
}

// Cycles allowed for each 128 KiB of weights: about what the card's memory takes.
enum { PACE = 90 };

template <class L>
static void launch_layout(Launcher &launcher, SublayerArgs &a, int clusters, bool paced,
                          Work work) {
  int groups = ceil_div(a.rows, a.group_rows),
      inbox = (ceil_div(a.group_rows * L::PIECES, a.ranks) - 1) * sizeof L::inbox,
      slot_bytes = L::SLOT_BOXES * L::BOX_SIZE;
  if (paced) a.interval = int64_t(slot_bytes) * a.ranks * clusters * PACE >> 17;
  launcher.launch(sublayer_kernel<L>,
                  {dim3(a.ranks, clusters, groups), L::THREADS, int(sizeof(L)) + inbox, a.ranks},
                  work, a);
}

template <class T, bool BYTES, Middle MIDDLE, int WARPS>
static auto pick_for_rows(int rows) {
  return rows <= 8    ? launch_layout<Layout<T, BYTES, MIDDLE, 8, WARPS>>
         : rows <= 16 ? launch_layout<Layout<T, BYTES, MIDDLE, 16, WARPS>>
                      : launch_layout<Layout<T, BYTES, MIDDLE, 32, WARPS>>;
}

template <class T, bool BYTES>
static auto pick_launch(const Fusion &f) {
  switch (f.middle) {
  case Middle::SELF: return pick_for_rows<T, BYTES, Middle::SELF, 4>(f.group_rows);
  case Middle::CROSS: return pick_for_rows<T, BYTES, Middle::CROSS, 4>(f.group_rows);
  case Middle::GATED: return pick_for_rows<T, BYTES, Middle::GATED, 8>(f.group_rows);
  default:
    return (f.warps == 4 ? pick_for_rows<T, BYTES, Middle::PLAIN, 4>
                         : pick_for_rows<T, BYTES, Middle::PLAIN, 8>)(f.group_rows);
  }
}

static Work sublayer_work(const FusedOps &s, Extent extent) {
  Work work = s.attention ? attend_step_work(*s.attention, extent) : Work{};
  for (const LinearOp *op : {s.first, s.second}) {
    Work product = linear_work("", device_matrix(op->weight), extent.rows, op->out.type);
    work.bytes += product.bytes, work.operations += product.operations;
  }
  work.kernel = "fused";
  return work;
}

void launch_sublayer(Launcher &launcher, const FusedOps &s, const Constants *first,
                     const Constants *second, const SplitSums &sums, int place, Extent extent) {
  Fusion fusion = choose_fusion(s, extent);
  const Norm &norm = s.first->norm;
  DType type = device_matrix(s.first->weight).type;
  bool normed = norm.kind != NORM_NONE;
  SublayerArgs a = {map_weight_boxes(launcher, device_matrix(s.first->weight)),
                    map_weight_boxes(launcher, device_matrix(s.second->weight)),
                    s.attention ? *s.attention : AttendOp{},
                    first,
                    second,
                    normed ? norm.scale : nullptr,
                    place ? sums.buffers[(place - 1) % 3] : static_cast<float *>(s.first->in.data),
                    sums.buffers[place % 3],
                    sums.buffers[(place + 1) % 3],
                    place ? 2 * s.width() : int(s.first->in.stride),
                    s.width(),
                    place > 0,
                    s.second->residual_norm.kind != NORM_NONE,
                    type == DTYPE_FP8,
                    s.first->activation,
                    normed ? norm.epsilon : 1,
                    normed ? 1.0f / s.width() : 0,
                    norm.kind == NORM_LAYER ? 1.0f / s.width() : 0,
                    extent.rows,
                    fusion.group_rows,
                    s.width() / SLICE,
                    ceil_div(1 << 16, s.width() / SLICE),
                    0,
                    Divisor(s.attention ? s.attention->map.beams : 1)};
  int own_rows = ceil_div(a.group_rows, a.ranks);
  a.part_shift = own_rows == 1 ? 2 : own_rows == 2;
  bool bytes = dtype_is_8bit(type);
  auto pick = launcher.card->base.type == DTYPE_F16
                  ? (bytes ? pick_launch<half, true> : pick_launch<half, false>)
                  : (bytes ? pick_launch<bfloat, true> : pick_launch<bfloat, false>);
  pick(fusion)(launcher, a, fusion.clusters, place > 0, sublayer_work(s, extent));
}
