// Whisper: two convolutions over log-mel features, then a pre-norm encoder-decoder under BART's
// names. weights/checkpoint/speech.c reads its special tokens.
#include "weights/families/family.h"

static const Module LAYER[] = {
    {"self.norm", "self_attn_layer_norm", LAYER_NORM},
    {"self.q", "self_attn.q_proj", LINEAR},
    {"self.k", "self_attn.k_proj", LINEAR_NO_BIAS},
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
    {"cross.k", "encoder_attn.k_proj", LINEAR_NO_BIAS},
    {"cross.v", "encoder_attn.v_proj", LINEAR},
    {"cross.out", "encoder_attn.out_proj", LINEAR},
    {0},
};

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  (void)class, (void)traits;
  StackSpec *encoder = &spec->encoder, *decoder = &spec->decoder;
  encoder->input = INPUT_AUDIO;
  spec->speech.bands = config_size(config, "num_mel_bins", 80);
  decoder->vocabulary = config_size(config, "vocab_size", REQUIRED);
  encoder->width = decoder->width = config_size(config, "d_model", REQUIRED);
  encoder->layers = config_size(config, "encoder_layers", REQUIRED);
  decoder->layers = config_size(config, "decoder_layers", REQUIRED);
  encoder->ff_size = config_size(config, "encoder_ffn_dim", REQUIRED);
  decoder->ff_size = config_size(config, "decoder_ffn_dim", REQUIRED);
  family_split_heads(encoder, config, "encoder_attention_heads");
  family_split_heads(decoder, config, "decoder_attention_heads");
  encoder->max_positions = config_size(config, "max_source_positions", 1500);
  decoder->max_positions = config_size(config, "max_target_positions", 448);
  spec->norm = NORM_LAYER;
  spec->norm_epsilon = 1e-5F;
  spec->activation = config_activation(config, "activation_function", "gelu");
}

// Theirs is [outputs, channels, taps]. Ours has the channels of each tap together, as frames lie.
static void import_convolution(Import *import, const char *ours, const char *theirs) {
  const StoredTensor *stored = import_find(import, theirs);
  if (!stored || stored->type == DTYPE_NONE || stored->rank != 2 ||
      stored->columns % CONVOLUTION_TAPS) {
    import_tensor(import, ours, theirs);  // which fails, or leaves that to model_check
    return;
  }
  float *out = import_computed(import, ours, stored->rows, stored->columns);
  int64_t channels = stored->columns / CONVOLUTION_TAPS, size = (int64_t)dtype_size(stored->type);
  for (int64_t row = 0; out && row < stored->rows; row++, out += stored->columns)
    for (int64_t i = 0; i < stored->columns; i++)
      dtype_to_floats(stored->type,
                      stored->data + (row * stored->row_stride + i * stored->column_stride) * size,
                      out + i % CONVOLUTION_TAPS * channels + i / CONVOLUTION_TAPS, 1);
}

static void import(Import *import, Config *config, unsigned traits) {
  (void)traits;
  const ModelSpec *spec = &import->model->spec;
  import_convolution(import, "encoder.convolution.0.weight", "encoder.conv1.weight");
  import_tensor(import, "encoder.convolution.0.bias", "encoder.conv1.bias");
  import_convolution(import, "encoder.convolution.1.weight", "encoder.conv2.weight");
  import_tensor(import, "encoder.convolution.1.bias", "encoder.conv2.bias");
  import_tensor(import, "encoder.positions", "encoder.embed_positions.weight");
  import_layers(import, "encoder", "encoder.layers", spec->encoder.layers, LAYER);
  import_module(import, (Module){"encoder.final_norm", "encoder.layer_norm", LAYER_NORM});
  import_embeddings(import,
                    (Embeddings){NULL, NULL, "decoder.embed_tokens.weight", "proj_out.weight",
                                 config_flag(config, "tie_word_embeddings", true)});
  import_tensor(import, "decoder.positions", "decoder.embed_positions.weight");
  import_layers(import, "decoder", "decoder.layers", spec->decoder.layers, LAYER);
  import_layers(import, "decoder", "decoder.layers", spec->decoder.layers, CROSS_ATTENTION);
  import_module(import, (Module){"decoder.final_norm", "decoder.layer_norm", LAYER_NORM});
}

const Family WHISPER_FAMILIES[] = {{"whisper", "model.", CLASS_PLAIN, 0, describe, import}, {0}};
