// A LightSeq file's tensors under the names of engine/model/model.h.
#include "weights/lightseq/cut.h"

#include <string.h>

static bool add_vector(Mapper *m, Place place, const char *stored, int size, Name name) {
  return cut_add(m, cut_whole(place, stored, 1, size), name);
}

// `stored` is the norm's name up to "norm_scale".
static bool add_norm(Mapper *m, Place place, const char *stored, Name name) {
  return add_vector(m, place, name_of("%snorm_scale", stored).text, m->spec->width,
                    name_of("%s.scale", name.text)) &&
         (source_is_t5(m->source) || add_vector(m, place, name_of("%snorm_bias", stored).text,
                                                m->spec->width, name_of("%s.bias", name.text)));
}

// Product `index` of the `count` that lie side by side in STEM_kernelTAIL and STEM_biasTAIL.
typedef struct {
  const char *stem, *tail;
  int inputs, outputs, index, count;
  int expert, experts;  // as in a Cut
} Product;

static bool add_product(Mapper *m, Place place, Product p, Name name) {
  Name kernel = name_of("%s_kernel%s", p.stem, p.tail), range = name_of("%s_clip_max", kernel.text);
  Name bias = name_of("%s_bias%s", p.stem, p.tail);
  Cut vector = cut_whole(place, bias.text, 1, (int64_t)p.count * p.outputs);
  vector.first = (int64_t)p.index * p.outputs;
  vector.count = p.outputs;
  vector.expert = p.expert;
  vector.experts = p.experts;
  Cut matrix = vector;
  matrix.name = kernel.text;
  matrix.rows = p.inputs;
  matrix.transpose = true;
  matrix.range = range.text;
  matrix.range_index = place.part == PART_TARGET ? p.index / 2 : 0;  // a layer's K and V share one
  return cut_add(m, matrix, name_of("%s.weight", name.text)) &&
         (source_is_t5(m->source) || cut_add(m, vector, name_of("%s.bias", name.text)));
}

// LightSeq runs every norm before the sub-layer that it is stored with, and the embedding message's
// last. So a post-norm file holds each norm one slot late, with the embedding norm in the first.
// `pending` is the name for the next slot in such a file.
static bool add_slot(Mapper *m, Place place, const char *stored, Name own, Name *pending) {
  Name name = m->model->spec.post_norm ? *pending : own;
  *pending = own;
  return add_norm(m, place, stored, name);
}

static Name in_layer(const Mapper *m, Place place, const char *name) {
  return name_of("%s.%d.%s", m->stack, place.layer, name);
}

static bool add_self_attention(Mapper *m, Place place, Name *pending) {
  static const char *const NAMES[] = {"self.q", "self.k", "self.v"};
  const char *stored = m->layers == PART_DECODER ? "self_" : "multihead_";
  Name stem = name_of("%sproject", stored);
  int width = m->spec->width;
  bool ok = add_slot(m, place, stored, in_layer(m, place, "self.norm"), pending);
  for (int i = 0; ok && i < 3; i++)
    ok = add_product(m, place, (Product){stem.text, "_qkv", width, width, i, 3},
                     in_layer(m, place, NAMES[i]));
  return ok && add_product(m, place, (Product){stem.text, "_output", width, width, 0, 1},
                           in_layer(m, place, "self.out"));
}

// The keys' and values' products of all layers are one matrix in the target embedding.
static bool add_cross_attention(Mapper *m, Place place, Name *pending) {
  int width = m->spec->width;
  Place target = {PART_TARGET, 0};
  Product key = {"encode_output_project", "_kv", width, width, 2 * place.layer,
                 2 * m->spec->layers};
  Product value = key;
  value.index++;
  return add_slot(m, place, "encdec_", in_layer(m, place, "cross.norm"), pending) &&
         add_product(m, place, (Product){"encdec_project", "_q", width, width, 0, 1},
                     in_layer(m, place, "cross.q")) &&
         add_product(m, target, key, in_layer(m, place, "cross.k")) &&
         add_product(m, target, value, in_layer(m, place, "cross.v")) &&
         add_product(m, place, (Product){"encdec_project", "_output", width, width, 0, 1},
                     in_layer(m, place, "cross.out"));
}

// A hard gate becomes a router of zeros, whose bias will pick the expert of the source language.
static bool add_experts(Mapper *m, Place place) {
  int width = m->spec->width, size = m->spec->ff_size;
  int experts = m->spec->layer[place.layer].experts;
  Cut router = cut_whole(place, "gate_kernel", width, experts);
  router.transpose = true;
  Name name = in_layer(m, place, "ff.router.weight");
  bool ok = m->source->hard_gate
                ? cut_add_zeros(m, name, experts, width) &&
                      cut_add_zeros(m, in_layer(m, place, "ff.router.bias"), 1, experts)
                : cut_add(m, router, name);
  for (int e = 0; ok && e < experts; e++)
    ok = add_product(m, place, (Product){"ffn_first", "", width, size, 0, 1, e, experts},
                     in_layer(m, place, name_of("ff.%d.up", e).text)) &&
         add_product(m, place, (Product){"ffn_second", "", size, width, 0, 1, e, experts},
                     in_layer(m, place, name_of("ff.%d.down", e).text));
  return ok;
}

static bool add_feed_forward(Mapper *m, Place place, Name *pending) {
  bool gated = m->source->schema == SCHEMA_MT5;
  int width = m->spec->width, size = m->spec->ff_size;
  Product gate = {"ffn_first", "", width, size, 0, 1};
  Product up = {gated ? "ffn_second" : "ffn_first", "", width, size, 0, 1};
  Product down = {gated ? "ffn_third" : "ffn_second", "", size, width, 0, 1};
  if (!add_slot(m, place, "ffn_", in_layer(m, place, "ff.norm"), pending)) return false;
  if (m->spec->layer[place.layer].experts) return add_experts(m, place);
  return (!gated || add_product(m, place, gate, in_layer(m, place, "ff.gate"))) &&
         add_product(m, place, up, in_layer(m, place, "ff.up")) &&
         add_product(m, place, down, in_layer(m, place, "ff.down"));
}

static bool same_values(const Tensor *a, const Tensor *b) {
  return a->rows == b->rows && memcmp(a->data, b->data, tensor_bytes(a)) == 0 &&
         (!a->scales || !b->scales || memcmp(a->scales, b->scales, sizeof(float)) == 0);
}

static Cut table(const Mapper *m, const char *name, bool transposed) {
  Place place = {m->embedding, 0};
  Cut cut = transposed ? cut_whole(place, name, m->spec->width, m->spec->vocabulary)
                       : cut_whole(place, name, m->spec->vocabulary, m->spec->width);
  cut.transpose = transposed;
  cut.range = "emb_clip_max";
  return cut;
}

static bool add_token_table(Mapper *m) {
  const Source *source = m->source;
  Cut cut =
      table(m, "token_embedding",
            m->embedding == PART_TARGET || (source->schema == SCHEMA_GPT && source->quantized));
  Name name = name_of("%s.embedding", m->stack);
  Tensor tensor;
  if (!cut_take(m, &cut, &tensor)) return false;
  tensor.name = name.text;
  // A table that both sides share is stored twice, but needs only one place on the device.
  const Tensor *encoders = model_tensor(m->model, "encoder.embedding");
  return (encoders && same_values(encoders, &tensor)) ||
         model_add_tensor(m->model, tensor, m->error);
}

static bool add_positions(Mapper *m) {
  enum { BUCKETS = 32 };
  Place place = {m->embedding, 0};
  if (source_is_t5(m->source))
    return cut_add(m, cut_whole(place, "position_embedding", BUCKETS, m->spec->heads),
                   name_of("%s.relative_bias", m->stack));
  return cut_add(m, cut_whole(place, "position_embedding", m->spec->max_positions, m->spec->width),
                 name_of("%s.positions", m->stack));
}

static bool add_languages(Mapper *m) {
  int count;
  return source_measure(m->source, (Place){m->embedding, 0}, "lang_emb", m->spec->width, &count,
                        m->error) &&
         cut_add(m, cut_whole((Place){m->embedding, 0}, "lang_emb", count, m->spec->width),
                 name_of("%s.languages", m->stack));
}

// For each source language its expert, or -1.
static bool add_language_experts(Mapper *m) {
  Array languages, experts;
  Place place = {PART_GATES, 0};
  int count = (int)model_tensor(m->model, "encoder.languages")->rows;
  if (!source_numbers(m->source, place, "langs", &languages, m->error) ||
      !source_numbers(m->source, place, "gates", &experts, m->error))
    return false;
  if (languages.count == 0 || languages.count != experts.count)
    return FAIL(m->error, "a hard gate needs lang2gate/langs and lang2gate/gates, of one length");
  float *table = cut_add_zeros(m, name_of("encoder.language_experts"), 1, count);
  for (int i = 0; table && i < count; i++) table[i] = -1;
  for (int64_t i = 0; table && i < languages.count; i++) {
    double language = array_value(&languages, i), expert = array_value(&experts, i);
    if (!is_index(language, count) || !is_index(expert, MOST_EXPERTS) || table[(int)language] >= 0)
      return FAIL(m->error, "lang2gate cannot give language %g the expert %g", language, expert);
    table[(int)language] = (float)expert;
  }
  return table != NULL;
}

static bool add_stack(Mapper *m) {
  Name pending = name_of("%s.embedding_norm", m->stack);
  bool ok = (m->source->schema == SCHEMA_VIT ? cut_add_patches(m) : add_token_table(m)) &&
            add_positions(m) && (!m->model->spec.languages || add_languages(m));
  for (Place place = {m->layers, 0}; ok && place.layer < m->spec->layers; place.layer++)
    ok = add_self_attention(m, place, &pending) &&
         (m->layers != PART_DECODER || add_cross_attention(m, place, &pending)) &&
         add_feed_forward(m, place, &pending);
  return ok &&
         add_slot(m, (Place){m->embedding, 0}, "", name_of("%s.final_norm", m->stack), &pending);
}

static bool add_output(Mapper *m) {
  if (m->source->schema == SCHEMA_MT5)
    return cut_add(m, table(m, "lm_head", true), name_of("decoder.output.weight"));
  return m->source->schema == SCHEMA_T5 ||
         add_vector(m, (Place){PART_TARGET, 0}, "shared_bias", m->spec->vocabulary,
                    name_of("decoder.output.bias"));
}

static bool add_crf(Mapper *m) {
  Place place = {PART_SOURCE, 0};
  Array starts;
  if (!source_numbers(m->source, place, "crf_start_transitions", &starts, m->error)) return false;
  if (starts.count == 0 || starts.count > INT32_MAX)
    return FAIL(m->error, "src_embedding/crf_start_transitions is missing");
  int tags = (int)starts.count;
  return cut_add(m, cut_whole(place, "classifier_kernel", tags, m->spec->width),
                 name_of("head.output.weight")) &&
         add_vector(m, place, "classifier_bias", tags, name_of("head.output.bias")) &&
         add_vector(m, place, "crf_start_transitions", tags, name_of("head.crf.start")) &&
         add_vector(m, place, "crf_end_transitions", tags, name_of("head.crf.end")) &&
         cut_add(m, cut_whole(place, "crf_transitions", tags, tags),
                 name_of("head.crf.transitions"));
}

bool source_add_tensors(Source *source, Model *model, Error *error) {
  if (source->schema == SCHEMA_LLAMA) return source_add_llama(source, model, error);
  const ModelSpec *spec = &model->spec;
  Mapper first = {source, model, error, &spec->encoder, "encoder", PART_SOURCE, PART_ENCODER};
  Mapper second = {source, model, error, &spec->decoder, "decoder", PART_TARGET, PART_DECODER};
  if (source->schema == SCHEMA_GPT) {
    first.spec = second.spec;
    first.stack = second.stack;
  }
  if (!add_stack(&first) || (source->hard_gate && !add_language_experts(&first))) return false;
  if (source->schema == SCHEMA_BERT_CRF) return add_crf(&first);
  return !source_has_two_stacks(source) || (add_stack(&second) && add_output(&second));
}
