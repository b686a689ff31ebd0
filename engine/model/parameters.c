#include "engine/model/parameters.h"

#include <stdio.h>
#include <string.h>

typedef struct {
  const ModelSpec *spec;
  ParameterVisitor visit;
  void *context;
  const char *side;
  Parameter part;  // its stack, layer and expert say where the walk is
  bool ok;
} Walk;

enum { OPTIONAL, REQUIRED };

static void offer(Walk *w, ParameterKind kind, bool required, const char *role, int rows,
                  int columns) {
  if (!w->ok) return;
  char name[96];
  Parameter p = w->part;
  if (p.expert >= 0)
    snprintf(name, sizeof name, "%s.%d.ff.%d%s", w->side, p.layer, p.expert, strchr(role, '.'));
  else if (p.layer >= 0)
    snprintf(name, sizeof name, "%s.%d.%s", w->side, p.layer, role);
  else
    snprintf(name, sizeof name, "%s.%s", w->side, role);
  w->ok = w->visit(w->context, &(Parameter){name, role, kind, required, rows, columns, p.stack,
                                            p.layer, p.expert});
}

static void table(Walk *w, bool required, const char *role, int rows, int columns) {
  offer(w, PARAMETER_TABLE, required, role, rows, columns);
}

static void norm(Walk *w, bool required, const char *role, int width) {
  offer(w, PARAMETER_NORM, required, role, 1, width);
}

static void product(Walk *w, bool required, const char *role, int outputs, int inputs) {
  offer(w, PARAMETER_PRODUCT, required, role, outputs, inputs);
}

static void list_attention(Walk *w, const StackSpec *s) {
  int queries = s->heads * s->head_size, keys = s->kv_heads * s->head_size;
  norm(w, w->spec->post_norm || w->part.layer > 0, "self.norm", s->width);
  product(w, REQUIRED, "self.q", queries, s->width);
  product(w, REQUIRED, "self.k", keys, s->width);
  product(w, REQUIRED, "self.v", keys, s->width);
  product(w, REQUIRED, "self.out", s->width, queries);
  norm(w, OPTIONAL, "self.q_norm", s->head_size);
  norm(w, OPTIONAL, "self.k_norm", s->head_size);
  if (!w->spec->post_norm) norm(w, OPTIONAL, "self.out_norm", s->width);
  if (s != &w->spec->decoder || !stack_exists(&w->spec->encoder)) return;
  norm(w, REQUIRED, "cross.norm", s->width);
  product(w, REQUIRED, "cross.q", queries, s->width);
  product(w, REQUIRED, "cross.k", keys, w->spec->encoder.width);
  product(w, REQUIRED, "cross.v", keys, w->spec->encoder.width);
  product(w, REQUIRED, "cross.out", s->width, queries);
}

static void list_feed_forward(Walk *w, const StackSpec *s) {
  int experts = s->layer[w->part.layer].experts, size = stack_ff_size(s, w->part.layer);
  norm(w, REQUIRED, "ff.norm", s->width);
  if (experts) product(w, REQUIRED, "ff.router", experts, s->width);
  for (w->part.expert = experts ? 0 : -1; w->ok && w->part.expert < experts; w->part.expert++) {
    product(w, REQUIRED, "ff.up", size, s->width);
    product(w, OPTIONAL, "ff.gate", size, s->width);
    product(w, REQUIRED, "ff.down", s->width, size);
  }
  w->part.expert = -1;
  if (!w->spec->post_norm && !experts) norm(w, OPTIONAL, "ff.out_norm", s->width);
}

// What turns the stack's input into rows.
static void list_input(Walk *w, const StackSpec *s) {
  const StackSpec *encoder = &w->spec->encoder;
  bool can_share =
      s != encoder && s->vocabulary == encoder->vocabulary && s->width == encoder->width;
  if (s->input == INPUT_TOKENS) table(w, !can_share, "embedding", s->vocabulary, s->width);
  if (s->input == INPUT_AUDIO) {
    product(w, REQUIRED, "convolution.0", s->width, CONVOLUTION_TAPS * w->spec->speech.bands);
    product(w, REQUIRED, "convolution.1", s->width, CONVOLUTION_TAPS * s->width);
  }
  if (w->spec->languages) table(w, REQUIRED, "languages", ANY_SIZE, s->width);
  if (w->spec->languages && s == encoder) table(w, OPTIONAL, "language_experts", 1, ANY_SIZE);
  if (s == encoder && w->spec->image.patch)
    table(w, REQUIRED, "patches.weight", s->width, image_patch_bytes(&w->spec->image));
}

static void list_front(Walk *w, const CtcSpec *ctc, int width) {
  char role[40];
  if (ctc->bands) table(w, REQUIRED, "feature_mean", 1, ctc->bands);
  if (ctc->bands) table(w, REQUIRED, "feature_scale", 1, ctc->bands);
  for (int i = 0; i < ctc->convolutions; i++) {
    snprintf(role, sizeof role, "convolution.%d", i);
    product(w, REQUIRED, role, ctc->channels[i], ctc_inputs(ctc, i));
    snprintf(role, sizeof role, "convolution.%d.norm", i);
    if (ctc->norm == FRONT_NORM_CHANNELS || (ctc->norm == FRONT_NORM_TIME && i == 0))
      norm(w, REQUIRED, role, ctc->channels[i]);
  }
  norm(w, OPTIONAL, "projection.norm", ctc_inputs(ctc, ctc->convolutions));
  product(w, REQUIRED, "projection", width, ctc_inputs(ctc, ctc->convolutions));
  for (int i = 0; i < ctc->position_groups; i++) {
    int group = width / ctc->position_groups;
    snprintf(role, sizeof role, "position.%d", i);
    product(w, REQUIRED, role, group, ctc->position_taps * group);
  }
}

static void list_conformer_layer(Walk *w, const StackSpec *s) {
  int heads = s->heads * s->head_size;
  norm(w, REQUIRED, "early.norm", s->width);
  product(w, REQUIRED, "early.up", s->ff_size, s->width);
  product(w, REQUIRED, "early.down", s->width, s->ff_size);
  norm(w, REQUIRED, "self.norm", s->width);
  product(w, REQUIRED, "self.qv", 2 * heads, s->width);
  product(w, REQUIRED, "self.k", heads, 2 * s->width);
  product(w, REQUIRED, "self.out", s->width, heads);
  norm(w, REQUIRED, "filter.norm", s->width);
  product(w, REQUIRED, "filter.in", 2 * s->width, s->width);
  table(w, REQUIRED, "filter.taps", w->spec->ctc.filter_taps, s->width);
  table(w, REQUIRED, "filter.bias", 1, s->width);
  norm(w, OPTIONAL, "filter.inner_norm", s->width);
  product(w, REQUIRED, "filter.out", s->width, s->width);
  norm(w, REQUIRED, "ff.norm", s->width);
  product(w, REQUIRED, "ff.up", s->ff_size, s->width);
  product(w, REQUIRED, "ff.down", s->width, s->ff_size);
  norm(w, REQUIRED, "final_norm", s->width);
}

// Its stacks have none of the tables of positions.
static void list_ctc_stack(Walk *w, const StackSpec *s, const char *side, int layers) {
  const CtcSpec *ctc = &w->spec->ctc;
  bool encodes = s == &w->spec->encoder;
  w->side = side;
  w->part = (Parameter){.stack = s, .layer = -1, .expert = -1};
  norm(w, OPTIONAL, "final_norm", s->width);
  if (encodes) {
    list_front(w, ctc, s->width);
    if (w->spec->post_norm) norm(w, REQUIRED, "embedding_norm", s->width);
  } else {
    table(w, REQUIRED, "embedding", s->vocabulary, s->width);
    product(w, REQUIRED, "output", s->vocabulary, s->width);
  }
  for (w->part.layer = 0; w->ok && w->part.layer < layers; w->part.layer++) {
    if (encodes && ctc->filter_taps) {
      list_conformer_layer(w, s);
    } else {
      list_attention(w, s);
      list_feed_forward(w, s);
    }
  }
  w->part.layer = -1;
}

static bool list_ctc(Walk *w) {
  const ModelSpec *spec = w->spec;
  list_ctc_stack(w, &spec->encoder, "encoder", spec->encoder.layers);
  w->side = "head";
  product(w, REQUIRED, "ctc", spec->ctc.units, spec->encoder.width);
  if (stack_exists(&spec->decoder))
    list_ctc_stack(w, &spec->decoder, "decoder", spec->decoder.layers);
  if (spec->ctc.reverse_layers)
    list_ctc_stack(w, &spec->decoder, "reverse", spec->ctc.reverse_layers);
  return w->ok;
}

static void list_stack(Walk *w, const StackSpec *s, const char *side) {
  if (!stack_exists(s)) return;
  w->side = side;
  w->part = (Parameter){.stack = s, .layer = -1, .expert = -1};
  list_input(w, s);
  table(w, w->spec->languages, "positions", s->position_offset + s->max_positions, s->width);
  table(w, OPTIONAL, "relative_bias", ANY_SIZE, s->heads);
  table(w, OPTIONAL, "rotary_frequencies", ANY_SIZE, ANY_SIZE);
  table(w, OPTIONAL, "embedding_bias", 1, s->width);
  if (s == &w->spec->encoder) table(w, OPTIONAL, "second_segment", 1, s->width);
  norm(w, OPTIONAL, "embedding_norm", s->width);
  norm(w, OPTIONAL, "final_norm", s->width);
  for (w->part.layer = 0; w->ok && w->part.layer < s->layers; w->part.layer++) {
    list_attention(w, s);
    list_feed_forward(w, s);
  }
  w->part.layer = -1;
  if (s != &w->spec->decoder) return;
  table(w, OPTIONAL, "output.weight", s->vocabulary, s->width);
  table(w, OPTIONAL, "output.bias", 1, s->vocabulary);
}

bool parameters_visit(const ModelSpec *spec, ParameterVisitor visit, void *context) {
  Walk walk = {.spec = spec, .visit = visit, .context = context, .ok = true};
  if (model_is_ctc(spec)) return list_ctc(&walk);
  list_stack(&walk, &spec->encoder, "encoder");
  list_stack(&walk, &spec->decoder, "decoder");
  return walk.ok;
}

const char *parameter_suffix(const Parameter *part) {
  return part->kind == PARAMETER_NORM ? ".scale" : part->kind == PARAMETER_PRODUCT ? ".weight" : "";
}

const Tensor *parameter_tensor(const Model *model, const Parameter *part) {
  return model_tensor(model, "%s%s", part->name, parameter_suffix(part));
}
