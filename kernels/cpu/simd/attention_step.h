// OP_ATTEND in a decode step. It has one query a row, and reads the cache where it lies, a whole
// run of heads from each cell at a time.
#pragma once

// One row of a decode step, and the key heads of it that this thread has.
typedef struct {
  int row, from, length;  // it sees positions [from, length)
  const int32_t *cells;
  int first, end;
  bool cold;  // no other beam has just read most of its cells
} CacheRow;

enum { KEYS_AT_ONCE = 4, VALUE_VECTORS = 4 };

INLINE void dot_keys(const float *query, const float *const *keys, size_t at, int size,
                     float *out) {
  Vec sums[KEYS_AT_ONCE] = {0};
  for (int d = 0; d < size; d += LANES) {
    Vec part = load_part(query + d, size - d, 0);
    UNROLL for (int i = 0; i < KEYS_AT_ONCE; i++) {
      sums[i] = multiply_add(part, load_part(keys[i] + at + d, size - d, 0), sums[i]);
    }
  }
  UNROLL for (int i = 0; i < KEYS_AT_ONCE; i++) out[i] = sum_lanes(sums[i]);
}

// Cells lie anywhere, so the processor cannot guess what comes next: while a group of keys is in
// use, ask for the next group and for this group's values.
static TARGET void score_cells(const AttendOp *op, const CacheRow *row, const float *queries,
                               float *scores, size_t stride) {
  int size = op->heads.size, sharing = op->heads.count / op->heads.kv_count, last = row->length - 1;
  const Past *past = &op->past;
  for (int p = row->from; p <= last; p += KEYS_AT_ONCE) {
    const float *keys[KEYS_AT_ONCE], *next[KEYS_AT_ONCE], *values[KEYS_AT_ONCE];
    UNROLL for (int i = 0; i < KEYS_AT_ONCE; i++) {
      int cell = cell_row(past, row->cells[least(p + i, last)]);
      keys[i] = row_at(past->keys, cell);
      values[i] = row_at(past->values, cell);
      next[i] = row_at(past->keys, cell_row(past, row->cells[least(p + i + KEYS_AT_ONCE, last)]));
    }
    for (int key_head = row->first; key_head < row->end; key_head++) {
      size_t at = (size_t)key_head * size;
      for (int d = 0; row->cold && d < size; d += 16) {
        UNROLL for (int i = 0; i < KEYS_AT_ONCE; i++) {
          __builtin_prefetch(next[i] + at + d);
          __builtin_prefetch(values[i] + at + d, 0, 2);
        }
      }
      for (int head = key_head * sharing; head < (key_head + 1) * sharing; head++)
        dot_keys(queries + (size_t)head * size, keys, at, size, scores + head * stride + p);
    }
  }
}

// out = the weighted sum of `count` columns of the row's values, at most `vectors` vectors of them.
INLINE void mix_values(const Past *past, const CacheRow *row, const float *weights, size_t at,
                       int count, int vectors, float *out) {
  Vec sums[VALUE_VECTORS] = {0};
  for (int p = row->from; p < row->length; p++) {
    const float *value = row_at(past->values, cell_row(past, row->cells[p])) + at;
    Vec weight = splat(weights[p]);
    UNROLL for (int v = 0; v < vectors; v++, value += LANES) {
      sums[v] = multiply_add(weight, load_part(value, count - v * LANES, 0), sums[v]);
    }
  }
  UNROLL for (int v = 0; v < vectors; v++, out += LANES)
      store_part(out, count - v * LANES, sums[v]);
}

static TARGET void attend_in_place(const AttendOp *op, const CacheRow *row, float *scores) {
  enum { WIDE = VALUE_VECTORS * LANES };
  int size = op->heads.size, sharing = op->heads.count / op->heads.kv_count;
  size_t stride = score_stride(row->length + KEYS_AT_ONCE);
  Sight sight = {row->from, row->length, row->length - 1};
  score_cells(op, row, row_at(op->q, row->row), scores, stride);
  for (int head = row->first * sharing; head < row->end * sharing; head++) {
    float *weights = scores + head * stride, *out = row_at(op->out, row->row) + (size_t)head * size;
    softmax(&op->heads, head, sight, weights, panel_start(row->from), row->length);
    size_t at = (size_t)(head / sharing) * size;
    int d = 0;
    for (; d + WIDE <= size; d += WIDE)
      mix_values(&op->past, row, weights, at + d, WIDE, VALUE_VECTORS, out + d);
    for (; d < size; d += LANES) mix_values(&op->past, row, weights, at + d, size - d, 1, out + d);
  }
}

// FP8 cells are widened once for all the heads that share them.
static TARGET void attend_widened(const AttendOp *op, const CacheRow *row, float *scratch) {
  int sharing = op->heads.count / op->heads.kv_count;
  Sequence s = {row->row, 1, row->length - 1, row->length, 0, row->cells};
  HeadPanels panels = lay_panels(op, s.keys, scratch);
  for (int head = row->first * sharing; head < row->end * sharing; head++) {
    if (head % sharing == 0) pack_head(op, &s, head / sharing, &panels);
    attend_tile(op, &s, &panels, head, 0, 1);
  }
}

static TARGET void attend_row(const AttendOp *op, const CacheRow *row, float *scratch) {
  size_t group = (size_t)(op->heads.count / op->heads.kv_count) * op->heads.size;
  if (row->length == 0) {
    memset(row_at(op->out, row->row) + row->first * group, 0,
           (row->end - row->first) * group * sizeof(float));
    return;
  }
  int position = row->length - 1;
  if (op->k.data)
    enter_position(op, row->row, position, row->cells[position], row->first, row->end);
  (op->past.keys.type == DTYPE_F32 ? attend_in_place : attend_widened)(op, row, scratch);
}

static TARGET void attend_step(Work *work, int first, int end) {
  const AttendOp *op = &work->op->attend;
  int key_heads = op->heads.kv_count, beams = op->map.beams;
  for (int request = first / key_heads; request * key_heads < end; request++) {
    int slot = op->map.slots[request];
    CacheRow row = {.first = greatest(first - request * key_heads, 0),
                    .end = least(end - request * key_heads, key_heads)};
    // A request's beams follow each other, so the cells they share are read from memory once.
    for (int beam = 0; beam < beams; beam++) {
      int64_t index = op->k.data ? (int64_t)slot * beams + beam : slot;
      int64_t table = op->chained ? slot : index;
      row.row = request * beams + beam;
      row.cold = beam == 0;
      row.length = slot < 0 ? 0 : op->past.lengths[index];
      row.from = first_seen(&op->heads, row.length - 1);
      row.cells = slot < 0 ? NULL : op->past.cells + table * op->past.cells_stride;
      attend_row(op, &row, work->scratch);
    }
  }
}
