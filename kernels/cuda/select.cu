// Log-softmax and the choice of candidates, a block for each row. search_select.h has the rules.
#include "kernels/cuda/sweep.cuh"

// A warp summarises one tile. Bans leave minus infinity, which only `strict` counts as a fault.
DEVICE float2 summarize_tile(const float *logits, int vocabulary, int tile, bool strict) {
  float values[2], sum = 0;
  int first = tile * LOGIT_TILE + threadIdx.x % 32;
  for (int i = 0; i < 2; i++)
    values[i] = first + 32 * i < vocabulary ? logits[first + 32 * i] : -INFINITY;
  float best = lanes_max(fmaxf(values[0], values[1]));
  for (int i = 0; i < 2; i++) {
    if (values[i] > -INFINITY) sum += expf(values[i] - best);
    if (strict && first + 32 * i < vocabulary && !isfinite(values[i])) sum = NAN;
  }
  return {best, lanes_sum(sum)};
}

enum { TILES_OF_WARP = 4, TILE_WARPS = 8 };

static __global__ void logit_tiles_kernel(Stage stage, Rows logits, int vocabulary, float2 *tiles) {
  stage.begin();
  stage.wait();
  int count = logit_tile_count(vocabulary),
      first = (blockIdx.y * TILE_WARPS + threadIdx.x / 32) * TILES_OF_WARP;
  float2 summaries[TILES_OF_WARP];
#pragma unroll
  for (int i = 0; i < TILES_OF_WARP; i++)
    summaries[i] = summarize_tile(row_of<float>(logits, blockIdx.x), vocabulary, first + i, true);
#pragma unroll
  for (int i = 0; i < TILES_OF_WARP; i++)
    if (threadIdx.x % 32 == 0 && first + i < count)
      tiles[int64_t(blockIdx.x) * count + first + i] = summaries[i];
}

// Each thread reads tiles threadIdx.x, and so on in steps of the block.
DEVICE float log_sum_exp(const float2 *tiles, int count) {
  float best = -1e38f, sum = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) best = fmaxf(best, tiles[i].x);
  best = lanes_max(best);
  for (int i = threadIdx.x; i < count; i += blockDim.x) sum += tiles[i].y * expf(tiles[i].x - best);
  float2 of_warp = across_warps(float2{best, lanes_sum(sum)}, float2{-1e38f, 0});
  best = lanes_max(of_warp.x);
  return best + logf(lanes_sum(of_warp.y * expf(of_warp.x - best)));
}

static __global__ void score_kernel(Stage stage, ScoreOp op, const float2 *tiles) {
  stage.begin();
  stage.wait();
  int count = logit_tile_count(op.vocabulary);
  float lse = log_sum_exp(tiles + int64_t(blockIdx.x) * count, count);
  if (threadIdx.x == 0)
    op.out[blockIdx.x] = row_of<float>(op.logits, blockIdx.x)[op.targets[blockIdx.x]] - lse;
}

DEVICE void refresh_tiles(const Sweep &s, const uint8_t *touched) {
  int warps = blockDim.x / 32;
  __syncthreads();
  for (int first = threadIdx.x / 32; first < s.tile_count; first += 32 * warps) {
    int own = first + threadIdx.x % 32 * warps;
    for (unsigned left = __ballot_sync(WHOLE_WARP, own < s.tile_count && touched[own]); left;
         left &= left - 1) {
      int tile = first + (__ffs(left) - 1) * warps;
      float2 summary = summarize_tile(s.logits, s.vocabulary, tile, false);
      if (threadIdx.x % 32 == 0) s.tiles[tile] = summary;
    }
  }
  __syncthreads();
}

template <bool SAMPLE>
static __global__ void __launch_bounds__(SAMPLE ? SAMPLE_THREADS : MAX_GROUPS)
    select_kernel(Stage stage, const __grid_constant__ Search search, Rows logits, RowMap map,
                  const float2 *tiles) {
  extern __shared__ float2 summaries[];
  stage.begin();
  Sweep sweep = {row_of<float>(logits, blockIdx.x), summaries, search.vocabulary,
                 logit_tile_count(search.vocabulary)};
  auto *touched = reinterpret_cast<uint8_t *>(summaries + sweep.tile_count);
  Team team = {int(threadIdx.x), int(blockDim.x)};
  int row = state_row(map, blockIdx.x);
  bool live = row >= 0 && search.lengths[row] > 0;
  Slot slot = search.slots[max(row, 0) / map.beams];
  stage.wait();
  if (!live) return;

#pragma unroll 4
  for (int i = threadIdx.x; i < sweep.tile_count; i += blockDim.x) {
    summaries[i] = __ldcg(tiles + int64_t(blockIdx.x) * sweep.tile_count + i);
    touched[i] = 0;
  }
  float lse = log_sum_exp(summaries, sweep.tile_count);
  if (!isfinite(lse)) return select_not_finite(&search, row);
  if (select_forced(&search, &slot, row, sweep.logits, lse, team)) return;
  select_edit(&search, &slot, row, sweep.logits, lse, touched, team);
  refresh_tiles(sweep, touched);
  float base = search.renormalize ? log_sum_exp(summaries, sweep.tile_count) : lse;
  auto offer = [&](int rank, int token, float logit) {
    select_offer(&search, &slot, row, rank, token, logit, lse, base);
  };
  if constexpr (SAMPLE) {
    int token = sweep_sample(sweep, search, select_noise_key(&slot));
    if (threadIdx.x == 0) offer(0, token, sweep.logits[max(token, 0)]);
  } else {
    sweep_best(sweep, search.keep, offer);
  }
}

void launch_logit_tiles(Launcher &launcher, Rows logits, int vocabulary, float2 *tiles, int rows) {
  dim3 blocks(rows, ceil_div(logit_tile_count(vocabulary), TILES_OF_WARP * TILE_WARPS));
  launcher.launch(logit_tiles_kernel, {blocks, 32 * TILE_WARPS},
                  {"summarize", 4.0 * rows * vocabulary}, logits, vocabulary, tiles);
}

void launch_score(Launcher &launcher, const ScoreOp &op, const float2 *tiles, int rows) {
  launcher.launch(score_kernel, {unsigned(rows), 128},
                  {"score", 8.0 * rows * logit_tile_count(op.vocabulary)}, op, tiles);
}

void launch_select(Launcher &launcher, const SearchOp &op, const float2 *tiles, int rows) {
  const Search &search = *op.search;
  int bytes = logit_tile_count(search.vocabulary) * (sizeof(float2) + 1);
  launcher.launch(search.sample ? select_kernel<true> : select_kernel<false>,
                  {unsigned(rows), search.sample ? int(SAMPLE_THREADS) : int(MAX_GROUPS), bytes},
                  {search.sample ? "sample" : "best", double(rows) * bytes}, search, op.logits,
                  op.map, tiles);
}
