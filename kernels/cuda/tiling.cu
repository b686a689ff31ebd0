// Chooses each product's kernel and tiles from its shape alone, so that every run repeats. The
// rules come from an H100: from scripts/tuning/time_tilings.cu and, where neighbouring kernels
// compete for shared memory, from timing whole steps.
#include <math.h>

#include <algorithm>

#include "kernels/cuda/lean.h"

// Such a matrix takes longer to read than a kernel takes to start and end.
static bool is_large(const DeviceMatrix &w) {
  return w.stride >= 2048 && int64_t(w.rows) * w.stride >= 16 << 20;
}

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

bool summarizes_logits(const Tiling &tiling) {
  return tiling.path == Path::LEAN ? lean_part_width(tiling.rows) == 64 : tiling.path != Path::SLIM;
}

int moment_parts(const Tiling &tiling, int width) {
  if (tiling.path == Path::LEAN) return ceil_div(width, lean_part_width(tiling.rows));
  return ceil_div(width, tiling.path == Path::WIDE ? WIDE_TILE : std::min(tiling.features, 64));
}

// The card as a whole then asks for 1.3 KB a cycle, a little under what its memory delivers.
unsigned fetch_interval(const Card &card, int bytes, int blocks) {
  return int64_t(bytes) * std::min(blocks, 2 * card.processors) / 1350;
}

// Shared memory for three blocks on a multiprocessor, for two, and for one with a small neighbour.
// The neighbour is often the next kernel's block, fetching its weights.
enum { THIRD_BYTES = 70 << 10, HALF_BYTES = 107 << 10, ALONE_BYTES = 150 << 10 };

static int block_count(const DeviceMatrix &w, int rows, const Tiling &t) {
  return ceil_div(w.rows, t.features) * ceil_div(rows, t.rows) * t.split;
}

// The narrowest tile that leaves one block for each multiprocessor. Every block reads all of its
// rows, so under 16 features that traffic costs more than the extra blocks gain.
static Tiling choose_slim(const Card &card, const LinearOp &op, int rows) {
  const DeviceMatrix &w = device_matrix(op.weight);
  Tiling t = {Path::SLIM, 8, rows <= 8 ? 8 : 16};
  int most_blocks = op.residual && rows > 16 ? card.processors / 2 : card.processors;
  while (t.features < 32 && (t.features < 16 || block_count(w, rows, t) > most_blocks)) {
    Tiling wider = t;
    wider.features += op.residual ? t.features : 8;
    // Tiles of 24 may reach past the matrix's padding.
    if (round_up(w.rows, wider.features) > round_up(w.rows, MATRIX_ROW_PADDING))
      wider.features = 32;
    if (slim_shared_bytes(w, wider) > std::min<int>(card.shared_limit - 4096, ALONE_BYTES)) break;
    t = wider;
  }
  bool fits = w.base.inputs % 32 == 0 && rows <= SLIM_MAX_ROWS &&
              slim_shared_bytes(w, t) <= card.shared_limit - 4096;
  return fits ? t : Tiling{Path::LIBRARY};
}

// With 64 features both warpgroups would widen the same weights.
static Tiling choose_byte_tile(const Card &card, const DeviceMatrix &w, int rows) {
  Tiling t = {Path::TILED, 128, 8};
  while (t.rows < std::min(rows, 32)) t.rows *= 2;
  if (rows > 32 && (block_count(w, rows, t) > card.processors || (rows > 64 && w.stride >= 2048)))
    t.rows = 64;
  return t;
}

// The smallest tile that leaves a multiprocessor for each block.
static Tiling choose_tile(const Card &card, const DeviceMatrix &w, int rows) {
  if (w.scales) return choose_byte_tile(card, w, rows);
  Tiling t = {Path::TILED, rows <= 16 ? 128 : 64, 8};
  while (t.rows < std::min(rows, 64)) t.rows *= 2;
  // Past 128 rows, long inputs are better split among tiles of 128 features.
  bool long_inputs = rows > 128 && w.stride >= 2048;
  if (block_count(w, rows, t) <= card.processors && !long_inputs) return t;
  t.features = 128;
  if (rows <= 64) return t;
  // Heights of 48 and 96 keep the time from jumping just past 64 and 128 rows.
  if (block_count(w, rows, t) > card.processors)
    t.rows = ceil_div(rows, 96) == ceil_div(rows, 128) ? 96 : 128;
  else if (ceil_div(rows, 48) == ceil_div(rows, 64))
    t.rows = 48;
  return t;
}

// A split must leave each block enough inputs to pay for the exchange. Large clusters of large
// blocks wait long for room, so they must not need the whole card.
static int choose_split(const Card &card, const DeviceMatrix &w, int rows, const Tiling &t) {
  int least_inputs = rows <= 16 ? 256 : 384;
  for (int split : {8, 6, 4, 3, 2}) {
    bool large = split > 2 && (rows > 32 || w.stride > 512 * split);
    int room = large ? card.processors * 3 / 4 : card.processors;
    if (w.stride >= least_inputs * split && block_count(w, rows, t) * split <= room) return split;
  }
  return 1;
}

static Tiling with_stages(const Card &card, const DeviceMatrix &w, int rows, Tiling t) {
  bool crowded = block_count(w, rows, t) > card.processors;
  int bytes = crowded      ? (rows <= 8 ? THIRD_BYTES : HALF_BYTES)
              : rows <= 32 ? HALF_BYTES
                           : ALONE_BYTES;
  t.stages = std::max(tiled_stages(w, t, bytes), 2);
  return t;
}

static Tiling choose_tiled(const Card &card, const DeviceMatrix &w, int rows) {
  Tiling t = choose_tile(card, w, rows);
  t.split = choose_split(card, w, rows, t);
  return with_stages(card, w, rows, t);
}

// The split sets the order of summation, so it stays that of one row, and only the height follows.
static Tiling choose_steady_tiled(const Card &card, const DeviceMatrix &w, int rows) {
  Tiling t = choose_tiled(card, w, 1);
  while (t.rows < std::min<int>(rows, MOST_STEADY_ROWS)) t.rows *= 2;
  return with_stages(card, w, rows, t);
}

// FP8 keeps its precision beside an outlier, and int8 does not. docs/precision.md has the inputs
// where that shows: those of the logits, of a feed-forward output, and after an RMS norm.
static bool rounds_inputs(const LinearOp &op) {
  const DeviceMatrix &w = device_matrix(op.weight);
  bool has_outliers =
      op.residual ? w.base.inputs > w.rows : op.out.type == DTYPE_F32 || op.norm.kind == NORM_RMS;
  return w.scales && (w.type == DTYPE_FP8 || !has_outliers);
}

// The wide kernels load and store eight values at a time.
static bool fits_wide(const LinearOp &op) {
  const DeviceMatrix &w = device_matrix(op.weight);
  return w.base.inputs % 8 == 0 && aligned(op.out, 16) &&
         (w.rows % 8 == 0 || (op.out.type == DTYPE_F32 && !op.residual));
}

// With fewer tiles the tiled kernel, which can split the inputs, is faster. Weights that must be
// widened first need more rows to pay for that. Blocks work in pairs, so three tiles of rows cost
// as much as four, and in 16 bits need more tiles to win. A large matrix splits its inputs here
// too.
static bool suits_wide(const Card &card, const LinearOp &op, int rows) {
  const DeviceMatrix &w = device_matrix(op.weight);
  bool widened = w.scales && !rounds_inputs(op);
  if (may_split_wide(card, op) && !widened)
    return rows > (w.scales && int64_t(w.rows) * w.stride >= 48 << 20 ? 64 : 128);
  int down = ceil_div(rows, WIDE_TILE), least_tiles = down == 3 && !w.scales ? 100 : 72;
  return fits_wide(op) && rows > (widened ? 512 : 192) &&
         down * ceil_div(w.rows, WIDE_TILE) >= least_tiles;
}

// Without Hopper's products, 16-bit inputs are left to the library.
static bool fits_wide_bytes(const Card &card, const LinearOp &op) {
  bool able = device_matrix(op.weight).type == DTYPE_FP8 ? card.mma_fp8 : card.mma_int8;
  return able && rounds_inputs(op) && fits_wide(op);
}

constexpr Tiling WIDE_BYTES = {Path::WIDE, WIDE_TILE, WIDE_TILE, 1, 0, true};

bool may_split_wide(const Card &card, const LinearOp &op) {
  const DeviceMatrix &w = device_matrix(op.weight);
  return card.hopper && !card.base.reproducible && is_large(w) && fits_wide(op) &&
         !(w.type == DTYPE_I8 && rounds_inputs(op));
}

// In steps of a tile with two panels, which take less than twice as long as one since they share
// their rows' traffic. A large matrix's figures are fitted to scripts/tuning/time_layers.c.
static double wide_steps(const Card &card, const LinearOp &op, int rows, const Tiling &t) {
  const DeviceMatrix &w = device_matrix(op.weight);
  int clusters = card.processors / 2, panels = t.features / WIDE_TILE,
      pairs = ceil_div(rows, 2 * WIDE_TILE) * ceil_div(w.rows, t.features), rest = pairs % clusters,
      rounds = ceil_div(pairs, clusters), steps = ceil_div(w.stride, t.bytes ? 128 : 64);
  double rounding =
      t.bytes && w.type == DTYPE_FP8 && !writes_fp8(card, w, t) ? 4 + 1e-6 * rows * w.rows : 0;
  if (!may_split_wide(card, op)) return rounds * steps * (1 + panels) / 3.0 + rounding;
  if (rest * t.split > clusters) return INFINITY;
  double tile = steps * (panels == 2 ? 1 : 0.53),
         joining = t.split > 1 ? panels * (1.2 + 2.3 * (t.split - 1)) : 0;
  return pairs / clusters * tile + (rest ? tile / t.split : 0) + 4 * rounds + joining + rounding;
}

static Tiling choose_wide(const Card &card, const LinearOp &op, int rows, bool rounded) {
  Tiling best = {Path::WIDE, 2 * WIDE_TILE, WIDE_TILE, 1, 0, rounded};
  // A gated tile of one panel cannot write FP8, and a later pass would round to other bits.
  if (card.base.reproducible && rounded && op.weight->gated) return best;
  double least = INFINITY;
  for (int split = 1; split <= (may_split_wide(card, op) ? 4 : 1); split++)
    for (int panels = 1; panels <= 2; panels++) {
      Tiling t = {Path::WIDE, panels * WIDE_TILE, WIDE_TILE, split, 0, rounded};
      double steps = wide_steps(card, op, rows, t);
      if (steps < least - 1e-6) least = steps, best = t;
    }
  return best;
}

bool writes_fp8(const Card &card, const DeviceMatrix &w, const Tiling &t) {
  return !w.base.gated || (card.hopper && t.features == 2 * WIDE_TILE && w.rows % t.features == 0);
}

// The kernel for the rows that the op expects, however many there are. A wide tile's second panel
// changes no order of summation. Inputs are not rounded to int8, which few rows would otherwise be
// spared.
static Tiling choose_reproducible(const Card &card, const LinearOp &op, int rows) {
  const DeviceMatrix &w = device_matrix(op.weight);
  bool fp8 = w.type == DTYPE_FP8;
  if (!card.hopper && fp8 && fits_wide_bytes(card, op)) return WIDE_BYTES;
  if (w.bricks.bytes || (!card.hopper && w.scales)) return choose_lean(card, w, rows);
  if (!card.hopper) return {Path::LIBRARY};
  if (fits_wide(op) && !op.few_rows) return choose_wide(card, op, rows, fp8);
  return choose_steady_tiled(card, w, rows);
}

// Up to so many rows, widening in registers beats a pass ahead of a faster product.
enum { LEAN_ROWS = 128 };

static Tiling choose_for_bricks(const Card &card, const LinearOp &op, int rows) {
  if (!card.hopper && rows > LEAN_ROWS) return {Path::LIBRARY};
  if (card.hopper && rows > LEAN_ROWS && suits_wide(card, op, rows))
    return choose_wide(card, op, rows, false);
  return choose_lean(card, device_matrix(op.weight), rows);
}

static Tiling choose_portable(const Card &card, const LinearOp &op, int rows, Tiling slim) {
  const DeviceMatrix &w = device_matrix(op.weight);
  bool rounds = fits_wide_bytes(card, op);
  if (rounds && suits_wide(card, op, rows)) return WIDE_BYTES;
  if (slim.path == Path::SLIM || !w.scales || (!rounds && rows > LEAN_ROWS)) return slim;
  return choose_lean(card, w, rows);
}

// Where memory alone should set the pace. Hopper's tiled kernel starts sooner, so there a matrix
// must have long rows, and a tile for every multiprocessor.
static bool suits_lean(const Card &card, const DeviceMatrix &w, int rows) {
  if (!card.hopper) return is_large(w) && rows <= SLIM_MAX_ROWS;
  return std::min(w.rows, w.stride) >= 4096 && rows <= (w.scales ? 16 : 32);
}

Tiling choose_tiling(const Card &card, const LinearOp &op, int rows) {
  if (!linear_is_fusable(card, op)) return {Path::LIBRARY};
  if (card.base.reproducible) return choose_reproducible(card, op, rows);
  const DeviceMatrix &w = device_matrix(op.weight);
  if (w.bricks.bytes) return choose_for_bricks(card, op, rows);
  if (suits_lean(card, w, rows)) return choose_lean(card, w, rows);
  Tiling slim = choose_slim(card, op, rows);
  if (!card.hopper) return choose_portable(card, op, rows, slim);
  // The slim kernel's time grows with rows times weights, and long rows of a small matrix give it
  // too few blocks. The tiled one starts 0.6 us behind.
  int64_t weights = int64_t(w.rows) * w.stride;
  if (slim.path == Path::SLIM && (w.stride <= 2048 || w.rows >= 1024) &&
      weights * std::max(rows, 5) <= 32 << 20)
    return slim;
  if (suits_wide(card, op, rows)) return choose_wide(card, op, rows, rounds_inputs(op));
  return choose_tiled(card, w, rows);
}

void launch_linear(Launcher &launcher, const LinearArgs &a, const Tiling &tiling) {
  if (tiling.path == Path::LEAN) return launch_lean(launcher, a, tiling);
  if (tiling.path == Path::WIDE)
    return launcher.card->hopper ? launch_wide(launcher, a, tiling)
                                 : launch_wide_bytes(launcher, a);
  (tiling.path == Path::SLIM ? launch_slim : launch_tiled)(launcher, a, tiling);
}
