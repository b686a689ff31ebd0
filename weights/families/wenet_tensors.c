// WeNet's tensors, with constant factors and batch norms folded into the products.
//
// Its attention scores (q + u) . k + (q + v) . p, where p comes from the key's position alone. That
// is (q + u) . (k + p) + 1 * (v - u) . p: plain attention over heads with one more column.
#include "weights/families/wenet.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const Module ENCODER_LAYER[] = {
    {"early.norm", "norm_ff_macaron", LAYER_NORM},
    {"early.up", "feed_forward_macaron.w_1", LINEAR},
    {"self.norm", "norm_mha", LAYER_NORM},
    {"filter.norm", "norm_conv", LAYER_NORM},
    {"filter.in", "conv_module.pointwise_conv1", LINEAR},
    {"filter.out", "conv_module.pointwise_conv2", LINEAR},
    {"ff.norm", "norm_ff", LAYER_NORM},
    {"ff.up", "feed_forward.w_1", LINEAR},
    {"final_norm", "norm_final", LAYER_NORM},
    {0},
};

static const Module INNER_NORM[] = {{"filter.inner_norm", "conv_module.norm", LAYER_NORM}, {0}};

static const Module DECODER_LAYER[] = {
    {"self.norm", "norm1", LAYER_NORM},
    {"self.q", "self_attn.linear_q", LINEAR},
    {"self.k", "self_attn.linear_k", LINEAR},
    {"self.v", "self_attn.linear_v", LINEAR},
    {"self.out", "self_attn.linear_out", LINEAR},
    {"cross.norm", "norm2", LAYER_NORM},
    {"cross.q", "src_attn.linear_q", LINEAR},
    {"cross.k", "src_attn.linear_k", LINEAR},
    {"cross.v", "src_attn.linear_v", LINEAR},
    {"cross.out", "src_attn.linear_out", LINEAR},
    {"ff.norm", "norm3", LAYER_NORM},
    {"ff.up", "feed_forward.w_1", LINEAR},
    {"ff.down", "feed_forward.w_2", LINEAR},
    {0},
};

enum { STEM_BYTES = 48, NAME_BYTES = 128, MOST_TAKEN = 10 };

// A part of the model under both of its names, and the tensors of theirs that have been read.
typedef struct {
  Import *import;
  char ours[STEM_BYTES], theirs[STEM_BYTES];
  char our_name[NAME_BYTES], their_name[NAME_BYTES];
  float *taken[MOST_TAKEN];
  int count;
} Part;

static const char *ours(Part *p, const char *name) {
  snprintf(p->our_name, sizeof p->our_name, "%s.%s", p->ours, name);
  return p->our_name;
}

static const char *theirs(Part *p, const char *name) {
  snprintf(p->their_name, sizeof p->their_name, "%s.%s", p->theirs, name);
  return p->their_name;
}

static const float *take(Part *p, const char *name, int rows, int columns) {
  return p->taken[p->count++] = import_floats(p->import, theirs(p, name), rows, columns);
}

// NULL after any failure, so that whoever gets a tensor has all that was taken before it.
static float *make(Part *p, const char *name, int64_t rows, int64_t columns) {
  return import_computed(p->import, ours(p, name), rows, columns);
}

static void let_go(Part *p) {
  while (p->count) free(p->taken[--p->count]);
}

static void import_product(Part *p, const char *own, const char *their, int outputs, int channels,
                           int taps, float factor) {
  char our_name[NAME_BYTES], their_name[NAME_BYTES];
  snprintf(our_name, sizeof our_name, "%s.%s.weight", p->ours, own);
  snprintf(their_name, sizeof their_name, "%s.%s.weight", p->theirs, their);
  import_taps(p->import, our_name, their_name, outputs, channels, taps, factor);
  snprintf(our_name, sizeof our_name, "%s.%s.bias", p->ours, own);
  snprintf(their_name, sizeof their_name, "%s.%s.bias", p->theirs, their);
  import_taps(p->import, our_name, their_name, 1, outputs, 1, factor);
}

static void import_subsampling(Import *import) {
  const CtcSpec *ctc = &import->model->spec.ctc;
  int width = import->model->spec.encoder.width;
  Part p = {import, "encoder", "encoder.embed"};
  for (int i = 0; i < ctc->convolutions; i++) {
    char own[32], their[32];
    snprintf(own, sizeof own, "convolution.%d", i);
    snprintf(their, sizeof their, "conv.%d", 2 * i);
    import_product(&p, own, their, width, i ? width : 1, ctc->taps[i] * ctc->taps[i], 1);
  }
  import_product(&p, "projection", ctc_frame_stride(ctc) == 4 ? "out.0" : "linear", width, width,
                 ctc_bands_before(ctc, ctc->convolutions), sqrtf((float)width));
}

// Our column for one of theirs, in the wider heads.
static int64_t place(const StackSpec *s, int64_t column) {
  int size = s->width / s->heads;
  return column / size * s->head_size + column % size;
}

static int64_t extra_place(const StackSpec *s, int64_t column) {
  int size = s->width / s->heads;
  return column / size * s->head_size + size;
}

static void import_queries_and_values(Part *p, const StackSpec *s) {
  int width = s->width, wide = s->heads * s->head_size;
  const float *q = take(p, "self_attn.linear_q.weight", width, width);
  const float *v = take(p, "self_attn.linear_v.weight", width, width);
  const float *q_bias = take(p, "self_attn.linear_q.bias", 1, width);
  const float *v_bias = take(p, "self_attn.linear_v.bias", 1, width);
  const float *u = take(p, "self_attn.pos_bias_u", s->heads, width / s->heads);
  float *weight = make(p, "self.qv.weight", 2L * wide, width),
        *bias = make(p, "self.qv.bias", 1, 2L * wide);
  for (int64_t i = 0; weight && bias && i < width; i++) {
    memcpy(weight + place(s, i) * width, q + i * width, width * sizeof *q);
    memcpy(weight + (wide + place(s, i)) * width, v + i * width, width * sizeof *v);
    bias[place(s, i)] = q_bias[i] + u[i];
    bias[extra_place(s, i)] = 1;
    bias[wide + place(s, i)] = v_bias[i];
  }
  let_go(p);
}

static void import_keys(Part *p, const StackSpec *s) {
  int width = s->width, wide = s->heads * s->head_size;
  const float *k = take(p, "self_attn.linear_k.weight", width, width);
  const float *k_bias = take(p, "self_attn.linear_k.bias", 1, width);
  const float *position = take(p, "self_attn.linear_pos.weight", width, width);
  const float *u = take(p, "self_attn.pos_bias_u", s->heads, width / s->heads);
  const float *v = take(p, "self_attn.pos_bias_v", s->heads, width / s->heads);
  float *weight = make(p, "self.k.weight", wide, 2L * width),
        *bias = make(p, "self.k.bias", 1, wide);
  for (int64_t i = 0; weight && bias && i < width; i++) {
    float *row = weight + place(s, i) * 2 * width, *extra = weight + extra_place(s, i) * 2 * width;
    memcpy(row, k + i * width, width * sizeof *k);
    memcpy(row + width, position + i * width, width * sizeof *k);
    for (int j = 0; j < width; j++) extra[width + j] += (v[i] - u[i]) * position[i * width + j];
    bias[place(s, i)] = k_bias[i];
  }
  let_go(p);
}

static void import_attention_output(Part *p, const StackSpec *s) {
  int width = s->width, wide = s->heads * s->head_size;
  const float *out = take(p, "self_attn.linear_out.weight", width, width);
  float *weight = make(p, "self.out.weight", width, wide);
  for (int64_t row = 0; weight && row < width; row++)
    for (int i = 0; i < width; i++) weight[row * wide + place(s, i)] = out[row * width + i];
  import_tensor(p->import, ours(p, "self.out.bias"), theirs(p, "self_attn.linear_out.bias"));
  let_go(p);
}

static void fold_batch_norm(Part *p, float *taps, float *bias) {
  const ModelSpec *spec = &p->import->model->spec;
  int width = spec->encoder.width;
  const float *scale = take(p, "conv_module.norm.weight", 1, width);
  const float *shift = take(p, "conv_module.norm.bias", 1, width);
  const float *mean = take(p, "conv_module.norm.running_mean", 1, width);
  const float *variance = take(p, "conv_module.norm.running_var", 1, width);
  for (int i = 0; !p->import->failed && i < width; i++) {
    float factor = scale[i] / sqrtf(variance[i] + spec->norm_epsilon);
    for (int64_t tap = 0; tap < spec->ctc.filter_taps; tap++) taps[tap * width + i] *= factor;
    bias[i] = (bias[i] - mean[i]) * factor + shift[i];
  }
}

static void import_filter(Part *p, bool batch_norm) {
  int width = p->import->model->spec.encoder.width, count = p->import->model->spec.ctc.filter_taps;
  const float *stored = take(p, "conv_module.depthwise_conv.weight", width, count);
  const float *stored_bias = take(p, "conv_module.depthwise_conv.bias", 1, width);
  float *taps = make(p, "filter.taps", count, width), *bias = make(p, "filter.bias", 1, width);
  for (int64_t i = 0; taps && bias && i < width; i++) {
    for (int64_t tap = 0; tap < count; tap++) taps[tap * width + i] = stored[i * count + tap];
    bias[i] = stored_bias[i];
  }
  if (taps && bias && batch_norm) fold_batch_norm(p, taps, bias);
  let_go(p);
}

static void import_encoder_layer(Import *import, int layer, bool batch_norm) {
  const StackSpec *s = &import->model->spec.encoder;
  Part p = {import};
  snprintf(p.ours, sizeof p.ours, "encoder.%d", layer);
  snprintf(p.theirs, sizeof p.theirs, "encoder.encoders.%d", layer);
  import_product(&p, "early.down", "feed_forward_macaron.w_2", s->width, s->ff_size, 1, 0.5F);
  import_product(&p, "ff.down", "feed_forward.w_2", s->width, s->ff_size, 1, 0.5F);
  import_queries_and_values(&p, s);
  import_keys(&p, s);
  import_attention_output(&p, s);
  import_filter(&p, batch_norm);
}

static void import_decoder(Part p, int layers) {
  import_tensor(p.import, ours(&p, "embedding"), theirs(&p, "embed.0.weight"));
  import_layers(p.import, p.ours, theirs(&p, "decoders"), layers, DECODER_LAYER);
  import_module(p.import, (Module){ours(&p, "final_norm"), theirs(&p, "after_norm"), LAYER_NORM});
  import_module(p.import, (Module){ours(&p, "output"), theirs(&p, "output_layer"), LINEAR});
}

static void import_decoders(Import *import) {
  const ModelSpec *spec = &import->model->spec;
  if (!stack_exists(&spec->decoder))
    import_pass_over(import, "decoder.");
  else if (import_find(import, "decoder.embed.0.weight"))
    import_decoder((Part){import, "decoder", "decoder"}, spec->decoder.layers);
  else
    import_decoder((Part){import, "decoder", "decoder.left_decoder"}, spec->decoder.layers);
  if (spec->ctc.reverse_layers)
    import_decoder((Part){import, "reverse", "decoder.right_decoder"}, spec->ctc.reverse_layers);
  else
    import_pass_over(import, "decoder.right_decoder.");
}

void wenet_import(Import *import, bool batch_norm) {
  int layers = import->model->spec.encoder.layers;
  import_subsampling(import);
  import_layers(import, "encoder", "encoder.encoders", layers, ENCODER_LAYER);
  if (!batch_norm) import_layers(import, "encoder", "encoder.encoders", layers, INNER_NORM);
  for (int i = 0; i < layers && !import->failed; i++) import_encoder_layer(import, i, batch_norm);
  import_module(import, (Module){"encoder.final_norm", "encoder.after_norm", LAYER_NORM});
  import_module(import, (Module){"head.ctc", "ctc.ctc_lo", LINEAR});
  import_decoders(import);
  // Tables of sinusoids, counters, and products that older versions made and never used.
  static const char *const UNUSED[] = {"pos_enc.pe", "embed.1.pe", "num_batches_tracked",
                                       "concat_linear"};
  for (size_t i = 0; i < sizeof UNUSED / sizeof *UNUSED; i++) import_pass_over(import, UNUSED[i]);
}
