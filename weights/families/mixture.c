// Mixtral and Qwen3-MoE: Mistral and Qwen3 with experts in place of the feed-forward block.
#include "weights/families/decoder.h"

#include <stdio.h>

enum { MIXTRAL, QWEN3 };

static const char *const DEFAULTS[] = {
    [MIXTRAL] = "{'rms_norm_eps': 1e-5, 'max_position_embeddings': 131072, 'rope_theta': 1e6}",
    [QWEN3] = "{'max_position_embeddings': 32768, 'sliding_window': 4096}",
};

static void read_dense_layers(StackSpec *decoder, Config *config) {
  int step = config_size(config, "decoder_sparse_step", 1);
  const json_t *dense = config_get(config, "mlp_only_layers");
  if (dense && !json_is_array(dense)) config_fail(config, "mlp_only_layers must be a list");
  for (int i = 0; i < decoder->layers; i++)
    if ((i + 1) % step) decoder->layer[i] = (LayerSpec){decoder->layer[i].window};
  for (size_t i = 0; i < json_array_size(dense); i++) {
    int layer = config_whole(config, json_array_get(dense, i), "an entry of mlp_only_layers", 0,
                             decoder->layers - 1);
    decoder->layer[layer] = (LayerSpec){decoder->layer[layer].window};
  }
}

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  (void)class;
  config_assume(config, DEFAULTS[traits]);
  decoder_describe(spec, config, "hidden_act");
  const char *key = config_get(config, "num_experts") ? "num_experts" : "num_local_experts";
  LayerSpec layer = {.experts =
                         config_whole(config, config_get(config, key), key, 1, MOST_EXPERTS)};
  layer.chosen =
      config_whole(config, config_get(config, "num_experts_per_tok"), "num_experts_per_tok", 1,
                   layer.experts < MOST_CHOSEN ? layer.experts : MOST_CHOSEN);
  if (traits == QWEN3) layer.ff_size = config_size(config, "moe_intermediate_size", REQUIRED);
  if (traits == MIXTRAL || config_flag(config, "use_sliding_window", false))
    layer.window = config_size(config, "sliding_window", 0);
  for (int i = 0; i < spec->decoder.layers; i++) spec->decoder.layer[i] = layer;
  if (traits == QWEN3) read_dense_layers(&spec->decoder, config);
  spec->decoder.chosen_sum_to_one =
      traits == MIXTRAL || config_flag(config, "norm_topk_prob", false);
  Rotation rotation = positions_read_rotation(config, (RotationKeys){0});
  decoder_describe_positions(spec, &rotation);
}

static const char *const OURS[] = {"gate", "up", "down"};
static const char *const THEIRS[][3] = {
    [MIXTRAL] = {"w1", "w3", "w2"}, [QWEN3] = {"gate_proj", "up_proj", "down_proj"}};

// As published, each expert has its own tensors. transformers can also save them as it holds them:
// the gates and their partners in one tensor, and the downs in another.
static void import_experts(Import *import, int layer, const char *block, unsigned traits) {
  const StackSpec *s = &import->model->spec.decoder;
  int64_t size = stack_ff_size(s, layer);
  char ours[64], theirs[96], ups[96], downs[96];
  snprintf(ups, sizeof ups, "%s.experts.gate_up_proj", block);
  snprintf(downs, sizeof downs, "%s.experts.down_proj", block);
  bool stacked = import_find(import, ups);
  for (int e = 0; e < s->layer[layer].experts && !import->failed; e++) {
    for (int i = 0; i < 3; i++) {
      snprintf(ours, sizeof ours, "decoder.%d.ff.%d.%s.weight", layer, e, OURS[i]);
      snprintf(theirs, sizeof theirs, "%s.experts.%d.%s.weight", block, e, THEIRS[traits][i]);
      if (!stacked)
        import_tensor(import, ours, theirs);
      else if (i < 2)
        import_stacked(import, ours, ups, 2 * e + i, 2 * s->layer[layer].experts, size);
      else
        import_stacked(import, ours, downs, e, s->layer[layer].experts, s->width);
    }
  }
}

static void import_feed_forward(Import *import, int layer, unsigned traits) {
  char ours[64], theirs[96], block[48];
  snprintf(theirs, sizeof theirs, "layers.%d.block_sparse_moe.gate.weight", layer);
  snprintf(block, sizeof block, "layers.%d.%s", layer,
           import_find(import, theirs) ? "block_sparse_moe" : "mlp");
  if (import->model->spec.decoder.layer[layer].experts) {
    snprintf(ours, sizeof ours, "decoder.%d.ff.router.weight", layer);
    snprintf(theirs, sizeof theirs, "%s.gate.weight", block);
    import_tensor(import, ours, theirs);
    import_experts(import, layer, block, traits);
    return;
  }
  for (int i = 0; i < 3; i++) {
    snprintf(ours, sizeof ours, "decoder.%d.ff.%s.weight", layer, OURS[i]);
    snprintf(theirs, sizeof theirs, "%s.%s.weight", block, THEIRS[traits][i]);
    import_tensor(import, ours, theirs);
  }
}

static void import(Import *import, Config *config, unsigned traits) {
  Module norms[] = {{"ff.norm", "post_attention_layernorm", RMS_NORM},
                    {"self.q_norm", "self_attn.q_norm", RMS_NORM},
                    {"self.k_norm", "self_attn.k_norm", RMS_NORM},
                    {0}};
  if (traits == MIXTRAL) norms[1] = (Module){0};
  const StackSpec *decoder = &import->model->spec.decoder;
  ModuleKind attention = linear_if(traits == QWEN3 && config_flag(config, "attention_bias", false));
  decoder_import(import, config, (DecoderNames){RMS_NORM, attention, attention});
  import_layers(import, "decoder", "layers", decoder->layers, norms);
  for (int i = 0; i < decoder->layers; i++) import_feed_forward(import, i, traits);
  Rotation rotation = positions_read_rotation(config, (RotationKeys){0});
  positions_add_rotations(import, "decoder.rotary_frequencies", &rotation, 1, decoder->head_size);
}

const Family MIXTURE_FAMILIES[] = {
    {"mixtral", "model.", CLASS_PLAIN, MIXTRAL, describe, import},
    {"qwen3_moe", "model.", CLASS_PLAIN, QWEN3, describe, import},
    {0},
};
