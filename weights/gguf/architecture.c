// A GGUF file's metadata as a description.
#include "weights/gguf/parts.h"

#include "base/names.h"
#include "weights/families/positions.h"

#include <math.h>

static const Architecture ARCHITECTURES[] = {
    {"llama", INTERLEAVED, -1},  // also Mistral and Mixtral
    {"qwen2", 0, -1},
    {"qwen3", 0, -1},
    {"qwen3moe", 0, -1},
    {"gemma2", GEMMA, 2, 46},
    {"gemma3", GEMMA | LOCAL_ROTATION, 6, 62},
    {"phi3", FUSED | TRIMS_AFTER_SPECIALS, 0},
    {"smollm3", INTERLEAVED | SOME_UNROTATED, -1},
    {"hunyuan-dense", NORM_AFTER_ROTATION, -1},
};

static const Architecture *find_architecture(Config *metadata) {
  const char *name = config_string(metadata, "general.architecture", NULL);
  const char *kind = config_string(metadata, "general.type", "model");
  if (strcmp(kind, "model") != 0) config_fail(metadata, "this is no model, but a '%.40s'", kind);
  char known[256] = "";
  for (size_t i = 0; i < sizeof ARCHITECTURES / sizeof *ARCHITECTURES; i++) {
    if (name && strcmp(name, ARCHITECTURES[i].name) == 0) return &ARCHITECTURES[i];
    names_add(known, sizeof known, ARCHITECTURES[i].name);
  }
  if (name)
    config_fail(metadata, "xfrun does not read the architecture '%.80s' from GGUF; it reads %s",
                name, known);
  config_fail(metadata, "general.architecture is missing");
  return NULL;
}

// The keys under the architecture's name, without it. The caller frees the JSON.
static json_t *own_keys(Config *metadata, const char *name) {
  json_t *own = json_object(), *value;
  const char *key;
  size_t length = strlen(name);
  bool ok = own;
  json_object_foreach(metadata->json, key, value) {
    if (strncmp(key, name, length) == 0 && key[length] == '.')
      ok = ok && json_object_set(own, key + length + 1, value) == 0;
  }
  if (!ok && !metadata->failed) metadata->failed = !FAIL_MEMORY(metadata->error);
  return own;
}

static int whole(Config *keys, const char *key, int least, int most) {
  return config_whole(keys, config_get(keys, key), key, least, most);
}

static void read_sizes(ModelSpec *spec, Config *keys) {
  StackSpec *s = &spec->decoder;
  s->layers = whole(keys, "block_count", 1, MAX_LAYERS);
  s->width = config_size(keys, "embedding_length", REQUIRED);
  s->ff_size = config_size(keys, "feed_forward_length", REQUIRED);
  s->max_positions = config_size(keys, "context_length", REQUIRED);
  s->heads = whole(keys, "attention.head_count", 1, 4096);
  s->kv_heads = config_size(keys, "attention.head_count_kv", s->heads);
  s->head_size = config_size(keys, "attention.key_length", s->width / s->heads);
  if (s->kv_heads > s->heads || s->head_size < 2 || s->head_size > 4096)
    config_fail(keys, "the heads are of an impossible number or size");
  if (config_size(keys, "attention.value_length", s->head_size) != s->head_size)
    config_refuse(keys, "attention.value_length");
  if (!config_flag(keys, "attention.causal", true)) config_refuse(keys, "attention.causal");
  s->attention_scale = (float)(1 / sqrt(s->head_size));
  spec->norm = NORM_RMS;
  spec->norm_epsilon = (float)config_positive(keys, "attention.layer_norm_rms_epsilon", REQUIRED);
  spec->activation = ACTIVATION_SILU;
}

static void read_gemma(ModelSpec *spec, Config *keys, const Architecture *architecture) {
  StackSpec *s = &spec->decoder;
  spec->activation = ACTIVATION_GELU_TANH;
  spec->output_cap = (float)config_number(keys, "final_logit_softcapping", 0);
  s->attention_cap = (float)config_number(keys, "attn_logit_softcapping", 0);
  s->embedding_scale = sqrtf((float)s->width);
  if (s->layers == architecture->large_layers)
    s->attention_scale = (float)(1 / sqrt((double)s->width / s->heads));
}

static void read_layers(ModelSpec *spec, Config *keys, const Architecture *architecture) {
  StackSpec *s = &spec->decoder;
  LayerSpec plain = {0};
  if (config_count(keys, "expert_count", 0)) {
    plain.experts = whole(keys, "expert_count", 1, 1024);
    plain.chosen = whole(keys, "expert_used_count", 1, plain.experts);
    plain.ff_size = config_count(keys, "expert_feed_forward_length", 0);
    s->chosen_sum_to_one = true;
  }
  int period = architecture->window_period;
  int window = period < 0 ? 0 : config_count(keys, "attention.sliding_window", 0);
  if (period > 0) period = config_size(keys, "attention.sliding_window_pattern", period);
  for (int i = 0; i < s->layers; i++) {
    LayerSpec *layer = &s->layer[i];
    bool local = window && (period <= 0 || (i + 1) % period);
    *layer = plain;
    layer->window = local && window < s->max_positions ? window : 0;
    layer->rotation = local && architecture->traits & LOCAL_ROTATION;
    if (architecture->traits & SOME_UNROTATED && (i + 1) % 4 == 0) layer->rotation = NO_ROTATION;
  }
}

static void read_yarn(Rotation *r, Config *keys) {
  static const char *const UNIMPLEMENTED[] = {"rope.scaling.yarn_log_multiplier",
                                              "rope.scaling.yarn_ext_factor",
                                              "rope.scaling.yarn_attn_factor", NULL};
  config_refuse_if_set(keys, UNIMPLEMENTED);
  r->scaling = SCALING_YARN;
  r->slow_turns = config_positive(keys, "rope.scaling.yarn_beta_slow", 1);
  r->fast_turns = config_positive(keys, "rope.scaling.yarn_beta_fast", 32);
  r->whole_pairs = true;
  if (r->factor > 1) r->scale *= 0.1 * log(r->factor) + 1;
  r->positions = (int)fmax(r->positions, fmin(r->factor * r->trained_positions, 1 << 24));
}

static Rotation read_rotation(const StackSpec *s, Config *keys) {
  const char *type = config_string(keys, "rope.scaling.type", "linear");
  Rotation r = {.base = config_positive(keys, "rope.freq_base", 10000), .share = 1, .alpha = 1};
  r.positions = s->max_positions;
  r.trained_positions = config_size(keys, "rope.scaling.original_context_length", r.positions);
  r.scale = config_positive(keys, "rope.scaling.attn_factor", 1);
  r.factor =
      config_number(keys, "rope.scaling.factor", config_number(keys, "rope.scale_linear", 0));
  if (r.factor <= 0) r.factor = 1;
  if (strcmp(type, "yarn") == 0)
    read_yarn(&r, keys);
  else if (strcmp(type, "linear") == 0)
    r.scaling = SCALING_LINEAR;
  else if (strcmp(type, "none") != 0 && strcmp(type, "longrope") != 0)
    config_refuse(keys, "rope.scaling.type");
  return r;
}

// Llama 3's and Phi-3's files hold what slows each pair.
static void divide_frequencies(Gguf *gguf, Config *keys, const char *name, int row) {
  GgufTensor *stored = gguf_tensor(gguf, name);
  const Tensor *table = model_tensor(gguf->model, "decoder.rotary_frequencies");
  if (!stored || keys->failed) return;
  stored->used = true;
  const Tensor *divisors = &stored->tensor;
  if (divisors->type != DTYPE_F32 || divisors->rows != 1 || divisors->columns != table->columns) {
    config_fail(keys, "tensor %s must have an F32 number for each rotated pair", name);
    return;
  }
  for (int64_t i = 0; i < table->columns; i++) {
    float divisor;
    memcpy(&divisor, (const char *)divisors->data + i * sizeof divisor, sizeof divisor);
    ((float *)table->data)[row * table->columns + i] /= divisor;
  }
}

static void add_rotations(Gguf *gguf, Config *keys, const Architecture *architecture) {
  ModelSpec *spec = &gguf->model->spec;
  StackSpec *s = &spec->decoder;
  Rotation rotations[2] = {read_rotation(s, keys)};
  rotations[1] = rotations[0];
  int size = config_size(keys, "rope.dimension_count", s->head_size);
  bool local = architecture->traits & LOCAL_ROTATION;
  bool is_long = !local && gguf_tensor(gguf, "rope_factors_long.weight");
  if (size > s->head_size || (size < s->head_size && architecture->traits & INTERLEAVED))
    config_refuse(keys, "rope.dimension_count");
  if (local) {
    if (rotations[0].scale != 1) config_refuse(keys, "rope.scaling.type");
    rotations[1].scaling = SCALING_NONE;
    rotations[1].base = config_positive(keys, "rope.freq_base_swa", 10000);
  }
  spec->rotary_scale = (float)rotations[0].scale;
  s->max_positions = rotations[0].positions;
  if (is_long) s->long_after = rotations[0].trained_positions;
  Import import = {.model = gguf->model, .error = keys->error, .failed = keys->failed};
  positions_add_rotations(&import, "decoder.rotary_frequencies", rotations, 1 + (local || is_long),
                          size);
  keys->failed = import.failed;
  divide_frequencies(gguf, keys, is_long ? "rope_factors_short.weight" : "rope_freqs.weight", 0);
  if (is_long) divide_frequencies(gguf, keys, "rope_factors_long.weight", 1);
}

const Architecture *gguf_describe(Gguf *gguf) {
  const Architecture *architecture = find_architecture(&gguf->metadata);
  if (!architecture) return NULL;
  ModelSpec *spec = &gguf->model->spec;
  json_t *own = own_keys(&gguf->metadata, architecture->name);
  Config keys = config_enter(&gguf->metadata, own, architecture->name);
  gguf->model->family = architecture->name;
  read_sizes(spec, &keys);
  if (architecture->traits & GEMMA) read_gemma(spec, &keys, architecture);
  spec->norm_after_rotation = architecture->traits & NORM_AFTER_ROTATION;
  read_layers(spec, &keys, architecture);
  add_rotations(gguf, &keys, architecture);
  config_leave(&gguf->metadata, &keys);
  return config_close(&keys) ? architecture : NULL;
}
