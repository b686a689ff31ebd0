// Kernels over frames of audio: convolutions along time, and each frame's likeliest tokens. In all
// of them a block takes a row.
#include "kernels/cuda/frames.h"

#include "kernels/search_kinds.h"

enum { THREADS = 128 };

DEVICE float filter_input(const FilterOp &op, Reach reach, int at, int column) {
  if (at >= reach.first && at < reach.end)
    return load_any(op.in.data, op.in.type, at * op.in.stride + column);
  return op.padding ? op.padding[column] : 0;
}

// A thread keeps its own columns in `values`, and reads no other's.
static __global__ void filter_kernel(Stage stage, FilterOp op) {
  extern __shared__ float values[];
  stage.begin();
  stage.wait();
  int row = blockIdx.x;
  Reach reach = {row, row, row + 1};
  if (op.reaches) reach = op.reaches[row];
  float total = 0;
  for (int i = threadIdx.x; i < op.width; i += THREADS) {
    float sum = op.bias ? op.bias[i] : 0;
    for (int t = 0, at = reach.own - op.before; t < op.tap_count; t++, at++) {
      float x = filter_input(op, reach, at, i);
      if (op.gated) x /= 1 + expf(-filter_input(op, reach, at, op.width + i));
      sum += op.taps ? x * op.taps[t * op.width + i] : x;
    }
    total += values[i] = sum;
  }
  float mean = op.norm.kind == NORM_LAYER ? block_sum(total) / op.width : 0, factor = 1;
  if (op.norm.kind != NORM_NONE) {
    float squares = 0;
    for (int i = threadIdx.x; i < op.width; i += THREADS)
      squares += (values[i] - mean) * (values[i] - mean);
    factor = rsqrtf(block_sum(squares) / op.width + op.norm.epsilon);
  }
  for (int i = threadIdx.x; i < op.width; i += THREADS) {
    float y[1] = {values[i]};
    if (op.norm.kind != NORM_NONE)
      y[0] = (y[0] - mean) * factor * op.norm.scale[i] + (op.norm.bias ? op.norm.bias[i] : 0);
    activate_all(op.activation, y);
    store_any(op.out.data, op.out.type, row * op.out.stride + i, y[0]);
  }
}

void launch_filter(Launcher &launcher, const FilterOp &op, int rows) {
  double bytes =
      double(rows) * op.width * ((dtype_size(op.in.type) << op.gated) + dtype_size(op.out.type));
  launcher.launch(filter_kernel, {dim3(rows), THREADS, op.width * int(sizeof(float))},
                  {"filter", bytes}, op);
}

static __global__ void unfold_kernel(Stage stage, UnfoldOp op) {
  stage.begin();
  stage.wait();
  Reach reach = op.reaches[blockIdx.x];
  for (int i = threadIdx.x; i < op.tap_count * op.width; i += THREADS) {
    int at = reach.own + i / op.width - op.before;
    float x = at >= reach.first && at < reach.end ? row_of<float>(op.in, at)[i % op.width] : 0;
    store_any(op.out.data, op.out.type, blockIdx.x * op.out.stride + i, x);
  }
}

void launch_unfold(Launcher &launcher, const UnfoldOp &op, int rows) {
  double bytes = double(rows) * op.width * (4 + op.tap_count * dtype_size(op.out.type));
  launcher.launch(unfold_kernel, {dim3(rows), THREADS}, {"unfold", bytes}, op);
}

// Each sweep finds the best token that ranks after the last one found. A float holds any id
// exactly, so the lowest id among equals is a maximum too.
static __global__ void rank_kernel(Stage stage, RankOp op) {
  stage.begin();
  stage.wait();
  const float *logits = row_of<float>(op.logits, blockIdx.x);
  float top = -INFINITY, sum = 0;
  for (int i = threadIdx.x; i < op.vocabulary; i += THREADS) top = fmaxf(top, logits[i]);
  top = block_max(top);
  for (int i = threadIdx.x; i < op.vocabulary; i += THREADS)
    sum += isfinite(logits[i]) ? expf(logits[i] - top) : NAN;
  float rest = logf(block_sum(sum)), last = INFINITY;
  for (int place = 0, token = -1; place < op.count; place++) {
    float own = -INFINITY;
    int own_token = op.vocabulary;
    for (int i = threadIdx.x; i < op.vocabulary; i += THREADS) {
      float x = logits[i];
      if ((x < last || (x == last && i > token)) && x > own) own = x, own_token = i;
    }
    last = block_max(own);
    token = -int(block_max(-float(own == last ? own_token : op.vocabulary)));
    if (threadIdx.x != 0) continue;
    // As words, so that a NaN has the host's bits.
    auto *out = reinterpret_cast<int32_t *>(op.out + int64_t(blockIdx.x) * op.count + place);
    out[0] = isnan(rest) ? 0 : token;
    out[1] = isnan(rest) ? 0x7fc00000 : __float_as_int(last - top - rest);
  }
}

void launch_rank(Launcher &launcher, const RankOp &op, int rows) {
  launcher.launch(rank_kernel, {dim3(rows), THREADS}, {"rank", 4.0 * rows * op.vocabulary}, op);
}
