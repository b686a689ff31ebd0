// GPT-2: a pre-norm decoder with learned positions. Its matrices are stored transposed, with the
// query, key and value products side by side.
#include "weights/families/family.h"

static const Module LAYER[] = {
    {"self.norm", "ln_1", LAYER_NORM},
    {"self.q", "attn.c_attn", LINEAR_FIRST_THIRD},
    {"self.k", "attn.c_attn", LINEAR_SECOND_THIRD},
    {"self.v", "attn.c_attn", LINEAR_LAST_THIRD},
    {"self.out", "attn.c_proj", LINEAR_TRANSPOSED},
    {"ff.norm", "ln_2", LAYER_NORM},
    {"ff.up", "mlp.c_fc", LINEAR_TRANSPOSED},
    {"ff.down", "mlp.c_proj", LINEAR_TRANSPOSED},
    {0},
};

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  (void)class, (void)traits;
  StackSpec *decoder = &spec->decoder;
  decoder->vocabulary = config_size(config, "vocab_size", REQUIRED);
  decoder->layers = config_size(config, "n_layer", REQUIRED);
  decoder->width = config_size(config, "n_embd", REQUIRED);
  decoder->ff_size = config_size(config, "n_inner", 4 * decoder->width);
  decoder->max_positions = config_size(config, "n_positions", 1024);
  family_split_heads(decoder, config, "n_head");
  if (!config_flag(config, "scale_attn_weights", true)) decoder->attention_scale = 1;
  spec->attention_scale_by_layer = config_flag(config, "scale_attn_by_inverse_layer_idx", false);
  spec->norm = NORM_LAYER;
  spec->norm_epsilon = (float)config_positive(config, "layer_norm_epsilon", 1e-5);
  spec->activation = config_activation(config, "activation_function", "gelu_new");
}

static void import(Import *import, Config *config, unsigned traits) {
  (void)traits;
  import_embeddings(import, (Embeddings){.decoder = "wte.weight",
                                         .output = "lm_head.weight",
                                         .tied = config_flag(config, "tie_word_embeddings", true)});
  import_tensor(import, "decoder.positions", "wpe.weight");
  import_layers(import, "decoder", "h", import->model->spec.decoder.layers, LAYER);
  import_module(import, (Module){"decoder.final_norm", "ln_f", LAYER_NORM});
}

const Family GPT2_FAMILIES[] = {
    {"gpt2", "transformer.", CLASS_PLAIN, 0, describe, import},
    {0},
};
