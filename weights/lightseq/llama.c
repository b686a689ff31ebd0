// LightSeq's Llama: Hugging Face's, with the first Llama's epsilon and rotary base.
#include "weights/lightseq/cut.h"

#include <math.h>

static const Place EMBEDDING = {PART_SOURCE, 0}, FIRST_LAYER = {PART_LLAMA, 0};

// The exporter writes narrower keys and values for grouped queries, though LightSeq refuses them.
static bool describe_heads(Source *source, StackSpec *s, Error *error) {
  int outputs;
  if (!source_integer(source, "head_num", 1, s->width, &s->heads, error) ||
      !source_measure(source, FIRST_LAYER, "attention_project_qkv", s->width, &outputs, error))
    return false;
  s->head_size = s->width / s->heads;
  s->kv_heads = (outputs - s->width) / (2 * s->head_size);
  s->attention_scale = 1 / sqrtf((float)s->head_size);
  if (s->width % s->heads || s->head_size % 2)
    return FAIL(error, "%d heads do not divide the width %d into pairs", s->heads, s->width);
  return s->kv_heads > 0 || FAIL(error, "attention_project_qkv has no room for keys and values");
}

bool source_describe_llama(Source *source, ModelSpec *spec, Error *error) {
  StackSpec *s = &spec->decoder;
  spec->norm = NORM_RMS;
  spec->norm_epsilon = 1e-6F;
  spec->activation = ACTIVATION_SILU;
  return source_integer(source, "layer_num", 1, MAX_LAYERS, &s->layers, error) &&
         source_integer(source, "max_step", 0, 1 << 24, &s->max_positions, error) &&
         source_measure(source, EMBEDDING, "post_norm_scale", 1, &s->width, error) &&
         source_measure(source, EMBEDDING, "token_embedding", s->width, &s->vocabulary, error) &&
         source_measure(source, FIRST_LAYER, "down_project_weight", s->width, &s->ff_size, error) &&
         describe_heads(source, s, error);
}

static bool add_layer(Mapper *m, int layer) {
  int width = m->spec->width, size = m->spec->ff_size;
  int keys = m->spec->kv_heads * m->spec->head_size, qkv = width + 2 * keys;
  Place place = {PART_LLAMA, layer};
  const struct {
    const char *name;
    Cut cut;
  } tensors[] = {
      {"self.norm.scale", cut_whole(place, "attention_norm_scale", 1, width)},
      {"self.q.weight", {place, "attention_project_qkv", width, qkv, 0, width, true}},
      {"self.k.weight", {place, "attention_project_qkv", width, qkv, width, keys, true}},
      {"self.v.weight", {place, "attention_project_qkv", width, qkv, qkv - keys, keys, true}},
      {"self.out.weight", {place, "attention_output", width, width, 0, width, true}},
      {"ff.norm.scale", cut_whole(place, "ffn_norm_scale", 1, width)},
      {"ff.gate.weight", {place, "gate_up_project_weight", width, 2L * size, 0, size, true}},
      {"ff.up.weight", {place, "gate_up_project_weight", width, 2L * size, size, size, true}},
      {"ff.down.weight", {place, "down_project_weight", size, width, 0, width, true}},
  };
  for (size_t i = 0; i < sizeof tensors / sizeof *tensors; i++)
    if (!cut_add(m, tensors[i].cut, name_of("decoder.%d.%s", layer, tensors[i].name))) return false;
  return true;
}

static bool add_rotation(Mapper *m) {
  int size = m->spec->head_size;
  float *frequencies = cut_add_zeros(m, name_of("decoder.rotary_frequencies"), 1, size / 2);
  for (int i = 0; frequencies && i < size / 2; i++)
    frequencies[i] = 1 / powf(10000, (float)(2 * i) / (float)size);
  return frequencies != NULL;
}

bool source_add_llama(Source *source, Model *model, Error *error) {
  const StackSpec *s = &model->spec.decoder;
  Mapper m = {source, model, error, s};
  Cut output = cut_whole(EMBEDDING, "logits_linear_weight", s->width, s->vocabulary);
  output.transpose = true;
  bool ok = cut_add(&m, cut_whole(EMBEDDING, "token_embedding", s->vocabulary, s->width),
                    name_of("decoder.embedding")) &&
            cut_add(&m, cut_whole(EMBEDDING, "post_norm_scale", 1, s->width),
                    name_of("decoder.final_norm.scale")) &&
            cut_add(&m, output, name_of("decoder.output.weight")) && add_rotation(&m);
  for (int layer = 0; ok && layer < s->layers; layer++) ok = add_layer(&m, layer);
  return ok;
}
