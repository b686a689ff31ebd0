// A compiled program: its ops, what was worked out about each, its scratch memory and its graphs.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/linear.h"

struct Step {
  Op op;
  const LinearOp *reader;  // the product that next reads the stream which this op writes
  const LinearOp *heir;    // the product that next reads the activations which this op writes
  bool makes_logits;       // the next op sweeps this product's output
  Constants *constants;    // for an own product
  void *library_bias;      // in the output's type, if cuBLASLt can do the whole op
};

enum { MAX_GRAPHS = 512 };

struct Plan {
  Step *steps;
  int count;
  Extent capacity;
  bool reads_cache;

  void *memory;  // holds all of the following, and the steps' constants
  void *shadow;
  float2 *moments[2];  // a product reads one while it writes the other
  char *sums;          // of a library's product
  void *widened;       // 8-bit weights, for a product of many 16-bit rows
  void *bytes[2];      // 8-bit activations; again a product reads one and writes the other
  float *scales[2];
  float2 *logit_tiles;
  float *attention;

  struct {
    Extent extent;
    cudaGraphExec_t replay;  // NULL until the extent comes a second time
  } graphs[MAX_GRAPHS];
  int graph_count;
};

static inline int scale_stride(const Plan &plan) {
  return round_up(plan.capacity.rows, 2 * WIDE_TILE);
}

// lower.cu: launches the kernels of one run.
void lower_plan(Launcher &, const Plan &, Extent);
bool library_does_all(const LinearOp &);
