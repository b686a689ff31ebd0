// The tables that cases share, and the cases of the ops that work row by row.
#include "test/support/ops_cases.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void add_case(Cases *table, int flags, CaseBuilder *build, const void *shape, const char *format,
              ...) {
  if (table->count == MAX_CASES) abort();
  Case *added = &table->cases[table->count++];
  *added = (Case){.flags = flags, .build = build, .shape = shape};
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(added->name, sizeof added->name, format, arguments);
  va_end(arguments);
}

Packing make_packing(Rig *rig, int sequences, int longest) {
  int padded = rig->round_count(sequences);
  int32_t *starts = rig_integers(rig, "starts", padded + 1, 1);
  for (int s = 0; s < padded; s++) {
    int length = s == 0 ? longest : s == 2 || s >= sequences ? 0 : 1 + rig_below(rig, longest);
    starts[s + 1] = starts[s] + length;
  }
  int rows = rig->round_count(starts[padded]);
  int32_t *positions = rig_integers(rig, "positions", rows, 1);
  for (int s = 0; s < padded; s++)
    for (int r = starts[s]; r < starts[s + 1]; r++) positions[r] = r - starts[s];
  return (Packing){starts, positions, {rows, padded, longest}};
}

RowMap make_row_map(Rig *rig, int requests, int beams, int longest) {
  int padded = rig->round_count(requests);
  int32_t *slots = rig_integers(rig, "slots", padded + 1, 1);
  rig_shuffle(rig, slots, requests + 1);
  for (int i = 0; i <= padded; i++)
    if (i == 2 || i >= requests) slots[i] = -1;
  rig->extent = (Extent){padded * beams, padded, longest};
  return (RowMap){slots, beams};
}

typedef struct {
  int flags, rows, width, variant;
} RowShape;

enum { EMBED_PLAIN, EMBED_PACKED, EMBED_DECODE };

static void build_embed(Rig *rig, const void *data) {
  enum { VOCABULARY = 301, POSITIONS = 40, BEAMS = 3 };
  const RowShape *shape = data;
  EmbedOp op = {
      .table = rig_matrix(rig, VOCABULARY, shape->width, false), .scale = 1, .pad_token = -1};
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  rig->exact_inputs = true;
  if (shape->variant == EMBED_DECODE) op.map = make_row_map(rig, shape->rows, BEAMS, POSITIONS);
  int states = (shape->rows + 1) * BEAMS;
  int32_t *tokens = rig_integers(rig, "tokens", states, VOCABULARY);
  int32_t *positions = rig_integers(rig, "positions", states, POSITIONS);
  for (int i = 1; i + 1 < states; i += 5) tokens[i] = 1, positions[i + 1] = 0;
  tokens[0] = VOCABULARY - 1;
  op.tokens = tokens, op.positions = positions;
  if (shape->variant != EMBED_PLAIN) {
    op.scale = sqrtf((float)shape->width);
    op.position_table = rig_vector(rig, "position table", (POSITIONS + 2) * shape->width, 0, 1);
    op.position_offset = 2;
    op.pad_token = 1;
    op.bias = rig_vector(rig, "bias", shape->width, 0, 1);
  }
  op.out = rig_rows(rig, "out", DTYPE_F32, rig->extent.rows, shape->width);
  rig_add(rig, (Op){.kind = OP_EMBED, .embed = op});
}

// An even number of rows is normalised in place.
static void build_norm(Rig *rig, const void *data) {
  const RowShape *shape = data;
  NormOp op = {.norm = rig_norm(rig, shape->variant, shape->width), .width = shape->width};
  op.in = op.out = rig_rows(rig, "in", DTYPE_F32, shape->rows, shape->width);
  rig_fill(rig, op.in, shape->rows, shape->width, 20, 2);
  if (shape->rows % 2) op.out = rig_rows(rig, "out", DTYPE_F32, shape->rows, shape->width + 8);
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  rig_add(rig, (Op){.kind = OP_NORM, .norm = op});
}

static void build_branch(Rig *rig, const void *data) {
  const RowShape *shape = data;
  NormOp op = {
      .norm = rig_norm(rig, shape->variant, shape->width), .width = shape->width, .adds = true};
  op.in = rig_rows(rig, "in", DTYPE_F32, shape->rows, shape->width + 8);
  rig_fill(rig, op.in, shape->rows, shape->width, 20, 30);
  op.out = rig_random_rows(rig, "out", DTYPE_F32, shape->rows, shape->width);
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  rig_add(rig, (Op){.kind = OP_NORM, .norm = op});
}

static void build_cap(Rig *rig, const void *data) {
  const RowShape *shape = data;
  CapOp op = {.width = shape->width, .cap = (float)shape->variant};
  op.rows = rig_rows(rig, "rows", DTYPE_F32, shape->rows, padded_to_64(shape->width));
  rig_fill(rig, op.rows, shape->rows, shape->width, 0, 20);
  if (shape->rows > 1) *(float *)rows_from(op.rows, 1, 3).data = INFINITY;
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  rig_add(rig, (Op){.kind = OP_CAP, .cap = op});
}

enum { MOVE_GATHER = 1, MOVE_SCATTER = 2, MOVE_STREAM = 4, MOVE_COLUMNS = 8 };

static const int32_t *make_index(Rig *rig, int rows) {
  int32_t *index = rig_integers(rig, "index", 2 * rows, 1);
  rig_shuffle(rig, index, 2 * rows);
  for (int r = 2; r < rows; r += 7) index[r] = -1;
  return index;
}

static void build_move(Rig *rig, const void *data) {
  const RowShape *shape = data;
  DType type = shape->variant & MOVE_STREAM ? DTYPE_F32 : rig->type;
  Rows from = rig_random_rows(rig, "from", type, 2 * shape->rows, 2 * shape->width);
  MoveOp op = {.from = rows_from(from, 0, shape->width), .width = shape->width};
  op.to = rig_rows(rig, "to", type, 2 * shape->rows, shape->width);
  if (shape->variant & MOVE_GATHER) op.from_index = make_index(rig, shape->rows);
  if (shape->variant & MOVE_SCATTER) op.to_index = make_index(rig, shape->rows);
  if (shape->variant & MOVE_COLUMNS) {
    int32_t *columns = rig_integers(rig, "columns", shape->width, 1);
    rig_shuffle(rig, columns, shape->width);
    op.columns = columns;
  }
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  rig_add(rig, (Op){.kind = OP_MOVE, .move = op});
}

// `width` is a channel's area, and `variant` the number of channels.
static void build_pixels(Rig *rig, const void *data) {
  const RowShape *shape = data;
  PixelsOp op = {.channels = shape->variant,
                 .area = shape->width,
                 .scale = {0.017F, 0.008F, 0.011F},
                 .shift = {-2.1F, -1, -1.8F}};
  size_t bytes = (size_t)shape->rows * op.channels * op.area;
  uint8_t *in = rig_words(rig, "in", (bytes + 3) / 4 * 4);
  for (size_t i = 0; i < bytes; i++) in[i] = (uint8_t)rig_below(rig, 256);
  op.in = in;
  op.tokens = rig_integers(rig, "tokens", shape->rows, 4);
  op.out = rig_rows(rig, "out", rig->type, shape->rows, padded_to_64(op.channels * op.area));
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  rig_add(rig, (Op){.kind = OP_PIXELS, .pixels = op});
}

static void build_pool(Rig *rig, const void *data) {
  const RowShape *shape = data;
  Packing packing = make_packing(rig, 5, shape->rows);
  rig->extent = packing.extent;
  PoolOp op = {.starts = packing.starts, .pooling = shape->variant, .width = shape->width};
  op.in = rig_rows(rig, "in", DTYPE_F32, rig->extent.rows, shape->width);
  rig_fill(rig, op.in, packing.starts[rig->extent.sequences], shape->width, -2, 1);
  op.out = rig_rows(rig, "out", DTYPE_F32, rig->extent.sequences, shape->width);
  rig_add(rig, (Op){.kind = OP_POOL, .pool = op});
}

static void build_score(Rig *rig, const void *data) {
  const RowShape *shape = data;
  ScoreOp op = {.vocabulary = shape->width};
  op.logits = rig_rows(rig, "logits", DTYPE_F32, shape->rows, padded_to_64(shape->width));
  rig_fill(rig, op.logits, shape->rows, shape->width, -100, 4);
  const float spoilers[] = {NAN, INFINITY, -INFINITY};
  for (int r = 1; r < shape->rows && r <= COUNT_OF(spoilers); r++)
    *(float *)rows_from(op.logits, r, (shape->width - 1) / r).data = spoilers[r - 1];
  op.targets = rig_integers(rig, "targets", shape->rows, shape->width);
  op.out = rig_rows(rig, "out", DTYPE_F32, shape->rows, 1).data;
  op.best = rig_words(rig, "best", shape->rows * sizeof(TopToken));
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  rig_add(rig, (Op){.kind = OP_SCORE, .score = op});
}

// `width` is the size of a head, and `variant` the number of key heads.
static void build_align(Rig *rig, const void *data) {
  enum { HEADS = 4 };
  const RowShape *shape = data;
  Packing packing = make_packing(rig, 5, shape->rows);
  rig->extent = packing.extent;
  AlignOp op = {.heads = {HEADS, shape->variant, shape->width, 0.3F},
                .query_starts = packing.starts,
                .key_starts = packing.starts};
  op.out = rig_rows(rig, "out", DTYPE_F32, rig->extent.rows, rig->extent.longest);
  for (int layer = 0; layer < 2; layer++, op.adds = true) {
    op.q = rig_random_rows(rig, "q", rig->type, rig->extent.rows, HEADS * shape->width);
    op.k = rig_random_rows(rig, "k", rig->type, rig->extent.rows, shape->variant * shape->width);
    rig_add(rig, (Op){.kind = OP_ALIGN, .align = op});
  }
}

static const RowShape ALIGNS[] = {{.flags = CASE_SMALL, .rows = 9, .width = 64, .variant = 4},
                                  {.rows = 70, .width = 10, .variant = 2}};
static const RowShape EMBEDS[] = {
    {0, 1, 64, EMBED_PLAIN},   {CASE_SMALL, 37, 37, EMBED_PACKED}, {0, 300, 1024, EMBED_PACKED},
    {0, 1, 512, EMBED_DECODE}, {CASE_SMALL, 5, 128, EMBED_DECODE}, {0, 40, 50, EMBED_DECODE},
};
static const RowShape NORMS[] = {
    {CASE_SMALL, 5, 37, NORM_LAYER}, {CASE_SMALL, 4, 512, NORM_RMS}, {0, 1, 1024, NORM_LAYER},
    {0, 300, 768, NORM_LAYER},       {0, 33, 8192, NORM_RMS},        {0, 6, 7, NORM_RMS},
};
static const RowShape BRANCHES[] = {
    {CASE_SMALL, 5, 37, NORM_RMS}, {CASE_SMALL, 4, 648, NORM_RMS}, {0, 1, 2560, NORM_RMS},
    {0, 70, 8192, NORM_RMS},       {0, 3, 8200, NORM_RMS},         {0, 6, 512, NORM_LAYER},
};
static const RowShape CAPS[] = {{CASE_SMALL, 3, 37, 2}, {0, 1, 5003, 30}};
static const RowShape MOVES[] = {
    {CASE_SMALL, 9, 37, MOVE_GATHER | MOVE_SCATTER},
    {CASE_SMALL, 20, 512, MOVE_SCATTER},
    {0, 300, 1024, MOVE_GATHER | MOVE_STREAM},
    {0, 1, 3, MOVE_STREAM},
    {CASE_SMALL, 5, 96, MOVE_COLUMNS},
    {0, 3, 4096, MOVE_COLUMNS | MOVE_STREAM},
};
static const RowShape PIXELS[] = {{CASE_SMALL, 19, 9, 3}, {0, 40, 25, 1}, {0, 50, 1024, 3}};
static const RowShape POOLS[] = {
    {CASE_SMALL, 20, 70, POOL_LAST}, {CASE_SMALL, 9, 37, POOL_MEAN},   {0, 300, 384, POOL_MEAN},
    {0, 20, 768, POOL_FIRST},        {CASE_SMALL, 20, 1030, POOL_MAX},
};
static const RowShape SCORES[] = {
    {CASE_SMALL, 6, 7, 0}, {CASE_SMALL, 5, 5003, 0}, {0, 1, 32128, 0},
    {0, 9, 128257, 0},     {0, 300, 1000, 0},
};

static void add_shapes(Cases *table, const char *name, int flags, CaseBuilder *build,
                       const RowShape *shapes, int count) {
  for (const RowShape *shape = shapes; shape < shapes + count; shape++)
    add_case(table, flags | shape->flags, build, shape, "%s rows=%d width=%d variant=%d", name,
             shape->rows, shape->width, shape->variant);
}

void add_row_cases(Cases *table) {
  add_shapes(table, "embed", CASE_WEIGHTS, build_embed, EMBEDS, COUNT_OF(EMBEDS));
  add_shapes(table, "norm", CASE_TYPELESS, build_norm, NORMS, COUNT_OF(NORMS));
  add_shapes(table, "branch", CASE_TYPELESS, build_branch, BRANCHES, COUNT_OF(BRANCHES));
  add_shapes(table, "cap", CASE_TYPELESS, build_cap, CAPS, COUNT_OF(CAPS));
  add_shapes(table, "move", 0, build_move, MOVES, COUNT_OF(MOVES));
  add_shapes(table, "pixels", 0, build_pixels, PIXELS, COUNT_OF(PIXELS));
  add_shapes(table, "pool", CASE_TYPELESS, build_pool, POOLS, COUNT_OF(POOLS));
  add_shapes(table, "align", 0, build_align, ALIGNS, COUNT_OF(ALIGNS));
  add_shapes(table, "score", CASE_TYPELESS, build_score, SCORES, COUNT_OF(SCORES));
}
