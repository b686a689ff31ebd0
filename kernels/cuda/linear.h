// xfrun's own matrix products, in which a norm costs no kernel of its own.
//
// Whoever writes the stream x also writes its "shadow", x * gain in 16 bits with the gain of the
// next norm, and for each row and tile of columns the sums of x and x^2. The product that follows
// multiplies the shadow by its untouched weights W and finishes the norm in its epilogue:
//
//   norm(x) W^T + b = (shadow W^T - mean * (W gain)) / deviation + (W norm_bias + b)
#pragma once

#include "kernels/cuda/bytes.h"

// What the epilogue knows about four neighbouring rows of the matrix. One copy fetches a tile's.
struct alignas(16) Constants {
  float scale[4];      // the op's, times that of an 8-bit row
  float gain[4];       // W gain; with a residual, the gain of its norm
  float bias[4];       // W norm_bias + b, and the bias of a residual's norm
  float next_gain[4];  // for the shadow
};

// [row][parts]: the sums of x and x^2.
struct Moments {
  float2 *sums;
  int parts;
};

struct LinearArgs {
  Rows x;  // 16 bits, or for a wide kernel the type of the weights
  DeviceMatrix weight;
  const Constants *constants;
  int rows;
  // Of the input, or with `residual` of the output's old value; sums is NULL without a norm.
  Moments moments;
  float epsilon, inverse_width;
  bool centered;

  Activation activation;
  bool residual;
  Rows out;
  // With `residual`, each is written unless NULL.
  Rows shadow;
  Moments new_moments;

  float2 *logit_tiles;  // unless NULL; only if the tiling summarizes_logits. See vocabulary.h
  const float *floors;  // unless NULL, a row's tile of logits is stored only if it reaches this
  Scales scales, new_scales;  // of an 8-bit x, and of an FP8 output or shadow
  void *handovers;            // for a wide product that splits its inputs: zeros at first
};

enum class Path { SLIM, LEAN, TILED, WIDE, LIBRARY };

// How a product is cut into blocks.
struct Tiling {
  Path path;
  int features, rows;  // of a block
  int split = 1;       // tiled and wide: blocks that each take a share of a tile's inputs
  int stages = 0;      // tiled and lean: steps held in shared memory
  bool bytes = false;  // wide: the inputs are rounded to the 8-bit type of the weights
  int first_feature = 0, last_feature = 0;  // wide: unless both are 0, it does only those between
};

enum { SLIM_MAX_ROWS = 32, LINEAR_THREADS = 256, WIDE_TILE = 128 };
enum { MOST_STEADY_ROWS = 64 };  // of a reproducible product's block in the tiled kernel
static_assert(int(WIDE_TILE) == SCALE_GROUP, "a panel of the wide product makes one group");

// tiling.cu. `fusable` says that the op's sizes and addresses suit the own kernels.
Tiling choose_tiling(const Card &, const LinearOp &, int rows);
bool linear_is_fusable(const Card &, const LinearOp &);
int moment_parts(const Tiling &, int width);
bool summarizes_logits(const Tiling &);
bool may_split_wide(const Card &, const LinearOp &);  // at some count of rows
// Whether a wide FP8 product can write its output in FP8.
bool writes_fp8(const Card &, const DeviceMatrix &, const Tiling &);

// fold.cu. `next` is the norm for the shadow, if any. Fills a table for the matrix's padded rows.
void launch_fold(Launcher &, const LinearOp &, Norm next, Constants *);

// linear_slim.cu, linear_tiled.cu, linear_wide.cu and linear_bytes.cu
int slim_shared_bytes(const DeviceMatrix &, const Tiling &);
int operand_steps(const DeviceMatrix &);                            // of 128 bytes, along a row
int tiled_stages(const DeviceMatrix &, const Tiling &, int bytes);  // as many as fit and serve
int tiled_shared_bytes(const DeviceMatrix &, const Tiling &);
// Cycles between one block's early requests of `bytes`, when `blocks` fetch different weights.
unsigned fetch_interval(const Card &, int bytes, int blocks);
size_t handover_bytes(const Card &);
void launch_slim(Launcher &, const LinearArgs &, const Tiling &);
void launch_tiled(Launcher &, const LinearArgs &, const Tiling &);
void launch_wide(Launcher &, const LinearArgs &, const Tiling &);
void launch_wide_bytes(Launcher &, const LinearArgs &);

void launch_linear(Launcher &, const LinearArgs &, const Tiling &);  // by its path; tiling.cu

static inline Work linear_work(const char *kernel, const DeviceMatrix &weight, int rows,
                               DType out) {
  double inputs = weight.base.inputs, weights = inputs * weight.rows;
  return {
      kernel,
      matrix_bytes(weight) + rows * (2 * inputs + weight.base.outputs * double(dtype_size(out))),
      2 * weights * rows};
}
