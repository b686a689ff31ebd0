// BERT, RoBERTa, XLM-R, DistilBERT and MPNet: post-norm encoders with learned positions, and their
// heads for labelling a sequence or each token.
#include "weights/families/family.h"

#include <string.h>

enum { BERT, ROBERTA, DISTILBERT, MPNET };

static const Module BERT_LAYER[] = {
    {"self.q", "attention.self.query", LINEAR},
    {"self.k", "attention.self.key", LINEAR},
    {"self.v", "attention.self.value", LINEAR},
    {"self.out", "attention.output.dense", LINEAR},
    {"self.norm", "attention.output.LayerNorm", LAYER_NORM},
    {"ff.up", "intermediate.dense", LINEAR},
    {"ff.down", "output.dense", LINEAR},
    {"ff.norm", "output.LayerNorm", LAYER_NORM},
    {0},
};

static const Module DISTILBERT_LAYER[] = {
    {"self.q", "attention.q_lin", LINEAR},
    {"self.k", "attention.k_lin", LINEAR},
    {"self.v", "attention.v_lin", LINEAR},
    {"self.out", "attention.out_lin", LINEAR},
    {"self.norm", "sa_layer_norm", LAYER_NORM},
    {"ff.up", "ffn.lin1", LINEAR},
    {"ff.down", "ffn.lin2", LINEAR},
    {"ff.norm", "output_layer_norm", LAYER_NORM},
    {0},
};

static const Module MPNET_LAYER[] = {
    {"self.q", "attention.attn.q", LINEAR},
    {"self.k", "attention.attn.k", LINEAR},
    {"self.v", "attention.attn.v", LINEAR},
    {"self.out", "attention.attn.o", LINEAR},
    {"self.norm", "attention.LayerNorm", LAYER_NORM},
    {"ff.up", "intermediate.dense", LINEAR},
    {"ff.down", "output.dense", LINEAR},
    {"ff.norm", "output.LayerNorm", LAYER_NORM},
    {0},
};

static const struct {
  const char *dense, *output;
  Activation activation;
} SEQUENCE_HEADS[] = {
    [BERT] = {"pooler.dense", "classifier", ACTIVATION_TANH},
    [ROBERTA] = {"classifier.dense", "classifier.out_proj", ACTIVATION_TANH},
    [DISTILBERT] = {"pre_classifier", "classifier", ACTIVATION_RELU},
    [MPNET] = {"classifier.dense", "classifier.out_proj", ACTIVATION_TANH},
};

// Tied to the embedding, so a file may have it under this name alone.
static const char *const MASKED_LM_OUTPUTS[] = {
    [BERT] = "cls.predictions.decoder.weight",
    [ROBERTA] = "lm_head.decoder.weight",
    [DISTILBERT] = "vocab_projector.weight",
    [MPNET] = "lm_head.decoder.weight",
};

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  bool distil = traits == DISTILBERT;
  StackSpec *encoder = &spec->encoder;
  encoder->vocabulary = config_size(config, "vocab_size", REQUIRED);
  encoder->layers = config_size(config, distil ? "n_layers" : "num_hidden_layers", REQUIRED);
  encoder->width = config_size(config, distil ? "dim" : "hidden_size", REQUIRED);
  encoder->ff_size = config_size(config, distil ? "hidden_dim" : "intermediate_size", REQUIRED);
  family_split_heads(encoder, config, distil ? "n_heads" : "num_attention_heads");
  spec->norm = NORM_LAYER;
  spec->norm_epsilon = distil ? 1e-12F : (float)config_positive(config, "layer_norm_eps", 1e-12);
  spec->post_norm = true;
  spec->activation = config_activation(config, distil ? "activation" : "hidden_act", "gelu");

  if (strcmp(config_string(config, "position_embedding_type", "absolute"), "absolute") != 0)
    config_refuse(config, "position_embedding_type");
  if (traits == ROBERTA) spec->position_pad_id = config_count(config, "pad_token_id", 1);
  if (traits == MPNET) {  // transformers fixes all three, whatever the config says
    spec->position_pad_id = 1;
    spec->relative_max_distance = 128;
    if (config_size(config, "relative_attention_num_buckets", 32) != 32)
      config_refuse(config, "relative_attention_num_buckets");
  }
  encoder->position_offset = spec->position_pad_id + 1;
  encoder->max_positions =
      config_size(config, "max_position_embeddings", 512) - encoder->position_offset;
  if (encoder->max_positions < 1) config_fail(config, "pad_token_id leaves no positions");

  if (class == CLASS_TOKEN) spec->head = HEAD_TOKEN;
  if (class == CLASS_SEQUENCE) {
    spec->head = HEAD_SEQUENCE;
    spec->head_activation = SEQUENCE_HEADS[traits].activation;
  }
}

static void import(Import *import, Config *config, unsigned traits) {
  (void)config;
  const ModelSpec *spec = &import->model->spec;
  const char *words = "embeddings.word_embeddings.weight";
  import_embeddings(import,
                    (Embeddings){words, words, NULL, MASKED_LM_OUTPUTS[traits], true, false});
  import_tensor(import, "encoder.positions", "embeddings.position_embeddings.weight");
  import_module(import, (Module){"encoder.embedding_norm", "embeddings.LayerNorm", LAYER_NORM});
  if (traits == DISTILBERT) {
    import_layers(import, "encoder", "transformer.layer", spec->encoder.layers, DISTILBERT_LAYER);
  } else if (traits == MPNET) {
    import_tensor(import, "encoder.relative_bias", "encoder.relative_attention_bias.weight");
    import_layers(import, "encoder", "encoder.layer", spec->encoder.layers, MPNET_LAYER);
  } else {
    const char *segments = "embeddings.token_type_embeddings.weight";
    import_row(import, "encoder.embedding_bias", segments, 0);
    import_row(import, "encoder.second_segment", segments, 1);
    import_layers(import, "encoder", "encoder.layer", spec->encoder.layers, BERT_LAYER);
  }
  if (spec->head == HEAD_TOKEN)
    import_module(import, (Module){"head.output", "classifier", LINEAR});
  if (spec->head == HEAD_SEQUENCE) {
    import_module(import, (Module){"head.dense", SEQUENCE_HEADS[traits].dense, LINEAR});
    import_module(import, (Module){"head.output", SEQUENCE_HEADS[traits].output, LINEAR});
  }
}

enum { CLASSES = CLASS_PLAIN | CLASS_SEQUENCE | CLASS_TOKEN };

const Family BERT_FAMILIES[] = {
    {"bert", "bert.", CLASSES, BERT, describe, import},
    {"roberta", "roberta.", CLASSES, ROBERTA, describe, import},
    {"xlm-roberta", "roberta.", CLASSES, ROBERTA, describe, import},
    {"distilbert", "distilbert.", CLASSES, DISTILBERT, describe, import},
    {"mpnet", "mpnet.", CLASSES, MPNET, describe, import},
    {0},
};
