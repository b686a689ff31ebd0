// Log-softmax and the choice of candidates, a block for each row. search_select.h has the rules.
#include "kernels/cuda/sweep.cuh"
#include "kernels/search_advance.h"

// A warp summarises one tile again, after edits. Bans leave minus infinity in it.
DEVICE float2 summarize_tile(const float *logits, int vocabulary, int tile) {
  float values[2], sum = 0;
  int first = tile * LOGIT_TILE + threadIdx.x % 32;
  for (int i = 0; i < 2; i++)
    values[i] = first + 32 * i < vocabulary ? logits[first + 32 * i] : -INFINITY;
  float best = lanes_max(fmaxf(values[0], values[1]));
  for (int i = 0; i < 2; i++) {
    if (values[i] > -INFINITY) sum += __expf(values[i] - best);
  }
  return {best, lanes_sum(sum)};
}

enum { TILE_LANES = 4, TILE_THREADS = 256 };

// For logits from a library's product. Four lanes take a tile, 16 bytes at a time if ALIGNED.
template <bool ALIGNED>
static __global__ void logit_tiles_kernel(Stage stage, Rows logits, int vocabulary, float2 *tiles) {
  constexpr int OWN = LOGIT_TILE / TILE_LANES;
  stage.begin();
  stage.wait();
  int count = logit_tile_count(vocabulary), blocks = ceil_div(count * TILE_LANES, TILE_THREADS);
  // The last rows first: those are the ones still in L2.
  int64_t row = (gridDim.x - 1 - blockIdx.x) / blocks;
  int tile = (blockIdx.x % blocks * TILE_THREADS + threadIdx.x) / TILE_LANES;
  float values[OWN], best = -INFINITY, sum = 0;
#pragma unroll
  for (int i = 0; i < OWN; i += 4) {
    int first = tile * LOGIT_TILE + i * TILE_LANES + threadIdx.x % TILE_LANES * 4;
    const float *from = row_of<float>(logits, row) + first;
    Pack<float, 4> pack = ALIGNED && first < vocabulary ? load_pack<4>(from) : Pack<float, 4>{};
#pragma unroll
    for (int j = 0; j < 4; j++)
      values[i + j] = first + j >= vocabulary ? -1e30f : ALIGNED ? pack[j] : from[j];
  }
#pragma unroll
  for (float value : values) best = fmaxf(best, value);
  best = lanes_max(best, TILE_LANES);
#pragma unroll
  for (float value : values) sum += fmaf(value, 0, __expf(value - best));
  sum = lanes_sum(sum, TILE_LANES);
  if (threadIdx.x % TILE_LANES == 0 && tile < count) tiles[row * count + tile] = {best, sum};
}

DEVICE float log_sum_exp(const float2 *tiles, int count, Team team) {
  float best = -1e38f, sum = 0;
  FOR_TEAM (i, count, team) best = fmaxf(best, tiles[i].x);
  best = lanes_max(best);
  FOR_TEAM (i, count, team) sum += tiles[i].y * __expf(tiles[i].x - best);
  float2 of_warp = across_warps(float2{best, lanes_sum(sum)}, float2{-1e38f, 0});
  best = lanes_max(of_warp.x);
  return best + logf(lanes_sum(of_warp.y * __expf(of_warp.x - best)));
}

static __global__ void score_kernel(Stage stage, ScoreOp op, const float2 *tiles) {
  stage.begin();
  stage.wait();
  int count = logit_tile_count(op.vocabulary);
  tiles += int64_t(blockIdx.x) * count;
  const float *logits = row_of<float>(op.logits, blockIdx.x);
  float lse = log_sum_exp(tiles, count, {int(threadIdx.x), int(blockDim.x)});
  if (threadIdx.x == 0) op.out[blockIdx.x] = logits[op.targets[blockIdx.x]] - lse;
  if (!op.best) return;
  // The best tile first, and then the best logit in it.
  uint64_t key = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) key = max(key, rank_key(tiles[i].x, i));
  int token = max(key_token(block_best(key)), 0) * LOGIT_TILE + threadIdx.x;
  bool inside = threadIdx.x < LOGIT_TILE && token < op.vocabulary;
  key = block_best(inside ? rank_key(logits[token], token) : 0);
  if (threadIdx.x == 0) op.best[blockIdx.x] = {key_token(key), key_value(key) - lse};
}

DEVICE void refresh_tiles(const Sweep &s, const uint8_t *touched) {
  int warps = blockDim.x / 32;
  __syncthreads();
  for (int first = threadIdx.x / 32; first < s.tile_count; first += 32 * warps) {
    int own = first + threadIdx.x % 32 * warps;
    for (unsigned left = __ballot_sync(WHOLE_WARP, own < s.tile_count && touched[own]); left;
         left &= left - 1) {
      int tile = first + (__ffs(left) - 1) * warps;
      float2 summary = summarize_tile(s.logits, s.vocabulary, tile);
      if (threadIdx.x % 32 == 0) s.tiles[tile] = summary;
    }
  }
  __syncthreads();
}

// Bans what the mask lacks. That changes nearly every tile, so all are summarised again, by eight
// lanes each.
DEVICE void apply_mask(const Sweep &s, const uint32_t *mask) {
  constexpr int LANES = 8, OWN = LOGIT_TILE / LANES;
  __syncthreads();
#pragma unroll 1
  for (int first = 0; first < s.tile_count; first += blockDim.x / LANES) {
    int tile = first + threadIdx.x / LANES, token = tile * LOGIT_TILE + threadIdx.x % LANES;
    uint32_t words[2];
    float values[OWN], best = -INFINITY, sum = 0;
#pragma unroll
    for (int i = 0; i < 2; i++)
      words[i] = token + 32 * i < s.vocabulary ? __ldcg(mask + 2 * tile + i) : 0;
#pragma unroll
    for (int i = 0; i < OWN; i++)
      values[i] = token + i * LANES < s.vocabulary ? s.logits[token + i * LANES] : -INFINITY;
#pragma unroll
    for (int i = 0; i < OWN; i++) {
      int own = token + i * LANES;
      if (own < s.vocabulary && !(words[i * LANES / 32] >> own % 32 & 1))
        s.logits[own] = values[i] = -INFINITY;
      best = fmaxf(best, values[i]);
    }
    best = lanes_max(best, LANES);
#pragma unroll
    for (float value : values) sum += value > -INFINITY ? __expf(value - best) : 0;
    sum = lanes_sum(sum, LANES);
    if (threadIdx.x % LANES == 0 && tile < s.tile_count) s.tiles[tile] = {best, sum};
  }
  __syncthreads();
}

// For other cards, ptxas would spill to fit one more block unless told how many are wanted.
#if __CUDA_ARCH__ == 900
#define SELECT_BOUNDS(threads) __launch_bounds__(threads)
#else
#define SELECT_BOUNDS(threads) __launch_bounds__(threads, 1024 / (threads))
#endif

// With SAMPLE, rows may sample. With TOPS, they may report their likeliest tokens.
template <bool SAMPLE, bool TOPS>
DEVICE void select_row(const Stage &stage, const Search &search, Rows logits, RowMap map,
                       Summaries given) {
  extern __shared__ float2 summaries[];
  __shared__ Slot slot;
  Sweep sweep = {row_of<float>(logits, blockIdx.x), summaries, search.vocabulary,
                 logit_tile_count(search.vocabulary)};
  auto *touched = reinterpret_cast<uint8_t *>(summaries + sweep.tile_count);
  Team team = {int(threadIdx.x), SAMPLE ? int(SAMPLE_THREADS) : int(MAX_GROUPS)};
  int row = state_row(map, blockIdx.x);
  bool live = row >= 0 && search.lengths[row] > 0;
  int index = max(row, 0) / map.beams;
  const int32_t *list = slot_list(&search, index);
  slot_load_row(&search, max(row, 0), &slot, team);
  const Rules &rules = slot.rules;
  stage.wait();
  if (!live) return;
  float floor = given.floors ? __ldcg(given.floors + blockIdx.x) : -INFINITY;

#pragma unroll 4
  for (int i = team.lane; i < sweep.tile_count; i += team.lanes) {
    summaries[i] = __ldcg(given.tiles + int64_t(blockIdx.x) * sweep.tile_count + i);
    touched[i] = 0;
  }
  float lse = log_sum_exp(summaries, sweep.tile_count, team);
  if (!isfinite(lse)) return select_not_finite(&search, row);
  if (TOPS && rules.top_count)
    sweep_few(sweep, rules.top_count, [&](int rank, int token, float logit) {
      select_top(&search, &slot, row, rank, token, logit, lse);
    });
  if (select_forced(&search, &slot, row, sweep.logits, lse, team)) return;
  select_edit(&search, &slot, row, list, sweep.logits, lse, touched, team);
  if (search.masks && rules.guided) {
    apply_mask(sweep, search.masks + int64_t(blockIdx.x) * mask_words(&search));
  } else if (SAMPLE || rules.renormalize) {
    refresh_tiles(sweep, touched);
  } else {
    __syncthreads();
    FOR_TEAM (i, sweep.tile_count, team)
      if (touched[i] && summaries[i].x >= floor) summaries[i].x = UNKNOWN_BEST;
  }
  float base = rules.renormalize ? log_sum_exp(summaries, sweep.tile_count, team) : lse;
  auto offer = [&](int rank, int token, float logit) {
    select_offer(&search, &slot, row, rank, token, logit, lse, base);
  };
  if constexpr (SAMPLE) {
    if (!rules.sample) return sweep_few(sweep, 1, offer);
    int token = sweep_sample(sweep, rules, select_noise_key(&slot, row_beam(&search, row)));
    if (threadIdx.x == 0) offer(0, token, sweep.logits[max(token, 0)]);
  } else {
    sweep_best(sweep, floor, rules.keep, offer);
  }
}

template <bool SAMPLE, bool TOPS, bool PLAIN = false>
static __global__ void SELECT_BOUNDS(SAMPLE ? int(SAMPLE_THREADS) : int(MAX_GROUPS))
    select_kernel(Stage stage, const __grid_constant__ Search search, Rows logits, RowMap map,
                  Summaries given) {
  stage.begin();
  select_row<SAMPLE, TOPS>(stage, as_compiled<PLAIN>(search), logits, map, given);
}

// What each block wrote before, all see after.
DEVICE void meet_beams(int beams) {
#if __CUDA_ARCH__ >= 900
  if (beams > 1) {
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
    return;
  }
#endif
  __syncthreads();
}

// A cluster takes a request: each block selects for one beam, and the first then advances.
template <bool PLAIN>
static __global__ void __launch_bounds__(MAX_GROUPS, 4)
    search_kernel(Stage stage, const __grid_constant__ Search whole, Rows logits, RowMap map,
                  Summaries given) {
  const Search search = as_compiled<PLAIN>(whole);
  __shared__ Advance work;
  stage.begin();
  Team team = {int(threadIdx.x), MAX_GROUPS};
  int slot = blockIdx.x % map.beams ? -1 : map.slots[blockIdx.x / map.beams];
  if (slot >= 0) advance_load(&search, slot, &work, team);
  select_row<false, false>(stage, search, logits, map, given);
  meet_beams(map.beams);
  if (slot >= 0) advance_request(&search, slot, &work, team);
}

void launch_logit_tiles(Launcher &launcher, Rows logits, int vocabulary, float2 *tiles, int rows) {
  unsigned blocks = rows * ceil_div(logit_tile_count(vocabulary) * TILE_LANES, TILE_THREADS);
  launcher.launch(in_packs(4, 4, {logits}) ? logit_tiles_kernel<true> : logit_tiles_kernel<false>,
                  {blocks, TILE_THREADS}, {"summarize", 4.0 * rows * vocabulary}, logits,
                  vocabulary, tiles);
}

void launch_score(Launcher &launcher, const ScoreOp &op, const float2 *tiles, int rows) {
  launcher.launch(score_kernel, {unsigned(rows), 128},
                  {"score", 8.0 * rows * logit_tile_count(op.vocabulary)}, op, tiles);
}

static auto pick_select(const Search &search) {
  if (search_is_plain(search)) return select_kernel<false, false, true>;
  bool tops = search.top_capacity > 0;
  return search.samples ? (tops ? select_kernel<true, true> : select_kernel<true, false>)
                        : (tops ? select_kernel<false, true> : select_kernel<false, false>);
}

void launch_select(Launcher &launcher, const SearchOp &op, Summaries given, int rows) {
  const Search &search = *op.search;
  int bytes = logit_tile_count(search.vocabulary) * (sizeof(float2) + 1);
  launcher.launch(pick_select(search),
                  {unsigned(rows), search.samples ? int(SAMPLE_THREADS) : int(MAX_GROUPS), bytes},
                  {search.samples ? "sample" : "best", double(rows) * bytes}, search, op.logits,
                  op.map, given);
}

// With more rows, clusters are slower to start than a second kernel.
bool suits_search(const Card &card, const SearchOp &op, int rows) {
  return card.overlaps && !op.search->samples && !op.search->top_capacity && rows <= 8;
}

void launch_search(Launcher &launcher, const SearchOp &op, Summaries given, int rows) {
  int bytes = logit_tile_count(op.search->vocabulary) * (sizeof(float2) + 1);
  launcher.launch(search_is_plain(*op.search) ? search_kernel<true> : search_kernel<false>,
                  {unsigned(rows), MAX_GROUPS, bytes, op.map.beams},
                  {"search", double(rows) * bytes}, *op.search, op.logits, op.map, given);
}
