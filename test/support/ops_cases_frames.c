// The ops over frames of audio, and attention in chunks.
#include "test/support/ops_cases.h"

enum { GATED = 1, CAUSAL = 2, NORMED = 4, BARE = 8, STREAM = 16, EARLIER_ROWS = 3 };

typedef struct {
  int flags;
  int rows, width;  // the first of the longest sequence
  int count;        // of taps, of tokens kept, or of rows in a chunk
  int variant;
} FrameShape;

// The input has some rows before those of the output, and a row of padding reaches nothing.
static const Reach *make_reaches(Rig *rig, int longest) {
  Packing packing = make_packing(rig, 4, longest);
  rig->extent = packing.extent;
  Reach *reaches = rig_words(rig, "reaches", rig->extent.rows * sizeof *reaches);
  for (int r = 0; r < rig->extent.rows; r++) reaches[r] = (Reach){0};
  for (int s = 0; s < rig->extent.sequences; s++)
    for (int r = packing.starts[s]; r < packing.starts[s + 1]; r++)
      reaches[r] = (Reach){EARLIER_ROWS + r, s ? EARLIER_ROWS + packing.starts[s] : 0,
                           EARLIER_ROWS + packing.starts[s + 1]};
  return reaches;
}

static void build_filter(Rig *rig, const void *data) {
  const FrameShape *shape = data;
  int width = shape->width, causal = shape->variant & CAUSAL;
  FilterOp op = {.width = width,
                 .gated = shape->variant & GATED,
                 .tap_count = shape->count,
                 .before = causal ? shape->count - 1 : shape->count / 2,
                 .activation = shape->count > 1 ? ACTIVATION_SILU : ACTIVATION_GELU};
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  if (shape->count > 1) op.reaches = make_reaches(rig, shape->rows);
  DType type = shape->variant & STREAM ? DTYPE_F32 : rig->type;
  op.out = op.in =
      rig_random_rows(rig, "in", type, EARLIER_ROWS + rig->extent.rows, width << op.gated);
  if (shape->count > 1) op.out = rig_rows(rig, "out", type, rig->extent.rows, padded_to_64(width));
  if (!(shape->variant & BARE)) {
    op.taps = rig_vector(rig, "taps", shape->count * width, 0, 0.5F);
    op.bias = rig_vector(rig, "bias", width, 0.5F, 1);
  }
  if (causal) op.padding = rig_vector(rig, "padding", width << op.gated, 0, 1);
  if (shape->variant & NORMED) op.norm = rig_norm(rig, NORM_LAYER, width);
  rig_add(rig, (Op){.kind = OP_FILTER, .filter = op});
}

// As for the second group of a grouped convolution, whose product is added to its columns.
static void build_unfold(Rig *rig, const void *data) {
  const FrameShape *shape = data;
  int width = shape->width, inputs = shape->count * width;
  UnfoldOp op = {.width = width, .tap_count = shape->count, .before = shape->count / 2};
  op.reaches = make_reaches(rig, shape->rows);
  int rows = rig->extent.rows;
  op.in =
      rows_from(rig_random_rows(rig, "in", DTYPE_F32, EARLIER_ROWS + rows, 3 * width), 0, width);
  op.out = rig_rows(rig, "out", rig->type, rows, padded_to_64(inputs));
  rig_add(rig, (Op){.kind = OP_UNFOLD, .unfold = op});
  rig_add(rig, (Op){.kind = OP_LINEAR,
                    .linear = {.in = op.out,
                               .weight = rig_matrix(rig, width, inputs, false),
                               .scale = 1,
                               .activation = ACTIVATION_GELU,
                               .residual = true,
                               .out = op.in}});
}

static void build_rank(Rig *rig, const void *data) {
  const FrameShape *shape = data;
  RankOp op = {.vocabulary = shape->width, .count = shape->count};
  op.logits = rig_rows(rig, "logits", DTYPE_F32, shape->rows, padded_to_64(shape->width));
  rig_fill(rig, op.logits, shape->rows, shape->width, -20, 4);
  float *tied = op.logits.data;
  for (int i = 0; i < shape->width; i++) tied[i] = (float)(i % 3);
  const float spoilers[] = {NAN, INFINITY, -INFINITY};
  for (int r = 1; r <= COUNT_OF(spoilers); r++)
    *(float *)rows_from(op.logits, r, (shape->width - 1) / r).data = spoilers[r - 1];
  op.out = rig_words(rig, "out", (size_t)shape->rows * shape->count * sizeof *op.out);
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  rig_add(rig, (Op){.kind = OP_RANK, .rank = op});
}

// Each chunk sees itself and `variant` chunks before it, so every other sequence is empty.
static void build_chunks(Rig *rig, const void *data) {
  enum { HEADS = 2 };
  const FrameShape *shape = data;
  int chunk = shape->count, rows = shape->rows, width = HEADS * shape->width;
  rig->extent =
      (Extent){rig->round_count(rows), rig->round_count(2 * ((rows + chunk - 1) / chunk)), rows};
  int32_t *queries = rig_integers(rig, "query starts", rig->extent.sequences + 1, 1);
  int32_t *keys = rig_integers(rig, "key starts", rig->extent.sequences + 1, 1);
  for (int s = 0; s <= rig->extent.sequences; s++) {
    int row = (s + 1) / 2 * chunk, first = row - shape->variant * chunk;
    queries[s] = row < rows ? row : rows;
    keys[s] = s % 2 || row >= rows ? queries[s] : first > 0 ? first : 0;
  }
  AttendOp op = {.heads = rig_heads(rig, (HeadShape){HEADS, HEADS, shape->width}, rows),
                 .q = rig_rows(rig, "qkv", rig->type, rig->extent.rows, 3L * width),
                 .query_starts = queries,
                 .key_starts = keys};
  rig_fill(rig, op.q, rows, 3 * width, 0, 1);
  op.k = rows_from(op.q, 0, width);
  op.v = rows_from(op.k, 0, width);
  op.out = rig_rows(rig, "out", rig->type, rig->extent.rows, width);
  rig_add(rig, (Op){.kind = OP_ATTEND, .attend = op});
}

static const FrameShape FILTERS[] = {
    {CASE_SMALL, 20, 37, 8, GATED | CAUSAL | NORMED},
    {0, 90, 256, 15, GATED},
    {CASE_SMALL, 3, 130, 7, 0},
    {CASE_SMALL, 9, 512, 1, 0},
    {0, 300, 512, 1, BARE | NORMED | STREAM},
};
static const FrameShape UNFOLDS[] = {{CASE_SMALL, 9, 6, 5, 0}, {0, 140, 48, 128, 0}};
static const FrameShape RANKS[] = {
    {CASE_SMALL, 6, 7, 7, 0}, {0, 70, 32, 1, 0}, {CASE_SMALL, 9, 5003, 10, 0}, {0, 5, 300, 64, 0}};
static const FrameShape CHUNKS[] = {
    {CASE_SMALL, 30, 24, 4, 2}, {0, 200, 72, 16, 99}, {0, 300, 72, 1, 70}, {0, 330, 72, 400, 0}};

static void add_shapes(Cases *table, const char *name, int flags, CaseBuilder *build,
                       const FrameShape *shapes, int count) {
  for (const FrameShape *shape = shapes; shape < shapes + count; shape++)
    add_case(table, flags | shape->flags, build, shape, "%s rows=%d width=%d count=%d variant=%d",
             name, shape->rows, shape->width, shape->count, shape->variant);
}

void add_frame_cases(Cases *table) {
  add_shapes(table, "filter", 0, build_filter, FILTERS, COUNT_OF(FILTERS));
  add_shapes(table, "unfold", 0, build_unfold, UNFOLDS, COUNT_OF(UNFOLDS));
  add_shapes(table, "rank", CASE_TYPELESS, build_rank, RANKS, COUNT_OF(RANKS));
  add_shapes(table, "chunks", CASE_EACH, build_chunks, CHUNKS, COUNT_OF(CHUNKS));
}
