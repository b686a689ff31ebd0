#include "weights/families/decoder.h"

#include <math.h>

void decoder_describe(ModelSpec *spec, Config *config, const char *activation_key) {
  StackSpec *decoder = &spec->decoder;
  decoder->vocabulary = config_size(config, "vocab_size", REQUIRED);
  decoder->layers = family_layers(config, "num_hidden_layers");
  decoder->width = config_size(config, "hidden_size", REQUIRED);
  decoder->ff_size = config_size(config, "intermediate_size", REQUIRED);
  decoder->heads = config_size(config, "num_attention_heads", REQUIRED);
  decoder->kv_heads = config_size(config, "num_key_value_heads", decoder->heads);
  decoder->head_size = config_size(config, "head_dim", decoder->width / decoder->heads);
  decoder->attention_scale = (float)(1 / sqrt(decoder->head_size));
  if ((int64_t)decoder->heads * decoder->head_size > 1 << 24 || decoder->kv_heads > decoder->heads)
    config_fail(config, "there are too many heads, or they are too large");
  if (!config_flag(config, "is_causal", true)) config_refuse(config, "is_causal");
  spec->norm = NORM_RMS;
  spec->norm_epsilon = (float)config_positive(config, "rms_norm_eps", 1e-6);
  spec->activation = config_activation(config, activation_key, "silu");
}

void decoder_describe_positions(ModelSpec *spec, const Rotation *rotation) {
  StackSpec *decoder = &spec->decoder;
  spec->rotary_scale = (float)rotation->scale;
  decoder->max_positions = rotation->positions;
  if (rotation->scaling == SCALING_LONG) decoder->long_after = rotation->trained_positions;
  for (int i = 0; i < decoder->layers; i++)
    if (decoder->layer[i].window >= decoder->max_positions) decoder->layer[i].window = 0;
}

void decoder_import(Import *import, Config *config, DecoderNames names) {
  const StackSpec *s = &import->model->spec.decoder;
  int queries = s->heads * s->head_size, keys = s->kv_heads * s->head_size;
  const Module apart[] = {{"self.q", "self_attn.q_proj", names.in},
                          {"self.k", "self_attn.k_proj", names.in},
                          {"self.v", "self_attn.v_proj", names.in},
                          {0}};
  const Module fused[] = {{"self.q", "self_attn.qkv_proj", names.in, 0, queries},
                          {"self.k", "self_attn.qkv_proj", names.in, queries, keys},
                          {"self.v", "self_attn.qkv_proj", names.in, queries + keys, keys},
                          {0}};
  const Module rest[] = {{"self.norm", "input_layernorm", names.norm},
                         {"self.out", "self_attn.o_proj", names.out},
                         {0}};
  import_embeddings(import,
                    (Embeddings){.decoder = "embed_tokens.weight",
                                 .output = names.output ? names.output : "lm_head.weight",
                                 .tied = config_flag(config, "tie_word_embeddings", false)});
  import_layers(import, "decoder", "layers", s->layers, names.fused ? fused : apart);
  import_layers(import, "decoder", "layers", s->layers, rest);
  import_module(import, (Module){"decoder.final_norm", "norm", names.norm});
}

void decoder_import_feed_forward(Import *import, ModuleKind products) {
  const Module layer[] = {{"ff.norm", "post_attention_layernorm", RMS_NORM},
                          {"ff.gate", "mlp.gate_proj", products},
                          {"ff.up", "mlp.up_proj", products},
                          {"ff.down", "mlp.down_proj", products},
                          {0}};
  import_layers(import, "decoder", "layers", import->model->spec.decoder.layers, layer);
}
