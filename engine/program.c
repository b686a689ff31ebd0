#include "engine/program.h"

#include "engine/convolutions.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum { OPS_PER_LAYER = 18, OTHER_OPS = 10 };

typedef struct {
  Arena *arena;
  const Network *network;
  Extent capacity;
  Op *ops;
  int count, room;

  const Stack *stack;
  Heads heads;
  Rotations rotations;
  Rows stream, wide, attended, scores, branch;
  Rows sorted_stream, sorted_activation;
  // In a post-norm model the stream holds a sub-layer's sum, and its norm waits here to be fused
  // into whatever reads the stream next.
  Norm pending;

  // Where attention looks: a decode step has `step`, a packed pass the others.
  const StepTables *step;
  const Batch *batch, *source;
  Rows memory, cache;        // the second only to store whole sequences in
  const StepTables *tables;  // of a step or a chunk, which attend over the cache
  Pasts pasts;
  bool only_fills_cache;
  Rows alignment;  // if there is one, the weights of cross-attention are all that is wanted
} Builder;

static Builder begin(Arena *arena, const Network *network, Extent capacity) {
  int layers = network->spec.encoder.layers + network->spec.decoder.layers;
  int room = layers * OPS_PER_LAYER + OTHER_OPS + CONVOLUTION_OPS +
             network->spec.speech.alignment_heads.count / 2;
  Op *ops = arena_host(arena, (size_t)room, sizeof *ops);
  return (Builder){
      .arena = arena, .network = network, .capacity = capacity, .ops = ops, .room = room};
}

// Windows of audio are long, and few of them fit in a batch.
static void expect_windows(const Builder *b, Op *op) {
  bool decodes = b->stack == &b->network->decoder;
  if (op->kind == OP_LINEAR) op->linear.few_rows = decodes;
  if (op->kind != OP_ATTEND) return;
  op->attend.few_rows = decodes;
  op->attend.many_keys = !decodes || !op->attend.k.data;
}

static void emit(Builder *b, Op op) {
  assert(b->count < b->room);
  if (b->network->spec.encoder.input == INPUT_AUDIO) expect_windows(b, &op);
  if (b->arena->ok) b->ops[b->count++] = op;
}

static Program finish(Builder *b, Rows rows) {
  return (Program){arena_plan(b->arena, b->ops, b->count, b->capacity), rows, b->pending,
                   b->stack ? b->stack->spec.width : 0};
}

static Rows buffer(Builder *b, int64_t width, DType type) {
  return arena_rows(b->arena, b->capacity.rows, width, type);
}

static Rows columns_from(Rows rows, int64_t first) {
  if (rows.data) rows.data = (char *)rows.data + (size_t)first * dtype_size(rows.type);
  return rows;
}

static int kv_width(const StackSpec *spec) { return spec->kv_heads * spec->head_size; }

int64_t cell_width(const Network *network) {
  return 2 * (int64_t)network->spec.decoder.layers * kv_width(&network->spec.decoder);
}

static LinearOp linear(Rows in, Norm norm, Product product, Rows out) {
  return (LinearOp){.in = in,
                    .norm = norm,
                    .weight = product.weight,
                    .scale = 1,
                    .bias = product.bias,
                    .out = out};
}

// Applies the pending norm now, for a reader that cannot fuse it.
static void settle(Builder *b) {
  if (b->pending.kind == NORM_NONE) return;
  emit(b, (Op){OP_NORM, "norm", .norm = {b->stream, b->stream, b->pending, b->stack->spec.width}});
  b->pending = (Norm){0};
}

// A product's input in the order of its weight's columns. `sorted` is made when first needed.
static Rows sort_inputs(Builder *b, Rows in, Product product, Rows *sorted) {
  if (!product.order) return in;
  int width = product.weight->inputs;
  if (sorted->stride < width) *sorted = buffer(b, width, in.type);
  emit(b, (Op){OP_MOVE, "sort", .move = {in, *sorted, .width = width, .columns = product.order}});
  return *sorted;
}

static Rows branch_buffer(Builder *b) {
  if (!b->branch.data) b->branch = buffer(b, b->stack->spec.width, DTYPE_F32);
  return b->branch;
}

static void enter(Builder *b, const Sublayer *sublayer, Activation activation, const char *label) {
  Norm norm = b->network->spec.post_norm ? b->pending : sublayer->norm;
  Rows in = b->stream;
  if (sublayer->in.order && norm.kind != NORM_NONE) {
    in = branch_buffer(b);
    emit(b, (Op){OP_NORM, "norm", .norm = {b->stream, in, norm, b->stack->spec.width}});
    norm = (Norm){0};
  }
  in = sort_inputs(b, in, sublayer->in, &b->sorted_stream);
  LinearOp op = linear(in, norm, sublayer->in, b->wide);
  op.activation = activation;
  // Outside a step, keys and values have a second reader, which stores them in the cache.
  op.transient = b->step || activation != ACTIVATION_NONE;
  emit(b, (Op){OP_LINEAR, label, .linear = op});
}

static void leave_through_norm(Builder *b, const Sublayer *sublayer, Rows in, const char *label) {
  int width = b->stack->spec.width;
  emit(b, (Op){OP_LINEAR, label, .linear = linear(in, (Norm){0}, sublayer->out, branch_buffer(b))});
  emit(b, (Op){OP_NORM, "branch norm",
               .norm = {b->branch, b->stream, sublayer->out_norm, width, .adds = true}});
}

static void leave(Builder *b, const Sublayer *sublayer, Rows in, const char *label) {
  in = sort_inputs(b, in, sublayer->out, &b->sorted_activation);
  if (sublayer->out_norm.kind != NORM_NONE) {
    leave_through_norm(b, sublayer, in, label);
    return;
  }
  LinearOp op = linear(in, (Norm){0}, sublayer->out, b->stream);
  op.residual = true;
  op.residual_norm = b->pending;
  emit(b, (Op){OP_LINEAR, label, .linear = op});
  if (b->network->spec.post_norm) b->pending = sublayer->norm;
}

static void mix_experts(Builder *b, const Sublayer *ff, int chosen) {
  const ModelSpec *spec = &b->network->spec;
  Norm norm = spec->post_norm ? b->pending : ff->norm;
  emit(b, (Op){OP_LINEAR, "router", .linear = linear(b->stream, norm, ff->router, b->scores)});
  emit(b, (Op){OP_EXPERTS, "experts",
               .experts = {b->stream, norm, b->pending, b->scores, chosen,
                           b->stack->spec.chosen_sum_to_one, ff->in.weight, ff->out.weight,
                           ff->in.bias, ff->out.bias, spec->activation}});
  if (spec->post_norm) b->pending = ff->norm;
}

static void feed_forward(Builder *b, int layer) {
  const Sublayer *ff = &b->stack->layers[layer].ff;
  if (ff->router.weight) {
    mix_experts(b, ff, b->stack->spec.layer[layer].chosen);
    return;
  }
  enter(b, ff, b->network->spec.activation, "ff up");
  leave(b, ff, b->wide, "ff down");
}

static Heads layer_heads(const Builder *b, int layer) {
  Heads heads = b->heads;
  if (b->network->spec.attention_scale_by_layer) heads.scale /= (float)(layer + 1);
  return heads;
}

static Heads self_heads(const Builder *b, int layer) {
  const LayerSpec *spec = &b->stack->spec.layer[layer];
  Heads heads = layer_heads(b, layer);
  heads.bias = b->stack->relative_bias;
  heads.window = spec->window;
  heads.query_norm = b->stack->layers[layer].self.query_norm;
  heads.key_norm = b->stack->layers[layer].self.key_norm;
  if (spec->rotation == NO_ROTATION || !b->stack->rotary_frequencies) return heads;
  heads.rotation = b->rotations.tables[spec->rotation];
  heads.rotary_size = 2 * (int)b->stack->rotary_frequencies->columns;
  return heads;
}

static Past past_of(const Builder *b, int layer) {
  const CacheLayer *cells = &b->tables->cache[layer];
  return (Past){cells->keys, columns_from(cells->keys, kv_width(&b->stack->spec)),
                .page_map = cells->page_map};
}

static void attend_to_self(Builder *b, int layer) {
  const StackSpec *spec = &b->stack->spec;
  int width = kv_width(spec);
  Heads heads = self_heads(b, layer);
  Rows k = columns_from(b->wide, (int64_t)spec->heads * spec->head_size);
  Rows v = columns_from(k, width), keys = columns_from(b->cache, 2 * (int64_t)layer * width);
  AttendOp op = {heads, b->wide, k, v, b->attended};
  if (b->tables) {
    const Search *search = b->tables->search;
    op.past = past_of(b, layer);
    op.past.lengths = b->step ? search->lengths : b->pasts.lengths;
    op.past.cells = search->cells;
    op.past.cells_stride = search->capacity;
    op.past.tables = b->pasts.tables;
  }
  if (b->step) {
    op.map = b->step->map;
    op.chained = b->step->search->chained;
    op.transient = true;
    emit(b, (Op){OP_ATTEND, "self-attention", .attend = op});
    return;
  }
  BatchTables tables = b->batch->device;
  op.query_starts = op.key_starts = tables.starts;
  op.positions = tables.positions;
  if (b->only_fills_cache && layer == spec->layers - 1) op.out.data = NULL;
  op.causal = b->stack == &b->network->decoder || b->network->spec.causal_encoder;
  emit(b, (Op){OP_ATTEND, "self-attention", .attend = op});
  if (keys.data) emit(b, (Op){OP_MOVE, "store", .move = {k, keys, NULL, tables.cells, 2 * width}});
}

static void attend_to_source(Builder *b, int layer) {
  int width = kv_width(&b->stack->spec);
  Heads heads = layer_heads(b, layer);
  Rows keys =
      b->step ? b->step->cache[layer].keys : columns_from(b->memory, 2 * (int64_t)layer * width);
  Rows values = columns_from(keys, width);
  AttendOp op = {.heads = heads, .q = b->wide, .out = b->attended};
  if (b->step) {
    op.map = b->step->map;
    op.past = (Past){keys, values, b->step->source_lengths, b->step->source_cells,
                     b->step->source_stride};
    op.transient = true;
  } else {
    op.k = keys, op.v = values;
    op.query_starts = b->batch->device.starts, op.key_starts = b->source->device.starts;
  }
  emit(b, (Op){OP_ATTEND, "cross-attention", .attend = op});
}

static void prepare_stack(Builder *b, const Stack *stack) {
  const StackSpec *spec = &stack->spec;
  const ModelSpec *model = &b->network->spec;
  int query_width = spec->heads * spec->head_size, qkv_width = query_width + 2 * kv_width(spec);
  b->stack = stack;
  b->stream = buffer(b, spec->width, DTYPE_F32);
  if (spec->layers == 0) return;
  int widest = qkv_width, experts = 0;
  for (int i = 0; i < spec->layers; i++) {
    if (spec->layer[i].experts > experts) experts = spec->layer[i].experts;
    if (!spec->layer[i].experts && stack_ff_size(spec, i) > widest) widest = stack_ff_size(spec, i);
  }
  if (experts) b->scores = buffer(b, experts, DTYPE_F32);
  b->wide = buffer(b, widest, b->arena->backend->type);
  b->attended = buffer(b, query_width, b->arena->backend->type);
  b->heads = (Heads){.count = spec->heads,
                     .kv_count = spec->kv_heads,
                     .size = spec->head_size,
                     .scale = spec->attention_scale,
                     .bias_reach = model->relative_max_distance,
                     .cap = spec->attention_cap,
                     .norm_after_rotation = model->norm_after_rotation};
  b->rotations = b->tables ? b->tables->rotations
                           : rotations_make(b->arena, model, stack, b->capacity.longest);
  if (!b->tables && b->batch->long_rotation) b->rotations = rotations_long(b->rotations, stack);
}

static void add_patches(Builder *b) {
  const ImageSpec *image = &b->network->spec.image;
  PixelsOp pixels = {b->batch->pixels, b->batch->device.tokens, image->channels,
                     image->patch * image->patch,
                     .out = buffer(b, image_patch_bytes(image), b->arena->backend->type)};
  for (int i = 0; i < image->channels; i++) {
    pixels.scale[i] = 1 / (255 * image->deviation[i]);
    pixels.shift[i] = -image->mean[i] / image->deviation[i];
  }
  emit(b, (Op){OP_PIXELS, "patches", .pixels = pixels});
  LinearOp op = linear(pixels.out, (Norm){0}, b->network->patches, b->stream);
  op.residual = true;
  emit(b, (Op){OP_LINEAR, "patches", .linear = op});
}

static void embed(Builder *b) {
  const Stack *stack = b->stack;
  EmbedOp op = {.table = stack->embedding,
                .scale = stack->spec.embedding_scale,
                .position_table = stack->positions,
                .position_offset = stack->spec.position_offset,
                .pad_token = b->network->spec.position_pad_id,
                .bias = stack->embedding_bias,
                .out = b->stream};
  op.map = b->step ? b->step->map : (RowMap){0};
  op.tokens = b->step ? b->step->search->tokens : b->batch->device.tokens;
  op.positions = b->step ? b->step->search->lengths : b->batch->device.positions;
  emit(b, (Op){OP_EMBED, "embed", .embed = op});
  if (b->network->patches.weight) add_patches(b);
  b->pending = stack->embedding_norm;
  if (!b->network->spec.post_norm) settle(b);
}

static void convolve(Builder *b) {
  Op ops[CONVOLUTION_OPS];
  convolution_ops(b->arena, b->network, b->batch, b->stream, ops);
  for (int i = 0; i < CONVOLUTION_OPS; i++) emit(b, ops[i]);
}

// Each of the model's alignment heads gets columns of its own. Returns whether none lies higher.
static bool align_by_head(Builder *b, int layer, Heads heads, Rows keys) {
  IdList pairs = b->network->spec.speech.alignment_heads;
  int sharing = heads.count / heads.kv_count, positions = b->network->spec.encoder.max_positions;
  bool last = true;
  heads.count = heads.kv_count = 1;
  for (int i = 0; i < pairs.count; i += 2) {
    int64_t head = pairs.ids[i + 1];
    last &= pairs.ids[i] <= layer;
    if (pairs.ids[i] != layer) continue;
    emit(b,
         (Op){OP_ALIGN, "align",
              .align = {heads, columns_from(b->wide, head * heads.size),
                        columns_from(keys, head / sharing * heads.size), b->batch->device.starts,
                        b->source->device.starts, columns_from(b->alignment, i / 2 * positions)}});
  }
  return last;
}

// A token's row looks at its own source word in the lower layers, and at the next in the upper
// ones. Returns whether this is the last layer that counts.
static bool align(Builder *b, int layer) {
  Heads heads = layer_heads(b, layer);
  Rows keys = columns_from(b->memory, 2 * (int64_t)layer * kv_width(&b->stack->spec));
  if (b->network->spec.speech.alignment_heads.count) return align_by_head(b, layer, heads, keys);
  emit(b, (Op){OP_ALIGN, "align",
               .align = {heads, b->wide, keys, b->batch->device.starts, b->source->device.starts,
                         b->alignment, layer > 0}});
  return 2 * (layer + 1) >= b->stack->spec.layers;
}

// Leaves the stack's result in the stream, with its last norm pending.
static void run_stack(Builder *b, const Stack *stack) {
  prepare_stack(b, stack);
  if (stack->spec.input == INPUT_FRAMES)  // the caller fills the stream
    b->pending = stack->embedding_norm;
  else
    (stack->spec.input == INPUT_AUDIO ? convolve : embed)(b);
  for (int i = 0; i < stack->spec.layers; i++) {
    const Layer *layer = &stack->layers[i];
    enter(b, &layer->self, ACTIVATION_NONE, "qkv");
    attend_to_self(b, i);
    if (b->only_fills_cache && i == stack->spec.layers - 1) return;
    leave(b, &layer->self, b->attended, "attention out");
    if (layer->cross.in.weight) {
      enter(b, &layer->cross, ACTIVATION_NONE, "cross query");
      if (b->alignment.data && align(b, i)) return;
      attend_to_source(b, i);
      leave(b, &layer->cross, b->attended, "attention out");
    }
    feed_forward(b, i);
  }
  if (stack->final_norm.kind == NORM_NONE) return;
  settle(b);
  b->pending = stack->final_norm;
}

static Rows project_to_logits(Builder *b) {
  Rows logits = buffer(b, b->network->spec.decoder.vocabulary, DTYPE_F32);
  LinearOp op = linear(b->stream, b->pending, b->network->output, logits);
  op.scale = b->network->spec.output_scale;
  op.transient = b->step;
  emit(b, (Op){OP_LINEAR, "logits", .linear = op});
  CapOp cap = {logits, b->network->spec.decoder.vocabulary, b->network->spec.output_cap};
  if (cap.cap > 0) emit(b, (Op){OP_CAP, "cap", .cap = cap});
  return logits;
}

static Builder run_encoder(Arena *arena, const Network *network, const Batch *source) {
  Builder b = begin(arena, network, source->capacity);
  b.batch = source;
  run_stack(&b, &network->encoder);
  return b;
}

Program program_memory(Arena *arena, const Network *network, const Batch *source, Rows cache) {
  Builder b = run_encoder(arena, network, source);
  Rows memory = buffer(&b, cell_width(network), arena->backend->type);
  emit(&b,
       (Op){OP_LINEAR, "cross kv", .linear = linear(b.stream, b.pending, network->memory, memory)});
  b.pending = (Norm){0};
  if (cache.data)
    emit(&b, (Op){OP_MOVE, "store",
                  .move = {memory, cache, NULL, source->device.cells, (int)cell_width(network)}});
  return finish(&b, memory);
}

Program program_encode(Arena *arena, const Network *network, const Batch *source) {
  Builder b = run_encoder(arena, network, source);
  settle(&b);
  return finish(&b, b.stream);
}

Program program_pool(Arena *arena, const Network *network, const Batch *source,
                     const Program *stack, Pooling pooling) {
  if (pooling == POOL_NONE) return (Program){.rows = stack->rows};
  Builder b = begin(arena, network, source->capacity);
  int width = stack->width;
  b.pending = stack->norm;
  Rows pooled = arena_rows(arena, source->capacity.sequences, width, DTYPE_F32);
  emit(&b,
       (Op){OP_POOL, "pool", .pool = {stack->rows, pooled, source->device.starts, pooling, width}});
  return finish(&b, pooled);
}

static void apply_head(Builder *b, Product product, Activation activation, int *columns) {
  if (!product.weight) return;
  *columns = product.weight->outputs;
  Rows out = buffer(b, *columns, DTYPE_F32);
  LinearOp op = linear(b->stream, b->pending, product, out);
  op.activation = activation;
  emit(b, (Op){OP_LINEAR, "head", .linear = op});
  b->stream = out;
  b->pending = (Norm){0};
}

Program program_head(Arena *arena, const Network *network, const Program *pool, int capacity,
                     int *columns) {
  const ModelSpec *spec = &network->spec;
  Builder b = begin(arena, network, (Extent){capacity, 1, 1});
  b.stream = pool->rows;
  b.pending = pool->norm;
  apply_head(&b, network->head_dense, spec->head_activation, columns);
  for (int i = 0; i < MAX_DENSE - 1; i++)
    apply_head(&b, network->later_dense[i], spec->later_activations[i], columns);
  if (network->head_norm.kind) b.pending = network->head_norm;
  apply_head(&b, network->head_output, ACTIVATION_NONE, columns);
  return finish(&b, b.stream);
}

static Builder begin_decoder(Arena *arena, const Network *network, const Batch *target,
                             const Batch *source, const Program *memory) {
  Extent capacity = target->capacity;
  if (source && source->capacity.longest > capacity.longest)
    capacity.longest = source->capacity.longest;
  Builder b = begin(arena, network, capacity);
  b.batch = target;
  b.source = source;
  b.memory = memory ? memory->rows : (Rows){0};
  return b;
}

Program program_prefill(Arena *arena, const Network *network, const Batch *target,
                        const Batch *source, const Program *memory, Rows cache) {
  Builder b = begin_decoder(arena, network, target, source, memory);
  b.cache = cache;
  b.only_fills_cache = cache.data != NULL;
  run_stack(&b, &network->decoder);
  return finish(&b, b.stream);
}

Program program_align(Arena *arena, const Network *network, const Batch *target,
                      const Batch *source, const Program *memory) {
  Builder b = begin_decoder(arena, network, target, source, memory);
  int by_head =
      network->spec.speech.alignment_heads.count / 2 * network->spec.encoder.max_positions;
  b.alignment = buffer(&b, by_head ? by_head : source->capacity.longest, DTYPE_F32);
  run_stack(&b, &network->decoder);
  return finish(&b, b.alignment);
}

Plan *program_score(Arena *arena, const Network *network, const Program *prefill, int capacity,
                    const int32_t *rows, const int32_t *targets, float *out, TopToken *best) {
  const StackSpec *spec = &network->spec.decoder;
  Builder b = begin(arena, network, (Extent){capacity, 1, 1});
  b.stream = buffer(&b, spec->width, DTYPE_F32);
  b.pending = prefill->norm;
  emit(&b, (Op){OP_MOVE, "gather", .move = {prefill->rows, b.stream, rows, NULL, spec->width}});
  Rows logits = project_to_logits(&b);
  emit(&b, (Op){OP_SCORE, "score", .score = {logits, spec->vocabulary, targets, out, best}});
  return finish(&b, logits).plan;
}

StepPlans program_step(Arena *arena, const Network *network, const StepTables *tables) {
  Builder b = begin(arena, network, tables->capacity);
  b.step = b.tables = tables;
  run_stack(&b, &network->decoder);
  SearchOp search = {project_to_logits(&b), tables->map, tables->search};
  emit(&b, (Op){OP_SELECT, "select", .search = search});
  search.search = tables->advancing;
  emit(&b, (Op){OP_ADVANCE, "advance", .search = search});
  StepPlans plans = {finish(&b, search.logits).plan};
  if (!arena->ok || !tables->search->masks) return plans;
  int forward = b.count - 2;
  b.ops[forward - 1].linear.transient = false;
  plans.forward = arena_plan(arena, b.ops, forward, b.capacity);
  plans.choose = arena_plan(arena, b.ops + forward, 2, b.capacity);
  return plans;
}

Plan *program_follow(Arena *arena, const Network *network, const StepTables *tables) {
  Builder b = begin(arena, network, tables->capacity);
  b.step = b.tables = tables;
  b.only_fills_cache = true;
  run_stack(&b, &network->decoder);
  return finish(&b, b.stream).plan;
}

Program program_chunk(Arena *arena, const Network *network, const Batch *chunk, Pasts pasts,
                      const StepTables *tables) {
  Builder b = begin_decoder(arena, network, chunk, NULL, NULL);
  b.tables = tables;
  b.pasts = pasts;
  b.only_fills_cache = true;
  run_stack(&b, &network->decoder);
  return finish(&b, b.stream);
}
