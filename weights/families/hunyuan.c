// Hunyuan's dense models, Hunyuan-MT among them: Llama with norms on q and k after their rotation.
#include "weights/families/decoder.h"

#include <string.h>

static const RotationKeys ROTATION = {.takes_alpha = true};

// Published files carry switches of Tencent's own code. transformers passes over them, and would
// give wrong answers for a model trained with other values.
static void refuse_variants(const StackSpec *decoder, Config *config) {
  static const char *const UNUSED[] = {"use_cla", "use_mla", "add_classification_head", "mlp_bias",
                                       NULL};
  static const char *const USED[] = {"use_qk_norm", "use_rotary_pos_emb", NULL};
  config_refuse_if_set(config, UNUSED);
  for (const char *const *key = USED; *key; key++)
    if (!config_flag(config, *key, true)) config_refuse(config, *key);
  const char *norm = config_string(config, "norm_type", "rms");
  if (strcmp(norm, "rms") != 0 && strcmp(norm, "hf_rms") != 0) config_refuse(config, "norm_type");
  if (config_size(config, "attention_head_dim", decoder->head_size) != decoder->head_size)
    config_refuse(config, "attention_head_dim");
}

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  (void)class, (void)traits;
  config_assume(config, "{'rms_norm_eps': 1e-5}");
  decoder_describe(spec, config, "hidden_act");
  refuse_variants(&spec->decoder, config);
  spec->norm_after_rotation = true;
  Rotation rotation = positions_read_rotation(config, ROTATION);
  decoder_describe_positions(spec, &rotation);
}

static void import(Import *import, Config *config, unsigned traits) {
  static const Module HEAD_NORMS[] = {{"self.q_norm", "self_attn.query_layernorm", RMS_NORM},
                                      {"self.k_norm", "self_attn.key_layernorm", RMS_NORM},
                                      {0}};
  (void)traits;
  const StackSpec *decoder = &import->model->spec.decoder;
  ModuleKind attention = linear_if(config_flag(config, "attention_bias", false));
  decoder_import(import, config, (DecoderNames){RMS_NORM, attention, attention});
  decoder_import_feed_forward(import, LINEAR_NO_BIAS);
  import_layers(import, "decoder", "layers", decoder->layers, HEAD_NORMS);
  Rotation rotation = positions_read_rotation(config, ROTATION);
  positions_add_rotations(import, "decoder.rotary_frequencies", &rotation, 1, decoder->head_size);
}

const Family HUNYUAN_FAMILIES[] = {
    {"hunyuan_v1_dense", "model.", CLASS_PLAIN, 0, describe, import, "hunyuandensev1"},
    {0},
};
