#include "kernels/cpu/matrix.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

// Source pages are dropped after about this many weights, so a model is resident only once.
enum { SLICE_WEIGHTS = 1 << 18 };

// A 32-bit lane holds the bf16 weights of two vectors, which a shift and a mask take apart.
static int bf16_place(const Kernels *kernels, int column) {
  int lanes = kernels->lanes, vector = column / lanes;
  return vector / 2 * 2 * lanes + column % lanes * 2 + vector % 2;
}

static int panel_outputs(const Kernels *kernels, const Packed *matrix) {
  return matrix->shape.gated ? kernels->panel / 2 : kernels->panel;
}

// Rows [first, first + count) of the stacked parts that lie in part `index`.
static Tensor part_rows(const MatrixSource *source, int index, int64_t first, int64_t count) {
  for (int i = 0; i < index; i++) first -= source->parts[i]->rows;
  const Tensor *part = source->parts[index];
  int64_t end = first + count < part->rows ? first + count : part->rows;
  if (first < 0) first = 0;
  return end > first ? tensor_rows(part, first, end - first) : (Tensor){0};
}

// The source of one column of a panel. It has no rows past the last output.
static Tensor source_row(const Kernels *kernels, const MatrixSource *source, const Packed *matrix,
                         int panel, int column) {
  int width = panel_outputs(kernels, matrix), output = panel * width + column % width;
  int64_t row = output + (int64_t)(column / width) * matrix->shape.outputs;
  Tensor view = {0};
  for (int i = 0; output < matrix->shape.outputs && view.rows == 0; i++)
    view = part_rows(source, i, row, 1);
  return view;
}

static void scatter_fp32(const float *row, int depth, float *to, size_t step) {
  for (int i = 0; i < depth; i++) to[i * step] = row[i];
}

// Returns whether nothing was lost.
static bool scatter_bf16(const float *row, int depth, uint16_t *to, size_t step) {
  uint32_t all = 0;
  for (int i = 0; i < depth; i++) {
    uint32_t bits;
    memcpy(&bits, row + i, sizeof bits);
    all |= bits;
    to[i * step] = (uint16_t)(bits >> 16);
  }
  return (all & 0xffff) == 0;
}

static void scatter_int8(const Kernels *kernels, const uint8_t *row, int depth, uint8_t *to) {
  int group = kernels->group, offset = kernels->weight_offset;
  size_t step = (size_t)kernels->panel * group;
  for (int member = 0; member < group; member++) {
    uint8_t *at = to + member;
    for (int i = member; i < depth; i += group, at += step) *at = (uint8_t)(row[i] + offset);
  }
}

// Leaves the row's int8 values in `bytes` and returns its scale.
static float read_int8(const Tensor *row, float *floats, uint8_t *bytes) {
  float scale = 1;
  if (row->type != DTYPE_I8) {
    tensor_read_rows(row, 0, 1, floats);
    return dtype_quantize_row(DTYPE_I8, floats, bytes, (size_t)row->columns);
  }
  memcpy(bytes, row->data, (size_t)row->columns);
  if (row->scales) memcpy(&scale, row->scales, sizeof scale);
  return scale;
}

typedef enum { PACKED, INEXACT, NOT_FINITE, NO_MEMORY } Outcome;  // INEXACT: bf16 would lose bits

static Outcome pack_grouped_panel(const Kernels *kernels, const MatrixSource *source,
                                  Packed *matrix, int panel, float *floats) {
  const Coding *coding = &matrix->codings[panel];
  char *to = memset(matrix->data + coding->start, 0, coding[1].start - coding->start);
  for (int column = 0; column < kernels->panel; column++) {
    Tensor row = source_row(kernels, source, matrix, panel, column);
    if (row.rows && !grouped_pack_row(kernels, coding, &row, floats, to, column)) return NOT_FINITE;
  }
  return PACKED;
}

// `floats` has room for two rows.
static Outcome pack_panel(const Kernels *kernels, const MatrixSource *source, Packed *matrix,
                          int panel, float *floats) {
  char *to = matrix->data + panel * matrix->panel_bytes;
  uint8_t *bytes = (uint8_t *)(floats + matrix->depth);
  for (int column = 0; column < kernels->panel; column++) {
    Tensor row = source_row(kernels, source, matrix, panel, column);
    if (row.rows == 0) memset(floats, 0, matrix->depth * (sizeof *floats + 1));
    if (matrix->type == DTYPE_I8) {
      float scale = row.rows ? read_int8(&row, floats, bytes) : 0;
      if (!isfinite(scale)) return NOT_FINITE;
      matrix->scales[panel * kernels->panel + column] = scale;
      scatter_int8(kernels, bytes, matrix->depth, (uint8_t *)to + (size_t)column * kernels->group);
      continue;
    }
    if (row.rows) tensor_read_rows(&row, 0, 1, floats);
    if (!floats_are_finite(floats, (size_t)matrix->depth)) return NOT_FINITE;
    if (matrix->type == DTYPE_F32)
      scatter_fp32(floats, matrix->depth, (float *)to + column, kernels->panel);
    else if (!scatter_bf16(floats, matrix->depth, (uint16_t *)to + bf16_place(kernels, column),
                           kernels->panel))
      return INEXACT;
  }
  return PACKED;
}

static void evict_outputs(const MatrixSource *source, const Packed *matrix, int first, int count) {
  for (int half = 0; half <= matrix->shape.gated; half++) {
    for (int i = 0; i < source->count; i++) {
      Tensor view = part_rows(source, i, first + (int64_t)half * matrix->shape.outputs, count);
      if (view.rows) tensor_evict(&view);
    }
  }
}

static Outcome pack_slice(const Kernels *kernels, const MatrixSource *source, Packed *matrix,
                          int first, int end) {
  float *floats = calloc((size_t)matrix->depth, 2 * sizeof *floats);
  if (!floats) return NO_MEMORY;
  Outcome outcome = PACKED;
  for (int panel = first; outcome == PACKED && panel < end; panel++)
    outcome =
        (matrix->codings ? pack_grouped_panel : pack_panel)(kernels, source, matrix, panel, floats);
  free(floats);
  int width = panel_outputs(kernels, matrix);
  if (outcome == PACKED) evict_outputs(source, matrix, first * width, (end - first) * width);
  return outcome;
}

// One more coding than there are panels says where the last one ends.
static bool choose_codings(const Kernels *kernels, const MatrixSource *source, Packed *matrix) {
  Coding *codings = matrix->codings = calloc((size_t)matrix->panels + 1, sizeof *codings);
  size_t start = 0;
  for (int panel = 0; codings && panel < matrix->panels; panel++) {
    Tensor rows[MAX_PANEL];
    for (int column = 0; column < kernels->panel; column++)
      rows[column] = source_row(kernels, source, matrix, panel, column);
    codings[panel] = grouped_coding(kernels, rows);
    codings[panel].start = start;
    start += grouped_panel_bytes(kernels, &codings[panel], matrix->shape.inputs);
    codings[panel + 1].start = start;
    matrix->has_bytes |= codings[panel].bits == 8;
  }
  return codings != NULL;
}

static Outcome pack_as(DType type, const Kernels *kernels, const MatrixSource *source,
                       Packed *matrix, int threads, Slab **open_slab) {
  matrix->type = type;
  matrix->depth = round_up(matrix->shape.inputs, type == DTYPE_I8 ? INT8_STEP : 1);
  matrix->panel_bytes = (size_t)matrix->depth * kernels->panel * dtype_size(type);
  if (type == DTYPE_I4 && !choose_codings(kernels, source, matrix)) return NO_MEMORY;
  size_t data_bytes = matrix->codings ? matrix->codings[matrix->panels].start
                                      : matrix->panels * matrix->panel_bytes;
  size_t scale_count = type == DTYPE_I8 ? (size_t)matrix->panels * kernels->panel : 0;
  matrix->bytes = data_bytes + scale_count * sizeof(float);
  matrix->data = slab_take(open_slab, matrix->bytes);
  if (!matrix->data) return NO_MEMORY;
  matrix->slab = *open_slab;
  matrix->scales = scale_count ? (float *)(matrix->data + data_bytes) : NULL;

  int slice = greatest(1, SLICE_WEIGHTS / kernels->panel / matrix->depth);
  _Atomic Outcome outcome = PACKED;
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (matrix->panels > slice)
  for (int first = 0; first < matrix->panels; first += slice) {
    if (outcome != PACKED) continue;
    Outcome mine = pack_slice(kernels, source, matrix, first, least(first + slice, matrix->panels));
    if (mine != PACKED) outcome = mine;
  }
  if (outcome != PACKED) slab_return(matrix->slab, matrix->data, matrix->bytes);
  return outcome;
}

static bool check_source(const MatrixSource *source, int64_t rows, Error *error) {
  const Tensor *first = source->parts[0];
  if (rows < 1 || rows > 1 << 30 || first->columns < 1 || first->columns > 1 << 20)
    return FAIL(error, "a matrix of %lld x %lld is outside what the CPU back end takes",
                (long long)rows, (long long)first->columns);
  // Weights that are stored in FP8 are widened, but rounding to it here would only lose precision.
  if (source->quantize == DTYPE_FP8 && first->type != DTYPE_FP8)
    return FAIL(error, "the CPU has no FP8 arithmetic; use `quantize=int8`");
  return true;
}

// Looks for the tensor again, so that the message does not depend on which thread came first.
static void explain(Outcome outcome, const MatrixSource *source, Error *error) {
  for (int i = 0; outcome == NOT_FINITE && i < source->count; i++)
    if (!tensor_check_finite(source->parts[i], error)) return;
  if (outcome == NOT_FINITE)
    (void)FAIL(error, "tensor %s has values too large for int4", source->parts[0]->name);
  else
    (void)FAIL_MEMORY(error);
}

Packed *matrix_pack(const Kernels *kernels, const MatrixSource *source, int threads,
                    Slab **open_slab, Error *error) {
  int64_t rows = 0;
  for (int i = 0; i < source->count; i++) rows += source->parts[i]->rows;
  if (!check_source(source, rows, error)) return NULL;
  Packed *matrix = calloc(1, sizeof *matrix);
  Outcome outcome = NO_MEMORY;
  if (matrix) {
    matrix->shape = (Matrix){(int)(source->gated ? rows / 2 : rows), (int)source->parts[0]->columns,
                             source->gated};
    matrix->panels = divide_up(matrix->shape.outputs, panel_outputs(kernels, matrix));
    bool by_rows = source->quantize == DTYPE_I8 && !source->parts[0]->group;
    DType type = grouped_suits(source) ? DTYPE_I4 : by_rows ? DTYPE_I8 : DTYPE_BF16;
    outcome = pack_as(type, kernels, source, matrix, threads, open_slab);
    if (outcome == INEXACT)
      outcome = pack_as(DTYPE_F32, kernels, source, matrix, threads, open_slab);
  }
  if (outcome != PACKED) {
    if (matrix) free(matrix->codings);
    free(matrix);
    explain(outcome, source, error);
    return NULL;
  }
  matrix->shape.weight_size = matrix->codings ? (double)matrix->bytes / (double)rows / matrix->depth
                                              : (double)dtype_size(matrix->type);
  // The system maps pages around each one touched, some of them in slices already dropped.
  for (int i = 0; i < source->count; i++) tensor_evict(source->parts[i]);
  return matrix;
}

void matrix_free(Packed *matrix) {
  slab_return(matrix->slab, matrix->data, matrix->bytes);
  free(matrix->codings);
  free(matrix);
}

void matrix_read_row(const Kernels *kernels, const Packed *matrix, int row, float *out) {
  if (matrix->codings) {
    const Coding *coding = &matrix->codings[row / kernels->panel];
    grouped_read_row(kernels, coding, matrix->data + coding->start, row % kernels->panel,
                     matrix->depth, out);
    return;
  }
  const char *panel = matrix->data + row / kernels->panel * matrix->panel_bytes;
  int column = row % kernels->panel, inputs = matrix->shape.inputs, group = kernels->group;
  size_t step = kernels->panel;
  if (matrix->type == DTYPE_F32) {
    for (int i = 0; i < inputs; i++) out[i] = ((const float *)panel)[i * step + column];
  } else if (matrix->type == DTYPE_BF16) {
    const uint16_t *from = (const uint16_t *)panel + bf16_place(kernels, column);
    for (int i = 0; i < inputs; i++) {
      uint32_t bits = (uint32_t)from[i * step] << 16;
      memcpy(out + i, &bits, sizeof bits);
    }
  } else {
    for (int member = 0; member < group; member++) {
      const char *from = panel + (size_t)column * group + member;
      for (int i = member; i < inputs; i += group, from += step * group)
        out[i] = (float)(int8_t)(*from - kernels->weight_offset) * matrix->scales[row];
    }
  }
}
