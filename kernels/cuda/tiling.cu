// Chooses each product's kernel and tiles from its shape alone, so that every run repeats. The
// constants come from scripts/tuning/time_tilings.cu on an H100.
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

// The card as a whole then asks for 1.3 KB a cycle, a little under what its memory delivers.
unsigned fetch_interval(const Card &card, int bytes, int blocks) {
  return int64_t(bytes) * std::min(blocks, 2 * card.processors) / 1350;
}

// Up to half a multiprocessor's shared memory, the next kernel fits beside a block and can fetch.
enum { SHARING_BYTES = 107 << 10, ALONE_BYTES = 150 << 10 };

static int block_count(const DeviceMatrix &w, int rows, const Tiling &t) {
  return ceil_div(w.rows, t.features) * ceil_div(rows, t.rows) * t.split;
}

// The narrowest tile that leaves one block for each multiprocessor. Every block reads all of its
// rows, so under 16 features that traffic costs more than the extra blocks gain.
static Tiling choose_slim(const Card &card, const LinearOp &op, int rows) {
  const DeviceMatrix &w = device_matrix(op.weight);
  Tiling t = {Path::SLIM, 8, rows <= 8 ? 8 : 16};
  while (t.features < 32 && (t.features < 16 || block_count(w, rows, t) > card.processors)) {
    Tiling wider = t;
    wider.features += op.residual ? t.features : 8;
    if (slim_shared_bytes(w, wider) > std::min<int>(card.shared_limit - 4096, ALONE_BYTES)) break;
    t = wider;
  }
  bool fits = w.base.inputs % 32 == 0 && rows <= SLIM_MAX_ROWS &&
              slim_shared_bytes(w, t) <= card.shared_limit - 4096;
  return fits ? t : Tiling{Path::LIBRARY};
}

// Clusters of large blocks wait long for room, and with few rows the overlap matters most.
static Tiling with_stages(const Card &card, const DeviceMatrix &w, int rows, Tiling t) {
  bool alone = block_count(w, rows, t) <= card.processors && t.split <= 2 && rows > 32;
  int inbox = t.split > 1 ? round_up(t.rows, t.split) * t.features * sizeof(float) : 0;
  int room = ((alone ? ALONE_BYTES : SHARING_BYTES) - inbox) / tiled_stage_bytes(w, t);
  t.stages = std::min(room, ceil_div(w.stride / 64, t.split));
  return t;
}

// The microseconds that depend on the tiling, when all blocks run at once.
static float estimate(const Card &card, const DeviceMatrix &w, int rows, const Tiling &t) {
  int steps = ceil_div(w.stride / 64, t.split), blocks = block_count(w, rows, t);
  float area = t.features * t.rows / 4096.0f, load = ceil_div(blocks, card.processors);
  float step =
      load * (0.0004f * t.features + 0.0008f * t.rows + 0.01f * area) + (w.scales ? 0.15f : 0.02f);
  float exchange = t.split > 1 ? 0.2f + 0.35f * load * area : 0;
  float crowding = t.split > 2 && blocks > card.processors * 10 / 11 ? 0.3f : 0;
  return steps * step + 0.03f * (steps - t.stages) + 0.25f * load * area / t.split + exchange +
         crowding + (t.features == 64 ? 0.35f : 0);
}

static Tiling choose_tiled(const Card &card, const DeviceMatrix &w, int rows) {
  // Widening 8-bit weights takes registers, and has a latency that a second block can hide.
  int widest = w.scales ? 64 : 128, most_blocks = card.processors * (w.scales ? 2 : 1);
  Tiling best = {Path::TILED, 128, 8};
  while (best.rows < std::min(rows, widest)) best.rows *= 2;
  best = with_stages(card, w, rows, best);
  if (block_count(w, rows, best) > most_blocks) return best;
  float least = estimate(card, w, rows, best);
  for (int features : {64, 128})
    for (int n = 8; n <= widest; n *= 2)
      for (int split : {1, 2, 3, 4, 6, 8}) {
        Tiling t = with_stages(card, w, rows, {Path::TILED, features, n * 128 / features, split});
        if (block_count(w, rows, t) > most_blocks || 2 * split > w.stride / 64 ||
            t.stages < std::min(3, w.stride / 64 / split))
          continue;
        if (float time = estimate(card, w, rows, t); time < least) least = time, best = t;
      }
  return best;
}

Tiling choose_tiling(const Card &card, const LinearOp &op, int rows) {
  if (!linear_is_fusable(card, op)) return {Path::LIBRARY};
  const DeviceMatrix &w = device_matrix(op.weight);
  Tiling slim = choose_slim(card, op, rows);
  if (!card.hopper) return slim;
  // The slim kernel's time grows with rows times weights; the tiled one starts 0.6 us behind.
  int64_t weights = int64_t(w.rows) * w.stride;
  if (slim.path == Path::SLIM && weights * std::max(rows, 5) <= 32 << 20) return slim;
  // cuBLASLt's main loop is a third faster, which in the end outweighs the kernels that it adds.
  if (int64_t(rows) * (op.residual ? w.rows : w.base.inputs) > 3 << 20) return {Path::LIBRARY};
  return choose_tiled(card, w, rows);
}
