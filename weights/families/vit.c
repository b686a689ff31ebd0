// ViT: a pre-norm encoder over a class token and an image's patches, and its classifier. The class
// token and the patches' bias are the two rows of the embedding.
#include "weights/families/family.h"

static const Module LAYER[] = {
    {"self.norm", "layernorm_before", LAYER_NORM},
    {"ff.norm", "layernorm_after", LAYER_NORM},
    {0},
};

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  (void)traits;
  ImageSpec *image = &spec->image;
  image->patch = config_size(config, "patch_size", 16);
  image->channels = config_size(config, "num_channels", 3);
  const json_t *sides = config_get(config, "image_size");
  if (json_array_size(sides) == 2) {
    image->height = config_whole(config, json_array_get(sides, 0), "image_size", 1, MAX_MODEL_SIDE);
    image->width = config_whole(config, json_array_get(sides, 1), "image_size", 1, MAX_MODEL_SIDE);
  } else {
    image->height = image->width =
        sides ? config_whole(config, sides, "image_size", 1, MAX_MODEL_SIDE) : 224;
  }
  if (image->channels != 1 && image->channels != 3) config_refuse(config, "num_channels");

  StackSpec *encoder = &spec->encoder;
  encoder->vocabulary = IMAGE_VOCABULARY;
  encoder->layers = config_size(config, "num_hidden_layers", REQUIRED);
  encoder->width = config_size(config, "hidden_size", REQUIRED);
  encoder->ff_size = config_size(config, "intermediate_size", REQUIRED);
  family_split_heads(encoder, config, "num_attention_heads");
  if (!config->failed) encoder->max_positions = 1 + image_patch_count(image);
  spec->norm = NORM_LAYER;
  spec->norm_epsilon = (float)config_positive(config, "layer_norm_eps", 1e-12);
  spec->activation = config_activation(config, "hidden_act", "gelu");
  spec->pooling = POOL_FIRST;
  if (class == CLASS_SEQUENCE) spec->head = HEAD_SEQUENCE;
}

static void import(Import *import, Config *config, unsigned traits) {
  (void)traits;
  const ModelSpec *spec = &import->model->spec;
  ModuleKind in = config_flag(config, "qkv_bias", true) ? LINEAR : LINEAR_NO_BIAS;
  // Published files have the first names. transformers 5 has the second in memory.
  const Module published[] = {{"self.q", "attention.attention.query", in},
                              {"self.k", "attention.attention.key", in},
                              {"self.v", "attention.attention.value", in},
                              {"self.out", "attention.output.dense", LINEAR},
                              {"ff.up", "intermediate.dense", LINEAR},
                              {"ff.down", "output.dense", LINEAR},
                              {0}};
  const Module renamed[] = {{"self.q", "attention.q_proj", in},
                            {"self.k", "attention.k_proj", in},
                            {"self.v", "attention.v_proj", in},
                            {"self.out", "attention.o_proj", LINEAR},
                            {"ff.up", "mlp.fc1", LINEAR},
                            {"ff.down", "mlp.fc2", LINEAR},
                            {0}};
  bool is_renamed = import_find(import, "layers.0.mlp.fc1.weight");
  const char *layers = is_renamed ? "layers" : "encoder.layer";
  import_rows(import, "encoder.embedding", spec->encoder.width, "embeddings.cls_token",
              "embeddings.patch_embeddings.projection.bias");
  import_tensor(import, "encoder.patches.weight", "embeddings.patch_embeddings.projection.weight");
  import_tensor(import, "encoder.positions", "embeddings.position_embeddings");
  import_layers(import, "encoder", layers, spec->encoder.layers, LAYER);
  import_layers(import, "encoder", layers, spec->encoder.layers, is_renamed ? renamed : published);
  import_module(import, (Module){"encoder.final_norm", "layernorm", LAYER_NORM});
  if (spec->head) import_module(import, (Module){"head.output", "classifier", LINEAR});
}

const Family VIT_FAMILIES[] = {
    {"vit", "vit.", CLASS_PLAIN | CLASS_SEQUENCE, 0, describe, import},
    {0},
};
