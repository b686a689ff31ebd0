// Llama and the families that differ from it only in biases, windows, norms on q and k, or layers
// without rotation: Mistral, Qwen2, Qwen3 and SmolLM3.
#include "weights/families/decoder.h"

enum { LLAMA, MISTRAL, QWEN2, QWEN3, SMOLLM3 };

static const char *const DEFAULTS[] = {
    [LLAMA] = "{}",
    [MISTRAL] = "{'sliding_window': 4096, 'max_position_embeddings': 131072}",
    [QWEN2] = "{'sliding_window': 4096, 'max_position_embeddings': 32768}",
    [QWEN3] = "{'sliding_window': 4096, 'max_position_embeddings': 32768, 'head_dim': 128}",
    [SMOLLM3] = ("{'max_position_embeddings': 32768, 'rope_theta': 2e6, 'num_key_value_heads': 4, "
                 "'tie_word_embeddings': true}"),
};

// Despite its name, the list has a 1 for each layer that does rotate.
static void read_unrotated_layers(StackSpec *decoder, Config *config) {
  const json_t *list = config_get(config, "no_rope_layers");
  int interval = config_size(config, "no_rope_layer_interval", 4);
  for (int i = 0; i < decoder->layers; i++) {
    bool rotates = list ? config_whole(config, json_array_get(list, (size_t)i),
                                       "an entry of no_rope_layers", 0, 1)
                        : (i + 1) % interval;
    decoder->layer[i].rotation = rotates ? 0 : NO_ROTATION;
  }
}

static void read_windows(StackSpec *decoder, Config *config, unsigned traits) {
  bool used = traits == MISTRAL || config_flag(config, "use_sliding_window", false);
  int window = used ? config_size(config, "sliding_window", 0) : 0;
  int first =
      traits == QWEN2 || traits == QWEN3 ? config_count(config, "max_window_layers", 28) : 0;
  for (int i = first; i < decoder->layers; i++)
    if (traits != SMOLLM3 || decoder->layer[i].rotation == NO_ROTATION)
      decoder->layer[i].window = window;
  family_read_layer_types(decoder, config, window);
}

static void describe(ModelSpec *spec, Config *config, ModelClass class, unsigned traits) {
  (void)class;
  config_assume(config, DEFAULTS[traits]);
  decoder_describe(spec, config, "hidden_act");
  if (traits == SMOLLM3) read_unrotated_layers(&spec->decoder, config);
  if (traits != LLAMA) read_windows(&spec->decoder, config, traits);
  Rotation rotation = positions_read_rotation(config, (RotationKeys){0});
  decoder_describe_positions(spec, &rotation);
}

static void import(Import *import, Config *config, unsigned traits) {
  static const Module HEAD_NORMS[] = {{"self.q_norm", "self_attn.q_norm", RMS_NORM},
                                      {"self.k_norm", "self_attn.k_norm", RMS_NORM},
                                      {0}};
  const StackSpec *decoder = &import->model->spec.decoder;
  bool any_bias = traits != MISTRAL && traits != QWEN2;
  ModuleKind out = linear_if(any_bias && config_flag(config, "attention_bias", false));
  decoder_import(import, config, (DecoderNames){RMS_NORM, traits == QWEN2 ? LINEAR : out, out});
  decoder_import_feed_forward(
      import, linear_if(any_bias && traits != QWEN3 && config_flag(config, "mlp_bias", false)));
  if (traits == QWEN3) import_layers(import, "decoder", "layers", decoder->layers, HEAD_NORMS);
  Rotation rotation = positions_read_rotation(config, (RotationKeys){0});
  positions_add_rotations(import, "decoder.rotary_frequencies", &rotation, 1, decoder->head_size);
}

const Family LLAMA_FAMILIES[] = {
    {"llama", "model.", CLASS_PLAIN, LLAMA, describe, import},
    {"mistral", "model.", CLASS_PLAIN, MISTRAL, describe, import},
    {"ministral", "model.", CLASS_PLAIN, MISTRAL, describe, import},
    {"qwen2", "model.", CLASS_PLAIN, QWEN2, describe, import},
    {"qwen3", "model.", CLASS_PLAIN, QWEN3, describe, import},
    {"smollm3", "model.", CLASS_PLAIN, SMOLLM3, describe, import},
    {0},
};
