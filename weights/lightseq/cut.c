#include "weights/lightseq/cut.h"

#include "base/machine.h"

#include <stdarg.h>
#include <stdio.h>

Name name_of(const char *format, ...) {
  Name name;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(name.text, sizeof name.text, format, arguments);
  va_end(arguments);
  return name;
}

static bool find(Mapper *m, const Cut *cut, Array *array) {
  if (!source_numbers(m->source, cut->place, cut->name, array, m->error)) return false;
  const char *name = cut->name;
  if (array->count == 0) return FAIL(m->error, "%s is missing", value_path(cut->place, name).text);
  int64_t rows = cut->rows * (cut->experts ? cut->experts : 1);
  if (array->count % cut->columns != 0 || array->count / cut->columns != rows)
    return FAIL(m->error, "%s has %lld values, not %lld x %lld", value_path(cut->place, name).text,
                (long long)array->count, (long long)rows, (long long)cut->columns);
  array->count = cut->rows * cut->columns;
  array->data = (const char *)array->data + cut->expert * array->count * array->width;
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

bool cut_take(Mapper *m, const Cut *cut, Tensor *tensor) {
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

bool cut_add(Mapper *m, Cut cut, Name name) {
  Tensor tensor;
  if (!cut_take(m, &cut, &tensor)) return false;
  tensor.name = name.text;
  return model_add_tensor(m->model, tensor, m->error);
}

float *cut_add_zeros(Mapper *m, Name name, int rows, int columns) {
  Tensor tensor = {.name = name.text, .type = DTYPE_F32, .rows = rows, .columns = columns};
  float *values = model_allocate(m->model, tensor_bytes(&tensor), m->error);
  tensor.data = values;
  return values && model_add_tensor(m->model, tensor, m->error) ? values : NULL;
}
