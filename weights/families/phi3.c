// Phi-3 and Phi-4: Llama with q, k and v stored as one matrix and the gate with its partner. They
// may rotate only part of each head, and more slowly in a long sequence.
#include "weights/families/decoder.h"

static const RotationKeys ROTATION = {.as_phi = true};

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  static const char *const UNUSED[] = {"attention_bias", "mlp_bias", "lm_head_bias", NULL};
  static const char *const ONES[] = {"full_attn_mod", "interpolate_factor", NULL};
  (void)class, (void)traits;
  config_assume(config,
                "{'rms_norm_eps': 1e-5, 'max_position_embeddings': 4096, "
                "'original_max_position_embeddings': 4096}");
  decoder_describe(spec, config, "hidden_act");
  config_refuse_if_set(config, UNUSED);
  for (const char *const *key = ONES; *key; key++)
    if (config_number(config, *key, 1) != 1) config_refuse(config, *key);
  for (int i = 0; i < spec->decoder.layers; i++)
    spec->decoder.layer[i].window = config_size(config, "sliding_window", 0);
  Rotation rotation = positions_read_rotation(config, ROTATION);
  decoder_describe_positions(spec, &rotation);
}

static void import(Import *import, Config *config, unsigned traits) {
  (void)traits;
  const StackSpec *decoder = &import->model->spec.decoder;
  const Module layer[] = {
      {"ff.norm", "post_attention_layernorm", RMS_NORM},
      {"ff.gate", "mlp.gate_up_proj", LINEAR_NO_BIAS, 0, decoder->ff_size},
      {"ff.up", "mlp.gate_up_proj", LINEAR_NO_BIAS, decoder->ff_size, decoder->ff_size},
      {"ff.down", "mlp.down_proj", LINEAR_NO_BIAS},
      {0},
  };
  decoder_import(import, config,
                 (DecoderNames){RMS_NORM, LINEAR_NO_BIAS, LINEAR_NO_BIAS, .fused = true});
  import_layers(import, "decoder", "layers", decoder->layers, layer);
  Rotation rotation = positions_read_rotation(config, ROTATION);
  positions_add_rotations(import, "decoder.rotary_frequencies", &rotation, 1, decoder->head_size);
}

const Family PHI3_FAMILIES[] = {
    {"phi3", "model.", CLASS_PLAIN, 0, describe, import},
    {0},
};
