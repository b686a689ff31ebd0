// Whole programs in the engine's shape: two layers that reuse their buffers, then the logits.
// They catch what goes wrong between ops, where a back end fuses or overlaps them.
#include "test/support/ops_cases.h"

typedef struct {
  const char *name;
  NormKind norm;
  bool post_norm, biases, gated, cross;
  Activation activation;
  int bias_reach, sharing;
  bool rotary, branch_norms;
} Style;

static const Style MARIAN = {"post-norm", NORM_LAYER,      true, true, false,
                             true,        ACTIVATION_RELU, 0,    1,    false};
static const Style T5 = {"rms-bias", NORM_RMS,        false, false, false,
                         true,       ACTIVATION_RELU, 16,    1,     false};
static const Style GPT2 = {"pre-norm", NORM_LAYER,           false, true, false,
                           false,      ACTIVATION_GELU_TANH, 0,     1,    false};
static const Style FLAN = {"rms-bias-gated",     NORM_RMS, false, false, true, true,
                           ACTIVATION_GELU_TANH, 16,       1,     false};
static const Style LLAMA = {"rotary-gated", NORM_RMS,        false, false, true,
                            false,          ACTIVATION_SILU, 0,     2,     true};

static const Style GEMMA = {"branch-norms",       NORM_RMS, false, false, true, false,
                            ACTIVATION_GELU_TANH, 0,        2,     true,  true};

typedef struct {
  int flags;
  const Style *style;
  int heads, size;
  int sequences, beams;  // no beams: packed sequences, which are scored
  // For cases that a back end may fuse, whose values between two products are then transient: the
  // longest list of keys, and how much larger than usual the stream and what is added to it are.
  int longest;
  float magnitude;
} ChainShape;

enum { LAYERS = 2, LONGEST = 21, VOCABULARY = 1003 };

typedef struct {
  Rig *rig;
  const ChainShape *shape;
  const Style *style;
  int width, key_width, longest;
  bool transient;
  Rows stream, branch, qkv, mixed, hidden;
  Norm pending;  // post-norm: what the stream still lacks
  Packing packing;
  RowMap map;
  CacheTables self, cross;
  Heads heads;
} Chain;

static LinearOp make_linear(Chain *chain, Rows in, int inputs, Rows out, int outputs, bool gated) {
  LinearOp op = {
      .in = in, .weight = rig_matrix(chain->rig, outputs, inputs, gated), .scale = 1, .out = out};
  if (chain->style->biases)
    op.bias = rig_vector(chain->rig, "bias", (1 + gated) * outputs, 0, 0.2F);
  return op;
}

static void read_stream(Chain *chain, Rows out, int outputs, Activation activation) {
  bool gated = activation != ACTIVATION_NONE && chain->style->gated;
  LinearOp op = make_linear(chain, chain->stream, chain->width, out, outputs, gated);
  op.norm = chain->style->post_norm ? chain->pending
                                    : rig_norm(chain->rig, chain->style->norm, chain->width);
  op.activation = activation;
  op.transient = chain->transient && out.type != DTYPE_F32;
  rig_add(chain->rig, (Op){.kind = OP_LINEAR, .linear = op});
}

static void add_through_norm(Chain *chain, Rows in, int inputs) {
  LinearOp product = make_linear(chain, in, inputs, chain->branch, chain->width, false);
  NormOp norm = {chain->branch, chain->stream, rig_norm(chain->rig, NORM_RMS, chain->width),
                 chain->width, true};
  rig_add(chain->rig, (Op){.kind = OP_LINEAR, .linear = product});
  rig_add(chain->rig, (Op){.kind = OP_NORM, .norm = norm});
}

static void add_to_stream(Chain *chain, Rows in, int inputs) {
  if (chain->style->branch_norms) {
    add_through_norm(chain, in, inputs);
    return;
  }
  LinearOp op = make_linear(chain, in, inputs, chain->stream, chain->width, false);
  op.residual = true;
  if (chain->shape->magnitude > 1)
    op.bias = rig_vector(chain->rig, "large bias", chain->width, 0, chain->shape->magnitude);
  op.residual_norm = chain->pending;
  rig_add(chain->rig, (Op){.kind = OP_LINEAR, .linear = op});
  if (chain->style->post_norm)
    chain->pending = rig_norm(chain->rig, chain->style->norm, chain->width);
}

static void add_self_attention(Chain *chain) {
  read_stream(chain, chain->qkv, chain->width + 2 * chain->key_width, ACTIVATION_NONE);
  Rows k = rows_from(chain->qkv, 0, chain->width), v = rows_from(k, 0, chain->key_width);
  if (chain->shape->beams) {
    AttendOp op = make_cache_op(chain->rig, &chain->self, chain->map, chain->heads);
    op.q = chain->qkv, op.k = k, op.v = v, op.out = chain->mixed, op.transient = chain->transient;
    rig_add(chain->rig, (Op){.kind = OP_ATTEND, .attend = op});
  } else {
    const Packing *packing = &chain->packing;
    AttendOp op = {chain->heads,
                   chain->qkv,
                   k,
                   v,
                   chain->mixed,
                   packing->starts,
                   packing->starts,
                   packing->positions,
                   !chain->style->cross};
    rig_add(chain->rig, (Op){.kind = OP_ATTEND, .attend = op});
  }
  add_to_stream(chain, chain->mixed, chain->width);
}

static void add_cross_attention(Chain *chain) {
  read_stream(chain, chain->qkv, chain->width, ACTIVATION_NONE);
  Heads heads = chain->heads;
  heads.bias = NULL;
  AttendOp op = make_cache_op(chain->rig, &chain->cross, chain->map, heads);
  op.q = chain->qkv, op.out = chain->mixed, op.transient = chain->transient;
  rig_add(chain->rig, (Op){.kind = OP_ATTEND, .attend = op});
  add_to_stream(chain, chain->mixed, chain->width);
}

static void add_embedding(Chain *chain, int tokens) {
  Rig *rig = chain->rig;
  EmbedOp op = {.table = rig_matrix(rig, 100, chain->width, false),
                .map = chain->map,
                .scale = sqrtf((float)chain->width),
                .pad_token = -1,
                .out = chain->stream};
  op.tokens = rig_integers(rig, "tokens", tokens, 100);
  op.positions = chain->shape->beams ? chain->self.lengths : chain->packing.positions;
  if (chain->style->biases)
    op.position_table = rig_vector(rig, "position table", chain->longest * chain->width, 0, 0.5F);
  rig_add(rig, (Op){.kind = OP_EMBED, .embed = op});
}

static void add_ending(Chain *chain) {
  Rig *rig = chain->rig;
  int rows = rig->extent.rows;
  Rows logits = rig_rows(rig, "logits", DTYPE_F32, rows, padded_to_64(VOCABULARY));
  read_stream(chain, logits, VOCABULARY, ACTIVATION_NONE);
  if (chain->shape->beams) {
    SelectShape select = {.vocabulary = VOCABULARY,
                          .requests = chain->shape->sequences,
                          .beams = chain->shape->beams};
    make_search(rig, &select, chain->longest);
    rig->rough_logits = true;
    rig_add(rig, (Op){.kind = OP_SELECT, .search = {logits, chain->map, &rig->search}});
    return;
  }
  ScoreOp score = {logits, VOCABULARY, rig_integers(rig, "targets", rows, VOCABULARY), NULL};
  score.out = rig_rows(rig, "scores", DTYPE_F32, rows, 1).data;
  rig_add(rig, (Op){.kind = OP_SCORE, .score = score});
  Norm last = rig_norm(rig, chain->style->norm, chain->width);
  rig_add(rig, (Op){.kind = OP_NORM, .norm = {chain->stream, chain->stream, last, chain->width}});
}

static void build_chain(Rig *rig, const void *data) {
  const ChainShape *shape = data;
  const Style *style = shape->style;
  int width = shape->heads * shape->size, slots = shape->sequences + 1;
  Chain chain = {.rig = rig,
                 .shape = shape,
                 .style = style,
                 .width = width,
                 .key_width = width / style->sharing,
                 .longest = shape->longest ? shape->longest : LONGEST,
                 .transient = shape->longest > 0};
  if (shape->beams) {
    chain.map = make_row_map(rig, shape->sequences, shape->beams, chain.longest);
    chain.self = make_cache_tables(rig, chain.map, slots, shape->beams, chain.longest);
    chain.cross = make_cache_tables(rig, chain.map, slots, 0, chain.longest);
  } else {
    chain.packing = make_packing(rig, shape->sequences, chain.longest);
    rig->extent = chain.packing.extent;
  }
  HeadShape heads = {shape->heads, shape->heads / style->sharing, shape->size, style->bias_reach,
                     style->rotary ? shape->size : 0};
  chain.heads = rig_heads(rig, heads, chain.longest);
  chain.heads.scale /= 2;  // sharp attention would multiply rounding errors from layer to layer
  int rows = rig->extent.rows;
  chain.stream = rig_rows(rig, "stream", DTYPE_F32, rows, width);
  if (style->branch_norms) chain.branch = rig_rows(rig, "branch", DTYPE_F32, rows, width);
  chain.qkv = rig_rows(rig, "qkv", rig->type, rows, width + 2L * chain.key_width);
  chain.mixed = rig_random_rows(rig, "mixed", rig->type, rows, width);
  chain.hidden = rig_rows(rig, "hidden", rig->type, rows, 2L * width);
  add_embedding(&chain, shape->beams ? slots * shape->beams : rows);
  for (int layer = 0; layer < LAYERS; layer++) {
    add_self_attention(&chain);
    if (style->cross && shape->beams) add_cross_attention(&chain);
    read_stream(&chain, chain.hidden, 2 * width, style->activation);
    add_to_stream(&chain, chain.hidden, 2 * width);
  }
  add_ending(&chain);
  rig->chained = true;
}

enum { MIXED = CASE_BIG | CASE_EACH | CASE_MIXED };

static const ChainShape CHAINS[] = {
    {CASE_SMALL | CASE_REPEAT, &MARIAN, 2, 64, 1, 4},
    {CASE_BIG, &MARIAN, 8, 64, 1, 4},
    {CASE_REPEAT, &MARIAN, 4, 64, 8, 4},
    {MIXED, &MARIAN, 4, 64, 32, 4},
    {0, &MARIAN, 1, 64, 100, 4},
    {CASE_BIG, &MARIAN, 4, 64, 280, 4},
    {MIXED, &MARIAN, 8, 64, 560, 4},
    {MIXED, &T5, 8, 64, 300, 4},
    {MIXED, &T5, 8, 64, 220, 0},
    {MIXED, &MARIAN, 8, 64, 220, 0},
    {CASE_SMALL, &MARIAN, 3, 10, 5, 3},
    {CASE_SMALL, &T5, 2, 64, 5, 4},
    {0, &T5, 2, 32, 13, 5},
    {0, &GPT2, 3, 64, 1, 1},
    {0, &GPT2, 2, 64, 48, 1},
    {CASE_SMALL | CASE_REPEAT, &LLAMA, 4, 64, 1, 1},
    {0, &LLAMA, 2, 128, 12, 2},
    {0, &LLAMA, 2, 6, 4, 1},
    {CASE_SMALL | CASE_REPEAT, &MARIAN, 2, 64, 1, 0},
    {CASE_BIG, &MARIAN, 4, 64, 50, 0},
    {MIXED, &LLAMA, 4, 64, 300, 0},
    {0, &T5, 2, 64, 8, 0},
    {0, &T5, 3, 7, 5, 0},
    {0, &GPT2, 2, 32, 30, 0},
    {CASE_SMALL, &LLAMA, 2, 64, 4, 0},
    {CASE_SMALL | CASE_REPEAT, &GEMMA, 2, 256, 1, 1},
    {0, &GEMMA, 2, 64, 24, 2},
    {0, &GEMMA, 2, 6, 4, 1},
    {MIXED, &GEMMA, 4, 64, 300, 0},
};

enum { FUSED = CASE_BIG | CASE_FUSED };

// Few rows, at each width, count of rows and length of list that changes how a kernel shares them.
static const ChainShape FUSABLE[] = {
    {CASE_FUSED | CASE_SMALL | CASE_EACH | CASE_REPEAT, &MARIAN, 4, 64, 1, 4, 21},
    {CASE_FUSED | CASE_SMALL, &FLAN, 4, 64, 3, 2, 70},
    {FUSED | CASE_EACH | CASE_REPEAT, &MARIAN, 16, 64, 1, 4, 21},
    {FUSED | CASE_REPEAT, &MARIAN, 16, 64, 3, 5, 100},
    {FUSED | CASE_EACH, &MARIAN, 8, 64, 16, 4, 40},
    {FUSED, &MARIAN, 8, 64, 1, 4, 300},
    {FUSED, &MARIAN, 8, 64, 7, 3, 33},
    {FUSED | CASE_EACH, &GPT2, 12, 64, 1, 1, 200},
    {FUSED, &GPT2, 12, 64, 13, 1, 17},
    {FUSED | CASE_REPEAT, &T5, 8, 64, 2, 4, 50, 3000},
    {FUSED, &T5, 12, 64, 5, 5, 65},
    {FUSED | CASE_EACH, &FLAN, 12, 64, 1, 5, 21},
    {FUSED, &FLAN, 12, 64, 6, 4, 21},
    {FUSED, &FLAN, 16, 64, 4, 4, 21},
};

void add_chain_cases(Cases *table) {
  for (const ChainShape *s = FUSABLE; s < FUSABLE + COUNT_OF(FUSABLE); s++)
    add_case(table, s->flags | CASE_WEIGHTS, build_chain, s,
             "chain fused %s heads=%dx%d n=%d beams=%d keys=%d", s->style->name, s->heads, s->size,
             s->sequences, s->beams, s->longest);
  for (const ChainShape *s = CHAINS; s < CHAINS + COUNT_OF(CHAINS); s++)
    add_case(table, s->flags | CASE_WEIGHTS, build_chain, s,
             "chain %s %s heads=%dx%d n=%d beams=%d", s->beams ? "decode" : "packed",
             s->style->name, s->heads, s->size, s->sequences, s->beams);
}
