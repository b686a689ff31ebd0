// T5, Flan-T5 and mT5: pre-norm with RMS norms, relative position bias, no biases and no scale on
// the attention scores.
#include "weights/families/family.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { NEVER_SCALES_OUTPUT = 1 };

static const Module SELF_ATTENTION[] = {
    {"self.norm", "layer.0.layer_norm", RMS_NORM},
    {"self.q", "layer.0.SelfAttention.q", LINEAR_NO_BIAS},
    {"self.k", "layer.0.SelfAttention.k", LINEAR_NO_BIAS},
    {"self.v", "layer.0.SelfAttention.v", LINEAR_NO_BIAS},
    {"self.out", "layer.0.SelfAttention.o", LINEAR_NO_BIAS},
    {0},
};

static const Module CROSS_ATTENTION[] = {
    {"cross.norm", "layer.1.layer_norm", RMS_NORM},
    {"cross.q", "layer.1.EncDecAttention.q", LINEAR_NO_BIAS},
    {"cross.k", "layer.1.EncDecAttention.k", LINEAR_NO_BIAS},
    {"cross.v", "layer.1.EncDecAttention.v", LINEAR_NO_BIAS},
    {"cross.out", "layer.1.EncDecAttention.o", LINEAR_NO_BIAS},
    {0},
};

// The feed-forward block is sub-layer 1 of an encoder layer and 2 of a decoder layer.
// clang-format off
#define FEED_FORWARD(at, ...)                                       \
  {{"ff.norm", "layer." at ".layer_norm", RMS_NORM},                \
   {"ff.down", "layer." at ".DenseReluDense.wo", LINEAR_NO_BIAS}, __VA_ARGS__, {0}}
#define PLAIN(at) FEED_FORWARD(at, {"ff.up", "layer." at ".DenseReluDense.wi", LINEAR_NO_BIAS})
#define GATED(at) FEED_FORWARD(at, {"ff.gate", "layer." at ".DenseReluDense.wi_0", LINEAR_NO_BIAS}, \
                                   {"ff.up", "layer." at ".DenseReluDense.wi_1", LINEAR_NO_BIAS})
// clang-format on
static const Module FEED_FORWARDS[2][2][5] = {{PLAIN("1"), GATED("1")}, {PLAIN("2"), GATED("2")}};

// Such as "relu" or "gated-silu".
static const char *feed_forward_kind(Config *config, unsigned traits) {
  return config_string(config, "feed_forward_proj", traits ? "gated-gelu" : "relu");
}

static bool is_gated(const char *kind) { return strncmp(kind, "gated-", 6) == 0; }

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  StackSpec *encoder = &spec->encoder;
  encoder->vocabulary = config_size(config, "vocab_size", REQUIRED);
  encoder->layers = config_size(config, "num_layers", REQUIRED);
  encoder->width = config_size(config, "d_model", REQUIRED);
  encoder->heads = encoder->kv_heads = config_size(config, "num_heads", REQUIRED);
  encoder->head_size = config_size(config, "d_kv", REQUIRED);
  encoder->ff_size = config_size(config, "d_ff", REQUIRED);
  spec->norm = NORM_RMS;
  spec->norm_epsilon = (float)config_positive(config, "layer_norm_epsilon", 1e-6);
  spec->relative_max_distance = config_size(config, "relative_attention_max_distance", 128);
  spec->overflows_fp16 = true;
  const char *kind = feed_forward_kind(config, traits);
  const char *activation = is_gated(kind) ? kind + 6 : kind;
  if (strcmp(kind, "gated-gelu") == 0) activation = "gelu_new";
  spec->activation = config_activation(config, "dense_act_fn", activation);
  if (class == CLASS_ENCODER) return;

  spec->decoder = *encoder;
  spec->decoder.layers = config_size(config, "num_decoder_layers", encoder->layers);
  // transformers 5 saves tie_word_embeddings as true for every T5, and the scaling apart.
  bool tied = config_flag(config, "tie_word_embeddings", true);
  if (!(traits & NEVER_SCALES_OUTPUT) && config_flag(config, "scale_decoder_outputs", tied))
    spec->output_scale = (float)(1 / sqrt(encoder->width));
}

static void import_stack(Import *import, bool decoder, int layers, bool gated) {
  const char *stack = decoder ? "decoder" : "encoder";
  const char *blocks = decoder ? "decoder.block" : "encoder.block";
  char ours[32], theirs[96];
  snprintf(ours, sizeof ours, "%s.relative_bias", stack);
  snprintf(theirs, sizeof theirs, "%s.0.layer.0.SelfAttention.relative_attention_bias.weight",
           blocks);
  import_tensor(import, ours, theirs);
  import_layers(import, stack, blocks, layers, SELF_ATTENTION);
  if (decoder) import_layers(import, stack, blocks, layers, CROSS_ATTENTION);
  import_layers(import, stack, blocks, layers, FEED_FORWARDS[decoder][gated]);
  snprintf(ours, sizeof ours, "%s.final_norm", stack);
  snprintf(theirs, sizeof theirs, "%s.final_layer_norm", stack);
  import_module(import, (Module){ours, theirs, RMS_NORM});
}

static void import(Import *import, Config *config, unsigned traits) {
  const ModelSpec *spec = &import->model->spec;
  bool gated = config_flag(config, "is_gated_act", is_gated(feed_forward_kind(config, traits)));
  Embeddings names = {.shared = "shared.weight", .encoder = "encoder.embed_tokens.weight"};
  if (spec->decoder.vocabulary) {
    names.decoder = "decoder.embed_tokens.weight";
    names.output = "lm_head.weight";
    // An unscaled output is usually a matrix of its own, even where the flag says that it is tied.
    names.tied = config_flag(config, "tie_word_embeddings", true) &&
                 (spec->output_scale != 1 || !import_find(import, names.output));
  }
  import_embeddings(import, names);
  import_stack(import, false, spec->encoder.layers, gated);
  if (spec->decoder.vocabulary) import_stack(import, true, spec->decoder.layers, gated);
}

const Family T5_FAMILIES[] = {
    {"t5", "", CLASS_PLAIN | CLASS_ENCODER, 0, describe, import},
    {"mt5", "", CLASS_PLAIN | CLASS_ENCODER, NEVER_SCALES_OUTPUT, describe, import},
    {0},
};
