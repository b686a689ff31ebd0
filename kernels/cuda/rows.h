// Kernels that work along rows: they write the stream, finish a library's product, move and pool.
#pragma once

#include "kernels/cuda/linear.h"

// What the next product wants written beside the stream. Nothing, if rows.data is NULL.
struct ShadowRequest {
  Rows rows;
  Norm norm;
  bool normalized;  // the whole norm, for a library's product; else only its gain, as in linear.h
  float2 *moments;  // one part a row, unless the kernel says otherwise; may be NULL
};

// stream = norm(in) + addend + bias, where each may be missing and `in` may be the stream. Without
// stream.data, only the shadow is written.
struct StreamUpdate {
  Rows in;
  Norm norm;
  Rows addend;
  const float *bias;

  Rows stream;
  int width;
  bool adds;  // the stream's old value is one more term
};

void launch_embed(Launcher &, const EmbedOp &, const ShadowRequest &, int rows);
void launch_stream_update(Launcher &, const StreamUpdate &, const ShadowRequest &, int rows);
// For an op that `adds`.
void launch_branch(Launcher &, const NormOp &, const ShadowRequest &, int rows);
void launch_cap(Launcher &, const CapOp &, int rows);

// Bias, activation and gate of an op, from sums in the order of the matrix's rows.
void launch_activate(Launcher &, const LinearOp &, Rows sums, Rows out, int rows);
// Between any types.
void launch_convert(Launcher &, Rows from, Rows to, int rows, int width);

void launch_move(Launcher &, const MoveOp &, int rows);
void launch_pixels(Launcher &, const PixelsOp &, int rows);
void launch_pool(Launcher &, const PoolOp &, Extent);
