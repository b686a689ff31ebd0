// The lean product: weights of 4, 8 or 16 bits, widened in registers, on any card.
#pragma once

#include "kernels/cuda/linear.h"

// How experts' rows are grouped. Each expert's have places next to each other, in the order of the
// experts, and the output has a row for each place.
struct Routes {
  const int *counts;  // of each expert's rows; NULL for an ordinary product
  const int *lists;   // [expert][capacity]: the row of x for each; NULL if x is by place too
  int capacity;
  int *starts;  // unless NULL, gets each expert's first place
  const float *bias;
  int pairs;   // the sum of the counts
  bool known;  // the counts were complete before this kernel could start
};

// A block's warps take BRICK_ROWS features each, and split the inputs among the rest.
enum { LEAN_WARPS = LINEAR_THREADS / 32, LEAN_MOST_FEATURES = 128, LEAN_MOST_ROWS = 64 };
// A tile's sums are added up across warps so many rows at a time.
enum { LEAN_ROUND = 16 };
enum { LEAN_MOST_STAGES = 16 };
enum { LEAN_OWN_BYTES = 9 << 10 };  // of shared memory beside the ring, to within a kilobyte

// lean_choice.cu. `pairs` is 0 unless the matrix has experts.
struct LeanShape {
  int features;
  int chunks;  // of BRICK_INPUTS inputs in a stage, `depth` for each warp that shares features
  int height;  // rows that a stage has room for
  int weight_bytes, stage_bytes;
  int steps;  // stages that a tile takes
  int tiles;  // with experts, about so many
  int blocks;
};

LeanShape lean_shape(const Card &, const DeviceMatrix &, const Tiling &, int rows, int pairs);
int lean_shared_bytes(const Card &, const LeanShape &, int stages);
Tiling choose_lean(const Card &, const DeviceMatrix &, int rows, int pairs = 0);

// Features of which a row's moments or logits are summed up together.
__host__ __device__ constexpr int lean_part_width(int tile_rows) {
  return tile_rows == LEAN_MOST_ROWS ? 64 : 32;
}

// Chunks that a warp takes from a stage. With one, few rows of 4-bit weights would spend half their
// time between stages.
__host__ __device__ constexpr int lean_depth(bool nibbles, int tile_rows) {
  return nibbles && tile_rows == 8 ? 2 : 1;
}

// linear_lean.cu
void launch_lean(Launcher &, const LinearArgs &, const Tiling &, const Routes & = {});
