// OP_ATTEND and OP_ATTEND_CACHE.
//
// Packed sequences have many queries for each key, so one head's keys and values are laid out as
// panels and go through the same micro-kernel as weights. A decode step has one query a row, and
// reads the cache where it lies, a whole run of heads from each cell at a time.
#pragma once

// Turns `count` dot products into attention weights, followed by zeros up to `padded` and to the
// end of a vector. Key i is at position key_positions[i], or without that table at i.
static TARGET void softmax(const Heads *heads, int head, int position, const int32_t *key_positions,
                           float *scores, int count, int padded) {
  float scale = heads->scale;
  if (heads->bias) {
    int reach = heads->bias_reach;
    const float *bias = heads->bias + (size_t)head * (2 * reach + 1) + reach;
    for (int i = 0; i < count; i++) {
      int distance = (key_positions ? key_positions[i] : i) - position;
      scores[i] = scores[i] * scale + bias[greatest(-reach, least(distance, reach))];
    }
    scale = 1;
  }
  Vec best = splat(-INFINITY), sum = splat(0), lane = splat(0);
  UNROLL for (int i = 0; i < LANES; i++) lane[i] = (float)i;
  for (int i = 0; i < padded; i += LANES) {
    Vec score = choose(lane < (float)(count - i), load(scores + i) * scale, splat(-INFINITY));
    best = larger(best, score);
    store(scores + i, score);
  }
  float shift = max_lane(best);
  for (int i = 0; i < padded; i += LANES) {
    Vec weight = exp_negative(load(scores + i) - shift);
    sum += weight;
    store(scores + i, weight);
  }
  float inverse = 1 / sum_lanes(sum);
  for (int i = 0; i < padded; i += LANES) store(scores + i, load(scores + i) * inverse);
}

// One key head of one sequence, in scratch memory.
typedef struct {
  int first, count;  // the key rows
  float *keys;       // [count / PANEL][size][PANEL]
  float *values;     // [size / PANEL][count][PANEL]
} HeadPanels;

static TARGET void pack_head(const AttendOp *op, int key_head, const HeadPanels *panels) {
  size_t size = op->heads.size, count = panels->count;
  memset(panels->keys + (count - 1) / PANEL * PANEL * size, 0, size * PANEL * sizeof(float));
  for (size_t i = 0; i < count; i++) {
    const float *key = row_at(op->k, panels->first + (int)i) + key_head * size;
    const float *value = row_at(op->v, panels->first + (int)i) + key_head * size;
    float *to = panels->keys + i / PANEL * PANEL * size + i % PANEL;
    for (size_t d = 0; d < size; d++) to[d * PANEL] = key[d];
    for (int d = 0; d < round_up((int)size, PANEL); d += LANES)
      store(panels->values + (d / PANEL * count + i) * PANEL + d % PANEL,
            load_part(value + d, (int)size - d, 0));
  }
}

static TARGET void attend_tile(const AttendOp *op, const HeadPanels *panels, int head, int first,
                               int rows, float *scores) {
  size_t size = op->heads.size, stride = score_stride(panels->count);
  int seen = op->causal ? first + rows - panels->first : panels->count;
  Tile tile = {.in = (const char *)(row_at(op->q, first) + head * size),
               .stride = op->q.stride * sizeof(float),
               .depth = (int)size,
               .ahead = (const char *)scores,
               .out_stride = stride};
  for (int key = 0; key < seen; key += PANEL) {
    tile.weights = (const char *)(panels->keys + key * size);
    tile.out = scores + key;
    multiply_tile(&tile, DTYPE_F32, rows);
  }
  const int32_t *positions = op->heads.bias ? op->positions : NULL;
  for (int r = 0; r < rows; r++)
    softmax(&op->heads, head, positions ? positions[first + r] : 0,
            positions ? positions + panels->first : NULL, scores + r * stride,
            op->causal ? seen - (rows - 1 - r) : seen, seen);

  _Alignas(64) float sums[TILE_ROWS * PANEL];
  tile.in = (const char *)scores;
  tile.stride = stride * sizeof(float);
  tile.depth = seen;
  tile.out = sums;
  tile.out_stride = PANEL;
  for (int d = 0; d < (int)size; d += PANEL) {
    tile.weights = (const char *)(panels->values + (size_t)d * panels->count);
    multiply_tile(&tile, DTYPE_F32, rows);
    for (int r = 0; r < rows; r++) {
      float *out = row_at(op->out, first + r) + head * size + d;
      UNROLL for (int i = 0; i < PANEL; i += LANES) {
        store_part(out + i, (int)size - d - i, load(sums + (size_t)r * PANEL + i));
      }
    }
  }
}

static TARGET void attend(Work *work, int first, int end) {
  const AttendOp *op = &work->op->attend;
  int heads = op->heads.count, sharing = heads / op->heads.kv_count;
  float *scores = work->scratch;
  for (int item = first; item < end; item++) {
    int sequence = item / heads, head = item % heads;
    int row = op->query_starts[sequence], row_end = op->query_starts[sequence + 1];
    if (row == row_end) continue;
    HeadPanels panels = {.first = op->key_starts[sequence]};
    panels.count = op->key_starts[sequence + 1] - panels.first;
    panels.keys = scores + MAX_TILE_ROWS * score_stride(panels.count);
    panels.values = panels.keys + (size_t)round_up(panels.count, PANEL) * op->heads.size;
    if (work->prepared != item / sharing) pack_head(op, head / sharing, &panels);
    work->prepared = item / sharing;
    for (; row < row_end; row += TILE_ROWS)
      attend_tile(op, &panels, head, row, least(TILE_ROWS, row_end - row), scores);
  }
}

// One row of a decode step, and the key heads of it that this thread has.
typedef struct {
  int row, length;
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
static TARGET void score_cells(const AttendCacheOp *op, const CacheRow *row, const float *queries,
                               float *scores, size_t stride) {
  int size = op->heads.size, sharing = op->heads.count / op->heads.kv_count, last = row->length - 1;
  for (int p = 0; p <= last; p += KEYS_AT_ONCE) {
    const float *keys[KEYS_AT_ONCE], *next[KEYS_AT_ONCE], *values[KEYS_AT_ONCE];
    UNROLL for (int i = 0; i < KEYS_AT_ONCE; i++) {
      keys[i] = row_at(op->keys, row->cells[least(p + i, last)]);
      values[i] = row_at(op->values, row->cells[least(p + i, last)]);
      next[i] = row_at(op->keys, row->cells[least(p + i + KEYS_AT_ONCE, last)]);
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
INLINE void mix_values(Rows values, const CacheRow *row, const float *weights, size_t at, int count,
                       int vectors, float *out) {
  Vec sums[VALUE_VECTORS] = {0};
  for (int p = 0; p < row->length; p++) {
    const float *value = row_at(values, row->cells[p]) + at;
    Vec weight = splat(weights[p]);
    UNROLL for (int v = 0; v < vectors; v++, value += LANES) {
      sums[v] = multiply_add(weight, load_part(value, count - v * LANES, 0), sums[v]);
    }
  }
  UNROLL for (int v = 0; v < vectors; v++, out += LANES)
      store_part(out, count - v * LANES, sums[v]);
}

// Stores the row's new keys and values, and returns its queries, rotated if they need it.
static TARGET const float *append_position(const AttendCacheOp *op, const CacheRow *row,
                                           float *rotated) {
  size_t size = op->heads.size, from = row->first * size, to = row->end * size;
  int position = row->length - 1, cell = row->cells[position];
  for (size_t at = from; at < to; at += size)
    rotate_head(&op->heads, position, row_at(op->k, row->row) + at, row_at(op->keys, cell) + at);
  memcpy(row_at(op->values, cell) + from, row_at(op->v, row->row) + from,
         (to - from) * sizeof(float));
  const float *queries = row_at(op->q, row->row);
  if (!op->heads.rotation) return queries;
  size_t sharing = op->heads.count / op->heads.kv_count;
  for (size_t at = from * sharing; at < to * sharing; at += size)
    rotate_head(&op->heads, position, queries + at, rotated + at);
  return rotated;
}

static TARGET void attend_row(const AttendCacheOp *op, const CacheRow *row, float *scores) {
  enum { WIDE = VALUE_VECTORS * LANES };
  int size = op->heads.size, sharing = op->heads.count / op->heads.kv_count;
  float *out = row_at(op->out, row->row) + (size_t)row->first * sharing * size;
  if (row->length == 0) {
    memset(out, 0, (size_t)(row->end - row->first) * sharing * size * sizeof *out);
    return;
  }
  size_t stride = score_stride(row->length);
  const float *queries = op->k.data ? append_position(op, row, scores + op->heads.count * stride)
                                    : row_at(op->q, row->row);
  score_cells(op, row, queries, scores, stride);
  for (int head = row->first * sharing; head < row->end * sharing; head++, out += size) {
    float *weights = scores + head * stride;
    softmax(&op->heads, head, row->length - 1, NULL, weights, row->length, row->length);
    size_t at = (size_t)(head / sharing) * size;
    int d = 0;
    for (; d + WIDE <= size; d += WIDE)
      mix_values(op->values, row, weights, at + d, WIDE, VALUE_VECTORS, out + d);
    for (; d < size; d += LANES) mix_values(op->values, row, weights, at + d, size - d, 1, out + d);
  }
}

static TARGET void attend_cache(Work *work, int first, int end) {
  const AttendCacheOp *op = &work->op->attend_cache;
  int key_heads = op->heads.kv_count, beams = op->map.beams;
  for (int request = first / key_heads; request * key_heads < end; request++) {
    int slot = op->map.slots[request];
    CacheRow row = {.first = greatest(first - request * key_heads, 0),
                    .end = least(end - request * key_heads, key_heads)};
    // A request's beams follow each other, so the cells they share are read from memory once.
    for (int beam = 0; beam < beams; beam++) {
      int64_t index = op->k.data ? (int64_t)slot * beams + beam : slot;
      row.row = request * beams + beam;
      row.cold = beam == 0;
      row.length = slot < 0 ? 0 : op->lengths[index];
      row.cells = slot < 0 ? NULL : op->cells + index * op->cells_stride;
      attend_row(op, &row, work->scratch);
    }
  }
}
