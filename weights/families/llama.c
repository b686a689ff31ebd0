// Llama, Mistral and Qwen2: pre-norm decoders with RMS norms, rotary positions, grouped queries
// and a gated feed-forward block.
#include "weights/families/family.h"
#include "weights/families/positions.h"

#include <math.h>

enum { LLAMA, MISTRAL, QWEN2 };

// The span of the sliding attention window; 0 if no layer has one.
static int window(Config *config, unsigned traits) {
  if (traits == LLAMA || json_is_null(json_object_get(config->json, "sliding_window"))) return 0;
  if (traits == QWEN2 && !config_flag(config, "use_sliding_window", false)) return 0;
  return config_size(config, "sliding_window", 4096);
}

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  (void)class;
  StackSpec *decoder = &spec->decoder;
  decoder->vocabulary = config_size(config, "vocab_size", REQUIRED);
  decoder->layers = config_size(config, "num_hidden_layers", REQUIRED);
  decoder->width = config_size(config, "hidden_size", REQUIRED);
  decoder->ff_size = config_size(config, "intermediate_size", REQUIRED);
  decoder->heads = config_size(config, "num_attention_heads", REQUIRED);
  decoder->kv_heads = config_size(config, "num_key_value_heads", decoder->heads);
  decoder->head_size = config_size(config, "head_dim", decoder->width / decoder->heads);
  decoder->attention_scale = (float)(1 / sqrt(decoder->head_size));
  spec->norm = NORM_RMS;
  spec->norm_epsilon = (float)config_positive(config, "rms_norm_eps", 1e-6);
  spec->activation = config_activation(config, "hidden_act", "silu");
  Rotation rotation = positions_read_rotation(config);
  spec->rotary_scale = (float)rotation.scale;
  // A window changes nothing until the sequence outgrows it, so sequences end there.
  int span = window(config, traits);
  decoder->max_positions = span && span < rotation.positions ? span : rotation.positions;
}

static ModuleKind linear(bool bias) { return bias ? LINEAR : LINEAR_NO_BIAS; }

static void import(Import *import, Config *config, unsigned traits) {
  const StackSpec *decoder = &import->model->spec.decoder;
  ModuleKind out = linear(traits == LLAMA && config_flag(config, "attention_bias", false));
  ModuleKind in = traits == QWEN2 ? LINEAR : out;
  ModuleKind ff = linear(traits == LLAMA && config_flag(config, "mlp_bias", false));
  const Module layer[] = {
      {"self.norm", "input_layernorm", RMS_NORM}, {"self.q", "self_attn.q_proj", in},
      {"self.k", "self_attn.k_proj", in},         {"self.v", "self_attn.v_proj", in},
      {"self.out", "self_attn.o_proj", out},      {"ff.norm", "post_attention_layernorm", RMS_NORM},
      {"ff.gate", "mlp.gate_proj", ff},           {"ff.up", "mlp.up_proj", ff},
      {"ff.down", "mlp.down_proj", ff},           {0},
  };
  import_embeddings(import,
                    (Embeddings){.decoder = "embed_tokens.weight",
                                 .output = "lm_head.weight",
                                 .tied = config_flag(config, "tie_word_embeddings", false)});
  import_layers(import, "decoder", "layers", decoder->layers, layer);
  import_module(import, (Module){"decoder.final_norm", "norm", RMS_NORM});
  Rotation rotation = positions_read_rotation(config);
  positions_add_rotation(import, "decoder.rotary_frequencies", &rotation, decoder->head_size);
  if (decoder->max_positions < rotation.positions)
    import_warn(import, "xfrun does not implement sliding_window, so sequences end at %d tokens",
                decoder->max_positions);
}

const Family LLAMA_FAMILIES[] = {
    {"llama", "model.", CLASS_PLAIN, LLAMA, describe, import},
    {"mistral", "model.", CLASS_PLAIN, MISTRAL, describe, import},
    {"qwen2", "model.", CLASS_PLAIN, QWEN2, describe, import},
    {0},
};
