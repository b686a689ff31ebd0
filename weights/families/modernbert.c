// ModernBERT: a pre-norm encoder with rotary positions and a gated feed-forward block. Most layers
// see only a window around each token, and those have a rotation of their own.
#include "weights/families/family.h"
#include "weights/families/positions.h"

#include <stdio.h>
#include <string.h>

static void read_rotations(Config *config, Rotation rotations[2]) {
  config_assume(config,
                "{'global_rope_theta': 160000, 'local_rope_theta': 10000, "
                "'max_position_embeddings': 8192}");
  rotations[0] =
      positions_read_rotation(config, (RotationKeys){"full_attention", "global_rope_theta"});
  rotations[1] =
      positions_read_rotation(config, (RotationKeys){"sliding_attention", "local_rope_theta"});
  if (rotations[0].scale != rotations[1].scale || rotations[0].scaling == SCALING_LONG ||
      rotations[1].scaling == SCALING_LONG)
    config_fail(config, "xfrun does not implement this rope_type for only some of the layers");
}

static void describe_head(ModelSpec *spec, Config *config, ModelClass class) {
  spec->head = class == CLASS_TOKEN ? HEAD_TOKEN : HEAD_SEQUENCE;
  spec->head_activation = config_activation(config, "classifier_activation", "gelu");
  const char *pooling = config_string(config, "classifier_pooling", "cls");
  spec->head_reads_mean = class == CLASS_SEQUENCE && strcmp(pooling, "mean") == 0;
  if (strcmp(pooling, "mean") != 0 && strcmp(pooling, "cls") != 0)
    config_refuse(config, "classifier_pooling");
}

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  (void)traits;
  StackSpec *encoder = &spec->encoder;
  encoder->vocabulary = config_size(config, "vocab_size", REQUIRED);
  encoder->layers = family_layers(config, "num_hidden_layers");
  encoder->width = config_size(config, "hidden_size", REQUIRED);
  encoder->ff_size = config_size(config, "intermediate_size", REQUIRED);
  family_split_heads(encoder, config, "num_attention_heads");
  spec->norm = NORM_LAYER;
  spec->norm_epsilon = (float)config_positive(config, "norm_eps", 1e-5);
  spec->activation = config_activation(config, "hidden_activation", "gelu");

  // local_attention spans both sides of a token.
  int window =
      config_size(config, "sliding_window", config_size(config, "local_attention", 128) / 2) + 1;
  int period = config_size(config, "global_attn_every_n_layers", 3);
  for (int i = 0; i < encoder->layers; i++) encoder->layer[i].window = i % period ? window : 0;
  family_read_layer_types(encoder, config, window);
  for (int i = 0; i < encoder->layers; i++)
    encoder->layer[i].rotation = encoder->layer[i].window > 0;
  Rotation rotations[2];
  read_rotations(config, rotations);
  encoder->max_positions = rotations[0].positions;
  spec->rotary_scale = (float)rotations[0].scale;
  if (class != CLASS_PLAIN) describe_head(spec, config, class);
}

static ModuleKind product(Config *config, const char *key) {
  return config_flag(config, key, false) ? LINEAR : LINEAR_NO_BIAS;
}

static void import(Import *import, Config *config, unsigned traits) {
  (void)traits;
  const ModelSpec *spec = &import->model->spec;
  int width = spec->encoder.width, size = spec->encoder.ff_size;
  ModuleKind norm = config_flag(config, "norm_bias", false) ? LAYER_NORM : LAYER_NORM_NO_BIAS;
  ModuleKind attention = product(config, "attention_bias"), ff = product(config, "mlp_bias");
  const Module layer[] = {{"self.q", "attn.Wqkv", attention, 0, width},
                          {"self.k", "attn.Wqkv", attention, width, width},
                          {"self.v", "attn.Wqkv", attention, 2 * width, width},
                          {"self.out", "attn.Wo", attention},
                          {"ff.norm", "mlp_norm", norm},
                          {"ff.gate", "mlp.Wi", ff, 0, size},
                          {"ff.up", "mlp.Wi", ff, size, size},
                          {"ff.down", "mlp.Wo", ff},
                          {0}};
  const char *words = "embeddings.tok_embeddings.weight";
  import_embeddings(import, (Embeddings){words, words, NULL, "decoder.weight", true, false});
  import_module(import, (Module){"encoder.embedding_norm", "embeddings.norm", norm});
  import_layers(import, "encoder", "layers", spec->encoder.layers, layer);
  for (int i = 1; i < spec->encoder.layers; i++) {  // the first has the embedding's
    char ours[48], theirs[48];
    snprintf(ours, sizeof ours, "encoder.%d.self.norm", i);
    snprintf(theirs, sizeof theirs, "layers.%d.attn_norm", i);
    import_module(import, (Module){ours, theirs, norm});
  }
  import_module(import, (Module){"encoder.final_norm", "final_norm", norm});
  Rotation rotations[2];
  read_rotations(config, rotations);
  positions_add_rotations(import, "encoder.rotary_frequencies", rotations, 2,
                          spec->encoder.head_size);
  if (spec->head >= HEAD_SEQUENCE) {
    import_module(import, (Module){"head.dense", "head.dense", product(config, "classifier_bias")});
    import_module(import, (Module){"head.norm", "head.norm", norm});
    import_module(import, (Module){"head.output", "classifier", LINEAR});
  }
  import_pass_over(import, "head.");  // these two are for masked words
  import_pass_over(import, "decoder.");
}

const Family MODERNBERT_FAMILIES[] = {
    {"modernbert", "model.", CLASS_PLAIN | CLASS_SEQUENCE | CLASS_TOKEN, 0, describe, import},
    {0},
};
