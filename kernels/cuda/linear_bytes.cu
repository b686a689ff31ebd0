// The product for many rows of int8 or FP8, on cards without Hopper's instructions.
//
// A block takes one tile of 128 rows by 128 features, 64 bytes of each a step. A warp takes 16 rows
// in each half of the tile, so that the weights it reads from shared memory serve twice. Two blocks
// just fit in Ada's shared memory, and one multiplies during the other's epilogue.
#include "kernels/cuda/wide_epilogue.cuh"

enum { THREADS = WIDE_TILE, HALF_ROWS = WIDE_TILE / 2, STAGES = 3 };
enum { STEP_BYTES = 64, PIECES = STEP_BYTES / 16, SWEEP_ROWS = THREADS / PIECES };
// Tiles go down a band of so many before they move to the next features, so that the band's rows
// stay in L2.
enum { BAND = 8 };

// Pieces change places within a row, so that those of eight rows lie in different banks.
struct Operand {
  uint4 pieces[WIDE_TILE][PIECES];

  __device__ __forceinline__ uint4 *at(int row, int piece) {
    return &pieces[row][piece ^ (row >> 1 & 3)];
  }
};

union Buffer {
  struct {
    Operand x, weights;
  } step;
  PanelConstants constants;  // after the last step
};

// A thread's share of the copies: one piece in every SWEEP_ROWS rows.
struct Feeder {
  const char *x, *weights;
  int rows_left, inputs_left, steps;

  // Of 32 rows of weights, row 8j + 2t + e comes from 8t + 2j + e. That deals each thread runs of
  // eight features.
  __device__ __forceinline__ Feeder(const LinearArgs &a, int first_row, int feature) {
    int row = threadIdx.x / PIECES, column = threadIdx.x % PIECES * 16,
        dealt = row / 2 % 4 * 8 + row / 8 * 2 + row % 2;
    x = row_of<char>(a.x, first_row + row) + column;
    weights = static_cast<const char *>(a.weight.data) +
              int64_t(feature + dealt) * a.weight.stride + column;
    rows_left = a.rows - first_row - row, inputs_left = a.weight.base.inputs - column;
    steps = a.weight.stride / STEP_BYTES;
  }

  // The weights are padded with zeros, but what lies past the inputs could be NaN.
  __device__ __forceinline__ void fetch(const LinearArgs &a, int step, int feature,
                                        Buffer &buffer) {
    if (step == steps) buffer.constants.fetch(a, feature);
    if (step < steps) {
      int row = threadIdx.x / PIECES, piece = threadIdx.x % PIECES, column = step * STEP_BYTES,
          bytes = max(min(inputs_left - column, 16), 0);
#pragma unroll
      for (int i = 0; i < WIDE_TILE; i += SWEEP_ROWS) {
        if (i < rows_left)
          copy_16_bytes_async(buffer.step.x.at(row, piece) + i * PIECES,
                              x + i * a.x.stride + column, bytes);
        copy_16_bytes_async(buffer.step.weights.at(row, piece) + i * PIECES,
                            weights + i * a.weight.stride + column);
      }
    }
    commit_async_copies();
  }
};

template <class Input>
using Sums = Sum<Input>[2][PANEL_SUMS / 4][4];  // [half of the rows][8 features][as mma has them]

template <class Input>
DEVICE void multiply_step(Sums<Input> &sums, Buffer &buffer) {
  int lane = threadIdx.x % 32, row = threadIdx.x / 32 * WARP_ROWS + lane % 16,
      feature = lane / 16 * 8 + lane % 8;
#pragma unroll
  for (int piece = 0; piece < PIECES; piece += 2) {
    const uint4 *x = buffer.step.x.at(row, piece + lane / 16),
                *weights = buffer.step.weights.at(feature, piece + lane / 8 % 2);
    uint4 halves[2] = {load_matrices<false>(x), load_matrices<false>(x + HALF_ROWS * PIECES)};
#pragma unroll
    for (int j = 0; j < WIDE_TILE / 8; j += 2) {
      uint4 w = load_matrices<false>(weights + 8 * j * PIECES);
#pragma unroll
      for (int h = 0; h < 2; h++) {
        mma_bytes(sums[h][j], halves[h], w.x, w.y);
        mma_bytes(sums[h][j + 1], halves[h], w.z, w.w);
      }
    }
  }
}

// Of a thread's rows: the scales that its sums are in, and those of the next group of inputs.
struct InputScales {
  const float *next;
  float2 held[2], coming[2];  // in each half

  __device__ __forceinline__ void load(const LinearArgs &a) {
#pragma unroll
    for (int h = 0; h < 2; h++)
      coming[h] = {__ldcg(next + h * HALF_ROWS), __ldcg(next + h * HALF_ROWS + 8)};
    next += a.scales.stride;
  }

  __device__ __forceinline__ void convert(Sums<fp8> &sums) {
#pragma unroll
    for (int h = 0; h < 2; h++) {
      float ratios[2] = {held[h].x * reciprocal(coming[h].x), held[h].y * reciprocal(coming[h].y)};
      held[h] = coming[h];
#pragma unroll
      for (int i = 0; i < PANEL_SUMS; i++) sums[h][i / 4][i % 4] *= ratios[i / 2 % 2];
    }
  }
};

// Straight from registers. A thread's two quads of a run make one sector, so neighbouring lanes
// trade a quad, and each instruction then moves whole sectors.
struct DirectFloats {
  Pack<float, 4> quads[2][HALF_QUADS];

  __device__ __forceinline__ void trade() {
    bool odd = threadIdx.x % 2;
#pragma unroll
    for (int n = 0; n < HALF_QUADS * 4; n++) {
      Pack<float, 4> *pair = &quads[n / 8][n / 4 % 2 * 2];
      float &low = pair[0][n % 4], &high = pair[1][n % 4];
      float taken = __shfl_xor_sync(WHOLE_WARP, odd ? low : high, 1);
      low = odd ? taken : low, high = odd ? high : taken;
    }
  }

  // Calls move(valid, address, quad) for each traded quad.
  template <class Move>
  __device__ __forceinline__ void for_quads(const LinearArgs &a, const Patch &p, int first,
                                            Move move) {
    int t = threadIdx.x % 4, start = p.feature + first / 2 * 32 + t / 2 * 16 + t % 2 * 4;
#pragma unroll
    for (int n = 0; n < 2 * HALF_QUADS; n++) {
      int r = n / HALF_QUADS, q = n % HALF_QUADS, feature = start + q / 2 * 32 + q % 2 * 8;
      move(p.row(r) < a.rows && feature < a.weight.rows, row_of<float>(a.out, p.row(r)) + feature,
           quads[r][q]);
    }
  }

  template <bool RESIDUAL>
  __device__ __forceinline__ void open(const LinearArgs &a, const Patch &p, int first) {
    if constexpr (RESIDUAL) {
      for_quads(a, p, first, [](bool valid, const float *from, Pack<float, 4> &quad) {
        uint4 bits = {};
        load_if(valid, bits, from);
        quad = bits_as<Pack<float, 4>>(bits);
      });
      trade();
    }
  }

  __device__ __forceinline__ Pack<float, 4> &at(const Patch &, int r, int q) {
    return quads[r][q % HALF_QUADS];
  }

  __device__ __forceinline__ void close(const LinearArgs &a, const Patch &p, int first) {
    trade();
    for_quads(a, p, first, [](bool valid, float *to, Pack<float, 4> quad) {
      store_if(valid, to, bits_as<float4>(quad));
    });
  }
};

// The old values then wait in L2 for the epilogue.
DEVICE void prefetch_residual(const LinearArgs &a, int first_row, int feature) {
  int row = first_row + threadIdx.x;
#pragma unroll
  for (int i = feature; i < feature + WIDE_TILE; i += 32)
    if (row < a.rows && i < a.weight.rows) prefetch_line(row_of<float>(a.out, row) + i);
}

template <class T, class Input, bool RESIDUAL>
static __global__ void __launch_bounds__(THREADS, 2)
    bytes_kernel(Stage stage, const __grid_constant__ LinearArgs a) {
  extern __shared__ Buffer buffers[];
  __shared__ float2 moments[WIDE_TILE];
  stage.begin();
  stage.wait();
  int first_row = (blockIdx.z * gridDim.x + blockIdx.x) * WIDE_TILE,
      feature = blockIdx.y * WIDE_TILE;
  if (first_row >= a.rows) return;
  InputScales scales = {a.scales.values + first_row + own_row()};
  scales.load(a);
  MomentReader reader(a, first_row, a.rows - first_row, 0, moments);
  reader.load();
  Feeder feeder(a, first_row, feature);
#pragma unroll
  for (int step = 0; step < STAGES - 1; step++) feeder.fetch(a, step, feature, buffers[step]);
  reader.finish();
  if (RESIDUAL) prefetch_residual(a, first_row, feature);
  scales.held[0] = scales.coming[0], scales.held[1] = scales.coming[1];

  Sums<Input> sums = {};
  int buffer = 0;
#pragma unroll 1
  for (int step = 0;; step++, buffer = buffer == STAGES - 1 ? 0 : buffer + 1) {
    await_committed_copies<STAGES - 2>();
    __syncthreads();
    if (step == feeder.steps) break;
    feeder.fetch(a, step + STAGES - 1, feature, buffers[buffer ? buffer - 1 : STAGES - 1]);
    if constexpr (std::is_same_v<Input, fp8>) {
      if (step * STEP_BYTES % SCALE_GROUP == 0) {
        scales.convert(sums);
        if (step * STEP_BYTES + SCALE_GROUP < a.weight.stride) scales.load(a);
      }
    }
    multiply_step<Input>(sums, buffers[buffer]);
  }

#pragma unroll 1
  for (int row = own_row(); row < WIDE_TILE; row += HALF_ROWS) {
    // Hides from the compiler that addresses could be worked out, and held, ahead of the loop.
    int hidden = __shfl_sync(WHOLE_WARP, feature, row % 32);
    Patch patch = {first_row + row, hidden, {scales.held[0].x, scales.held[0].y}};
    scales.held[0] = scales.held[1];
#pragma unroll
    for (int i = 0; i < PANEL_SUMS; i++) {
      patch.y[i] = sums[0][i / 4][i % 4];
      sums[0][i / 4][i % 4] = sums[1][i / 4][i % 4];
    }
    patch.take_norms(moments + row);
    finish_panel<T, Input, RESIDUAL>(a, buffers[buffer].constants, patch, DirectFloats());
    if (!RESIDUAL && a.logit_tiles) store_logit_tiles(a, patch.feature, 1, patch);
  }
}

template <class T>
static auto pick_kernel(DType input, bool residual) {
  return input == DTYPE_FP8
             ? (residual ? bytes_kernel<T, fp8, true> : bytes_kernel<T, fp8, false>)
             : (residual ? bytes_kernel<T, int8_t, true> : bytes_kernel<T, int8_t, false>);
}

void launch_wide_bytes(Launcher &launcher, const LinearArgs &a) {
  int down = ceil_div(a.rows, WIDE_TILE), bands = ceil_div(down, BAND);
  auto pick = launcher.card->base.type == DTYPE_F16 ? pick_kernel<half> : pick_kernel<bfloat>;
  launcher.launch(pick(a.weight.type, a.residual),
                  {dim3(ceil_div(down, bands), ceil_div(a.weight.rows, WIDE_TILE), bands), THREADS,
                   STAGES * sizeof(Buffer)},
                  linear_work("wide", a.weight, a.rows, a.out.type), a);
}
