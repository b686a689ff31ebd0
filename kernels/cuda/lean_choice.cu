// Chooses the lean product's tile, as the one with the fewest cycles by a rough count.
#include <math.h>

#include <algorithm>

#include "kernels/cuda/lean.h"
#include "kernels/cuda/tensor_map.h"

// A block's shared memory outside the ring: its own, the ring's alignment, and the system's.
enum { OTHER_BYTES = LEAN_OWN_BYTES + SWIZZLE_ALIGNMENT + 1024 };
// Where two of these fit, a multiprocessor takes two blocks of up to 16 rows.
enum { HALF_RING_BYTES = 100 << 10 };

static bool can_share(const Card &card, int tile_rows) {
  return tile_rows <= 16 && card.shared_limit >= 2 * (HALF_RING_BYTES + OTHER_BYTES);
}

// Blocks start wherever there is room. If they are few, two on one multiprocessor would end long
// after the rest, so each takes just over half. That still leaves room for most neighbours.
int lean_shared_bytes(const Card &card, const LeanShape &s, int stages) {
  int least = s.blocks <= card.processors ? card.shared_limit / 2 + 1024 - OTHER_BYTES : 0;
  return SWIZZLE_ALIGNMENT + std::max(stages * s.stage_bytes, least);
}

// Tiles of rows, for experts that are chosen evenly.
static int expected_row_tiles(int experts, int pairs, int height) {
  double each = double(pairs) / experts;
  return int(ceil(each < 1 ? experts * (1 - exp(-each))
                           : experts * (each / height + 0.5 + 0.5 / (1 + each))));
}

LeanShape lean_shape(const Card &card, const DeviceMatrix &w, const Tiling &t, int rows,
                     int pairs) {
  int sharing = LEAN_WARPS * BRICK_ROWS / t.features,
      depth = lean_depth(w.type == DTYPE_I4, t.rows),
      chunk_bytes =
          w.bricks.bytes ? w.bricks.bytes : BRICK_ROWS * BRICK_INPUTS * dtype_size(w.type);
  LeanShape s = {t.features, sharing * depth, t.rows == 8 ? std::min(rows, 8) : t.rows,
                 LEAN_WARPS * depth * chunk_bytes};
  int sums = sharing * std::min<int>(s.height, LEAN_ROUND) * (t.features + 4) * sizeof(float);
  s.stage_bytes = round_up(std::max(s.weight_bytes + s.chunks * s.height * BOX_BYTES, sums),
                           w.bricks.bytes && t.rows == 8 ? BOX_BYTES : SWIZZLE_ALIGNMENT);
  s.steps = ceil_div(w.stride / BRICK_INPUTS, s.chunks);
  int down = !pairs      ? ceil_div(rows, t.rows)
             : rows == 1 ? pairs
                         : expected_row_tiles(w.base.experts, pairs, t.rows);
  s.tiles = down * ceil_div(w.rows, t.features);
  int places = card.processors * (can_share(card, t.rows) ? 2 : 1);
  s.blocks = pairs && rows > 1 ? places : ceil_div(s.tiles, ceil_div(s.tiles, places));
  return s;
}

// Of the busiest multiprocessor. Memory is left out, since it takes as long for any tile. L2 gives
// a multiprocessor 38 bytes a cycle, and a block that is alone there waits more than two do.
static double cycles(const Card &card, const DeviceMatrix &w, const Tiling &t, const LeanShape &s,
                     int filled) {
  int groups = t.rows / 8, together = ceil_div(std::min(s.blocks, s.tiles), card.processors);
  double chunk = w.bricks.bytes ? 450 + 170 * groups : (w.scales ? 500 : 200) + 130 * groups,
         arithmetic = chunk * lean_depth(w.type == DTYPE_I4, t.rows) + (together == 1 ? 200 : 0),
         traffic = (s.weight_bytes + s.chunks * filled * BOX_BYTES) / 38.0;
  double tile = s.steps * std::max(arithmetic, traffic) + 600 + 800 * ceil_div(filled, LEAN_ROUND);
  return together * ceil_div(s.tiles, s.blocks) * tile;
}

// A block that is alone still leaves room for the next kernel's, unless that costs its third stage.
static int count_stages(const Card &card, const Tiling &t, const LeanShape &s) {
  int room = card.shared_limit - OTHER_BYTES;
  if (s.blocks > card.processors)
    room = HALF_RING_BYTES;
  else if (can_share(card, t.rows))
    room = std::min(room, std::max(104 << 10, 3 * s.stage_bytes));
  return std::min<int>(room / s.stage_bytes, LEAN_MOST_STAGES);
}

// A reproducible product has one order of summation, which the features of its tile set. Only
// experts have no moments, whose order would change with the tile's rows.
static bool is_allowed(const Card &card, const Tiling &t, int rows, int pairs) {
  if (t.features < lean_part_width(t.rows)) return false;
  if (!card.base.reproducible) return t.rows == 8 || t.rows < 2 * rows;
  return t.features == LEAN_MOST_FEATURES && (pairs || t.rows == LEAN_MOST_ROWS);
}

Tiling choose_lean(const Card &card, const DeviceMatrix &w, int rows, int pairs) {
  Tiling best = {Path::LIBRARY};
  double least = INFINITY;
  int load = pairs ? std::min(rows, ceil_div(pairs, w.base.experts)) : rows;
  for (int height = 8; height <= LEAN_MOST_ROWS; height *= 2)
    for (int features = BRICK_ROWS; features <= LEAN_MOST_FEATURES; features *= 2) {
      Tiling t = {Path::LEAN, features, height};
      LeanShape s = lean_shape(card, w, t, rows, pairs);
      t.stages = count_stages(card, t, s);
      if (t.stages < 2 || !is_allowed(card, t, rows, pairs)) continue;
      double count = cycles(card, w, t, s, std::min(load, height)) *
                     (t.stages == 2 && s.blocks <= card.processors ? 1.2 : 1);
      if (count < least) least = count, best = t;
    }
  return best;
}
