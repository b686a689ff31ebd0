// A pair is a row with one of its experts. The first kernel normalises each row, chooses, and
// enters the row in its experts' lists. Two lean products then give each pair a row of outputs, and
// the last kernel adds a row's pairs to the stream, best first. The first and the last each have a
// quicker form for plain RMS norms.
//
// The order within a list is that of arrival. It decides where a pair's sums are made and kept, but
// changes none of their bits.
#include "kernels/cuda/eights.cuh"
#include "kernels/cuda/experts.h"
#include "kernels/cuda/lean.h"
#include "kernels/cuda/stream.cuh"
#include "kernels/cuda/weights.cuh"

static_assert(int(MOST_EXPERTS) <= MOST_THREADS, "a thread takes an expert");

struct Choice {
  int expert, listed;  // the latter counts within the expert's list
};

struct Room {
  int *counts;  // zeros between two ops
  int *starts;  // NULL in fp32, where a pair's place is its own number
  int *lists;   // [expert][rows]
  Choice *choices;
  Rows normed, hidden, outputs;
  int experts, width;
  size_t bytes;
};

static Room lay_out(const Card &card, const ExpertsOp &op, char *scratch, size_t rows) {
  Room room = {};
  DType type = card.base.type;
  size_t pairs = rows * op.chosen;
  auto take = [&](size_t bytes) {
    uintptr_t start = uintptr_t(scratch) + room.bytes;
    room.bytes += (bytes + 255) / 256 * 256;
    return reinterpret_cast<void *>(start);
  };
  auto take_rows = [&](size_t count, int width) {
    return Rows{take(count * round_up(width, 64) * dtype_size(type)), round_up(width, 64), type};
  };
  room.experts = op.up->experts, room.width = op.up->inputs;
  room.counts = static_cast<int *>(take(MOST_EXPERTS * sizeof(int)));
  if (type != DTYPE_F32) room.starts = static_cast<int *>(take(room.experts * sizeof(int)));
  room.lists = static_cast<int *>(take(room.experts * rows * sizeof(int)));
  room.choices = static_cast<Choice *>(take(pairs * sizeof(Choice)));
  room.normed = take_rows(rows, room.width);
  room.hidden = take_rows(pairs, op.up->outputs);
  room.outputs = take_rows(pairs, room.width);
  return room;
}

size_t experts_scratch_bytes(const Card &card, const ExpertsOp &op, int rows) {
  return lay_out(card, op, nullptr, rows).bytes;
}

// How many experts come before this thread's. Scores are compared as integers in the same order, so
// that a NaN too leaves every rank to exactly one.
DEVICE int rank_of(float score, int experts) {
  __shared__ __align__(16) int keys[MOST_THREADS];
  int bits = __float_as_int(score == 0 ? 0 : score), own = threadIdx.x, rank = 0;
  int key = keys[own] = own < experts ? bits ^ (bits >> 31 & INT_MAX) : INT_MIN;
  __syncthreads();
  if (own >= experts) return MOST_EXPERTS;
#pragma unroll 4
  for (int first = 0; first < experts; first += 4) {
    auto four = *reinterpret_cast<const Pack<int, 4> *>(keys + first);
#pragma unroll
    for (int i = 0; i < 4; i++) rank += four[i] > key || (four[i] == key && first + i < own);
  }
  return rank;
}

DEVICE float score_of(const ExpertsOp &op, const Room &room, int expert) {
  return expert < room.experts ? __ldcg(row_of<float>(op.scores, blockIdx.x) + expert) : -INFINITY;
}

// A thread takes an expert. A lone row knows its place in the list without waiting for the count.
DEVICE void choose(const ExpertsOp &op, const Room &room, float score) {
  int expert = threadIdx.x, rank = rank_of(score, room.experts), listed = 0;
  if (rank >= op.chosen) return;
  if (gridDim.x == 1)
    room.counts[expert] = 1;
  else
    listed = atomicAdd(room.counts + expert, 1);
  room.lists[expert * gridDim.x + listed] = blockIdx.x;
  room.choices[blockIdx.x * op.chosen + rank] = {expert, listed};
}

template <class T, int V>
static __global__ void __launch_bounds__(MOST_THREADS)
    choose_kernel(Stage stage, const __grid_constant__ ExpertsOp op,
                  const __grid_constant__ Room room) {
  stage.begin();
  stage.wait();
  float score = score_of(op, room, threadIdx.x);
  for_columns<V>(room.width, [&](int i) {
    store_pack(values + i, load_pack<V>(row_of<float>(op.stream, blockIdx.x) + i));
  });
  choose(op, room, score);
  write_shadow<T, V>({room.normed, op.norm, true}, room.width);
}

template <class T>
static __global__ void __launch_bounds__(MOST_THREADS)
    choose_rms_kernel(Stage stage, const __grid_constant__ ExpertsOp op,
                      const __grid_constant__ Room room) {
  stage.begin();
  ShadowRequest request = {room.normed, op.norm, true};
  EightOfShadow<T> normed(request, room.width);
  const float *stream = row_of<float>(op.stream, blockIdx.x) + 8 * threadIdx.x;
  settle(stream);
  stage.wait();
  float score = score_of(op, room, threadIdx.x);
  Eight x = load_if(normed.wanted, stream);
  choose(op, room, score);
  normed.write(x);
}

// Where a row's outputs lie, and their weights. Past the chosen ones the last is repeated, with a
// weight of 0, so that they can be loaded a batch at a time.
struct Shares {
  static constexpr int BATCH = 8;
  static_assert(MOST_CHOSEN % BATCH == 0 && MOST_CHOSEN <= 32);
  int places[MOST_CHOSEN];
  float weights[MOST_CHOSEN];

  // For one warp. It may come ahead of the wait: scores, choices and places are complete before the
  // last product starts.
  __device__ __forceinline__ void read(const ExpertsOp &op, const Room &room) {
    int lane = threadIdx.x, pair = blockIdx.x * op.chosen + min(lane, op.chosen - 1);
    int expert = __ldcg(&room.choices[pair].expert), listed = __ldcg(&room.choices[pair].listed);
    int place = room.starts ? __ldcg(room.starts + expert) + listed : pair;
    float own = score_of(op, room, expert), best = __shfl_sync(WHOLE_WARP, own, 0);
    float share = lane < op.chosen ? expf(own - best) : 0, sum = op.renormalize ? share : 0;
#pragma unroll 4
    for (int e = lane; e < room.experts; e += 32) {
      float score = score_of(op, room, e);
      sum += score * 0 + (op.renormalize ? 0 : expf(score - best));  // NaN unless it is finite
    }
    float weight = share / lanes_sum(sum);
    if (lane < MOST_CHOSEN) places[lane] = place, weights[lane] = weight;
  }

  template <class T, int V>
  __device__ __forceinline__ void add(Pack<float, V> &y, const Room &room, int chosen,
                                      int column) const {
#pragma unroll 1
    for (int first = 0; first < chosen; first += BATCH) {
      Pack<T, V> outputs[BATCH];
#pragma unroll
      for (int k = 0; k < BATCH; k++)
        outputs[k] = *reinterpret_cast<const Pack<T, V> *>(
            row_of<T>(room.outputs, places[first + k]) + column);
#pragma unroll
      for (int k = 0; k < BATCH; k++)
#pragma unroll
        for (int j = 0; j < V; j++) y[j] += weights[first + k] * float(outputs[k][j]);
    }
  }
};

DEVICE const Shares &await_outputs(Stage stage, const ExpertsOp &op, const Room &room) {
  __shared__ Shares shares;
  if (threadIdx.x < 32) shares.read(op, room);
  __syncthreads();
  stage.wait();
  for (int e = threadIdx.x; blockIdx.x == 0 && e < room.experts; e += blockDim.x)
    room.counts[e] = 0;
  return shares;
}

template <class T, int V>
static __global__ void __launch_bounds__(MOST_THREADS)
    combine_kernel(Stage stage, const __grid_constant__ ExpertsOp op,
                   const __grid_constant__ Room room,
                   const __grid_constant__ ShadowRequest shadow) {
  stage.begin();
  const Shares &shares = await_outputs(stage, op, room);
  float *stream = row_of<float>(op.stream, blockIdx.x);
  bool normed = op.residual_norm.kind != NORM_NONE;
  if (normed)
    for_columns<V>(room.width, [&](int i) { store_pack(values + i, load_pack<V>(stream + i)); });
  float2 moments = row_moments<T, V>(op.residual_norm, room.width);
  for_columns<V>(room.width, [&](int i) {
    Pack<float, V> y =
        normed ? normalize<V>(op.residual_norm, moments, true, i) : load_pack<V>(stream + i);
    shares.add<T>(y, room, op.chosen, i);
    store_pack(values + i, y);
    store_pack(stream + i, y);
  });
  write_shadow<T, V>(shadow, room.width);
}

template <class T>
static __global__ void __launch_bounds__(MOST_THREADS)
    combine_rms_kernel(Stage stage, const __grid_constant__ ExpertsOp op,
                       const __grid_constant__ Room room,
                       const __grid_constant__ ShadowRequest request) {
  stage.begin();
  int i = 8 * threadIdx.x;
  bool inside = i < room.width;
  EightOfShadow<T> shadow(request, room.width);
  float *stream = row_of<float>(op.stream, blockIdx.x) + i;
  settle(stream);
  const Shares &shares = await_outputs(stage, op, room);
  Eight y = load_if(inside, stream);
  if (inside) {
    shares.add<T>(y, room, op.chosen, i);
    store_pack(stream, y);
  }
  shadow.write(y);
}

// A product in fp32, without tensor cores. A warp takes one output of a pair, whose input is row
// pair / `sharing` of x.
static __global__ void __launch_bounds__(256)
    exact_kernel(Stage stage, const __grid_constant__ LinearArgs a, const float *bias,
                 const Choice *choices, int sharing) {
  stage.wait();
  stage.begin();
  const DeviceMatrix &w = a.weight;
  int output = blockIdx.y * 8 + threadIdx.x / 32, expert = choices[blockIdx.x].expert;
  if (output >= w.base.outputs) return;
  const float *x = row_of<float>(a.x, blockIdx.x / sharing);
  auto product = [&](int half) {
    int row = expert * round_up(w.rows, MATRIX_ROW_PADDING) + (output << w.base.gated) + half;
    float sum = 0;
    for (int i = threadIdx.x % 32; i < w.base.inputs; i += 32) sum += x[i] * weight_at(w, row, i);
    return lanes_sum(sum) * (w.scales ? w.scales[row] : 1) +
           (bias ? bias[expert * w.rows + half * w.base.outputs + output] : 0);
  };
  float y[1] = {product(0)};
  activate_all(a.activation, y);
  if (w.base.gated) y[0] *= product(1);
  if (threadIdx.x % 32 == 0) row_of<float>(a.out, blockIdx.x)[output] = y[0];
}

static void multiply(Launcher &launcher, const ExpertsOp &op, const Room &room, bool up, int rows) {
  LinearArgs a = {up ? room.normed : room.hidden, device_matrix(up ? op.up : op.down), nullptr,
                  rows};
  a.activation = up ? op.activation : ACTIVATION_NONE;
  a.out = up ? room.hidden : room.outputs;
  const float *bias = up ? op.up_bias : op.down_bias;
  int pairs = rows * op.chosen;
  if (a.x.type == DTYPE_F32)
    return launcher.launch(exact_kernel, {dim3(pairs, ceil_div(a.weight.base.outputs, 8)), 256},
                           linear_work("exact", a.weight, pairs, DTYPE_F32), a, bias, room.choices,
                           up ? op.chosen : 1);
  launch_lean(
      launcher, a, choose_lean(*launcher.card, a.weight, rows, pairs),
      {room.counts, up ? room.lists : nullptr, rows, up ? room.starts : nullptr, bias, pairs, !up});
}

void launch_experts(Launcher &launcher, const ExpertsOp &op, char *scratch,
                    const ShadowRequest &shadow, int rows) {
  DType type = launcher.card->base.type;
  Room room = lay_out(*launcher.card, op, scratch, rows);
  bool wide = in_packs(
      4, room.width,
      {op.stream, as_row(op.norm.scale), as_row(op.norm.bias), as_row(op.residual_norm.scale),
       as_row(op.residual_norm.bias), as_row(shadow.norm.scale), as_row(shadow.norm.bias)});
  bool rms = is_plain_rms(op.norm) && op.residual_norm.kind == NORM_NONE &&
             fits_eights(shadow, op.stream, room.width, MOST_THREADS);
  Grid grid = rms ? eights_grid(rows, room.width) : row_grid(rows, room.width, wide);
  Grid choosing = grid;
  choosing.threads = std::max(grid.threads, round_up(room.experts, 32));
  double values = double(rows) * room.width;
  launcher.launch(rms ? PICK_EIGHTS(choose_rms_kernel, type) : PICK(choose_kernel, type, wide),
                  choosing, {"choose", 6 * values}, op, room);
  launcher.label = "experts up";
  multiply(launcher, op, room, true, rows);
  launcher.label = "experts down";
  multiply(launcher, op, room, false, rows);
  launcher.label = "experts";
  launcher.launch(rms ? PICK_EIGHTS(combine_rms_kernel, type) : PICK(combine_kernel, type, wide),
                  grid, {"combine", (10 + op.chosen * dtype_size(type)) * values}, op, room,
                  shadow);
}
