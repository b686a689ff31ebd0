// A LightSeq file's tensors under the names of engine/model/model.h. LightSeq stores a product's
// matrix as [inputs, outputs], often several side by side, so each is cut out and transposed.
#include "weights/lightseq/source.h"

#include "base/machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

typedef struct {
  Source *source;
  Model *model;
  Error *error;
  const StackSpec *spec;
  const char *stack;  // "encoder" or "decoder"
  Part embedding, layers;
} Mapper;

typedef struct {
  char text[96];
} Name;

static __attribute__((format(printf, 1, 2))) Name name_of(const char *format, ...) {
  Name name;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(name.text, sizeof name.text, format, arguments);
  va_end(arguments);
  return name;
}

// A stored tensor and its shape, and which of its columns to take.
typedef struct {
  Place place;
  const char *name;
  int64_t rows, columns;
  int64_t first, count;
  bool transpose;
  const char *range;  // in an int8 file the value that holds its clip_max; NULL if it stays float
  int range_index;    // which element of that
} Cut;

static Cut whole(Place place, const char *name, int64_t rows, int64_t columns) {
  return (Cut){.place = place, .name = name, .rows = rows, .columns = columns, .count = columns};
}

static bool find(Mapper *m, const Cut *cut, Array *array) {
  if (!source_numbers(m->source, cut->place, cut->name, array, m->error)) return false;
  const char *name = cut->name;
  if (array->count == 0) return FAIL(m->error, "%s is missing", value_path(cut->place, name).text);
  if (array->count % cut->columns != 0 || array->count / cut->columns != cut->rows)
    return FAIL(m->error, "%s has %lld values, not %lld x %lld", value_path(cut->place, name).text,
                (long long)array->count, (long long)cut->rows, (long long)cut->columns);
  return true;
}

enum { TILE = 32 };

// Copies a tile, or returns false if it has a byte that no int8 weight is stored as.
static bool copy_tile(const Array *array, const Cut *cut, int64_t row, int64_t column, DType type,
                      void *out) {
  int64_t rows = cut->rows - row < TILE ? cut->rows - row : TILE;
  int64_t columns = cut->count - column < TILE ? cut->count - column : TILE;
  float tile[TILE][TILE];
  for (int64_t r = 0; r < rows; r++)
    array_read_floats(array, (row + r) * cut->columns + cut->first + column, columns, tile[r]);
  int64_t row_step = cut->transpose ? 1 : cut->count, column_step = cut->transpose ? cut->rows : 1;
  for (int64_t c = 0; c < columns; c++) {
    for (int64_t r = 0; r < rows; r++) {
      int64_t at = (row + r) * row_step + (column + c) * column_step;
      if (type == DTYPE_F32)
        ((float *)out)[at] = tile[r][c];
      else if (tile[r][c] >= 0 && tile[r][c] <= 254)
        ((int8_t *)out)[at] = (int8_t)(tile[r][c] - 127);
      else
        return false;
    }
  }
  return true;
}

static int thread_count(const Cut *cut) {
  int threads = cut->rows * cut->count >= 1 << 18 ? machine_threads() : 1;
  return threads < 8 ? threads : 8;
}

static bool copy_values(const Array *array, const Cut *cut, DType type, void *out) {
  bool ok = true;
#pragma omp parallel for collapse(2) reduction(&& : ok) num_threads(thread_count(cut))
  for (int64_t column = 0; column < cut->count; column += TILE)
    for (int64_t row = 0; row < cut->rows; row += TILE)
      ok = copy_tile(array, cut, row, column, type, out) && ok;
  return ok;
}

// LightSeq has one range for a tensor, and xfrun a scale for each row.
static bool add_scales(Mapper *m, const Cut *cut, Tensor *tensor) {
  Array ranges;
  if (!source_numbers(m->source, cut->place, cut->range, &ranges, m->error)) return false;
  if (cut->range_index >= ranges.count)
    return FAIL(m->error, "%s is missing or too short", value_path(cut->place, cut->range).text);
  float *scales = model_allocate(m->model, (size_t)tensor->rows * sizeof *scales, m->error);
  float scale = (float)(array_value(&ranges, cut->range_index) / 127);
  for (int64_t row = 0; scales && row < tensor->rows; row++) scales[row] = scale;
  tensor->scales = scales;
  return scales != NULL;
}

static bool take(Mapper *m, const Cut *cut, Tensor *tensor) {
  Array array;
  if (!find(m, cut, &array)) return false;
  bool quantized = m->source->quantized && cut->range;
  *tensor = (Tensor){.type = quantized ? DTYPE_I8 : DTYPE_F32,
                     .rows = cut->transpose ? cut->count : cut->rows,
                     .columns = cut->transpose ? cut->rows : cut->count};
  void *data = model_allocate(m->model, tensor_bytes(tensor), m->error);
  if (!data) return false;
  tensor->data = data;
  if (!copy_values(&array, cut, tensor->type, data))
    return FAIL(m->error, "%s has values outside 0 to 254", value_path(cut->place, cut->name).text);
  if (cut->first + cut->count == cut->columns) array_evict(&array);
  return !quantized || add_scales(m, cut, tensor);
}

static bool add(Mapper *m, Cut cut, Name name) {
  Tensor tensor;
  if (!take(m, &cut, &tensor)) return false;
  tensor.name = name.text;
  return model_add_tensor(m->model, tensor, m->error);
}

static bool add_vector(Mapper *m, Place place, const char *stored, int size, Name name) {
  return add(m, whole(place, stored, 1, size), name);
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
} Product;

static bool add_product(Mapper *m, Place place, Product p, Name name) {
  Name kernel = name_of("%s_kernel%s", p.stem, p.tail), range = name_of("%s_clip_max", kernel.text);
  Name bias = name_of("%s_bias%s", p.stem, p.tail);
  Cut vector = whole(place, bias.text, 1, (int64_t)p.count * p.outputs);
  vector.first = (int64_t)p.index * p.outputs;
  vector.count = p.outputs;
  Cut matrix = vector;
  matrix.name = kernel.text;
  matrix.rows = p.inputs;
  matrix.transpose = true;
  matrix.range = range.text;
  matrix.range_index = place.part == PART_TARGET ? p.index / 2 : 0;  // a layer's K and V share one
  return add(m, matrix, name_of("%s.weight", name.text)) &&
         (source_is_t5(m->source) || add(m, vector, name_of("%s.bias", name.text)));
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

static bool add_feed_forward(Mapper *m, Place place, Name *pending) {
  bool gated = m->source->schema == SCHEMA_MT5;
  int width = m->spec->width, size = m->spec->ff_size;
  Product gate = {"ffn_first", "", width, size, 0, 1};
  Product up = {gated ? "ffn_second" : "ffn_first", "", width, size, 0, 1};
  Product down = {gated ? "ffn_third" : "ffn_second", "", size, width, 0, 1};
  return add_slot(m, place, "ffn_", in_layer(m, place, "ff.norm"), pending) &&
         (!gated || add_product(m, place, gate, in_layer(m, place, "ff.gate"))) &&
         add_product(m, place, up, in_layer(m, place, "ff.up")) &&
         add_product(m, place, down, in_layer(m, place, "ff.down"));
}

static bool same_values(const Tensor *a, const Tensor *b) {
  return a->rows == b->rows && memcmp(a->data, b->data, tensor_bytes(a)) == 0 &&
         (!a->scales || !b->scales || memcmp(a->scales, b->scales, sizeof(float)) == 0);
}

static Cut table(const Mapper *m, const char *name, bool transposed) {
  Place place = {m->embedding, 0};
  Cut cut = transposed ? whole(place, name, m->spec->width, m->spec->vocabulary)
                       : whole(place, name, m->spec->vocabulary, m->spec->width);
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
  if (!take(m, &cut, &tensor)) return false;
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
    return add(m, whole(place, "position_embedding", BUCKETS, m->spec->heads),
               name_of("%s.relative_bias", m->stack));
  return add(m, whole(place, "position_embedding", m->spec->max_positions, m->spec->width),
             name_of("%s.positions", m->stack));
}

static bool add_stack(Mapper *m) {
  Name pending = name_of("%s.embedding_norm", m->stack);
  bool ok = add_token_table(m) && add_positions(m);
  for (Place place = {m->layers, 0}; ok && place.layer < m->spec->layers; place.layer++)
    ok = add_self_attention(m, place, &pending) &&
         (m->layers != PART_DECODER || add_cross_attention(m, place, &pending)) &&
         add_feed_forward(m, place, &pending);
  return ok &&
         add_slot(m, (Place){m->embedding, 0}, "", name_of("%s.final_norm", m->stack), &pending);
}

static bool add_output(Mapper *m) {
  if (m->source->schema == SCHEMA_MT5)
    return add(m, table(m, "lm_head", true), name_of("decoder.output.weight"));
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
  return add(m, whole(place, "classifier_kernel", tags, m->spec->width),
             name_of("head.output.weight")) &&
         add_vector(m, place, "classifier_bias", tags, name_of("head.output.bias")) &&
         add_vector(m, place, "crf_start_transitions", tags, name_of("head.crf.start")) &&
         add_vector(m, place, "crf_end_transitions", tags, name_of("head.crf.end")) &&
         add(m, whole(place, "crf_transitions", tags, tags), name_of("head.crf.transitions"));
}

bool source_add_tensors(Source *source, Model *model, Error *error) {
  const ModelSpec *spec = &model->spec;
  Mapper first = {source, model, error, &spec->encoder, "encoder", PART_SOURCE, PART_ENCODER};
  Mapper second = {source, model, error, &spec->decoder, "decoder", PART_TARGET, PART_DECODER};
  if (source->schema == SCHEMA_GPT) {
    first.spec = second.spec;
    first.stack = second.stack;
  }
  if (!add_stack(&first)) return false;
  if (source->schema == SCHEMA_BERT_CRF) return add_crf(&first);
  return !source_has_two_stacks(source) || (add_stack(&second) && add_output(&second));
}
