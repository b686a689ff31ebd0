#include "weights/shapes.h"

#include "base/machine.h"
#include "base/names.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef enum { POSITIONS_SINUSOID, POSITIONS_LEARNED, POSITIONS_RELATIVE, POSITIONS_ROTARY } Scheme;

typedef struct {
  const char *name;
  StackSpec encoder, decoder;
  NormKind norm;
  Activation activation;
  Scheme positions;
  float norm_epsilon;
  bool post_norm, biases, gated, embedding_norm, embedding_bias, output_bias;
  bool t5;  // no scale on attention scores, one on the logits, and too large for fp16
} Shape;

// Vocabulary, layers, width, heads, key heads, head size, feed-forward size, positions, offset.
#define STACK(...) \
  { __VA_ARGS__, 1, 1 }
#define BOTH(...) .encoder = STACK(__VA_ARGS__), .decoder = STACK(__VA_ARGS__)
#define MARIAN                                                                        \
  .norm = NORM_LAYER, .activation = ACTIVATION_RELU, .positions = POSITIONS_SINUSOID, \
  .norm_epsilon = 1e-5F, .post_norm = true, .biases = true, .output_bias = true

static const Shape SHAPES[] = {
    {"transformer-big", BOTH(32768, 6, 1024, 16, 16, 64, 4096, 1024, 0), MARIAN},
    {"transformer-base", BOTH(32768, 6, 512, 8, 8, 64, 2048, 1024, 0), MARIAN},
    {"opus-mt", BOTH(58101, 6, 512, 8, 8, 64, 2048, 512, 0), .norm = NORM_LAYER,
     .activation = ACTIVATION_SILU, .positions = POSITIONS_SINUSOID, .norm_epsilon = 1e-5F,
     .post_norm = true, .biases = true, .output_bias = true},
    {"nllb-600m", BOTH(256206, 12, 1024, 16, 16, 64, 4096, 1024, 2), .norm = NORM_LAYER,
     .activation = ACTIVATION_RELU, .positions = POSITIONS_SINUSOID, .norm_epsilon = 1e-5F,
     .biases = true},
    {"bart-base", BOTH(50265, 6, 768, 12, 12, 64, 3072, 1024, 2), .norm = NORM_LAYER,
     .activation = ACTIVATION_GELU, .positions = POSITIONS_LEARNED, .norm_epsilon = 1e-5F,
     .post_norm = true, .biases = true, .embedding_norm = true, .output_bias = true},
    {"t5-base", BOTH(32128, 12, 768, 12, 12, 64, 3072, 0, 0), .norm = NORM_RMS,
     .activation = ACTIVATION_RELU, .positions = POSITIONS_RELATIVE, .norm_epsilon = 1e-6F,
     .t5 = true},
    {"gpt2", .decoder = STACK(50257, 12, 768, 12, 12, 64, 3072, 1024, 0), .norm = NORM_LAYER,
     .activation = ACTIVATION_GELU_TANH, .positions = POSITIONS_LEARNED, .norm_epsilon = 1e-5F,
     .biases = true},
    {"bert-base", .encoder = STACK(30522, 12, 768, 12, 12, 64, 3072, 512, 0), .norm = NORM_LAYER,
     .activation = ACTIVATION_GELU, .positions = POSITIONS_LEARNED, .norm_epsilon = 1e-12F,
     .post_norm = true, .biases = true, .embedding_norm = true, .embedding_bias = true},
    {"llama-1b", .decoder = STACK(128256, 16, 2048, 32, 8, 64, 8192, 131072, 0), .norm = NORM_RMS,
     .activation = ACTIVATION_SILU, .positions = POSITIONS_ROTARY, .norm_epsilon = 1e-5F,
     .gated = true},
    {"tiny", BOTH(256, 2, 64, 2, 2, 32, 128, 256, 0), MARIAN},
};

enum {
  SHAPE_COUNT = sizeof SHAPES / sizeof *SHAPES,
  PALETTE = 4096,
  CHUNK = 1 << 18,  // values that one thread draws from one counter
  BUCKETS = 32,
};

static const int32_t END_ID = 0, START_ID = 1;

typedef struct {
  Model *model;
  const Shape *shape;
  ShapeOptions options;
  Error *error;
  float normals[PALETTE];  // symmetric about 0, with a deviation of 1
} Maker;

// SplitMix64: every call gives 64 fresh bits, whatever the state started as.
static uint64_t draw(uint64_t *state) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

// A sum of twelve uniform numbers is normal enough, and needs no library function that might round
// differently elsewhere.
static void draw_normals(float *normals) {
  uint64_t state = 0;
  for (int i = 0; i < PALETTE; i += 2) {
    int64_t sum = 0;
    for (int term = 0; term < 12; term++) sum += (int64_t)(draw(&state) >> 40);
    normals[i] = (float)(sum - (6 << 24)) / (float)(1 << 24);
    normals[i + 1] = -normals[i];
  }
}

// Values are picked from a palette that is already in the tensor's type: a billion of them then
// cost a table look-up each. `count` is a multiple of 4.
static void fill_chunk(void *data, const void *palette, size_t size, size_t count, uint64_t state) {
  for (size_t i = 0; i < count; i += 4) {
    uint64_t bits = draw(&state);
    for (size_t j = i; j < i + 4; j++, bits >>= 16) {
      if (size == 2)
        ((uint16_t *)data)[j] = ((const uint16_t *)palette)[bits % PALETTE];
      else
        ((float *)data)[j] = ((const float *)palette)[bits % PALETTE];
    }
  }
}

// Adds the tensor "owner.part" and returns its data, with room to round the count up to 4.
static void *add_tensor(Maker *m, const char *owner, const char *part, DType type, int rows,
                        int columns) {
  char name[96];
  snprintf(name, sizeof name, "%s.%s", owner, part);
  Tensor tensor = {.name = name, .type = type, .rows = rows, .columns = columns};
  char *data = model_allocate(m->model, tensor_bytes(&tensor) + 3 * sizeof(float), m->error);
  tensor.data = data;
  if (!data || !model_add_tensor(m->model, tensor, m->error)) return NULL;
  machine_prefer_huge_pages(data, tensor_bytes(&tensor));
  return data;
}

static bool add_random(Maker *m, const char *owner, const char *part, int rows, int columns,
                       float mean, float deviation) {
  DType type = rows > 1 ? m->options.type : DTYPE_F32;
  char *data = add_tensor(m, owner, part, type, rows, columns);
  if (!data) return false;
  float values[PALETTE];
  union {
    float wide[PALETTE];
    uint16_t narrow[PALETTE];
  } palette;
  for (int i = 0; i < PALETTE; i++) values[i] = mean + deviation * m->normals[i];
  dtype_from_floats(type, values, &palette, PALETTE);

  size_t size = dtype_size(type), count = ((size_t)rows * (size_t)columns + 3) / 4 * 4;
  uint64_t tensor = (uint64_t)m->model->tensor_count;
#pragma omp parallel for schedule(dynamic) num_threads(m->options.threads) if (count > CHUNK)
  for (size_t first = 0; first < count; first += CHUNK) {
    uint64_t seed = tensor << 40 | first / CHUNK;
    fill_chunk(data + first * size, &palette, size, count - first < CHUNK ? count - first : CHUNK,
               draw(&seed));
  }
  return true;
}

static bool add_scaled_norm(Maker *m, const char *owner, const char *part, int width, float mean,
                            float deviation) {
  char name[64];
  snprintf(name, sizeof name, "%s.%s", owner, part);
  return add_random(m, name, "scale", 1, width, mean, deviation) &&
         (m->shape->norm == NORM_RMS || add_random(m, name, "bias", 1, width, 0, deviation / 4));
}

static bool add_norm(Maker *m, const char *owner, const char *part, int width) {
  return add_scaled_norm(m, owner, part, width, 1, 0.05F);
}

// The decoder's last norm gives the logits a deviation of 1. Its scales have random signs, or else
// the tied output matrix would answer each token with itself.
static bool add_last_norm(Maker *m, const char *owner, const char *part, const StackSpec *s) {
  const ModelSpec *spec = &m->model->spec;
  if (s != &spec->decoder) return add_norm(m, owner, part, s->width);
  float deviation = s->embedding_scale / (sqrtf((float)s->width) * spec->output_scale);
  return add_scaled_norm(m, owner, part, s->width, 0, deviation);
}

// Together the layers add about as much to the stream as the embedding. With more they drown it,
// and every step of a deep model picks the same token.
static float branch_gain(const StackSpec *s) { return 1 / sqrtf((float)s->layers); }

// Inputs of deviation 1 give outputs of deviation `gain`.
static bool add_product(Maker *m, const char *owner, const char *part, int outputs, int inputs,
                        float gain) {
  char name[64];
  snprintf(name, sizeof name, "%s.%s", owner, part);
  return add_random(m, name, "weight", outputs, inputs, 0, gain / sqrtf((float)inputs)) &&
         (!m->shape->biases || add_random(m, name, "bias", 1, outputs, 0, 0.02F));
}

// Scores get a deviation of 2, so that attention is not a plain average.
static bool add_attention(Maker *m, const char *layer, const char *kind, const StackSpec *s,
                          int source_width) {
  char name[48];
  snprintf(name, sizeof name, "%s.%s", layer, kind);
  int queries = s->heads * s->head_size, keys = s->kv_heads * s->head_size;
  float gain = 2 / (s->attention_scale * sqrtf((float)s->head_size));
  return add_norm(m, name, "norm", s->width) &&
         add_product(m, name, "q", queries, s->width, gain) &&
         add_product(m, name, "k", keys, source_width, 1) &&
         add_product(m, name, "v", keys, source_width, 1) &&
         add_product(m, name, "out", s->width, queries, branch_gain(s));
}

static bool add_layer(Maker *m, const char *stack, const StackSpec *s, int index) {
  char name[32];
  snprintf(name, sizeof name, "%s.%d", stack, index);
  const ModelSpec *spec = &m->model->spec;
  bool cross = s == &spec->decoder && spec->encoder.vocabulary;
  bool last = spec->post_norm && index == s->layers - 1;
  return add_attention(m, name, "self", s, s->width) &&
         (!cross || add_attention(m, name, "cross", s, spec->encoder.width)) &&
         (last ? add_last_norm(m, name, "ff.norm", s) : add_norm(m, name, "ff.norm", s->width)) &&
         add_product(m, name, "ff.up", s->ff_size, s->width, 1) &&
         (!m->shape->gated || add_product(m, name, "ff.gate", s->ff_size, s->width, 1)) &&
         add_product(m, name, "ff.down", s->width, s->ff_size, branch_gain(s));
}

static bool add_sinusoids(Maker *m, const char *stack, const StackSpec *s) {
  int rows = s->position_offset + s->max_positions;
  float *table = add_tensor(m, stack, "positions", DTYPE_F32, rows, s->width);
  if (!table) return false;
  int half = s->width / 2;
  for (int i = 0; i < half; i++) {
    double frequency = pow(10000, -(double)i / half), turn_sine = sin(frequency);
    double turn_cosine = cos(frequency), sine = 0, cosine = 1;
    for (float *row = table; row < table + (size_t)rows * s->width; row += s->width) {
      row[i] = (float)sine;
      row[half + i] = (float)cosine;
      double turned = sine * turn_cosine + cosine * turn_sine;
      cosine = cosine * turn_cosine - sine * turn_sine;
      sine = turned;
    }
  }
  return true;
}

static bool add_rotation(Maker *m, const char *stack, const StackSpec *s) {
  int pairs = s->head_size / 2;
  float *frequencies = add_tensor(m, stack, "rotary_frequencies", DTYPE_F32, 1, pairs);
  for (int i = 0; frequencies && i < pairs; i++)
    frequencies[i] = (float)pow(500000, -(double)i / pairs);
  return frequencies != NULL;
}

static bool add_positions(Maker *m, const char *stack, const StackSpec *s) {
  switch (m->shape->positions) {
  case POSITIONS_SINUSOID: return add_sinusoids(m, stack, s);
  case POSITIONS_ROTARY: return add_rotation(m, stack, s);
  case POSITIONS_RELATIVE: return add_random(m, stack, "relative_bias", BUCKETS, s->heads, 0, 1);
  default:
    return add_random(m, stack, "positions", s->position_offset + s->max_positions, s->width, 0, 1);
  }
}

static bool add_stack(Maker *m, const char *stack, const StackSpec *s, bool own_embedding) {
  if (!s->vocabulary) return true;
  if (!s->layers) return add_random(m, stack, "embedding", s->vocabulary, s->width, 0, 1);
  float deviation = 1 / s->embedding_scale;
  const Shape *shape = m->shape;
  bool ok =
      (!own_embedding ||
       add_random(m, stack, "embedding", s->vocabulary, s->width, 0, deviation)) &&
      add_positions(m, stack, s) &&
      (!shape->embedding_bias || add_random(m, stack, "embedding_bias", 1, s->width, 0, 0.02F)) &&
      (!shape->embedding_norm || add_norm(m, stack, "embedding_norm", s->width)) &&
      (shape->post_norm || add_last_norm(m, stack, "final_norm", s));
  for (int layer = 0; ok && layer < s->layers; layer++) ok = add_layer(m, stack, s, layer);
  return ok;
}

static void describe(Model *model, const Shape *shape) {
  ModelSpec *spec = &model->spec;
  if (shape->encoder.vocabulary) spec->encoder = shape->encoder;
  if (shape->decoder.vocabulary) spec->decoder = shape->decoder;
  const StackSpec *last = shape->decoder.vocabulary ? &spec->decoder : &spec->encoder;
  float root = sqrtf((float)last->width);
  if (shape->positions == POSITIONS_SINUSOID) {
    spec->decoder.embedding_scale = root;
    if (spec->encoder.layers) spec->encoder.embedding_scale = root;
  }
  spec->norm = shape->norm;
  spec->norm_epsilon = shape->norm_epsilon;
  spec->post_norm = shape->post_norm;
  spec->activation = shape->activation;
  spec->encoder.attention_scale = spec->decoder.attention_scale =
      shape->t5 ? 1 : 1 / sqrtf((float)last->head_size);
  spec->output_scale = shape->t5 ? 1 / root : 1;
  spec->relative_max_distance = shape->positions == POSITIONS_RELATIVE ? 128 : 0;
  spec->overflows_fp16 = shape->t5;
  if (shape->decoder.vocabulary) model->search.end_ids = (IdList){&END_ID, 1};
  if (shape->decoder.vocabulary && shape->encoder.vocabulary) model->search.start_id = START_ID;
  model->format = "random weights";
  model->family = shape->name;
}

static Model *make(const Shape *shape, const ShapeOptions *options, Error *error) {
  Maker m = {.model = model_create(error), .shape = shape, .options = *options, .error = error};
  if (!m.model) return NULL;
  if (m.options.threads < 1) m.options.threads = machine_threads();
  draw_normals(m.normals);
  describe(m.model, shape);
  const ModelSpec *spec = &m.model->spec;
  if (add_stack(&m, "encoder", &spec->encoder, true) &&
      add_stack(&m, "decoder", &spec->decoder, !spec->encoder.layers) &&
      (!shape->output_bias ||
       add_random(&m, "decoder", "output.bias", 1, spec->decoder.vocabulary, 0, 0.02F)) &&
      model_check(m.model, error))
    return m.model;
  model_destroy(m.model);
  return NULL;
}

Model *shape_create(const char *name, const ShapeOptions *options, Error *error) {
  char names[256] = "";
  for (int i = 0; i < SHAPE_COUNT; i++) {
    if (strcmp(name, SHAPES[i].name) == 0) return make(&SHAPES[i], options, error);
    names_add(names, sizeof names, SHAPES[i].name);
  }
  (void)FAIL_USAGE(error, "`shape` must be one of %s, not '%s'", names, name);
  return NULL;
}

Model *shape_create_decoder(const DecoderShape *d, const ShapeOptions *options, Error *error) {
  Shape shape = {
      .name = "decoding",
      .encoder = STACK(d->memory_rows, 0, d->memory_width, d->heads, d->heads, d->head_size,
                       d->ff_size, 0, 0),
      .decoder = STACK(d->vocabulary, d->layers, d->heads * d->head_size, d->heads, d->heads,
                       d->head_size, d->ff_size, d->max_length + 1, 0),
      MARIAN,
  };
  shape.post_norm = false;
  // Allocation succeeds whatever the size, and filling it would get the process killed.
  double width = shape.decoder.width, layer = 6 * width + 2.0 * d->memory_width + 2.0 * d->ff_size;
  double bytes = width * ((double)dtype_size(options->type) * (d->layers * layer + d->vocabulary) +
                          (double)sizeof(float) * d->max_length);
  if (bytes > (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / 2) {
    error_format(error, FAULT_MEMORY, "%.0f GB of weights are too many for this host", bytes / 1e9);
    return NULL;
  }
  return make(&shape, options, error);
}
