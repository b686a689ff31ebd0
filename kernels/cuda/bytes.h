// Activations in 8 bits, and the pass that rounds them.
#pragma once

#include "kernels/cuda/launch.cuh"

enum { SCALE_GROUP = 128 };

// [group][row]. FP8 rows have a scale for every SCALE_GROUP columns, which the kernel that makes
// those columns can choose without seeing the others. An int8 row has one.
struct Scales {
  float *values;
  int stride;
};

struct ByteRows {
  Rows rows;
  Scales scales;
};

void launch_quantize(Launcher &, Rows from, const ByteRows &to, int rows, int width);
