// Joins the levels, scales and zeros of a quantised checkpoint's matrices.
#include "weights/checkpoint/quantized.h"

#include "base/machine.h"
#include "base/names.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>

// Which nibble of a word AWQ keeps each of eight outputs in.
static const int AWQ_NIBBLES[8] = {0, 4, 1, 5, 2, 6, 3, 7};

// One matrix as it is stored.
typedef struct {
  StateDict *dict;
  Scheme scheme;
  Error *error;
  Slice module;  // its name, with the last dot
  const StoredTensor *levels, *scales, *zeros;
  int bits;       // of a level
  bool in_words;  // levels and zeros are unsigned, and packed into 32 bits
  int64_t block_rows, block_columns;
  float *order;  // see StoredTensor
  Tensor out;
} Joining;

static StoredTensor *find(const Joining *m, const char *member) {
  char name[600];
  snprintf(name, sizeof name, "%.*s%s", (int)m->module.length, m->module.bytes, member);
  StoredTensor *found = state_dict_find(m->dict, name);
  if (found) found->used = true;
  return found;
}

static bool is_type(const StoredTensor *t, const char *name) {
  return strcmp(t->type_name, name) == 0;
}

static bool has_shape(const StoredTensor *t, const char *type, size_t size, int64_t rows,
                      int64_t columns) {
  return is_type(t, type) && t->rank <= 2 && t->rows == rows && t->columns == columns && rows > 0 &&
         t->bytes / size == (uint64_t)(rows * columns);
}

static bool fail_shape(const Joining *m, const StoredTensor *t) {
  return FAIL(m->error, "tensor %s has a type or shape that does not fit its quantisation",
              t->name);
}

static int64_t divide_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }

// How many of `total` rows or columns share each of `count` scales; 0 if that cannot be told.
static int64_t block_size(int64_t total, int64_t count, int stated) {
  if (count == 1) return total;
  if (stated && divide_up(total, stated) == count) return stated;
  return total % count ? 0 : total / count;
}

static int64_t common_divisor(int64_t a, int64_t b) {
  while (b) {
    int64_t rest = a % b;
    a = b, b = rest;
  }
  return a;
}

static bool is_transposed(const Joining *m) { return m->scheme.kind != SCHEME_SCALED; }

static bool read_sizes(Joining *m) {
  const StoredTensor *levels = m->levels, *shape = find(m, "weight_shape");
  Tensor *out = &m->out;
  m->in_words = is_type(levels, "I32");
  bool is_fp8 = is_type(levels, "F8_E4M3");
  if (!has_shape(levels,
                 m->in_words ? "I32"
                 : is_fp8    ? "F8_E4M3"
                             : "I8",
                 m->in_words ? 4 : 1, levels->rows, levels->columns) ||
      (is_transposed(m) && !m->in_words))
    return FAIL(m->error, "tensor %s is of %.40s, which xfrun does not read in that form",
                levels->name, levels->type_name);
  m->bits = m->in_words ? 4 : 8;
  if (m->scheme.kind == SCHEME_GPTQ && m->zeros->columns * 4 == levels->columns) m->bits = 8;
  if (m->in_words && shape) {
    if (shape->bytes != 8 && shape->bytes != 16) return fail_shape(m, shape);
    int64_t columns = word_at(shape->data, shape->bytes / 8);
    if (columns != levels->columns * 8 && columns != levels->columns * 4)
      return fail_shape(m, shape);
    m->bits = (int)(32 * levels->columns / columns);
  }
  int packing = m->in_words ? 32 / m->bits : 1;
  bool along_outputs = m->scheme.kind == SCHEME_AWQ;
  out->type = is_fp8 ? DTYPE_FP8 : m->bits == 4 ? DTYPE_I4 : DTYPE_I8;
  out->rows = (is_transposed(m) ? levels->columns : levels->rows) * (along_outputs ? packing : 1);
  out->columns =
      (is_transposed(m) ? levels->rows : levels->columns) * (along_outputs ? 1 : packing);
  return true;
}

// Scales are [row blocks, column blocks] or its transpose, or a lone number or row for the rows.
static bool read_blocks(Joining *m) {
  const StoredTensor *scales = m->scales;
  Tensor *out = &m->out;
  if (scales->type == DTYPE_NONE || !scales->bytes || scales->rank > 2)
    return fail_shape(m, scales);
  int64_t down = scales->rank ? scales->rows : 1, across = scales->rank ? scales->columns : 1;
  bool turned = is_transposed(m) || (down == 1 && across == out->rows);
  int64_t row_blocks = turned ? across : down, column_blocks = turned ? down : across;
  m->block_rows =
      row_blocks == out->rows ? 1 : block_size(out->rows, row_blocks, m->scheme.block_rows);
  m->block_columns = block_size(out->columns, column_blocks, m->scheme.block_columns);
  if (!m->block_rows || !m->block_columns || (is_transposed(m) && m->block_rows != 1))
    return fail_shape(m, scales);
  if (column_blocks == 1 && m->bits == 8 && !m->zeros) return true;
  // A last group that is short makes all of them finer.
  out->group = (int)common_divisor(out->columns, m->block_columns);
  int unit = m->bits == 4 ? INT4_GROUP : LEAST_GROUP;
  return out->group % unit == 0 ||
         FAIL(m->error, "tensor %s has groups of %d columns, and xfrun needs a multiple of %d",
              m->levels->name, out->group, unit);
}

static bool check_zeros(const Joining *m) {
  const StoredTensor *zeros = m->zeros;
  int64_t groups = divide_up(m->out.columns, m->block_columns), rows = m->out.rows;
  int64_t words = divide_up(rows * m->bits, 32);
  if (!zeros) return true;
  bool fits = is_transposed(m) ? has_shape(zeros, "I32", 4, groups, words)
                               : has_shape(zeros, "I32", 4, words, groups) ||
                                     has_shape(zeros, "I8", 1, rows, groups);
  return (fits && m->block_rows == 1 && m->out.type != DTYPE_FP8) || fail_shape(m, zeros);
}

// Act-order says for each column which group it is in. -1 means that it was never set.
static bool read_order(Joining *m) {
  const StoredTensor *groups = find(m, is_transposed(m) ? "g_idx" : "weight_g_idx");
  int64_t columns = m->out.columns, count = divide_up(columns, m->block_columns);
  if (groups && !has_shape(groups, "I32", 4, 1, columns)) return fail_shape(m, groups);
  bool scattered = false;
  for (int64_t i = 0; groups && i < columns; i++) {
    int32_t group = (int32_t)word_at(groups->data, (size_t)i);
    scattered |= group != i / m->block_columns && group != -1;
  }
  if (!scattered) return true;
  m->order = model_allocate(m->dict->model, (size_t)columns * sizeof *m->order, m->error);
  int64_t *filled = calloc((size_t)count, sizeof *filled);
  bool ok = m->order && (filled || FAIL_MEMORY(m->error));
  for (int64_t i = 0; ok && i < columns; i++) {
    int64_t group = word_at(groups->data, (size_t)i);
    int64_t place = group < count ? group * m->block_columns + filled[group]++ : columns;
    ok = (place < columns && place / m->block_columns == group) ||
         FAIL(m->error, "tensor %s does not put %lld columns in each group", groups->name,
              (long long)m->block_columns);
    if (ok) m->order[place] = (float)i;
  }
  free(filled);
  return ok;
}

// The level that stands for 0, counted from the middle one.
static int zero_at(const Joining *m, int64_t row, int64_t group) {
  const StoredTensor *zeros = m->zeros;
  if (!zeros) return 0;
  if (is_type(zeros, "I8")) return (int8_t)zeros->data[row * zeros->columns + group];
  int packing = 32 / m->bits, place = (int)(row % packing), mask = (1 << m->bits) - 1;
  uint32_t word = word_at(zeros->data, is_transposed(m) ? group * zeros->columns + row / packing
                                                        : row / packing * zeros->columns + group);
  // The ones were taken from whole words, so a zero of 0 has borrowed from its neighbour.
  if (m->scheme.zeros_less_one) word += UINT32_MAX / (uint32_t)mask;
  if (m->scheme.kind == SCHEME_AWQ) place = AWQ_NIBBLES[place];
  return (int)(word >> place * m->bits & (uint32_t)mask) - (mask + 1) / 2;
}

static float scale_at(const Joining *m, int64_t row, int64_t group) {
  int64_t groups = divide_up(m->out.columns, m->block_columns);
  int64_t index =
      is_transposed(m) ? group * m->out.rows + row : row / m->block_rows * groups + group;
  float scale = 0;
  dtype_to_floats(m->scales->type, m->scales->data + index * dtype_size(m->scales->type), &scale,
                  1);
  return scale;
}

static bool is_symmetric(const Joining *m) {
  for (int64_t group = 0; m->zeros && group * m->block_columns < m->out.columns; group++)
    for (int64_t row = 0; row < m->out.rows; row++)
      if (zero_at(m, row, group)) return false;
  return true;
}

// An offset is a scale times a small whole number, which fp32 holds exactly for 16-bit scales.
static bool make_scales(Joining *m) {
  Tensor *out = &m->out;
  bool symmetric = is_symmetric(m);
  if (symmetric && m->bits == 8 && m->block_columns == out->columns) out->group = 0;
  out->half_scales = symmetric && out->group && m->scales->type == DTYPE_F16;
  DType type = out->half_scales ? DTYPE_F16 : DTYPE_F32;
  size_t bytes = tensor_scale_bytes(out), at = 0;
  char *scales = model_allocate(m->dict->model, bytes * (symmetric ? 1 : 2), m->error);
  if (!scales) return false;
  for (int64_t row = 0; row < out->rows; row++) {
    for (int64_t i = 0; i < out->columns; i += out->group ? out->group : out->columns) {
      int64_t group = i / m->block_columns;
      float scale = scale_at(m, row, group);
      float offset = -(float)(zero_at(m, row, group) + (m->bits == 4 ? 8 : 0)) * scale;
      dtype_from_floats(type, &scale, scales + at, 1);
      if (!symmetric) dtype_from_floats(type, &offset, scales + bytes + at, 1);
      at += dtype_size(type);
    }
  }
  out->scales = scales;
  out->offsets = symmetric ? NULL : scales + bytes;
  return true;
}

// Eight words as a square of nibbles: its halves change places, then their halves, and so on.
static void transpose_nibbles(uint32_t *words) {
  static const uint32_t MASKS[] = {[1] = 0x0f0f0f0f, [2] = 0x00ff00ff, [4] = 0x0000ffff};
#pragma GCC unroll 3
  for (int span = 4; span; span /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) {
      if (i & span) continue;
      uint32_t swapped = (words[i] >> 4 * span ^ words[i + span]) & MASKS[span];
      words[i + span] ^= swapped;
      words[i] ^= swapped << 4 * span;
    }
  }
}

// Stored columns [first, end), which are a cache line wide.
static void transpose_strip(const Joining *m, uint32_t *to, int64_t first, int64_t end) {
  const StoredTensor *from = m->levels;
  int64_t stride = m->out.columns * m->bits / 32;
  for (int64_t at = 0; at < stride; at++) {
    for (int64_t column = first; column < end; column++) {
      if (m->scheme.kind == SCHEME_GPTQ) {
        to[column * stride + at] = word_at(from->data, at * from->columns + column);
        continue;
      }
      uint32_t words[8];
      for (int i = 0; i < 8; i++)
        words[i] = word_at(from->data, (8 * at + i) * from->columns + column);
      transpose_nibbles(words);
      for (int i = 0; i < 8; i++) to[(8 * column + i) * stride + at] = words[AWQ_NIBBLES[i]];
    }
  }
}

static bool make_levels(Joining *m) {
  enum { STRIP = 16 };
  const StoredTensor *from = m->levels;
  Tensor stored = {.type = DTYPE_I8, .rows = 1, .columns = (int64_t)from->bytes, from->data};
  bool is_unsigned = m->in_words && m->bits == 8;
  m->out.data = from->data;
  m->out.mapped = stored.mapped = true;
  if (!is_transposed(m) && !is_unsigned) return true;
  uint32_t *words = model_allocate(m->dict->model, from->bytes, m->error);
  if (!words) return false;
  if (!is_transposed(m)) memcpy(words, from->data, from->bytes);
  int64_t columns = is_transposed(m) ? from->columns : 0;
#pragma omp parallel for num_threads(machine_threads()) if (from->bytes > 1 << 20)
  for (int64_t first = 0; first < columns; first += STRIP)
    transpose_strip(m, words, first, first + STRIP < columns ? first + STRIP : columns);
  for (size_t i = 0; is_unsigned && i < from->bytes / 4; i++) words[i] ^= 0x80808080;
  tensor_evict(&stored);
  m->out.data = words;
  m->out.mapped = false;
  return true;
}

static void sort_row(const Joining *m, const uint8_t *restrict from, uint8_t *restrict to) {
  const float *order = m->order;
  for (int64_t i = 0; m->bits == 8 && i < m->out.columns; i++) to[i] = from[(int)order[i]];
  for (int64_t i = 0; m->bits == 4 && i < m->out.columns; i += 2) {
    unsigned low = (unsigned)order[i], high = (unsigned)order[i + 1];
    to[i / 2] =
        (uint8_t)((from[low / 2] >> low % 2 * 4 & 15) | from[high / 2] >> high % 2 * 4 << 4);
  }
}

// Brings each group's columns together. Levels that are already a copy are overwritten.
static bool sort_columns(Joining *m) {
  if (!m->order) return true;
  Tensor stored = m->out;
  size_t bytes = tensor_bytes(&stored), width = bytes / (size_t)stored.rows;
  uint8_t *to =
      stored.mapped ? model_allocate(m->dict->model, bytes, m->error) : (uint8_t *)stored.data;
  uint8_t *from = to ? malloc(bytes) : NULL;
  if (!from) return FAIL_MEMORY(m->error);
  memcpy(from, stored.data, bytes);
#pragma omp parallel for num_threads(machine_threads()) if (bytes > 1 << 20)
  for (size_t at = 0; at < bytes; at += width) sort_row(m, from + at, to + at);
  free(from);
  tensor_evict(&stored);
  m->out.data = to;
  m->out.mapped = false;
  return true;
}

// Older GPTQ files give every product a bias, of zeros where the model has none.
static void pass_over_extras(const Joining *m) {
  static const char *const UNUSED[] = {"input_scale", "input_zero_point", "input_scale_ub",
                                       "output_scale", "activation_scale"};
  for (size_t i = 0; i < sizeof UNUSED / sizeof *UNUSED; i++) find(m, UNUSED[i]);
  StoredTensor *bias = find(m, "bias");
  for (size_t i = 0; bias && i < bias->bytes; i++) bias->used &= bias->data[i] == 0;
}

static bool join_one(Joining *m, StoredTensor *levels) {
  m->levels = levels;
  m->scales = find(m, is_transposed(m) ? "scales" : "weight_scale");
  if (!m->scales) m->scales = find(m, "weight_scale_inv");  // it multiplies all the same
  m->zeros = find(m, is_transposed(m) ? "qzeros" : "weight_zero_point");
  if (!m->scales || (is_transposed(m) && !m->zeros))
    return FAIL(m->error, "tensor %s lacks its scales or zeros", levels->name);
  if (!read_sizes(m) || !read_blocks(m) || !check_zeros(m) || !read_order(m) || !make_scales(m) ||
      !make_levels(m) || !sort_columns(m))
    return false;
  pass_over_extras(m);
  Tensor *joined = model_allocate(m->dict->model, sizeof *joined, m->error);
  if (joined) *joined = m->out;
  levels->quantized = joined;
  levels->order = m->order;
  return joined;
}

static bool holds_levels(const StoredTensor *t, SchemeKind kind) {
  if (kind != SCHEME_SCALED) return name_ends_with(t->name, ".qweight");
  return name_ends_with(t->name, ".weight_packed") ||
         (name_ends_with(t->name, ".weight") && t->type == DTYPE_NONE);
}

static Slice module_of(const StoredTensor *t) {
  return (Slice){t->name, (size_t)(strrchr(t->name, '.') + 1 - t->name)};
}

bool quantized_join(StateDict *dict, Scheme scheme, Error *error) {
  if (scheme.kind == SCHEME_NONE) return true;
  size_t taken = 0;
  for (StoredTensor *t = dict->tensors; t < dict->tensors + dict->count; t++) {
    t->used |= name_ends_with(t->name, ".k_scale") || name_ends_with(t->name, ".v_scale") ||
               name_ends_with(t->name, ".kv_scale");
    if (!holds_levels(t, scheme.kind)) continue;
    if (!t->bytes)
      return FAIL(error, "tensor %s is quantised, and needs a safetensors file", t->name);
    if ((taken += t->bytes) > dict->file_bytes)
      return FAIL(error, "tensor %s and others overlap in the file", t->name);
    if (!join_one(&(Joining){dict, scheme, error, module_of(t)}, t)) return false;
  }
  for (StoredTensor *t = dict->tensors; t < dict->tensors + dict->count; t++) {
    const Tensor *joined = t->quantized;
    if (!joined) continue;
    memcpy((char *)t->name + module_of(t).length, "weight", sizeof "weight");  // no longer than it
    *t = (StoredTensor){t->name,
                        DTYPE_I8,
                        t->type_name,
                        2,
                        joined->rows,
                        joined->columns,
                        .row_stride = 1,
                        .data = joined->data,
                        .quantized = joined,
                        .order = t->order};
  }
  return state_dict_sort(dict, error);
}
