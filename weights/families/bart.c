// The encoder-decoders that share BART's names: Marian, BART, mBART, Pegasus, M2M100 and NLLB.
// They differ in where the norms are and in how positions are encoded.
#include "weights/families/family.h"
#include "weights/families/positions.h"

#include <math.h>
#include <stdio.h>

enum {
  PRE_NORM = 1,  // and a norm after the last layer
  EMBEDDING_NORM = 2,
  LEARNED_POSITIONS = 4,  // otherwise sinusoids
  FAIRSEQ_POSITIONS = 8,  // M2M100's sinusoids, which start after the pad token's row
  MAY_SEPARATE = 16,      // the two languages may have vocabularies of their own
  STRAY_OUTPUT = 32,      // some uploads have an lm_head.weight that was never trained
};

static const Module LAYER[] = {
    {"self.norm", "self_attn_layer_norm", LAYER_NORM},
    {"self.q", "self_attn.q_proj", LINEAR},
    {"self.k", "self_attn.k_proj", LINEAR},
    {"self.v", "self_attn.v_proj", LINEAR},
    {"self.out", "self_attn.out_proj", LINEAR},
    {"ff.norm", "final_layer_norm", LAYER_NORM},
    {"ff.up", "fc1", LINEAR},
    {"ff.down", "fc2", LINEAR},
    {0},
};

static const Module CROSS_ATTENTION[] = {
    {"cross.norm", "encoder_attn_layer_norm", LAYER_NORM},
    {"cross.q", "encoder_attn.q_proj", LINEAR},
    {"cross.k", "encoder_attn.k_proj", LINEAR},
    {"cross.v", "encoder_attn.v_proj", LINEAR},
    {"cross.out", "encoder_attn.out_proj", LINEAR},
    {0},
};

typedef struct {
  char text[48];
} Name;

static Name join(const char *stack, const char *rest) {
  Name name;
  snprintf(name.text, sizeof name.text, "%s%s", stack, rest);
  return name;
}

static bool shares_embeddings(Config *config, unsigned traits) {
  return !(traits & MAY_SEPARATE) || config_flag(config, "share_encoder_decoder_embeddings", true);
}

static void describe_stack(const ModelSpec *spec, StackSpec *stack, const char *name,
                           Config *config, unsigned traits) {
  stack->vocabulary = config_size(config, "vocab_size", REQUIRED);
  stack->width = config_size(config, "d_model", REQUIRED);
  stack->layers = config_size(config, join(name, "_layers").text, REQUIRED);
  stack->ff_size = config_size(config, join(name, "_ffn_dim").text, REQUIRED);
  family_split_heads(stack, config, join(name, "_attention_heads").text);
  stack->max_positions = config_size(config, "max_position_embeddings", 1024);
  stack->position_offset = traits & LEARNED_POSITIONS ? 2 : spec->position_pad_id + 1;
  if (config_flag(config, "scale_embedding", traits & FAIRSEQ_POSITIONS))
    stack->embedding_scale = (float)sqrt(stack->width);
}

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  if (class == CLASS_SEQUENCE) {
    spec->head = HEAD_SEQUENCE;
    spec->head_activation = ACTIVATION_TANH;
  }
  if (traits & FAIRSEQ_POSITIONS) spec->position_pad_id = config_count(config, "pad_token_id", 1);
  describe_stack(spec, &spec->encoder, "encoder", config, traits);
  describe_stack(spec, &spec->decoder, "decoder", config, traits);
  if (!shares_embeddings(config, traits))
    spec->decoder.vocabulary = config_size(config, "decoder_vocab_size", spec->encoder.vocabulary);
  spec->norm = NORM_LAYER;
  spec->norm_epsilon = 1e-5F;
  spec->post_norm = !(traits & PRE_NORM);
  const char *usual = traits & FAIRSEQ_POSITIONS ? "relu" : "gelu";
  spec->activation = config_activation(config, "activation_function", usual);
}

static void import_positions(Import *import, const char *name, unsigned traits) {
  const ModelSpec *spec = &import->model->spec;
  Name ours = join(name, ".positions"), theirs = join(name, ".embed_positions.weight");
  if (traits & LEARNED_POSITIONS ||
      (!(traits & FAIRSEQ_POSITIONS) && import_find(import, theirs.text)))
    import_tensor(import, ours.text, theirs.text);
  else if (model_tensor(import->model, "encoder.positions"))
    import_alias(import, ours.text, "encoder.positions");
  else if (traits & FAIRSEQ_POSITIONS)
    positions_add_fairseq_sinusoids(import, ours.text, &spec->encoder, spec->position_pad_id);
  else
    positions_add_marian_sinusoids(import, ours.text, &spec->encoder);
}

static void import_stack(Import *import, const char *name, int layers, unsigned traits) {
  import_layers(import, name, join(name, ".layers").text, layers, LAYER);
  import_positions(import, name, traits);
  Name embedding_norm = join(name, ".embedding_norm"), final_norm = join(name, ".final_norm");
  if (traits & EMBEDDING_NORM)
    import_module(
        import, (Module){embedding_norm.text, join(name, ".layernorm_embedding").text, LAYER_NORM});
  if (traits & PRE_NORM)
    import_module(import, (Module){final_norm.text, join(name, ".layer_norm").text, LAYER_NORM});
}

static void import(Import *import, Config *config, unsigned traits) {
  const ModelSpec *spec = &import->model->spec;
  import_embeddings(
      import,
      (Embeddings){shares_embeddings(config, traits) ? "shared.weight" : NULL,
                   "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight",
                   config_flag(config, "tie_word_embeddings", true), traits & STRAY_OUTPUT});
  import_stack(import, "encoder", spec->encoder.layers, traits);
  import_stack(import, "decoder", spec->decoder.layers, traits);
  import_layers(import, "decoder", "decoder.layers", spec->decoder.layers, CROSS_ATTENTION);
  if (!(traits & FAIRSEQ_POSITIONS) && import_find(import, "final_logits_bias"))
    import_tensor(import, "decoder.output.bias", "final_logits_bias");
  if (spec->head != HEAD_SEQUENCE) return;
  import_module(import, (Module){"head.dense", "classification_head.dense", LINEAR});
  import_module(import, (Module){"head.output", "classification_head.out_proj", LINEAR});
}

const Family BART_FAMILIES[] = {
    {"marian", "model.", CLASS_PLAIN, MAY_SEPARATE | STRAY_OUTPUT, describe, import},
    {"bart", "model.", CLASS_PLAIN | CLASS_SEQUENCE, EMBEDDING_NORM | LEARNED_POSITIONS, describe,
     import},
    {"mbart", "model.", CLASS_PLAIN, PRE_NORM | EMBEDDING_NORM | LEARNED_POSITIONS, describe,
     import},
    {"pegasus", "model.", CLASS_PLAIN, PRE_NORM, describe, import},
    {"m2m_100", "model.", CLASS_PLAIN, PRE_NORM | FAIRSEQ_POSITIONS, describe, import},
    {0},
};
