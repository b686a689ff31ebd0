// A pair is a row with one of its chosen experts. Pairs get places in the order of their experts,
// and a tile is a run of places with one expert.
#include "kernels/cpu/experts.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/layout.h"

enum { EXPERT_TILE = MAX_BLOCK_ROWS / 2 };  // which a product takes as one block

PackedExperts *experts_pack(const Kernels *kernels, const MatrixSource *source, int threads,
                            Slab **open_slab, Error *error) {
  PackedExperts *all = calloc(1, sizeof *all + source->experts * sizeof(Packed *));
  if (!all) {
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  MatrixSource one = *source;
  one.count /= source->experts, one.experts = 0;
  for (int e = 0; e < source->experts; e++, one.parts += one.count) {
    Packed *packed = all->each[e] = matrix_pack(kernels, &one, threads, open_slab, error);
    if (!packed) {
      experts_free(all);
      return NULL;
    }
    all->shape = packed->shape;
    all->shape.experts = e + 1;
    all->bytes += packed->bytes;
  }
  return all;
}

void experts_free(PackedExperts *all) {
  for (int e = 0; e < all->shape.experts; e++) matrix_free(all->each[e]);
  free(all);
}

static const Packed *expert_of(const Matrix *matrix, int expert) {
  return ((const PackedExperts *)matrix)->each[expert];
}

typedef struct {
  int expert, first, count;
} Tile;

typedef struct {
  int expert, place;
  float weight;
} Pair;

typedef struct {
  Rows rows, hidden;  // by place; `rows` holds the experts' inputs, and later their outputs
  Pair *pairs;        // [row][chosen]
  Tile *tiles;
} Common;

static int most_tiles(const ExpertsOp *op, int rows) {
  int pairs = rows * op->chosen;
  return least(pairs, pairs / EXPERT_TILE + op->up->experts);
}

size_t experts_common_bytes(const ExpertsOp *op, int rows) {
  size_t floats = (size_t)op->up->inputs + op->up->outputs;
  return (size_t)rows * op->chosen * (floats * sizeof(float) + sizeof(Pair)) +
         most_tiles(op, rows) * sizeof(Tile);
}

static Common find_common(const Work *work) {
  const ExpertsOp *op = &work->op->experts;
  int64_t pairs = (int64_t)work->extent.rows * op->chosen;
  Common common = {.rows = {work->common, op->up->inputs, DTYPE_F32}};
  common.hidden = (Rows){row_at(common.rows, pairs), op->up->outputs, DTYPE_F32};
  common.pairs = (Pair *)row_at(common.hidden, pairs);
  common.tiles = (Tile *)(common.pairs + pairs);
  return common;
}

size_t experts_scratch(const ExpertsOp *op, int rows) {
  size_t most = 0;
  for (int e = 0; e < op->up->experts; e++) {
    size_t up = linear_scratch(expert_of(op->up, e), rows),
           down = linear_scratch(expert_of(op->down, e), rows);
    most = up > most ? up : most;
    most = down > most ? down : most;
  }
  return most;
}

static void choose(const ExpertsOp *op, const float *scores, Pair *pairs) {
  bool taken[MOST_EXPERTS] = {0};
  for (int k = 0; k < op->chosen; k++) {
    int best = -1;
    for (int e = 0; e < op->up->experts; e++)
      if (!taken[e] && (best < 0 || scores[e] > scores[best])) best = e;
    taken[best] = true;
    pairs[k].expert = best;
  }
  // `* 0` passes on a score that is not finite.
  float top = scores[pairs[0].expert], total = 0;
  for (int e = 0; e < op->up->experts; e++)
    total += taken[e] || !op->renormalize ? expf(scores[e] - top) + scores[e] * 0 : scores[e] * 0;
  for (int k = 0; k < op->chosen; k++)
    pairs[k].weight = expf(scores[pairs[k].expert] - top) / total;
}

static void sort_pairs(Work *work, int first, int end) {
  (void)first, (void)end;
  const ExpertsOp *op = &work->op->experts;
  Common common = find_common(work);
  int rows = work->extent.rows, counts[MOST_EXPERTS] = {0}, starts[MOST_EXPERTS] = {0};
  for (int r = 0; r < rows; r++) {
    Pair *pairs = common.pairs + (size_t)r * op->chosen;
    choose(op, row_at(op->scores, r), pairs);
    for (int k = 0; k < op->chosen; k++) pairs[k].place = counts[pairs[k].expert]++;
  }
  Tile *tile = common.tiles;
  memset(tile, 0, most_tiles(op, rows) * sizeof *tile);
  for (int e = 0, start = 0; e < op->up->experts; start += counts[e++]) {
    starts[e] = start;
    for (int done = 0; done < counts[e]; done += EXPERT_TILE)
      *tile++ = (Tile){e, start + done, least(EXPERT_TILE, counts[e] - done)};
  }
  for (Pair *pair = common.pairs; pair < common.pairs + (size_t)rows * op->chosen; pair++)
    pair->place += starts[pair->expert];
}

static void deal_rows(Work *work, int first, int end) {
  const ExpertsOp *op = &work->op->experts;
  Common common = find_common(work);
  for (int r = first; r < end; r++) {
    const Pair *pairs = common.pairs + (size_t)r * op->chosen;
    float *normed = row_at(common.rows, pairs->place);
    work->kernels->normalize(&op->norm, row_at(op->stream, r), normed, op->up->inputs);
    for (int k = 1; k < op->chosen; k++)
      memcpy(row_at(common.rows, pairs[k].place), normed, op->up->inputs * sizeof *normed);
  }
}

// An item is a panel of weights for a tile. `all` is the product for every place and expert.
static void multiply(Work *work, const Tile *tiles, LinearOp all, int first, int end) {
  int panels = expert_of(all.weight, 0)->panels;
  for (int index = first / panels; index * panels < end; index++) {
    Tile tile = tiles[index];
    if (tile.count == 0) return;
    Op op = {.kind = OP_LINEAR, .linear = all};
    op.linear.weight = &expert_of(all.weight, tile.expert)->shape;
    op.linear.in.data = row_at(all.in, tile.first);
    op.linear.out.data = row_at(all.out, tile.first);
    if (all.bias) op.linear.bias += (size_t)tile.expert * all.weight->outputs << all.weight->gated;
    Work own = *work;
    own.op = &op, own.extent.rows = tile.count, own.teams = 1;
    own.prepared = work->prepared == index ? 0 : -1;
    work->kernels->linear(&own, greatest(first - index * panels, 0),
                          least(end - index * panels, panels));
    work->prepared = index;
  }
}

static void multiply_up(Work *work, int first, int end) {
  const ExpertsOp *op = &work->op->experts;
  Common common = find_common(work);
  multiply(work, common.tiles,
           (LinearOp){.in = common.rows,
                      .weight = op->up,
                      .scale = 1,
                      .bias = op->up_bias,
                      .activation = op->activation,
                      .out = common.hidden},
           first, end);
}

static void multiply_down(Work *work, int first, int end) {
  const ExpertsOp *op = &work->op->experts;
  Common common = find_common(work);
  multiply(work, common.tiles,
           (LinearOp){.in = common.hidden,
                      .weight = op->down,
                      .scale = 1,
                      .bias = op->down_bias,
                      .out = common.rows},
           first, end);
}

static void add_outputs(Work *work, int first, int end) {
  const ExpertsOp *op = &work->op->experts;
  Common common = find_common(work);
  int width = op->up->inputs;
  for (int r = first; r < end; r++) {
    float *stream = row_at(op->stream, r);
    work->kernels->normalize(&op->residual_norm, stream, stream, width);
    for (int k = 0; k < op->chosen; k++) {
      Pair pair = common.pairs[(size_t)r * op->chosen + k];
      const float *output = row_at(common.rows, pair.place);
      for (int i = 0; i < width; i++) stream[i] += pair.weight * output[i];
    }
  }
}

void experts_stages(const ExpertsOp *op, int rows, Routine **routines, int *items) {
  int tiles = most_tiles(op, rows);
  routines[0] = sort_pairs, items[0] = rows > 0;
  routines[1] = deal_rows, items[1] = rows;
  routines[2] = multiply_up, items[2] = tiles * expert_of(op->up, 0)->panels;
  routines[3] = multiply_down, items[3] = tiles * expert_of(op->down, 0)->panels;
  routines[4] = add_outputs, items[4] = rows;
}
