// A whole sub-layer of a decode step in one kernel, for few rows on Hopper: norm, product,
// attention or an activation, product, residual.
//
// A cluster takes one head, or one group of hidden units. Each of its blocks owns SLICE columns of
// the stream, on the way in and on the way out. So every cluster has an addend for every column,
// and they meet by atomic additions in L2. Those are exact, which makes their order moot: an addend
// is split into a coarse part, a multiple of 2, and a fine part, a multiple of 2^-18 no larger
// than 1. In fp32, MOST_ADDENDS fine parts add up exactly, and so do coarse ones under 2^25. Beyond
// that the sum is still right, but may differ from run to run in its last bit.
#pragma once

#include "kernels/cuda/rows.h"

enum { SLICE = 128, MOST_RANKS = 8, FUSED_HEAD = 64, MOST_ADDENDS = 64, MOST_FUSED_ROWS = 256 };

enum class Middle { SELF, CROSS, PLAIN, GATED };

struct FusedOps {
  const LinearOp *first, *second;  // NULL if no sub-layer starts here
  const AttendOp *attention;       // NULL for a feed-forward one

  int op_count() const { return attention ? 3 : 2; }
  int width() const { return second->weight->outputs; }
};

// How a sub-layer is cut into blocks. Each group of rows has clusters of its own.
struct Fusion {
  Middle middle;
  int warps, clusters;
  int group_rows;  // 0: at this extent the ops are faster apart
};

// Three buffers of [row][fine, coarse][width] take turns: a kernel reads one, adds to the next and
// clears the third. Between chains of sub-layers the first is all zeros.
struct SplitSums {
  float *buffers[3];
};

static inline size_t split_sums_bytes(int width, int rows) {
  return 3 * 2 * sizeof(float) * width * (rows < MOST_FUSED_ROWS ? rows : MOST_FUSED_ROWS);
}

static inline SplitSums split_sums(char *memory, size_t bytes) {
  auto at = [&](int i) { return reinterpret_cast<float *>(memory + bytes / 3 * i); };
  return {{at(0), at(1), at(2)}};
}

// sublayer_choice.cu. The ops follow one another; the third is NULL at a program's end.
FusedOps match_sublayer(const Card &, const Op &, const Op &second, const Op *third);
Fusion choose_fusion(const FusedOps &, Extent);

// sublayer.cu. The kernel at `place` 0 of a chain reads the stream, and the others the sums.
void launch_sublayer(Launcher &, const FusedOps &, const Constants *first, const Constants *second,
                     const SplitSums &, int place, Extent);
// Ends a chain of `length` kernels. The request's moments get a part for each SLICE columns.
void launch_join(Launcher &, const SplitSums &, int length, Rows stream, int width,
                 const ShadowRequest &, int rows);
