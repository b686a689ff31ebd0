// OP_FILTER.
#pragma once

INLINE Vec filter_input(const FilterOp *op, const float *row, int i) {
  Vec x = load_part(row + i, op->width - i, 0);
  return op->gated ? x * sigmoid(load_part(row + op->width + i, op->width - i, 0)) : x;
}

INLINE Vec sum_taps(const FilterOp *op, Reach reach, int i) {
  int left = op->width - i;
  Vec sum = op->bias ? load_part(op->bias + i, left, 0) : splat(0);
  for (int t = 0; t < op->tap_count; t++) {
    int at = reach.own + t - op->before;
    const float *row = at >= reach.first && at < reach.end ? row_at(op->in, at) : op->padding;
    Vec tap = op->taps ? load_part(op->taps + (size_t)t * op->width + i, left, 0) : splat(1);
    if (row) sum = multiply_add(filter_input(op, row, i), tap, sum);
  }
  return sum;
}

static TARGET void filter(Work *work, int first, int end) {
  const FilterOp *op = &work->op->filter;
  int width = op->width;
  for (int r = first; r < end; r++) {
    Reach reach = op->reaches ? op->reaches[r] : (Reach){r, r, r + 1};
    float *out = row_at(op->out, r);
    for (int i = 0; i < width; i += LANES) store_part(out + i, width - i, sum_taps(op, reach, i));
    if (op->norm.kind != NORM_NONE) normalize(&op->norm, out, out, width);
    for (int i = 0; i < width; i += LANES)
      store_part(out + i, width - i, activate(op->activation, load_part(out + i, width - i, 0)));
  }
}
