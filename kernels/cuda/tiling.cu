// Chooses each product's kernel and tiles from its shape alone, so that every run repeats.
#include <stdio.h>
#include <stdlib.h>
#include <algorithm>

#include "kernels/cuda/linear.h"

static bool aligned(const Rows &rows, int bytes) {
  return uintptr_t(rows.data) % bytes == 0 && rows.stride * dtype_size(rows.type) % bytes == 0;
}

// The epilogue has one set of moments, and writes whole quads.
bool linear_is_fusable(const Card &card, const LinearOp &op) {
  const DeviceMatrix &weight = device_matrix(op.weight);
  bool stream_in = op.in.type == DTYPE_F32, stream_out = op.out.type == DTYPE_F32;
  bool padded = stream_out && !op.residual && op.out.stride >= round_up(weight.rows, 64);
  return card.base.type != DTYPE_F32 &&
         !(op.residual && (stream_in || op.activation != ACTIVATION_NONE)) &&
         !(weight.base.gated && stream_out) && (weight.rows % 4 == 0 || padded) &&
         (stream_in || aligned(op.in, 16)) && aligned(op.out, stream_out ? 16 : 8);
}

int moment_parts(const Tiling &tiling, int width) {
  return ceil_div(width, std::min(tiling.features, 64));
}

unsigned fetch_interval(const Card &card, int bytes, int blocks) {
  int pace = getenv("PACE") ? atoi(getenv("PACE")) : 100;
  return int64_t(bytes) * std::min(blocks, 2 * card.processors) * pace / (1024 * 132);
}

static Tiling choose_slim(const Card &card, const LinearOp &op, int rows) {
  const DeviceMatrix &w = device_matrix(op.weight);
  Tiling t = {Path::SLIM, w.base.inputs <= 4096 ? 16 : 8, rows <= 8 ? 8 : 16};

  while (t.features < 32 &&
         ceil_div(w.rows, t.features) * ceil_div(rows, t.rows) > card.processors) {
    Tiling wider = t;
    wider.features += op.residual ? t.features : 8;
    if (slim_shared_bytes(w, wider) > std::min(card.shared_limit - 4096, 136 << 10)) break;
    t = wider;
  }
  if (w.base.inputs % 32 || rows > SLIM_MAX_ROWS ||
      slim_shared_bytes(w, t) > card.shared_limit - 4096)
    t.path = Path::LIBRARY;
  return t;
}

static Tiling choose_tiled(const Card &card, const LinearOp &op, int rows) {
  const DeviceMatrix &w = device_matrix(op.weight);
  int steps = ceil_div(w.base.inputs, 64);
  Tiling t = {Path::TILED, 128, 8};
  while (t.rows < 128 && t.rows < rows) t.rows *= 2;
  auto blocks = [&] { return ceil_div(w.rows, t.features) * ceil_div(rows, t.rows) * t.split; };
  if (2 * blocks() <= card.processors) t.features = 64, t.rows = std::max(t.rows, 16);
  while (2 * blocks() <= card.processors && t.rows > (steps <= 16 ? 32 : 64)) t.rows /= 2;
  while (2 * blocks() <= card.processors && t.split < 8 && steps >= 4 * t.split) t.split *= 2;
  t.stages = std::max(
      2, std::min(ceil_div(steps, t.split),
                  ((getenv("KB") ? atoi(getenv("KB")) : 100) << 10) / tiled_stage_bytes(w, t)));
  if (blocks() <= card.processors && rows > 32 && getenv("DEEP"))
    t.stages = std::min(ceil_div(steps, t.split),
                        ((atoi(getenv("DEEP")) << 10) - (t.split > 1) * t.rows * t.features * 4) /
                            tiled_stage_bytes(w, t));
  return t;
}

Tiling choose_tiling(const Card &card, const LinearOp &op, int rows) {
  if (!linear_is_fusable(card, op)) return {Path::LIBRARY};
  const DeviceMatrix &w = device_matrix(op.weight);
  Tiling slim = choose_slim(card, op, rows);
  if (!card.hopper) return rows <= 32 ? slim : Tiling{Path::LIBRARY};
  if (slim.path == Path::SLIM && int64_t(w.rows) * w.stride <= (rows <= 8    ? 6 << 20
                                                                : rows <= 16 ? 3 << 20
                                                                             : 1 << 20))
    return slim;
  return rows >= (getenv("LIB") ? atoi(getenv("LIB")) : 512) ? Tiling{Path::LIBRARY}
                                                             : choose_tiled(card, op, rows);
}
