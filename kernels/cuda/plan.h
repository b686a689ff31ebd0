// A compiled program: its ops, what was worked out about each, its scratch memory and its graphs.
#pragma once

#include "kernels/cuda/sublayer.h"

struct Step {
  Op op;
  const LinearOp *reader;    // the product that next reads the stream which this op writes
  const LinearOp *heir;      // the product that next reads the activations which this op writes
  bool makes_logits;         // the next op sweeps this product's output
  const SearchOp *searched;  // that op, if it is a search and nothing else reads them
  Constants *constants;      // for an own product
  void *library_bias;        // in the output's type, if cuBLASLt can do the whole op
  FusedOps sublayer;         // that starts with this op
};

// Lowering says how much it uses of each, so that a wrong size is an error and not a stray write.
struct Scratch {
  char *data;
  size_t bytes;
};

enum { MAX_GRAPHS = 512 };

struct Plan {
  Step *steps;
  int count;
  Extent capacity;
  bool is_step;

  void *memory;  // holds all of the following, and the steps' constants
  Scratch shadow;
  Scratch moments[2];  // a product reads one while it writes the other
  Scratch sums;        // of a library's product
  Scratch widened;     // a slab of quantised weights, for a product of many rows
  Scratch bytes[2];    // 8-bit activations; again a product reads one and writes the other
  Scratch scales[2];
  Scratch logit_tiles, floors;
  Scratch attention;
  Scratch split_sums;  // of fused sub-layers
  Scratch experts;
  Scratch handovers;  // of a wide product that splits its inputs
  bool needs_library;

  struct {
    Extent extent;
    cudaGraphExec_t replay;  // NULL until the extent comes a second time
  } graphs[MAX_GRAPHS];
  int graph_count;
};

static inline int scale_stride(const Plan &plan) {
  return round_up(plan.capacity.rows, 2 * WIDE_TILE);
}

// plan.cu. Neither touches the card. The plan is one block from malloc. Without `memory`, carving
// only adds up the bytes.
Plan *describe_plan(const Card &, const Op *ops, int count, Extent capacity, Error *);
size_t carve_plan(const Card &, Plan *, void *memory);

// lower.cu: lists the launches of one run.
void lower_plan(Launcher &, const Plan &, Extent);
bool library_does_all(const LinearOp &);
