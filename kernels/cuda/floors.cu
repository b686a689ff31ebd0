// A floor for each row's logits, under which the search will take none. vocabulary.h has the plan.
#include <algorithm>

#include "kernels/cuda/linear.h"
#include "kernels/cuda/vocabulary.h"

enum { THREADS = 128, TILES_A_LANE = 16, MOST_HEAD_TILES = 32 * TILES_A_LANE, MOST_RANK = 64 };

// At least as many as select_edit will ban, by a whole warp.
DEVICE int most_bans(const Search &search, const Slot &slot, int row) {
  const Rules &r = slot.rules;
  const int32_t *history = search.history + int64_t(row) * search.capacity;
  int n = r.no_repeat_ngram, length = slot.length, repeats = 0;
  for (int i = threadIdx.x % 32; n > 0 && i <= length - n; i += 32)
    repeats += same_ids(history + i, history + length - (n - 1), n - 1);
  return __reduce_add_sync(WHOLE_WARP, repeats) + r.banned.count + r.suppressed.count +
         r.first_suppressed.count + r.end_count;
}

// Equal values count once, which only lowers the result.
DEVICE float greatest_at_rank(const float2 *tiles, int count, int rank) {
  float bests[TILES_A_LANE], last = INFINITY;
#pragma unroll
  for (int i = 0; i < TILES_A_LANE; i++) {
    int tile = 32 * i + threadIdx.x % 32;
    bests[i] = tile < count ? __ldcg(tiles + tile).x : -INFINITY;
  }
  while (rank-- > 0) {
    float best = -INFINITY;
#pragma unroll
    for (float own : bests) best = own < last ? fmaxf(best, own) : best;
    last = lanes_max(best);
  }
  return last;
}

// A warp for each row. Each ban can spoil one tile.
static __global__ void __launch_bounds__(THREADS)
    floors_kernel(Stage stage, const __grid_constant__ Search search, RowMap map, int rows,
                  const float2 *tiles, int head_tiles, float *floors) {
  stage.begin();
  int own = (blockIdx.x * THREADS + threadIdx.x) / 32, rank = 0;
  int row = own < rows ? state_row(map, own) : -1;
  float floor = INFINITY;
  if (row >= 0 && search.lengths[row] > 0) {
    const Slot &slot = search.slots[row / map.beams];
    bool reads_any = slot.rules.reweighs || slot.rules.renormalize || slot.rules.guided ||
                     slot.rules.speech.silence_id || select_is_forced(&slot);
    rank = slot.rules.keep + most_bans(search, slot, row);
    if (reads_any || rank > MOST_RANK) rank = 0;
    floor = -INFINITY;
  }
  stage.wait();
  if (rank)
    floor = greatest_at_rank(tiles + int64_t(own) * logit_tile_count(search.vocabulary), head_tiles,
                             rank);
  if (own < rows && threadIdx.x % 32 == 0) floors[own] = floor;
}

// Logits that nearly fit L2 cost less to store than two more launches. The head is about a tenth of
// the work, in whole rounds of the card's pairs of blocks.
int head_features(const Card &card, const SearchOp &op, const Tiling &tiling, int rows) {
  const Search &search = *op.search;
  if (!card.hopper || tiling.path != Path::WIDE || search.samples || search.top_capacity ||
      search.chained || op.logits.stride < round_up(search.vocabulary, LOGIT_TILE) ||
      int64_t(rows) * search.vocabulary < 17'000'000)
    return 0;
  int down = ceil_div(rows, 2 * WIDE_TILE), pairs = card.processors / 2;
  int wanted = std::max(search.vocabulary / 10, 32 * LOGIT_TILE) / tiling.features;
  int features = ceil_div(wanted * down, pairs) * pairs / down * tiling.features;
  features = std::min(features, MOST_HEAD_TILES * LOGIT_TILE);
  return 2 * features <= search.vocabulary ? features : 0;
}

void launch_floors(Launcher &launcher, const SearchOp &op, const float2 *tiles, int head,
                   float *floors, int rows) {
  launcher.launch(floors_kernel, {unsigned(ceil_div(32 * rows, THREADS)), THREADS},
                  {"floors", 8.0 * rows * head / LOGIT_TILE}, *op.search, op.map, rows, tiles,
                  head / LOGIT_TILE, floors);
}
