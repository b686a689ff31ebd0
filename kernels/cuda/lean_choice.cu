// Chooses the lean product's tile, as the one with the fewest cycles by a rough count.
#include <math.h>

#include <algorithm>

#include "kernels/cuda/lean.h"
#include "kernels/cuda/tensor_map.h"
#include "kernels/cuda/tuned.h"

// Up to 16 rows, two blocks fit on a multiprocessor: this kernel's and the next one's.
enum { SHARED_RING_BYTES = 102 << 10, OTHER_BYTES = 11 << 10 };

// Of rows, for experts that are chosen evenly.
static int expected_row_tiles(int experts, int pairs, int height) {
  double each = double(pairs) / experts;
  return int(ceil(each < 1 ? experts * (1 - exp(-each))
                           : experts * (each / height + 0.5 + 0.5 / (1 + each))));
}

LeanShape lean_shape(const Card &card, const DeviceMatrix &w, const Tiling &t, int rows,
                     int pairs) {
  LeanShape s = {t.features, LEAN_WARPS * BRICK_ROWS / t.features,
                 t.rows == 8 ? std::min(rows, 8) : t.rows};
  s.weight_bytes = LEAN_WARPS * (w.bricks.bytes ? w.bricks.bytes
                                                : BRICK_ROWS * BRICK_INPUTS * dtype_size(w.type));
  int sums = s.chunks * std::min<int>(s.height, LEAN_ROUND) * (t.features + 4) * sizeof(float);
  s.stage_bytes = round_up(std::max(s.weight_bytes + s.chunks * s.height * BOX_BYTES, sums),
                           w.bricks.bytes ? BOX_BYTES : SWIZZLE_ALIGNMENT);
  s.steps = ceil_div(w.stride / BRICK_INPUTS, s.chunks);
  int down = !pairs      ? ceil_div(rows, t.rows)
             : rows == 1 ? pairs
                         : expected_row_tiles(w.base.experts, pairs, t.rows);
  s.tiles = down * ceil_div(w.rows, t.features);
  s.blocks = pairs && rows > 1
                 ? card.processors
                 : ceil_div(s.tiles, ceil_div(s.tiles, card.processors * tuned("XT_PER", 1)));
  return s;
}

// L2 gives a multiprocessor 32 bytes a cycle, and memory gives the card 1600.
static double cycles(const Card &card, const DeviceMatrix &w, const Tiling &t, const LeanShape &s,
                     int filled) {
  int groups = t.rows / 8;
  double arithmetic = (w.bricks.bytes ? 230 + 25 * groups
                       : w.scales     ? 230
                                      : 60) +
                      105 * groups,
         traffic = (s.weight_bytes + s.chunks * filled * BOX_BYTES) / 32.0,
         memory = w.base.experts || s.tiles == ceil_div(w.rows, t.features)
                      ? s.weight_bytes * s.blocks / 1600.0
                      : 0;
  double tile = s.steps * std::max(arithmetic, traffic) + 600 * ceil_div(filled, LEAN_ROUND);
  // Where memory sets the pace, the quicker block still ends sooner.
  return ceil_div(s.tiles, card.processors) * (std::max(tile, s.steps * memory) + tile / 4);
}

// A reproducible product has one order of summation, which the features of its tile set. Only
// experts have no moments, whose order would change with the tile's rows.
static bool is_allowed(const Card &card, const Tiling &t, int pairs) {
  if (t.features < lean_part_width(t.rows)) return false;
  return !card.base.reproducible ||
         (t.features == LEAN_MOST_FEATURES && (pairs || t.rows == LEAN_MOST_ROWS));
}

Tiling choose_lean(const Card &card, const DeviceMatrix &w, int rows, int pairs) {
  Tiling best = {Path::LIBRARY};
  double least = INFINITY;
  int load = pairs ? std::min(rows, ceil_div(pairs, w.base.experts)) : rows;
  for (int height = 8; height <= LEAN_MOST_ROWS; height *= 2)
    for (int features = BRICK_ROWS; features <= LEAN_MOST_FEATURES; features *= 2) {
      Tiling t = {Path::LEAN, features, height};
      LeanShape s = lean_shape(card, w, t, rows, pairs);
      int room = card.shared_limit - OTHER_BYTES;
      if (height <= 16 && 2 * s.stage_bytes <= SHARED_RING_BYTES)
        room = std::min<int>(room, tuned("XT_RING", SHARED_RING_BYTES >> 10) << 10);
      t.stages = std::min<int>(room / s.stage_bytes, LEAN_MOST_STAGES);
      if (t.stages < 2 || !is_allowed(card, t, pairs)) continue;
      if (tuned("XT_F", features) != features || tuned("XT_H", height) != height) continue;
      double count = cycles(card, w, t, s, std::min(load, height)) * (t.stages == 2 ? 1.2 : 1);
      if (count < least) least = count, best = t;
    }
  return best;
}
