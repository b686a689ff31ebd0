// A GGUF file's tensors under the names of engine/model/model.h. Every architecture calls them
// alike, so whatever is there is taken, and model_check says if some are missing or misshapen.
#include "weights/gguf/parts.h"

#include <stdio.h>

typedef struct {
  Gguf *gguf;
  const Architecture *architecture;
  Error *error;
  bool ok;
} Taker;

static const Tensor *take(Taker *taker, const char *name) {
  GgufTensor *found = taker->ok ? gguf_tensor(taker->gguf, name) : NULL;
  if (found) found->used = true;
  return found ? &found->tensor : NULL;
}

static const Tensor *take_in_layer(Taker *taker, int layer, const char *module,
                                   const char *member) {
  char name[96];
  snprintf(name, sizeof name, "blk.%d.%s.%s", layer, module, member);
  return take(taker, name);
}

static void add(Taker *taker, const char *ours, const Tensor *theirs) {
  if (!theirs || !taker->ok) return;
  Tensor tensor = *theirs;
  tensor.name = ours;
  if (tensor.group && !model_tensor_quantizes(&tensor))
    taker->ok = FAIL(taker->error, "tensor %s is quantised, but is no matrix", theirs->name);
  taker->ok = taker->ok && model_add_tensor(taker->gguf->model, tensor, taker->error);
}

static void add_in_layer(Taker *taker, int layer, const char *module, const char *member,
                         const Tensor *theirs) {
  char ours[96];
  snprintf(ours, sizeof ours, "decoder.%d.%s.%s", layer, module, member);
  add(taker, ours, theirs);
}

static bool has_rows(Taker *taker, const Tensor *tensor, int64_t rows) {
  if (tensor && tensor->rows != rows)
    taker->ok = FAIL(taker->error, "tensor %s has %lld rows, but the model needs %lld",
                     tensor->name, (long long)tensor->rows, (long long)rows);
  return tensor && taker->ok;
}

// A copy in which each head has the first outputs of its pairs, and then the second ones.
static Tensor separate_pairs(Taker *taker, const Tensor *tensor, bool is_bias) {
  size_t head = (size_t)taker->gguf->model->spec.decoder.head_size;
  size_t outputs = (size_t)(is_bias ? tensor->columns : tensor->rows);
  size_t size = tensor_bytes(tensor) / outputs;
  Tensor copy = *tensor;
  if (outputs % head || (is_bias && tensor->rows > 1)) return copy;  // model_check refuses it
  char *to = model_allocate(taker->gguf->model, tensor_bytes(tensor), taker->error);
  taker->ok = to;
  for (size_t i = 0; to && i < outputs; i++)
    memcpy(to + (i - i % head + i % head / 2 + i % 2 * head / 2) * size,
           (const char *)tensor->data + i * size, size);
  tensor_evict(tensor);
  copy.data = to;
  copy.mapped = false;
  return copy;
}

static void take_product(Taker *taker, int layer, const char *ours, const char *theirs,
                         bool rotated) {
  for (int is_bias = 0; is_bias < 2; is_bias++) {
    const char *member = is_bias ? "bias" : "weight";
    const Tensor *stored = take_in_layer(taker, layer, theirs, member);
    if (!stored) continue;
    bool interleaved = rotated && taker->architecture->traits & INTERLEAVED;
    Tensor tensor = interleaved ? separate_pairs(taker, stored, is_bias) : *stored;
    add_in_layer(taker, layer, ours, member, &tensor);
  }
}

static void add_rows(Taker *taker, int layer, const char *ours, const Tensor *whole, int64_t first,
                     int64_t count) {
  Tensor part = tensor_rows(whole, first, count);
  add_in_layer(taker, layer, ours, "weight", &part);
}

static void take_fused(Taker *taker, int layer) {
  const StackSpec *s = &taker->gguf->model->spec.decoder;
  int64_t queries = (int64_t)s->heads * s->head_size, keys = (int64_t)s->kv_heads * s->head_size;
  const Tensor *attention = take_in_layer(taker, layer, "attn_qkv", "weight");
  if (has_rows(taker, attention, queries + 2 * keys)) {
    add_rows(taker, layer, "self.q", attention, 0, queries);
    add_rows(taker, layer, "self.k", attention, queries, keys);
    add_rows(taker, layer, "self.v", attention, queries + keys, keys);
  }
  const Tensor *pair = take_in_layer(taker, layer, "ffn_up", "weight");
  if (has_rows(taker, pair, 2 * (int64_t)s->ff_size)) {
    add_rows(taker, layer, "ff.gate", pair, 0, s->ff_size);
    add_rows(taker, layer, "ff.up", pair, s->ff_size, s->ff_size);
  }
}

static void take_experts(Taker *taker, int layer, const char *ours, const char *theirs, int rows) {
  int experts = taker->gguf->model->spec.decoder.layer[layer].experts;
  const Tensor *stack = take_in_layer(taker, layer, theirs, "weight");
  for (int64_t e = 0; has_rows(taker, stack, (int64_t)experts * rows) && e < experts; e++) {
    char name[32];
    snprintf(name, sizeof name, "ff.%d.%s", (int)e, ours);
    add_rows(taker, layer, name, stack, e * rows, rows);
  }
}

static void take_layer(Taker *taker, int layer) {
  // Gemma's scales are stored with their 1 already added.
  static const char *const NORMS[][2] = {
      {"self.norm", "attn_norm"},     {"self.q_norm", "attn_q_norm"},
      {"self.k_norm", "attn_k_norm"}, {"self.out_norm", "post_attention_norm"},
      {"ff.norm", "ffn_norm"},        {"ff.out_norm", "post_ffw_norm"}};
  const StackSpec *s = &taker->gguf->model->spec.decoder;
  for (size_t i = 0; i < sizeof NORMS / sizeof *NORMS; i++)
    add_in_layer(taker, layer, NORMS[i][0], "scale",
                 take_in_layer(taker, layer, NORMS[i][1], "weight"));
  take_product(taker, layer, "self.q", "attn_q", true);
  take_product(taker, layer, "self.k", "attn_k", true);
  take_product(taker, layer, "self.v", "attn_v", false);
  take_product(taker, layer, "self.out", "attn_output", false);
  take_product(taker, layer, "ff.gate", "ffn_gate", false);
  take_product(taker, layer, "ff.down", "ffn_down", false);
  if (taker->architecture->traits & FUSED)
    take_fused(taker, layer);
  else
    take_product(taker, layer, "ff.up", "ffn_up", false);
  if (s->layer[layer].experts) {
    take_product(taker, layer, "ff.router", "ffn_gate_inp", false);
    take_experts(taker, layer, "gate", "ffn_gate_exps", stack_ff_size(s, layer));
    take_experts(taker, layer, "up", "ffn_up_exps", stack_ff_size(s, layer));
    take_experts(taker, layer, "down", "ffn_down_exps", s->width);
  }
}

// For tensors that a model can do without, though none of these architectures does.
static void require(Taker *taker, const char *name) {
  if (!take(taker, name) && taker->ok) taker->ok = FAIL(taker->error, "tensor %s is missing", name);
}

bool gguf_take_tensors(Gguf *gguf, const Architecture *architecture) {
  Taker taker = {gguf, architecture, gguf->metadata.error, true};
  ModelSpec *spec = &gguf->model->spec;
  const Tensor *embedding = take(&taker, "token_embd.weight");
  if (!embedding) return FAIL(taker.error, "tensor token_embd.weight is missing");
  spec->decoder.vocabulary = (int)embedding->rows;
  // The file does not say how the model was trained, and most of these were in bf16.
  spec->overflows_fp16 = embedding->type != DTYPE_F16 || architecture->traits & GEMMA;
  require(&taker, "output_norm.weight");
  require(&taker, "blk.0.attn_norm.weight");
  if (!(architecture->traits & FUSED) && !spec->decoder.layer[0].experts)
    require(&taker, "blk.0.ffn_gate.weight");
  add(&taker, "decoder.embedding", embedding);
  add(&taker, "decoder.final_norm.scale", take(&taker, "output_norm.weight"));
  add(&taker, "decoder.output.weight", take(&taker, "output.weight"));
  add(&taker, "decoder.output.bias", take(&taker, "output.bias"));
  for (int layer = 0; layer < spec->decoder.layers; layer++) take_layer(&taker, layer);
  for (const GgufTensor *t = gguf->tensors; taker.ok && t < gguf->tensors + gguf->count; t++)
    if (!t->used) return FAIL(taker.error, "xfrun has no place for tensor %s", t->tensor.name);
  return taker.ok;
}
