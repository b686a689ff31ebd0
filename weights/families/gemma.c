// Gemma 2 and 3: Llama with a norm at the end of each branch too, and a window in most layers.
// Gemma 2 caps its scores and logits. Gemma 3 has norms on q and k instead, and its layers with a
// window have a rotation of their own. Of a checkpoint that also takes images, this reads the text
// model.
#include "weights/families/decoder.h"

#include <math.h>

enum { GEMMA2, GEMMA3, GEMMA3_WITH_IMAGES };

// Published files leave out most of these.
static const char DEFAULTS[] =
    "{'hidden_size': 2304, 'intermediate_size': 9216, 'num_hidden_layers': 26, 'head_dim': 256, "
    "'num_attention_heads': 8, 'num_key_value_heads': 4, 'query_pre_attn_scalar': 256, "
    "'hidden_activation': 'gelu_pytorch_tanh', 'sliding_window': 4096, 'tie_word_embeddings': "
    "true}";
static const char DEFAULTS_2[] =
    "{'vocab_size': 256000, 'max_position_embeddings': 8192, "
    "'attn_logit_softcapping': 50, 'final_logit_softcapping': 30}";
static const char DEFAULTS_3[] =
    "{'vocab_size': 262208, 'max_position_embeddings': 131072, "
    "'rope_theta': 1e6}";

static Config enter_text(Config *config, unsigned traits) {
  json_t *text = traits == GEMMA3_WITH_IMAGES ? config_get(config, "text_config") : config->json;
  if (!text) config_fail(config, "text_config is missing");
  return config_enter(config, text, "text_config");
}

// Returns how many there are.
static int read_rotations(Config *config, unsigned traits, Rotation rotations[2]) {
  RotationKeys whole = {.layer_type = traits == GEMMA2 ? NULL : "full_attention"};
  rotations[0] = positions_read_rotation(config, whole);
  if (traits == GEMMA2) return 1;
  rotations[1] = positions_read_rotation(
      config, (RotationKeys){"sliding_attention", "rope_local_base_freq", .unscaled = true});
  if (rotations[0].scale != rotations[1].scale || rotations[0].scaling == SCALING_LONG ||
      rotations[1].scaling == SCALING_LONG)
    config_fail(config, "xfrun does not implement this rope_type for only some of the layers");
  return 2;
}

static float read_cap(Config *config, const char *key) {
  return config_get(config, key) ? (float)config_positive(config, key, REQUIRED) : 0;
}

// EmbeddingGemma is the same stack as an encoder, whose windows span both sides of a token.
static bool looks_both_ways(Config *config) {
  return config_flag(config, "use_bidirectional_attention", false);
}

static void read_layers(StackSpec *decoder, Config *config, unsigned traits) {
  int window = config_size(config, "sliding_window", 0);
  if (window && looks_both_ways(config)) window = window / 2 + 1;
  int period = traits == GEMMA2 ? 2 : config_size(config, "sliding_window_pattern", 6);
  for (int i = 0; i < decoder->layers; i++)
    if ((i + 1) % period) decoder->layer[i].window = window;
  family_read_layer_types(decoder, config, window);
  if (traits == GEMMA2) return;
  if (!window) config_fail(config, "sliding_window is missing");
  for (int i = 0; i < decoder->layers; i++)
    decoder->layer[i].rotation = decoder->layer[i].window > 0;
}

static void describe(ModelSpec *spec, Config *outer, ModelClass class, unsigned traits) {
  static const char *const UNUSED[] = {"use_bidirectional_attention", NULL};
  (void)class;
  Config text = enter_text(outer, traits), *config = &text;
  StackSpec *decoder = &spec->decoder;
  config_assume(config, DEFAULTS);
  config_assume(config, traits == GEMMA2 ? DEFAULTS_2 : DEFAULTS_3);
  if (traits != GEMMA3) config_refuse_if_set(config, UNUSED);
  decoder_describe(spec, config, "hidden_activation");
  decoder->embedding_scale = sqrtf((float)decoder->width);
  decoder->attention_scale =
      (float)(1 / sqrt(config_positive(config, "query_pre_attn_scalar", REQUIRED)));
  decoder->attention_cap = read_cap(config, "attn_logit_softcapping");
  // Gemma 3 was trained without one, and transformers passes over the key.
  if (traits != GEMMA2 && decoder->attention_cap) config_refuse(config, "attn_logit_softcapping");
  spec->output_cap = read_cap(config, "final_logit_softcapping");
  spec->overflows_fp16 = true;
  read_layers(decoder, config, traits);
  Rotation rotations[2];
  read_rotations(config, traits, rotations);
  decoder_describe_positions(spec, &rotations[0]);
  config_leave(outer, config);
}

// transformers has moved the text model's tensors, and files have either name.
static const char *find_text_model(Import *import) {
  import->prefix = "language_model.model.";
  import_pass_over(import, "vision_tower.");
  import_pass_over(import, "multi_modal_projector.");
  if (import_find(import, "embed_tokens.weight")) return "language_model.lm_head.weight";
  import->prefix = "model.language_model.";
  return "lm_head.weight";
}

static const Module LAYER[] = {
    {"self.out_norm", "post_attention_layernorm", RMS_NORM_PLUS_ONE},
    {"ff.norm", "pre_feedforward_layernorm", RMS_NORM_PLUS_ONE},
    {"ff.gate", "mlp.gate_proj", LINEAR_NO_BIAS},
    {"ff.up", "mlp.up_proj", LINEAR_NO_BIAS},
    {"ff.down", "mlp.down_proj", LINEAR_NO_BIAS},
    {"ff.out_norm", "post_feedforward_layernorm", RMS_NORM_PLUS_ONE},
    {0},
};
static const Module HEAD_NORMS[] = {
    {"self.q_norm", "self_attn.q_norm", RMS_NORM_PLUS_ONE},
    {"self.k_norm", "self_attn.k_norm", RMS_NORM_PLUS_ONE},
    {0},
};

static void import(Import *import, Config *outer, unsigned traits) {
  Config text = enter_text(outer, traits), *config = &text;
  const StackSpec *decoder = &import->model->spec.decoder;
  ModuleKind attention = linear_if(config_flag(config, "attention_bias", false));
  DecoderNames names = {RMS_NORM_PLUS_ONE, attention, attention};
  if (traits == GEMMA3_WITH_IMAGES) names.output = find_text_model(import);
  decoder_import(import, config, names);
  import_layers(import, "decoder", "layers", decoder->layers, LAYER);
  if (traits != GEMMA2) import_layers(import, "decoder", "layers", decoder->layers, HEAD_NORMS);
  Rotation rotations[2];
  int count = read_rotations(config, traits, rotations);
  positions_add_rotations(import, "decoder.rotary_frequencies", rotations, count,
                          decoder->head_size);
  if (!import->failed && looks_both_ways(config)) {
    import->model->spec.causal_encoder = false;
    import->failed = !model_turn_into_encoder(import->model, import->error);
  }
  config_leave(outer, config);
}

const Family GEMMA_FAMILIES[] = {
    {"gemma2", "model.", CLASS_PLAIN, GEMMA2, describe, import},
    {"gemma3_text", "model.", CLASS_PLAIN, GEMMA3, describe, import, "gemma3"},
    {"gemma3", "", CLASS_PLAIN, GEMMA3_WITH_IMAGES, describe, import},
    {0},
};
