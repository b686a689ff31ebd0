// OP_LINEAR. A thread normalises (and for int8 weights quantises) a block of input rows into its
// own scratch memory, then sweeps panels of weights over the block, tile by tile. Bias, activation,
// gate and residual are applied as each tile leaves the registers.
#pragma once

typedef struct {
  float largest, typical;  // of the magnitudes; `typical` is the mean of those that are not zero
} Spread;

INLINE Spread row_spread(const float *row, int count) {
  Vec largest = splat(0), sum = splat(0), nonzero = splat(0);
  for (int i = 0; i < count; i += LANES) {
    Vec size = magnitude(load(row + i));
    largest = larger(largest, size);
    sum += size;
    nonzero += keep_where(size > 0.0F, splat(1));
  }
  float total = sum_lanes(sum);
  return (Spread){isfinite(total) ? max_lane(largest) : NAN, total / sum_lanes(nonzero)};
}

// Rounds `row` to whole steps, and leaves in it what the rounding lost.
INLINE void quantize_plane(Block *block, int plane, char *to, float *row, int count, float step) {
  Vec inverse = splat(1 / step), total = splat(0);
  for (int i = 0; i < count; i += LANES) {
    Vec value = load(row + i), shifted = multiply_add(value, inverse, splat(ROUNDER));
    store_levels((Level *)to + i, (Ints)((Bits)shifted - (Bits)splat(ROUNDER)));
    store(row + i, multiply_add(shifted - ROUNDER, splat(-step), value));
    total += shifted - ROUNDER;
  }
  block->steps[plane] = step;
  block->starts[plane] = isfinite(step) ? -WEIGHT_OFFSET * (int32_t)sum_lanes(total) : 0;
}

// A row becomes integers with one scale. If outliers make the step coarse beside its ordinary
// values, what rounding lost becomes a second plane, multiplied like one more row. With 16-bit
// levels that hardly ever happens. Returns the number of planes.
INLINE int quantize_row(Block *block, int plane, char *to, size_t stride, float *row, int inputs) {
  const float coarse = 0.125F;
  int count = round_up(inputs, MAX_LANES);
  memset(row + inputs, 0, (count - inputs) * sizeof *row);
  // No sum of products may pass 32 bits.
  int levels = least(sizeof(Level) == 1 ? INT8_MAX : INT16_MAX, INT32_MAX / 128 / count);
  Spread spread = row_spread(row, count);
  float step = spread.largest / (float)levels;
  if (step < 1e-30F) step = 1e-30F;
  quantize_plane(block, plane, to, row, count, step);
  if (!(step > coarse * spread.typical)) return 1;
  quantize_plane(block, plane + 1, to + stride, row, count, step / (float)levels * 0.51F);
  return 2;
}

INLINE size_t plane_stride(const Packed *matrix) {
  return padded_bytes(matrix->depth, matrix->type == DTYPE_I8 ? sizeof(Level) : sizeof(float));
}

INLINE char *block_plane(Block *block, const Packed *matrix, int plane) {
  return block->data + padded_bytes(matrix->depth, sizeof(float)) + plane * plane_stride(matrix);
}

static TARGET void prepare_block(const LinearOp *op, Block *block, int first, int rows) {
  const Packed *matrix = (const Packed *)op->weight;
  int inputs = matrix->shape.inputs, planes = 0;
  bool integer = matrix->type == DTYPE_I8;
  for (int r = 0; r < rows; r++) {
    char *to = block_plane(block, matrix, planes);
    float *floats = (float *)(integer ? block->data : to);
    normalize(&op->norm, row_at(op->in, first + r), floats, inputs);
    block->planes_before[r] = planes;
    planes += integer ? quantize_row(block, planes, to, plane_stride(matrix), floats, inputs) : 1;
  }
  block->planes_before[rows] = planes;
}

// What turns one panel's sums into outputs.
typedef struct {
  Vec factors[PANEL_VECTORS], biases[PANEL_VECTORS];
  int column, count;  // the first output, and how many there are from it on
} Finish;

INLINE void plan_finish(const LinearOp *op, int panel, Finish *finish) {
  const Packed *matrix = (const Packed *)op->weight;
  int vectors = matrix->shape.gated ? PANEL_VECTORS / 2 : PANEL_VECTORS;
  finish->column = panel * vectors * LANES;
  finish->count = matrix->shape.outputs - finish->column;
  UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
    int half = v >= vectors, at = (v - half * vectors) * LANES;
    int bias = half * matrix->shape.outputs + finish->column + at,
        scale = panel * PANEL + v * LANES;
    finish->factors[v] =
        matrix->scales ? load(matrix->scales + scale) * op->scale : splat(op->scale);
    finish->biases[v] = op->bias ? load_part(op->bias + bias, finish->count - at, 0) : splat(0);
  }
}

INLINE Vec scaled_sum(const Finish *finish, const float *sums, int planes, size_t v) {
  Vec sum = load(sums + v * LANES);
  if (planes == 2) sum += load(sums + PANEL + v * LANES);
  return multiply_add(sum, finish->factors[v], finish->biases[v]);
}

INLINE void finish_row(const LinearOp *op, const Finish *finish, const float *sums, int planes,
                       float *out) {
  bool gated = op->weight->gated, residual = op->residual;
  Activation activation = op->activation;
  UNROLL for (int v = 0; v < PANEL_VECTORS; v++, out += LANES) {
    if (gated && v >= PANEL_VECTORS / 2) break;
    int left = finish->count - v * LANES;
    Vec value = activate(activation, scaled_sum(finish, sums, planes, v));
    if (gated) value *= scaled_sum(finish, sums, planes, v + PANEL_VECTORS / 2);
    store_part(out, left, residual ? value + load_part(out, left, 0) : value);
  }
}

static TARGET void sweep_panel(const LinearOp *op, Block *block, int first, int rows, int panel) {
  const Packed *matrix = (const Packed *)op->weight;
  const int *before = block->planes_before;
  int tiles = divide_up(before[rows], TILE_ROWS), height = divide_up(before[rows], tiles);
  size_t steps = matrix->panel_bytes / step_bytes(matrix->type);
  _Alignas(64) float sums[TILE_ROWS * PANEL];
  Finish finish;
  plan_finish(op, panel, &finish);
  Tile tile = {.stride = plane_stride(matrix),
               .weights = matrix->data + panel * matrix->panel_bytes,
               .depth = matrix->depth,
               .ahead_step = divide_up((int)step_bytes(matrix->type), tiles),
               .out = sums,
               .out_stride = PANEL};
  // A lone tile streams the weights. Several share out the fetching of the next panel.
  tile.ahead = tile.weights + (tiles == 1 ? 2048 : matrix->panel_bytes);
  for (int row = 0, end = 0; row < rows; tile.ahead += steps * tile.ahead_step) {
    int plane = before[row];
    for (; end < rows && before[end + 1] - plane <= height; end++)
      __builtin_prefetch(row_at(op->out, first + end) + finish.column, 1);
    tile.in = block_plane(block, matrix, plane);
    tile.steps = block->steps + plane;
    tile.starts = block->starts + plane;
    multiply_tile(&tile, matrix->type, before[end] - plane);
    for (; row < end; row++)
      finish_row(op, &finish, sums + (size_t)(before[row] - plane) * PANEL,
                 before[row + 1] - before[row], row_at(op->out, first + row) + finish.column);
  }
}

static TARGET void linear(Work *work, int first, int end) {
  const LinearOp *op = &work->op->linear;
  const Packed *matrix = (const Packed *)op->weight;
  int height = block_rows(work->kernels, matrix, work->extent.rows);
  for (int item = first; item < end; item++) {
    int block = item / matrix->panels, row = block * height;
    int rows = least(height, work->extent.rows - row);
    if (work->prepared != block) prepare_block(op, work->scratch, row, rows);
    work->prepared = block;
    sweep_panel(op, work->scratch, row, rows, item % matrix->panels);
  }
}
