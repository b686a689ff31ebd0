// OP_ATTEND over packed sequences. They have many queries for each key, so one head's keys and
// values are laid out as panels and go through the same micro-kernel as weights. A decoder's sums
// are in the order of attention_step.h, so a position has the same bits in a step and in any chunk
// of a prompt.
#pragma once

// The keys [from, to) that a query at `position` sees. Key i is at key_positions[i], or else at i.
typedef struct {
  int from, to, position;
  const int32_t *key_positions;
} Sight;

INLINE int first_seen(const Heads *heads, int index) {
  return heads->window ? greatest(index - heads->window + 1, 0) : 0;
}

// Scores are worked on from a multiple of PANEL, so that a key's lane never depends on the window.
INLINE int panel_start(int key) { return key / PANEL * PANEL; }

// Returns the factor that the scores still lack.
INLINE float cap_and_bias(const Heads *heads, int head, Sight sight, float *scores) {
  float scale = heads->scale;
  if (heads->cap) {
    for (int i = panel_start(sight.from); i < sight.to; i += LANES)
      store(scores + i, activate(ACTIVATION_TANH, load(scores + i) * (scale / heads->cap)));
    scale = heads->cap;
  }
  if (!heads->bias) return scale;
  int reach = heads->bias_reach;
  const float *bias = heads->bias + (size_t)head * (2 * reach + 1) + reach;
  for (int i = sight.from; i < sight.to; i++) {
    int distance = (sight.key_positions ? sight.key_positions[i] : i) - sight.position;
    scores[i] = scores[i] * scale + bias[greatest(-reach, least(distance, reach))];
  }
  return 1;
}

// Turns dot products into attention weights. The others in [first, end), up to the end of a vector,
// become zeros.
static TARGET __attribute__((noinline)) void softmax(const Heads *heads, int head, Sight sight,
                                                     float *scores, int first, int end) {
  float scale = cap_and_bias(heads, head, sight, scores);
  Vec best = splat(-INFINITY), sum = splat(0), lane = splat(0);
  UNROLL for (int i = 0; i < LANES; i++) lane[i] = (float)i;
  for (int i = first; i < end; i += LANES) {
    Ints seen = (lane >= (float)(sight.from - i)) & (lane < (float)(sight.to - i));
    Vec score = choose(seen, load(scores + i) * scale, splat(-INFINITY));
    best = larger(best, score);
    store(scores + i, score);
  }
  float shift = max_lane(best);
  for (int i = first; i < end; i += LANES) {
    Vec weight = exp_negative(load(scores + i) - shift);
    sum += weight;
    store(scores + i, weight);
  }
  float inverse = 1 / sum_lanes(sum);
  for (int i = first; i < end; i += LANES) store(scores + i, load(scores + i) * inverse);
}

typedef struct {
  int row, rows;         // of the queries
  int index;             // the first query's place among the keys
  int keys, first_key;   // their count, and their first row if they are not cached
  const int32_t *cells;  // or NULL
} Sequence;

// One key head of one sequence, in scratch memory. A dot product is the sum of `chains` chains of
// `depth` multiply-adds; chain c has every column that is c modulo `chains`.
typedef struct {
  int chains, depth;
  float *scores;   // [TILE_ROWS][score_stride]
  float *queries;  // [TILE_ROWS][chains][depth]
  float *keys;     // [count / PANEL][chains][depth][PANEL]
  float *values;   // [size / PANEL][count][PANEL]
} HeadPanels;

INLINE HeadPanels lay_panels(const AttendOp *op, int keys, float *scratch) {
  bool encoder = !op->map.slots && !op->causal && op->query_starts == op->key_starts;
  size_t padded = round_up(op->heads.size, MAX_PANEL);
  HeadPanels panels = {.chains = encoder ? 1 : LANES, .scores = scratch};
  panels.depth = divide_up(op->heads.size, panels.chains);
  panels.queries = scratch + MAX_TILE_ROWS * score_stride(keys);
  panels.keys = panels.queries + MAX_TILE_ROWS * padded;
  panels.values = panels.keys + round_up(keys, PANEL) * padded;
  return panels;
}

INLINE void deal_to_chains(const HeadPanels *panels, const float *from, int size, float *to,
                           size_t step) {
  for (int chain = 0; chain < panels->chains; chain++)
    for (int i = 0, d = chain; i < panels->depth; i++, d += panels->chains, to += step)
      *to = d < size ? from[d] : 0;
}

// `spare` takes the head if it has to be widened.
INLINE const float *read_head(Rows rows, int64_t row, size_t column, int size, float *spare) {
  if (rows.type == DTYPE_F32) return row_at(rows, row) + column;
  dtype_to_floats(rows.type, (const char *)rows.data + row * rows.stride + column, spare, size);
  return spare;
}

static TARGET void pack_head(const AttendOp *op, const Sequence *s, int key_head,
                             const HeadPanels *panels) {
  int size = op->heads.size, from = first_seen(&op->heads, s->index);
  size_t count = s->keys, column = (size_t)key_head * size;
  size_t padded = (size_t)panels->chains * panels->depth, bytes = padded * PANEL * sizeof(float);
  Rows keys = s->cells ? op->past.keys : op->k, values = s->cells ? op->past.values : op->v;
  memset(panels->keys + panel_start(from) * padded, 0, bytes);
  memset(panels->keys + panel_start(s->keys - 1) * padded, 0, bytes);
  for (int i = from; i < s->keys; i++) {
    int row = s->cells ? cell_row(&op->past, s->cells[i]) : s->first_key + i;
    deal_to_chains(panels, read_head(keys, row, column, size, panels->queries), size,
                   panels->keys + panel_start(i) * padded + i % PANEL, PANEL);
    const float *value = read_head(values, row, column, size, panels->queries);
    for (int d = 0; d < round_up(size, PANEL); d += LANES)
      store(panels->values + (d / PANEL * count + i) * PANEL + d % PANEL,
            load_part(value + d, size - d, 0));
  }
}

// The chains are added as sum_lanes adds lanes.
static TARGET void score_panel(const HeadPanels *panels, int key, int rows, size_t stride) {
  size_t padded = (size_t)panels->chains * panels->depth;
  _Alignas(64) float sums[LANES][TILE_ROWS * PANEL];
  bool whole = panels->chains == 1;
  Tile tile = {.stride = padded * sizeof(float),
               .depth = panels->depth,
               .ahead = (const char *)panels->scores,
               .out_stride = whole ? stride : PANEL};
  for (size_t chain = 0; chain < (size_t)panels->chains; chain++) {
    tile.in = (const char *)(panels->queries + chain * panels->depth);
    tile.weights = (const char *)(panels->keys + key * padded + chain * panels->depth * PANEL);
    tile.out = whole ? panels->scores + key : sums[chain];
    multiply_tile(&tile, DTYPE_F32, rows);
  }
  for (int i = 0; !whole && i < rows * PANEL; i += LANES) {
    Vec parts[LANES];
    UNROLL for (int c = 0; c < LANES; c++) parts[c] = load(sums[c] + i);
    UNROLL for (int half = LANES / 2; half > 0; half /= 2) {
      UNROLL for (int c = 0; c < half; c++) parts[c] += parts[c + half];
    }
    store(panels->scores + i / PANEL * stride + key + i % PANEL, parts[0]);
  }
}

INLINE Sight sight_of(const AttendOp *op, const Sequence *s, int query) {
  int index = s->index + query, window = op->heads.window;
  int to = op->causal ? index + 1 : window ? index + least(window, s->keys - index) : s->keys;
  Sight sight = {first_seen(&op->heads, index), to, index};
  if (op->heads.bias && !s->cells) {
    sight.position = op->positions[s->row + query];
    sight.key_positions = op->positions + s->first_key;
  }
  return sight;
}

static TARGET void attend_tile(const AttendOp *op, const Sequence *s, const HeadPanels *panels,
                               int head, int first, int rows) {
  int size = op->heads.size, from = sight_of(op, s, first).from,
      to = sight_of(op, s, first + rows - 1).to;
  size_t stride = score_stride(s->keys), column = (size_t)head * size;
  for (int r = 0; r < rows; r++)
    deal_to_chains(panels, row_at(op->q, s->row + first + r) + column, size,
                   panels->queries + (size_t)r * panels->chains * panels->depth, 1);
  for (int key = panel_start(from); key < to; key += PANEL) score_panel(panels, key, rows, stride);
  for (int r = 0; r < rows; r++)
    softmax(&op->heads, head, sight_of(op, s, first + r), panels->scores + r * stride,
            panel_start(from), to);

  _Alignas(64) float sums[TILE_ROWS * PANEL];
  Tile tile = {.in = (const char *)(panels->scores + from),
               .stride = stride * sizeof(float),
               .depth = to - from,
               .ahead = (const char *)panels->scores,
               .out = sums,
               .out_stride = PANEL};
  for (int d = 0; d < size; d += PANEL) {
    tile.weights = (const char *)(panels->values + (size_t)d * s->keys + (size_t)from * PANEL);
    multiply_tile(&tile, DTYPE_F32, rows);
    for (int r = 0; r < rows; r++) {
      float *out = row_at(op->out, s->row + first + r) + column + d;
      UNROLL for (int i = 0; i < PANEL; i += LANES) {
        store_part(out + i, size - d - i, load(sums + (size_t)r * PANEL + i));
      }
    }
  }
}

INLINE Sequence packed_sequence(const AttendOp *op, int number) {
  int row = op->query_starts[number], first_key = op->key_starts[number];
  Sequence s = {row, op->query_starts[number + 1] - row, 0, op->key_starts[number + 1] - first_key,
                first_key};
  if (!op->past.keys.data || s.rows == 0) return s;
  s.keys = op->past.lengths[number];
  s.index = s.keys - s.rows;
  s.cells = op->past.cells + (int64_t)op->past.tables[number] * op->past.cells_stride;
  return s;
}

static TARGET void attend(Work *work, int first, int end) {
  const AttendOp *op = &work->op->attend;
  int heads = op->heads.count, sharing = heads / op->heads.kv_count;
  for (int item = first; item < end; item++) {
    Sequence s = packed_sequence(op, item / heads);
    if (s.rows == 0) continue;
    HeadPanels panels = lay_panels(op, s.keys, work->scratch);
    if (work->prepared != item / sharing) pack_head(op, &s, item % heads / sharing, &panels);
    work->prepared = item / sharing;
    for (int query = 0; query < s.rows; query += TILE_ROWS)
      attend_tile(op, &s, &panels, item % heads, query, least(TILE_ROWS, s.rows - query));
  }
}
