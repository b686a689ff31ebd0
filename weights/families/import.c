#include "weights/families/import.h"

#include "base/machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 256, MAX_COMPUTED = 1 << 25 };
enum { TILE_ROWS = 256, TILE_COLUMNS = 8 };

// Tensors that checkpoints carry but that inference has no use for: buffers, and other heads.
static const char *const EXPECTED_LEFTOVERS[] = {
    "position_ids",
    "token_type_ids",
    ".attn.bias",
    ".masked_bias",
    ".inv_freq",
    "embed_positions.",
    "coder.version",
    "pooler.",
    "cls.",
    "lm_head.",
    "vocab_transform",
    "vocab_layer_norm",
    "vocab_projector",
    "EncDecAttention.relative_attention_bias",
};

#define IMPORT_FAIL(import, ...) \
  ((import)->failed = (import)->failed || !FAIL((import)->error, __VA_ARGS__))

StoredTensor *import_find(Import *import, const char *theirs) {
  if (!theirs) return NULL;
  char name[NAME_BYTES];
  snprintf(name, sizeof name, "%s%s", import->prefix, theirs);
  StoredTensor *found = state_dict_find(import->dict, name);
  if (!found) found = state_dict_find(import->dict, theirs);
  if (found) found->used = true;
  return found;
}

static bool usable(Import *import, const StoredTensor *stored) {
  if (stored->type == DTYPE_NONE)
    IMPORT_FAIL(import, "tensor %s has type %.40s; xfrun reads fp32, fp16 and bf16", stored->name,
                stored->type_name);
  if (stored->rank < 1 || stored->rank > 2 || stored->rows == 0 || stored->columns == 0)
    IMPORT_FAIL(import, "tensor %s is not a vector or a matrix", stored->name);
  return !import->failed;
}

// A copy of their tensor's record, to be reshaped at will.
static bool require(Import *import, const char *theirs, StoredTensor *view) {
  const StoredTensor *stored = import_find(import, theirs);
  if (!stored) IMPORT_FAIL(import, "tensor %s is missing", theirs);
  if (stored) *view = *stored;
  return stored && usable(import, stored);
}

static bool is_row_major(const StoredTensor *view) {
  return (view->columns == 1 || view->column_stride == 1) &&
         (view->rows == 1 || view->row_stride == view->columns);
}

// Tile by tile. The columns of a transposed matrix lie whole pages apart and so compete for the
// same cache sets: narrow tiles take a third of the time of square ones. Inlined, `size` is a
// constant and the copy of an element a single move.
static inline void gather(const StoredTensor *view, char *restrict out, int64_t size) {
  const int64_t rows = view->rows, columns = view->columns;
  const int64_t down = view->row_stride, across = view->column_stride;
  const char *in = view->data;
  for (int64_t top = 0; top < rows; top += TILE_ROWS)
    for (int64_t left = 0; left < columns; left += TILE_COLUMNS)
      for (int64_t row = top; row < rows && row < top + TILE_ROWS; row++)
        for (int64_t column = left; column < columns && column < left + TILE_COLUMNS; column++)
          memcpy(out + (row * columns + column) * size, in + (row * down + column * across) * size,
                 (size_t)size);
}

static bool take_quantized(Import *import, const StoredTensor *view, Tensor *tensor) {
  const Tensor *whole = view->quantized;
  const char *name = tensor->name;
  if (!name || view->row_stride != 1 || view->column_stride != 0 || view->columns != whole->columns)
    IMPORT_FAIL(import, "xfrun does not implement quantisation for tensor %s", view->name);
  if (import->failed) return false;
  *tensor = tensor_rows(whole, view->data - (const char *)whole->data, view->rows);
  tensor->name = name;
  if (!view->order) return true;
  char ours[NAME_BYTES];
  snprintf(ours, sizeof ours, "%.*s.order", (int)(strrchr(name, '.') - name), name);
  Tensor order = {ours, DTYPE_F32, 1, view->columns, view->order};
  import->failed = !model_add_tensor(import->model, order, import->error);
  return !import->failed;
}

static bool make_row_major(Import *import, const StoredTensor *view, Tensor *tensor) {
  if (view->quantized) return take_quantized(import, view, tensor);
  *tensor = (Tensor){tensor->name, view->type, view->rows, view->columns, view->data, NULL, true};
  // Names may share bytes, but a file of a few tensors must not pass for a huge model. A tied
  // group has four names at most.
  import->taken_bytes += tensor_bytes(tensor);
  if (import->taken_bytes / 4 > import->dict->file_bytes)
    IMPORT_FAIL(import, "tensor %s and others overlap in the file", view->name);
  if (import->failed || is_row_major(view)) return !import->failed;
  char *copy = model_allocate(import->model, tensor_bytes(tensor), import->error);
  import->failed = !copy;
  if (!copy) return false;
  machine_prefer_huge_pages(copy, tensor_bytes(tensor));
  if (view->type == DTYPE_F32)
    gather(view, copy, 4);
  else
    gather(view, copy, 2);
  Tensor span = *tensor;
  span.rows = 1;
  span.columns = (view->rows - 1) * view->row_stride + (view->columns - 1) * view->column_stride;
  tensor_evict(&span);
  tensor->data = copy;
  tensor->mapped = false;
  return true;
}

static void add(Import *import, Tensor tensor) {
  import->failed = import->failed || !model_add_tensor(import->model, tensor, import->error);
  // What was trained in bf16 has never had to keep its activations inside fp16's range.
  if (tensor.type == DTYPE_BF16) import->model->spec.overflows_fp16 = true;
}

static void add_view(Import *import, const char *ours, const StoredTensor *view) {
  Tensor tensor = {.name = ours};
  if (make_row_major(import, view, &tensor)) add(import, tensor);
}

void import_tensor(Import *import, const char *ours, const char *theirs) {
  StoredTensor view;
  if (require(import, theirs, &view)) add_view(import, ours, &view);
}

void import_row(Import *import, const char *ours, const char *theirs, int64_t row) {
  StoredTensor view;
  if (!require(import, theirs, &view) || row >= view.rows) return;
  view.data += row * view.row_stride * (int64_t)dtype_size(view.type);
  view.rows = 1;
  add_view(import, ours, &view);
}

void import_stacked(Import *import, const char *ours, const char *theirs, int index, int count,
                    int64_t rows) {
  StoredTensor view;
  if (!require(import, theirs, &view)) return;
  int64_t size = view.rows * view.columns;
  if (!is_row_major(&view) || size % (count * rows)) {
    IMPORT_FAIL(import, "tensor %s is not %d matrices of %lld rows, stored row by row", view.name,
                count, (long long)rows);
    return;
  }
  view.data += index * (size / count) * (int64_t)dtype_size(view.type);
  view.rows = rows;
  view.columns = view.row_stride = size / count / rows;
  view.column_stride = 1;
  add_view(import, ours, &view);
}

void import_pass_over(Import *import, const char *part) {
  for (int i = 0; i < import->dict->count; i++)
    import->dict->tensors[i].used |= strstr(import->dict->tensors[i].name, part) != NULL;
}

static void add_plus_one(Import *import, const char *ours, const StoredTensor *view) {
  Tensor stored = {.name = ours};
  if (!make_row_major(import, view, &stored)) return;
  float *values = import_computed(import, ours, stored.rows, stored.columns);
  if (values) tensor_read_rows(&stored, 0, stored.rows, values);
  for (int64_t i = 0; values && i < stored.rows * stored.columns; i++) values[i] += 1;
}

// A matrix has its outputs in rows, and a bias in its one row.
static void narrow(Import *import, StoredTensor *view, Module module, bool bias) {
  int64_t *outputs = bias ? &view->columns : &view->rows;
  if (*outputs < (int64_t)module.first + module.count) {
    IMPORT_FAIL(import, "tensor %s has only %lld outputs, but the model needs %lld", view->name,
                (long long)*outputs, (long long)module.first + module.count);
    return;
  }
  *outputs = module.count;
  view->data += module.first * (bias ? view->column_stride : view->row_stride) *
                (int64_t)dtype_size(view->type);
}

static void import_member(Import *import, Module module, bool bias) {
  bool norm = module.kind >= LAYER_NORM && module.kind <= RMS_NORM_PLUS_ONE;
  const char *member = bias ? "bias" : "weight";
  char ours[NAME_BYTES], theirs[NAME_BYTES];
  snprintf(ours, sizeof ours, "%s.%s", module.ours, norm && !bias ? "scale" : member);
  snprintf(theirs, sizeof theirs, "%s.%s", module.theirs, bias ? "beta" : "gamma");  // early BERTs
  if (!norm || !import_find(import, theirs))
    snprintf(theirs, sizeof theirs, "%s.%s", module.theirs, member);
  StoredTensor view;
  if (!require(import, theirs, &view)) return;
  if (module.count) narrow(import, &view, module, bias);
  if (module.kind >= LINEAR_FIRST_THIRD) {
    if (view.columns % 3) IMPORT_FAIL(import, "tensor %s does not divide into three", theirs);
    view.columns /= 3;
    int64_t skipped = (module.kind - LINEAR_FIRST_THIRD) * view.columns * view.column_stride;
    view.data += skipped * (int64_t)dtype_size(view.type);
  }
  if (module.kind >= LINEAR_TRANSPOSED && !bias) {
    StoredTensor stored = view;
    view.rows = stored.columns;
    view.columns = stored.rows;
    view.row_stride = stored.column_stride;
    view.column_stride = stored.row_stride;
  }
  (module.kind == RMS_NORM_PLUS_ONE ? add_plus_one : add_view)(import, ours, &view);
}

void import_module(Import *import, Module module) {
  import_member(import, module, false);
  if (module.kind == LINEAR || module.kind == LAYER_NORM || module.kind >= LINEAR_TRANSPOSED)
    import_member(import, module, true);
}

void import_layers(Import *import, const char *stack, const char *theirs, int layers,
                   const Module *table) {
  for (int layer = 0; layer < layers && !import->failed; layer++) {
    for (const Module *row = table; row->ours; row++) {
      char our_name[NAME_BYTES / 2], their_name[NAME_BYTES / 2];
      snprintf(our_name, sizeof our_name, "%s.%d.%s", stack, layer, row->ours);
      snprintf(their_name, sizeof their_name, "%s.%d.%s", theirs, layer, row->theirs);
      import_module(import, (Module){our_name, their_name, row->kind, row->first, row->count});
    }
  }
}

// Adds `stored` as `ours` unless it equals the model's tensor `fallback`. Says whether it differed.
static bool add_if_different(Import *import, const char *ours, const StoredTensor *stored,
                             const Tensor *fallback) {
  Tensor tensor = {.name = ours};
  if (!usable(import, stored) || !make_row_major(import, stored, &tensor)) return false;
  if (fallback && tensor.type == fallback->type && tensor.rows == fallback->rows &&
      tensor.columns == fallback->columns) {
    if (tensor.data == fallback->data) return false;
    if (memcmp(tensor.data, fallback->data, tensor_bytes(&tensor)) == 0) {
      tensor_evict(&tensor);
      return false;
    }
  }
  add(import, tensor);
  return fallback != NULL;
}

void import_embeddings(Import *import, Embeddings names) {
  if (import->model->spec.causal_encoder) names.output = NULL;
  const StoredTensor *shared = import_find(import, names.shared);
  const StoredTensor *encoder = import_find(import, names.encoder);
  const StoredTensor *decoder = import_find(import, names.decoder);
  const StoredTensor *output = import_find(import, names.output);
  if (names.shared && !shared) shared = encoder ? encoder : decoder;
  if (names.shared && !shared && names.tied) shared = output;
  if (!encoder) encoder = shared;
  if (!decoder) decoder = shared || !names.tied ? shared : output;
  const char *missing = names.output && !output && !names.tied ? names.output : NULL;
  if (names.decoder && !decoder) missing = names.shared ? names.shared : names.decoder;
  if (names.encoder && !encoder) missing = names.shared ? names.shared : names.encoder;
  if (missing) IMPORT_FAIL(import, "tensor %s is missing", missing);

  const Model *model = import->model;
  if (names.encoder && encoder) add_if_different(import, "encoder.embedding", encoder, NULL);
  if (!names.decoder || !decoder) return;
  add_if_different(import, "decoder.embedding", decoder, model_tensor(model, "encoder.embedding"));
  const Tensor *embedding = model_tensor(model, "decoder.embedding");
  if (!embedding) embedding = model_tensor(model, "encoder.embedding");
  if (names.tied && names.stray_output) return;
  if (!output) output = shared;
  if (output && add_if_different(import, "decoder.output.weight", output, embedding) && names.tied)
    import_warn(import,
                "config.json ties %s to the embedding, but the two differ; like transformers, "
                "xfrun uses each as stored",
                names.output);
}

float *import_computed(Import *import, const char *ours, int64_t rows, int64_t columns) {
  if (rows * columns > MAX_COMPUTED)
    IMPORT_FAIL(import, "%s would have %lld rows of %lld, too many to compute", ours,
                (long long)rows, (long long)columns);
  if (import->failed) return NULL;
  Tensor tensor = {.name = ours, .type = DTYPE_F32, .rows = rows, .columns = columns};
  float *values = model_allocate(import->model, tensor_bytes(&tensor), import->error);
  import->failed = !values;
  tensor.data = values;
  add(import, tensor);
  return import->failed ? NULL : values;
}

void import_rows(Import *import, const char *ours, int width, const char *first,
                 const char *second) {
  float *rows = import_computed(import, ours, 2, width);
  for (int64_t i = 0; rows && i < 2; i++) {
    StoredTensor view;
    Tensor row = {0};
    if (!require(import, i ? second : first, &view) || !make_row_major(import, &view, &row)) return;
    if (row.rows == 1 && row.columns == width)
      tensor_read_rows(&row, 0, 1, rows + i * width);
    else
      IMPORT_FAIL(import, "tensor %s is not a vector of %d", view.name, width);
  }
}

float *import_floats(Import *import, const char *theirs, int64_t rows, int64_t columns) {
  StoredTensor view;
  Tensor tensor = {0};
  if (!require(import, theirs, &view)) return NULL;
  if (view.rows != rows || view.columns != columns)
    IMPORT_FAIL(import, "tensor %s is %lld x %lld, but the model needs %lld x %lld", view.name,
                (long long)view.rows, (long long)view.columns, (long long)rows, (long long)columns);
  if (!make_row_major(import, &view, &tensor)) return NULL;
  float *values = malloc((size_t)(rows * columns) * sizeof *values);
  if (values) tensor_read_rows(&tensor, 0, rows, values);
  import->failed = !values && !FAIL_MEMORY(import->error);
  tensor_evict(&tensor);
  return values;
}

void import_taps(Import *import, const char *ours, const char *theirs, int outputs, int channels,
                 int taps, float factor) {
  int64_t columns = (int64_t)channels * taps;
  float *in = import_floats(import, theirs, outputs, columns);
  float *out = in ? import_computed(import, ours, outputs, columns) : NULL;
  for (int64_t row = 0; out && row < outputs * columns; row += columns)
    for (int64_t channel = 0; channel < channels; channel++)
      for (int64_t tap = 0; tap < taps; tap++)
        out[row + tap * channels + channel] = factor * in[row + channel * taps + tap];
  free(in);
}

void import_alias(Import *import, const char *ours, const char *existing) {
  if (import->failed) return;
  Tensor tensor = *model_tensor(import->model, "%s", existing);
  tensor.name = ours;
  add(import, tensor);
}

void import_warn(Import *import, const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  import->failed = import->failed || !model_add_warning(import->model, text, import->error);
}

static bool is_expected_leftover(const char *name) {
  for (size_t i = 0; i < sizeof EXPECTED_LEFTOVERS / sizeof *EXPECTED_LEFTOVERS; i++)
    if (strstr(name, EXPECTED_LEFTOVERS[i])) return true;
  return false;
}

bool import_finish(Import *import) {
  const char *first = NULL;
  int count = 0;
  for (int i = 0; i < import->dict->count; i++) {
    const StoredTensor *stored = &import->dict->tensors[i];
    if (stored->used || is_expected_leftover(stored->name)) continue;
    if (count++ == 0) first = stored->name;
  }
  if (first)
    import_warn(import, "%s has no place for %d of the tensors, such as %s",
                import->described_by ? import->described_by : "config.json", count, first);
  return !import->failed;
}
