// OP_LINEAR. A thread normalises (and for int8 weights quantises) a block of input rows into its
// own scratch memory, then sweeps panels of weights over the block, tile by tile. Bias, activation,
// gate and residual are applied as each tile leaves the registers.
#pragma once

INLINE size_t block_stride(const Packed *matrix) {
  return padded_bytes(matrix->depth, matrix->type == DTYPE_I8 ? sizeof(Level) : sizeof(float));
}

INLINE char *block_row(Block *block, const Packed *matrix, int r) {
  return block->data + padded_bytes(matrix->depth, sizeof(float)) + r * block_stride(matrix);
}

static TARGET void prepare_block(const LinearOp *op, Block *block, int first, int rows) {
  const Packed *matrix = (const Packed *)op->weight;
  bool integer = matrix->type == DTYPE_I8;
  for (int r = 0; matrix->codings && r < rows; r++) {
    normalize(&op->norm, row_at(op->in, first + r), (float *)block->data, matrix->depth);
    quantize_strides(matrix, (float *)block->data, (InputStride *)block_row(block, matrix, 0) + r,
                     rows);
  }
  for (int r = 0; !matrix->codings && r < rows; r++) {
    char *to = block_row(block, matrix, r);
    float *floats = (float *)(integer ? block->data : to);
    normalize(&op->norm, row_at(op->in, first + r), floats, matrix->shape.inputs);
    if (integer) quantize_row(block, r, (Level *)to, floats, matrix->shape.inputs);
  }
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

INLINE Vec scaled_sum(const Finish *finish, const float *sums, size_t v) {
  return multiply_add(load(sums + v * LANES), finish->factors[v], finish->biases[v]);
}

INLINE void finish_rows(const Finish *finish, Activation activation, bool gated, int count,
                        bool residual, const float *sums, Rows out, int rows) {
  for (int r = 0; r < rows; r++, sums += PANEL) {
    float *to = row_at(out, r);
    UNROLL for (int v = 0; v < PANEL_VECTORS; v++, to += LANES) {
      if (gated && v >= PANEL_VECTORS / 2) break;
      int left = count - v * LANES;
      Vec value = activate(activation, scaled_sum(finish, sums, v));
      if (gated) value *= scaled_sum(finish, sums, v + PANEL_VECTORS / 2);
      store_part(to, left, residual ? value + load_part(to, left, 0) : value);
    }
  }
}

// The commonest forms are compiled apart, free of tests.
INLINE void finish_tile(const LinearOp *op, const Finish *finish, const float *sums, Rows out,
                        int rows) {
  bool gated = op->weight->gated, whole = !gated && finish->count >= PANEL;
  if (whole && op->activation == ACTIVATION_NONE)
    finish_rows(finish, ACTIVATION_NONE, false, PANEL, op->residual, sums, out, rows);
  else if (whole && op->activation == ACTIVATION_RELU)
    finish_rows(finish, ACTIVATION_RELU, false, PANEL, op->residual, sums, out, rows);
  else
    finish_rows(finish, op->activation, gated, finish->count, op->residual, sums, out, rows);
}

static TARGET void sweep_panel(const LinearOp *op, Block *block, int first, int rows, int panel) {
  const Packed *matrix = (const Packed *)op->weight;
  int tiles = divide_up(rows, TILE_ROWS), height = divide_up(rows, tiles);
  size_t steps = matrix->panel_bytes / step_bytes(matrix->type);
  _Alignas(64) float sums[TILE_ROWS * PANEL];
  Finish finish;
  plan_finish(op, panel, &finish);
  Tile tile = {.in = block_row(block, matrix, 0),
               .stride = block_stride(matrix),
               .weights = matrix->data + panel * matrix->panel_bytes,
               .depth = matrix->depth,
               .ahead_step = divide_up((int)step_bytes(matrix->type), tiles),
               .out = sums,
               .out_stride = PANEL};
  // A lone tile streams the weights. Several share out the fetching of the next panel.
  tile.ahead = tile.weights + (tiles == 1 ? 2048 : matrix->panel_bytes);
  for (int row = 0; row < rows; row += height) {
    int count = least(height, rows - row);
    Rows out = {row_at(op->out, first + row) + finish.column, op->out.stride, DTYPE_F32};
    for (int r = 0; r < count; r++) __builtin_prefetch(row_at(out, r), 1);
    tile.steps = block->steps + row;
    tile.starts = block->starts + row;
    multiply_tile(&tile, matrix->type, count);
    for (int r = 0; matrix->type == DTYPE_I8 && r < count; r++)
      if (block->outlier_counts[row + r])
        add_outliers(&block->outliers[row + r], block->outlier_counts[row + r], tile.weights,
                     sums + (size_t)r * PANEL);
    finish_tile(op, &finish, sums, out, count);
    tile.in += height * tile.stride;
    tile.ahead += steps * tile.ahead_step;
  }
}

static TARGET void sweep_grouped_panel(const LinearOp *op, Block *block, int first, int rows,
                                       int panel) {
  const Packed *matrix = (const Packed *)op->weight;
  Vec sums[MAX_BLOCK_ROWS * PANEL_VECTORS];
  Finish finish;
  plan_finish(op, panel, &finish);
  multiply_grouped(matrix, panel, (const InputStride *)block_row(block, matrix, 0), rows, sums);
  Rows out = {row_at(op->out, first) + finish.column, op->out.stride, DTYPE_F32};
  finish_tile(op, &finish, (const float *)sums, out, rows);
}

static TARGET void linear(Work *work, int first, int end) {
  const LinearOp *op = &work->op->linear;
  const Packed *matrix = (const Packed *)op->weight;
  int height = block_rows(work->kernels, matrix, work->extent.rows, work->teams);
  for (int item = first; item < end; item++) {
    int block = item / matrix->panels, row = block * height;
    int rows = least(height, work->extent.rows - row);
    if (work->prepared != block) prepare_block(op, work->scratch, row, rows);
    work->prepared = block;
    (matrix->codings ? sweep_grouped_panel : sweep_panel)(op, work->scratch, row, rows,
                                                          item % matrix->panels);
  }
}
