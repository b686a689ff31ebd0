// The ops that encoders of CTC have and other stacks lack: a Conformer's layers, and wav2vec2's
// convolution in place of positions.
#include "engine/ctc.h"

enum { LAYER_OPS = 16, OTHER_OPS = 2 };

typedef struct {
  const Network *network;
  const FrameInput *input;
  Op *next;
  int width, heads_width;
  Rows stream, wide, narrow;
  Rows placed;  // the normed stream beside each row's sinusoid
} Builder;

// A frame's values, keys and filter inputs in one layer.
static int64_t layer_past_width(const StackSpec *spec) {
  return 2 * ((int64_t)spec->heads * spec->head_size + spec->width);
}

int64_t conformer_past_width(const ModelSpec *spec) {
  return spec->encoder.layers * layer_past_width(&spec->encoder);
}

static void leave(Builder *b, const char *label, Rows in, Product product) {
  *b->next = product_op(label, in, (Norm){0}, product, ACTIVATION_NONE, b->stream);
  b->next++->linear.residual = true;
}

static void feed_forward(Builder *b, const Sublayer *ff) {
  *b->next = product_op("ff up", b->stream, ff->norm, ff->in, b->network->spec.ctc.layer_activation,
                        b->wide);
  b->next++->linear.transient = true;
  leave(b, "ff down", b->wide, ff->out);
}

// Returns where the new rows stand among those of earlier chunks.
static Rows join_past(Builder *b, Rows rows, int width, int layer, int column) {
  if (!b->input->past.data) return rows;
  Rows past = rows_from_column(b->input->past,
                               layer * layer_past_width(&b->network->spec.encoder) + column);
  *b->next++ = (Op){OP_MOVE, "store", .move = {rows, past, NULL, b->input->places, width}};
  return past;
}

static void attend(Builder *b, const ConformerLayer *own, int layer) {
  const StackSpec *spec = &b->network->spec.encoder;
  const FrameTables *tables = &b->input->tables;
  int width = b->heads_width;
  *b->next++ = (Op){OP_NORM, "norm", .norm = {b->stream, b->placed, own->self.norm, b->width}};
  *b->next++ = product_op("qv", b->placed, (Norm){0}, own->self.in, ACTIVATION_NONE, b->wide);
  *b->next++ = product_op("k", b->placed, (Norm){0}, own->keys, ACTIVATION_NONE,
                          rows_from_column(b->wide, 2L * width));
  Rows values = join_past(b, rows_from_column(b->wide, width), 2 * width, layer, 0);
  AttendOp op = {{spec->heads, spec->heads, spec->head_size, spec->attention_scale},
                 b->wide,
                 rows_from_column(values, width),
                 values,
                 b->narrow,
                 tables->query_starts,
                 tables->key_starts,
                 tables->positions};
  *b->next++ = (Op){OP_ATTEND, "self-attention", .attend = op};
  leave(b, "attention out", b->narrow, own->self.out);
}

// A causal filter is padded with zeros before its first product, which turns them into its bias.
static void filter(Builder *b, const ConformerLayer *own, int layer) {
  const CtcSpec *ctc = &b->network->spec.ctc;
  const Sublayer *sublayer = &own->filter;
  *b->next++ =
      product_op("filter in", b->stream, sublayer->norm, sublayer->in, ACTIVATION_NONE, b->wide);
  FilterOp op = {.in = join_past(b, b->wide, 2 * b->width, layer, 2 * b->heads_width),
                 .out = b->narrow,
                 .width = b->width,
                 .gated = true,
                 .tap_count = ctc->filter_taps,
                 .before = ctc->causal ? ctc->filter_taps - 1 : ctc->filter_taps / 2,
                 .taps = own->taps,
                 .bias = own->bias,
                 .padding = ctc->causal ? sublayer->in.bias : NULL,
                 .reaches = b->input->tables.reaches,
                 .norm = own->inner_norm,
                 .activation = ctc->layer_activation};
  *b->next++ = (Op){OP_FILTER, "filter", .filter = op};
  leave(b, "filter out", b->narrow, sublayer->out);
}

static void normalize(Builder *b, Norm norm) {
  if (norm.kind == NORM_NONE) return;
  *b->next++ = (Op){OP_NORM, "norm", .norm = {b->stream, b->stream, norm, b->width}};
}

Program conformer_program(Arena *arena, const Network *network, const FrameInput *input) {
  const StackSpec *spec = &network->spec.encoder;
  int rows = input->capacity.rows, width = spec->width;
  Op *ops = arena_host(arena, (size_t)spec->layers * LAYER_OPS + OTHER_OPS, sizeof *ops);
  Builder b = {network, input, ops, width, spec->heads * spec->head_size};
  int widest = max_int(spec->ff_size, max_int(3 * b.heads_width, 2 * width));
  b.stream = arena_rows(arena, rows, width, DTYPE_F32);
  b.wide = arena_rows(arena, rows, widest, arena->backend->type);
  b.narrow = arena_rows(arena, rows, max_int(b.heads_width, width), arena->backend->type);
  b.placed = arena_rows(arena, rows, 2L * width, DTYPE_F32);
  if (!arena->ok) return (Program){0};
  Rows sinusoids = {(void *)network->ctc->sinusoids, width, DTYPE_F32};
  *b.next++ = (Op){
      OP_MOVE, "positions",
      .move = {sinusoids, rows_from_column(b.placed, width), input->tables.positions, NULL, width}};
  for (int i = 0; i < spec->layers; i++) {
    const ConformerLayer *own = &network->ctc->layers[i];
    feed_forward(&b, &own->early);
    attend(&b, own, i);
    filter(&b, own, i);
    feed_forward(&b, &network->encoder.layers[i].ff);
    normalize(&b, own->final_norm);
  }
  normalize(&b, network->encoder.final_norm);
  return (Program){arena_plan(arena, ops, (int)(b.next - ops), input->capacity), b.stream,
                   .width = width};
}

// A group reads only its own columns, so each is added in place.
Plan *position_program(Arena *arena, const Network *network, const FrameInput *input, Rows stream) {
  const CtcSpec *ctc = &network->spec.ctc;
  int width = network->spec.encoder.width / ctc->position_groups, taps = ctc->position_taps;
  Rows unfolded =
      arena_rows(arena, input->capacity.rows, (int64_t)taps * width, arena->backend->type);
  Op ops[2 * MOST_POSITION_GROUPS], *next = ops;
  for (int i = 0; i < ctc->position_groups; i++) {
    Rows group = rows_from_column(stream, (int64_t)i * width);
    *next++ = (Op){OP_UNFOLD, "positions",
                   .unfold = {group, unfolded, width, taps, taps / 2, input->tables.reaches}};
    *next = product_op("positions", unfolded, (Norm){0}, network->ctc->positions[i],
                       ctc->front_activation, group);
    next++->linear.residual = true;
  }
  return arena_plan(arena, ops, (int)(next - ops), input->capacity);
}
