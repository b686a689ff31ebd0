// A pair is a row with one of its experts. The first kernel normalises each row, chooses, and
// enters the row in its experts' lists. Two lean products then give each pair a row of outputs, and
// the last kernel adds a row's pairs to the stream, best first.
//
// The order within a list is that of arrival. It decides where a pair's sums are made and kept, but
// changes none of their bits.
#include "kernels/cuda/experts.h"
#include "kernels/cuda/lean.h"
#include "kernels/cuda/stream.cuh"
#include "kernels/cuda/weights.cuh"

static_assert(int(MOST_EXPERTS) <= MOST_THREADS, "a thread takes an expert");

struct Choice {
  int expert, listed;  // the latter counts within the expert's list
  float weight;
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

template <class T, int V>
static __global__ void __launch_bounds__(MOST_THREADS)
    choose_kernel(Stage stage, const __grid_constant__ ExpertsOp op,
                  const __grid_constant__ Room room) {
  stage.begin();
  stage.wait();
  int expert = threadIdx.x;
  bool scored = expert < room.experts;
  float score = scored ? __ldcg(row_of<float>(op.scores, blockIdx.x) + expert) : -INFINITY;
  for_columns<V>(room.width, [&](int i) {
    store_pack(values + i, load_pack<V>(row_of<float>(op.stream, blockIdx.x) + i));
  });
  int rank = rank_of(score, room.experts);
  bool chosen = rank < op.chosen;
  int listed = chosen ? atomicAdd(room.counts + expert, 1) : 0;
  write_shadow<T, V>({room.normed, op.norm, true}, room.width);
  // `* 0` passes on a score that is not finite.
  float share = expf(score - block_max(score));
  float weight =
      share / block_sum(scored ? score * 0 + (chosen || !op.renormalize ? share : 0) : 0);
  if (!chosen) return;
  room.lists[expert * gridDim.x + listed] = blockIdx.x;
  room.choices[blockIdx.x * op.chosen + rank] = {expert, listed, weight};
}

// The choices and their places are complete before this kernel starts.
template <class T, int V>
static __global__ void __launch_bounds__(MOST_THREADS)
    combine_kernel(Stage stage, const __grid_constant__ ExpertsOp op,
                   const __grid_constant__ Room room,
                   const __grid_constant__ ShadowRequest shadow) {
  __shared__ int places[MOST_CHOSEN];
  __shared__ float weights[MOST_CHOSEN];
  stage.begin();
  if (threadIdx.x < op.chosen) {
    int pair = blockIdx.x * op.chosen + threadIdx.x;
    const Choice &choice = room.choices[pair];
    places[threadIdx.x] =
        room.starts ? __ldcg(room.starts + __ldcg(&choice.expert)) + __ldcg(&choice.listed) : pair;
    weights[threadIdx.x] = __ldcg(&choice.weight);
  }
  __syncthreads();
  stage.wait();
  for (int e = threadIdx.x; blockIdx.x == 0 && e < room.experts; e += blockDim.x)
    room.counts[e] = 0;
  float *stream = row_of<float>(op.stream, blockIdx.x);
  bool normed = op.residual_norm.kind != NORM_NONE;
  if (normed)
    for_columns<V>(room.width, [&](int i) { store_pack(values + i, load_pack<V>(stream + i)); });
  float2 moments = row_moments<T, V>(op.residual_norm, room.width);
  for_columns<V>(room.width, [&](int i) {
    constexpr int BATCH = 8;
    Pack<float, V> y =
        normed ? normalize<V>(op.residual_norm, moments, true, i) : load_pack<V>(stream + i);
#pragma unroll 1
    for (int first = 0; first < op.chosen; first += BATCH) {
      Pack<T, V> outputs[BATCH];
#pragma unroll
      for (int k = 0; k < BATCH; k++)
        outputs[k] = *reinterpret_cast<const Pack<T, V> *>(
            row_of<T>(room.outputs, places[min(first + k, op.chosen - 1)]) + i);
#pragma unroll
      for (int k = 0; k < BATCH; k++)
#pragma unroll
        for (int j = 0; j < V; j++)
          y[j] += (first + k < op.chosen ? weights[first + k] : 0) * float(outputs[k][j]);
    }
    store_pack(values + i, y);
    store_pack(stream + i, y);
  });
  write_shadow<T, V>(shadow, room.width);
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
  Grid grid = row_grid(rows, room.width, wide), choosing = grid;
  choosing.threads = std::max(grid.threads, round_up(room.experts, 32));
  double values = double(rows) * room.width;
  launcher.launch(PICK(choose_kernel, type, wide), choosing, {"choose", 6 * values}, op, room);
  launcher.label = "experts up";
  multiply(launcher, op, room, true, rows);
  launcher.label = "experts down";
  multiply(launcher, op, room, false, rows);
  launcher.label = "experts";
  launcher.launch(PICK(combine_kernel, type, wide), grid,
                  {"combine", (10 + op.chosen * dtype_size(type)) * values}, op, room, shadow);
}
