#include "weights/shapes.h"

#include "base/machine.h"
#include "base/names.h"
#include "base/text.h"
#include "engine/model/parameters.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

typedef struct {
  int vocabulary, layers, width, heads, kv_heads, head_size, ff_size, positions, offset;
} Sizes;

typedef struct {
  const char *name;
  Sizes encoder, decoder;
  const char *parts;  // the roles of its optional parts, each between spaces
  NormKind norm;
  Activation activation;
  float norm_epsilon;
  bool post_norm, biases, sinusoids;
  bool t5;  // no scale on attention scores, one on the logits, and too large for fp16
  void (*finish)(ModelSpec *);  // whatever else its description has; may be NULL
} Shape;

#define BOTH(...) .encoder = {__VA_ARGS__}, .decoder = {__VA_ARGS__}
#define BIASED(function) \
  .norm = NORM_LAYER, .activation = ACTIVATION_##function, .norm_epsilon = 1e-5F, .biases = true
#define MARIAN(function) \
  BIASED(function), .parts = " positions output.bias ", .post_norm = true, .sinusoids = true

static void finish_whisper(ModelSpec *spec) {
  spec->encoder.input = INPUT_AUDIO;
  spec->speech = (SpeechSpec){.bands = 128,
                              .untimed_id = 50364,
                              .silence_id = 50363,
                              .hint_id = 50362,
                              .latest_start = 50,
                              .transcribe_id = 50360,
                              .translate_id = 50359,
                              .first_language_id = 50259,
                              .language_count = 100};
}

static void finish_gemma(ModelSpec *spec) {
  spec->decoder.embedding_scale = sqrtf((float)spec->decoder.width);
  spec->overflows_fp16 = true;
  for (int i = 0; i < spec->decoder.layers; i++)
    if ((i + 1) % 6) spec->decoder.layer[i] = (LayerSpec){.window = 1024, .rotation = 1};
}

static void finish_qwen(ModelSpec *spec) {
  spec->decoder.chosen_sum_to_one = spec->overflows_fp16 = true;
  for (int i = 0; i < spec->decoder.layers; i++)
    spec->decoder.layer[i] = (LayerSpec){.experts = 128, .chosen = 8};
}

#define QWEN3_PARTS " rotary_frequencies final_norm ff.gate self.q_norm self.k_norm "

static void finish_vit(ModelSpec *spec) {
  spec->image = (ImageSpec){16, 3, 224, 224, .mean = {0.5F, 0.5F, 0.5F}, {0.5F, 0.5F, 0.5F}};
  spec->pooling = POOL_FIRST;
}

static const Shape SHAPES[] = {
    {"transformer-big", BOTH(32768, 6, 1024, 16, 16, 64, 4096, 1024), MARIAN(RELU)},
    {"transformer-base", BOTH(32768, 6, 512, 8, 8, 64, 2048, 1024), MARIAN(RELU)},
    {"opus-mt", BOTH(58101, 6, 512, 8, 8, 64, 2048, 512), MARIAN(SILU)},
    {"nllb-600m", BOTH(256206, 12, 1024, 16, 16, 64, 4096, 1024, 2), " positions final_norm ",
     BIASED(RELU), .sinusoids = true},
    {"bart-base", BOTH(50265, 6, 768, 12, 12, 64, 3072, 1024, 2),
     " positions embedding_norm output.bias ", BIASED(GELU), .post_norm = true},
    {"t5-base", BOTH(32128, 12, 768, 12, 12, 64, 3072), " relative_bias final_norm ", NORM_RMS,
     ACTIVATION_RELU, 1e-6F, .t5 = true},
    {"gpt2", .decoder = {50257, 12, 768, 12, 12, 64, 3072, 1024}, " positions final_norm ",
     BIASED(GELU_TANH)},
    {"bert-base",
     {30522, 12, 768, 12, 12, 64, 3072, 512},
     .parts = " positions embedding_bias embedding_norm ",
     NORM_LAYER,
     ACTIVATION_GELU,
     1e-12F,
     .post_norm = true,
     .biases = true},
    {"vit-base",
     {IMAGE_VOCABULARY, 12, 768, 12, 12, 64, 3072, 197},
     .parts = " positions final_norm ",
     BIASED(GELU),
     .finish = finish_vit},
    {"llama-1b", .decoder = {128256, 16, 2048, 32, 8, 64, 8192, 131072},
     " rotary_frequencies final_norm ff.gate ", NORM_RMS, ACTIVATION_SILU, 1e-5F},
    {"llama-8b", .decoder = {128256, 32, 4096, 32, 8, 128, 14336, 131072},
     " rotary_frequencies final_norm ff.gate output.weight ", NORM_RMS, ACTIVATION_SILU, 1e-5F},
    {"gemma-4b", .decoder = {262208, 34, 2560, 8, 4, 256, 10240, 131072},
     QWEN3_PARTS "self.out_norm ff.out_norm ", NORM_RMS, ACTIVATION_GELU_TANH, 1e-6F,
     .finish = finish_gemma},
    {"qwen3-30b-a3b", .decoder = {151936, 48, 2048, 32, 4, 128, 768, 40960},
     QWEN3_PARTS "output.weight ", NORM_RMS, ACTIVATION_SILU, 1e-6F, .finish = finish_qwen},
    {"whisper-turbo",
     {0, 32, 1280, 20, 20, 64, 5120, 1500},
     {51866, 4, 1280, 20, 20, 64, 5120, 448},
     " positions final_norm ",
     BIASED(GELU),
     .finish = finish_whisper},
    {"tiny-decoder", .decoder = {256, 3, 64, 4, 2, 32, 128, 256},
     " rotary_frequencies final_norm ff.gate ", NORM_RMS, ACTIVATION_SILU, 1e-5F},
    {"tiny", BOTH(256, 2, 64, 2, 2, 32, 128, 256), MARIAN(RELU)},
};

enum {
  SHAPE_COUNT = sizeof SHAPES / sizeof *SHAPES,
  PALETTE = 4096,
  CHUNK = 1 << 18,  // values that one thread draws from one counter
  BUCKETS = 32,
  STOCKED_LAYERS = 32,  // a decoder this deep draws its matrices from stocks
  MAX_STOCKS = 16,
  STOCK_SLACK = 1 << 22,
};

static const int32_t END_ID = 0, START_ID = 1;

// Values for all the matrices of one size and deviation, each of which starts at another place in
// them. A device still holds every matrix apart, and the host makes and keeps a few.
typedef struct {
  size_t count;
  float deviation;
  char *values;
} Stock;

typedef struct {
  Model *model;
  const Shape *shape;
  ShapeOptions options;
  Error *error;
  float normals[PALETTE];  // symmetric about 0, with a deviation of 1
  Stock stocks[MAX_STOCKS];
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

// With room to round the count up to 4.
static void *allocate_values(Maker *m, DType type, size_t count) {
  char *data = model_allocate(m->model, (count + 3) * dtype_size(type), m->error);
  if (data) machine_prefer_huge_pages(data, count * dtype_size(type));
  return data;
}

static bool add_values(Maker *m, const char *part, const char *suffix, Tensor tensor) {
  char name[96];
  snprintf(name, sizeof name, "%s%s", part, suffix);
  tensor.name = name;
  return tensor.data && model_add_tensor(m->model, tensor, m->error);
}

// Adds one of the part's tensors and returns its data.
static void *add_tensor(Maker *m, const char *part, const char *suffix, DType type, int rows,
                        int columns) {
  void *data = allocate_values(m, type, (size_t)rows * (size_t)columns);
  Tensor tensor = {.type = type, .rows = rows, .columns = columns, .data = data};
  return add_values(m, part, suffix, tensor) ? data : NULL;
}

static char *draw_values(Maker *m, DType type, size_t count, float mean, float deviation) {
  char *data = allocate_values(m, type, count);
  if (!data) return NULL;
  float values[PALETTE];
  union {
    float wide[PALETTE];
    uint16_t narrow[PALETTE];
  } palette;
  for (int i = 0; i < PALETTE; i++) values[i] = mean + deviation * m->normals[i];
  dtype_from_floats(type, values, &palette, PALETTE);

  size_t size = dtype_size(type);
  count = (count + 3) / 4 * 4;
  uint64_t tensor = (uint64_t)m->model->tensor_count;
#pragma omp parallel for schedule(dynamic) num_threads(m->options.threads) if (count > CHUNK)
  for (size_t first = 0; first < count; first += CHUNK) {
    uint64_t seed = tensor << 40 | first / CHUNK;
    fill_chunk(data + first * size, &palette, size, count - first < CHUNK ? count - first : CHUNK,
               draw(&seed));
  }
  return data;
}

static const char *draw_from_stock(Maker *m, size_t count, float deviation) {
  DType type = m->options.type;
  Stock *stock = m->stocks;
  while (stock < m->stocks + MAX_STOCKS - 1 && stock->values &&
         (stock->count != count || stock->deviation != deviation))
    stock++;
  if (stock->count != count || stock->deviation != deviation)
    *stock = (Stock){count, deviation, draw_values(m, type, count + STOCK_SLACK, 0, deviation)};
  size_t first = (size_t)m->model->tensor_count * 32 * 5 % STOCK_SLACK;
  return stock->values ? stock->values + first * dtype_size(type) : NULL;
}

static bool add_random(Maker *m, const char *part, const char *suffix, int rows, int columns,
                       float mean, float deviation) {
  Tensor tensor = {
      .type = rows > 1 ? m->options.type : DTYPE_F32, .rows = rows, .columns = columns};
  size_t count = (size_t)rows * (size_t)columns;
  bool stocked = rows > 1 && mean == 0 && m->shape->decoder.layers >= STOCKED_LAYERS;
  tensor.data = stocked ? draw_from_stock(m, count, deviation)
                        : draw_values(m, tensor.type, count, mean, deviation);
  return add_values(m, part, suffix, tensor);
}

static bool is(const Parameter *part, const char *role) { return strcmp(part->role, role) == 0; }

// The decoder's last norm gives the logits a deviation of 1. Its scales have random signs, or else
// the tied output matrix would answer each token with itself.
static bool add_norm(Maker *m, const Parameter *part) {
  const ModelSpec *spec = &m->model->spec;
  const StackSpec *s = part->stack;
  bool last = spec->post_norm ? is(part, "ff.norm") && part->layer == s->layers - 1
                              : is(part, "final_norm");
  float mean = 1, deviation = 0.05F;
  if (name_ends_with(part->role, "out_norm")) mean = 1 / sqrtf((float)s->layers);
  if (last && s == &spec->decoder) {
    mean = 0;
    deviation = s->embedding_scale / (sqrtf((float)s->width) * spec->output_scale);
  }
  return add_random(m, part->name, ".scale", 1, part->columns, mean, deviation) &&
         (spec->norm == NORM_RMS ||
          add_random(m, part->name, ".bias", 1, part->columns, 0, deviation / 4));
}

// Inputs of deviation 1 give outputs of deviation `gain`. Scores get a deviation of 2, so that
// attention is not a plain average. Together the layers add about as much to the stream as the
// embedding: with more they drown it, and every step of a deep model picks the same token.
static bool add_product(Maker *m, const Parameter *part) {
  const StackSpec *s = part->stack;
  float gain = 1;
  if (name_ends_with(part->role, ".q"))
    gain = 2 / (s->attention_scale * sqrtf((float)s->head_size));
  if (name_ends_with(part->role, ".out") || is(part, "ff.down")) gain = 1 / sqrtf((float)s->layers);
  return add_random(m, part->name, ".weight", part->rows, part->columns, 0,
                    gain / sqrtf((float)part->columns)) &&
         (!m->shape->biases || add_random(m, part->name, ".bias", 1, part->rows, 0, 0.02F));
}

static bool add_sinusoids(Maker *m, const Parameter *part) {
  const StackSpec *s = part->stack;
  int rows = part->rows;
  float *table = add_tensor(m, part->name, "", DTYPE_F32, rows, s->width);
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

static bool add_rotations(Maker *m, const Parameter *part) {
  int pairs = part->stack->head_size / 2, rows = 1;
  for (int i = 0; i < part->stack->layers; i++)
    if (part->stack->layer[i].rotation > 0) rows = 2;
  float *frequencies = add_tensor(m, part->name, "", DTYPE_F32, rows, pairs);
  for (int i = 0; frequencies && i < rows * pairs; i++)
    frequencies[i] = (float)pow(i < pairs ? 500000 : 10000, -(double)(i % pairs) / pairs);
  return frequencies != NULL;
}

static bool add_table(Maker *m, const Parameter *part) {
  if (is(part, "positions") && m->shape->sinusoids) return add_sinusoids(m, part);
  if (is(part, "rotary_frequencies")) return add_rotations(m, part);
  int rows = is(part, "relative_bias") ? BUCKETS : part->rows;
  float deviation = is(part, "embedding") ? 1 / part->stack->embedding_scale : 1;
  if (is(part, "patches.weight")) deviation = 1 / sqrtf((float)part->columns);
  return add_random(m, part->name, "", rows, part->columns, 0, rows == 1 ? 0.02F : deviation);
}

// An encoder without layers is a bare table, which the decoder does not share.
static bool is_wanted(const Maker *m, const Parameter *part) {
  if (part->required || is(part, "self.norm")) return true;
  if (is(part, "embedding")) return !m->model->spec.encoder.layers;
  char role[48];
  snprintf(role, sizeof role, " %s ", part->role);
  return part->stack->layers && strstr(m->shape->parts, role);
}

static bool add_part(void *context, const Parameter *part) {
  Maker *m = context;
  if (!is_wanted(m, part)) return true;
  if (part->kind == PARAMETER_TABLE) return add_table(m, part);
  return part->kind == PARAMETER_NORM ? add_norm(m, part) : add_product(m, part);
}

static void set_sizes(StackSpec *s, Sizes sizes) {
  s->vocabulary = sizes.vocabulary;
  s->layers = sizes.layers;
  s->width = sizes.width;
  s->heads = sizes.heads;
  s->kv_heads = sizes.kv_heads;
  s->head_size = sizes.head_size;
  s->ff_size = sizes.ff_size;
  s->max_positions = sizes.positions;
  s->position_offset = sizes.offset;
}

static void describe(Model *model, const Shape *shape) {
  ModelSpec *spec = &model->spec;
  set_sizes(&spec->encoder, shape->encoder);
  set_sizes(&spec->decoder, shape->decoder);
  const StackSpec *last = shape->decoder.vocabulary ? &spec->decoder : &spec->encoder;
  float root = sqrtf((float)last->width);
  if (shape->sinusoids) {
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
  spec->relative_max_distance = shape->t5 ? 128 : 0;
  spec->overflows_fp16 = shape->t5;
  if (shape->finish) shape->finish(spec);
  if (shape->decoder.vocabulary) model->search.end_ids = (IdList){&END_ID, 1};
  if (shape->decoder.vocabulary && stack_exists(&spec->encoder)) model->search.start_id = START_ID;
  model->format = "random weights";
  model->family = shape->name;
}

static Model *make(const Shape *shape, const ShapeOptions *options, Error *error) {
  Maker m = {.model = model_create(error), .shape = shape, .options = *options, .error = error};
  if (!m.model) return NULL;
  if (m.options.threads < 1) m.options.threads = machine_threads();
  draw_normals(m.normals);
  describe(m.model, shape);
  if (parameters_visit(&m.model->spec, add_part, &m) && model_check(m.model, error)) return m.model;
  model_destroy(m.model);
  return NULL;
}

static Model *make_shallower(Shape shape, const char *layers, const ShapeOptions *options,
                             Error *error) {
  int most = MAX(shape.encoder.layers, shape.decoder.layers);
  char *end;
  long count = strtol(layers, &end, 10);
  if (*end || count < 1 || count > most) {
    (void)FAIL_USAGE(error, "`shape` %s takes 1 to %d layers after the colon, not '%s'", shape.name,
                     most, layers);
    return NULL;
  }
  shape.encoder.layers = MIN(shape.encoder.layers, (int)count);
  shape.decoder.layers = MIN(shape.decoder.layers, (int)count);
  return make(&shape, options, error);
}

Model *shape_create(const char *name, const ShapeOptions *options, Error *error) {
  char names[256] = "";
  Slice own = {name, strcspn(name, ":")};
  for (int i = 0; i < SHAPE_COUNT; i++) {
    if (slice_equals(own, slice_of(SHAPES[i].name)))
      return name[own.length] ? make_shallower(SHAPES[i], name + own.length + 1, options, error)
                              : make(&SHAPES[i], options, error);
    names_add(names, sizeof names, SHAPES[i].name);
  }
  (void)FAIL_USAGE(error, "`shape` must be one of %s, not '%s'", names, name);
  return NULL;
}

Model *shape_create_decoder(const DecoderShape *d, const ShapeOptions *options, Error *error) {
  Shape shape = {
      .name = "decoding",
      .encoder = {d->memory_rows, 0, d->memory_width, d->heads, d->heads, d->head_size, d->ff_size},
      .decoder = {d->vocabulary, d->layers, d->heads * d->head_size, d->heads, d->heads,
                  d->head_size, d->ff_size, d->max_length + 1},
      " positions final_norm output.bias ",
      BIASED(RELU),
      .sinusoids = true,
  };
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
