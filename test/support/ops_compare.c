#include "test/support/ops_compare.h"

#include <stdio.h>
#include <string.h>

enum { CHUNK = 4096 };

// The overall error is the root mean square of the differences over that of the expected values.
// An element's is its difference over the sum of its own magnitude and that root mean square, and
// may be WORST_RATIO times as much.
static const double WORST_RATIO = 10;

// About four times what rounding a product's inputs and outputs gives. The limit for fp32 is far
// below what TF32 would give.
static double overall_limit(const Rig *rig) {
  static const double LIMITS[] = {[DTYPE_F32] = 1e-5,  [DTYPE_F16] = 1.2e-3, [DTYPE_BF16] = 1e-2,
                                  [DTYPE_I8] = 2.5e-2, [DTYPE_FP8] = 7e-2,   [DTYPE_I4] = 2.5e-2};
  bool rounded = dtype_is_quantized(rig->weights) && !rig->exact_inputs;
  return LIMITS[rounded ? rig->weights : rig->type] * (rig->chained ? 4 : 1);
}

typedef struct {
  double squares, error_squares, worst;
  int64_t written, worst_at, wrong, strays, first_stray;
  float worst_got, worst_expected;
} Tally;

static size_t element_size(const RigBuffer *buffer) {
  return buffer->type == DTYPE_NONE ? sizeof(float) : dtype_size(buffer->type);
}

// Small integers read as floats are not normal numbers, so words that hold them must be equal.
static double element_error(const RigBuffer *buffer, float got, float expected, double typical) {
  if (got == expected) return 0;  // zeros of either sign
  if (buffer->type == DTYPE_NONE && !isnormal(got) && !isnormal(expected)) return INFINITY;
  if (!isfinite(expected)) return isfinite(got) ? INFINITY : 0;
  if (!isfinite(got)) return INFINITY;
  return fabs((double)got - expected) / (fabsf(expected) + typical);
}

// With `got` NULL, only sums the squares of the expected values.
static Tally tally_chunk(const Rig *rig, const RigBuffer *buffer, const char *got, int64_t first,
                         double typical, double limit) {
  size_t size = element_size(buffer), offset = buffer->offset + first * size;
  size_t left = buffer->bytes / size - first;
  int count = left < CHUNK ? (int)left : CHUNK;
  const char *wanted = rig->arena + offset;
  const uint8_t *fates = rig->fates + offset;
  Tally tally = {0};
  if (got ? memcmp(got + offset, wanted, count * size) == 0
          : !memchr(fates, BYTE_WRITTEN, count * size))
    return tally;
  float expected[CHUNK], values[CHUNK];
  DType type = buffer->type == DTYPE_NONE ? DTYPE_F32 : buffer->type;
  dtype_to_floats(type, wanted, expected, count);
  if (got) dtype_to_floats(type, got + offset, values, count);
  for (int i = 0; i < count; i++) {
    ByteFate fate = fates[i * size];
    if (!got && fate == BYTE_WRITTEN && isfinite(expected[i])) {
      tally.squares += (double)expected[i] * expected[i];
      tally.written++;
    }
    if (!got || fate == BYTE_FREE || memcmp(got + offset + i * size, wanted + i * size, size) == 0)
      continue;
    if (fate == BYTE_KEPT) {
      if (tally.strays++ == 0) tally.first_stray = first + i;
      continue;
    }
    double error = element_error(buffer, values[i], expected[i], typical);
    if (isfinite(values[i] - expected[i])) tally.error_squares += pow(values[i] - expected[i], 2);
    tally.wrong += error > limit;
    if (error <= tally.worst) continue;
    tally.worst = error, tally.worst_at = first + i;
    tally.worst_got = values[i], tally.worst_expected = expected[i];
  }
  return tally;
}

static void merge(Tally *all, const Tally *part) {
  all->squares += part->squares;
  all->error_squares += part->error_squares;
  all->written += part->written;
  all->wrong += part->wrong;
  if (part->strays && (!all->strays || part->first_stray < all->first_stray))
    all->first_stray = part->first_stray;
  all->strays += part->strays;
  if (part->worst < all->worst || (part->worst == all->worst && part->worst_at > all->worst_at))
    return;
  all->worst = part->worst, all->worst_at = part->worst_at;
  all->worst_got = part->worst_got, all->worst_expected = part->worst_expected;
}

static Tally tally_buffer(const Rig *rig, const RigBuffer *buffer, const char *got, double typical,
                          double limit) {
  Tally all = {0};
  int64_t count = (int64_t)(buffer->bytes / element_size(buffer));
#pragma omp parallel for if (count > 8L * CHUNK)
  for (int64_t first = 0; first < count; first += CHUNK) {
    Tally part = tally_chunk(rig, buffer, got, first, typical, limit);
#pragma omp critical
    merge(&all, &part);
  }
  return all;
}

static void describe_value(const RigBuffer *buffer, float value, char text[24]) {
  int32_t word;
  memcpy(&word, &value, sizeof word);
  if (buffer->type == DTYPE_NONE && !isnormal(value) && !isinf(value))
    (void)snprintf(text, 24, "%d", word);
  else
    (void)snprintf(text, 24, "%.6g", value);
}

static bool compare_buffer(const Rig *rig, const RigBuffer *buffer, const char *got, double *margin,
                           Error *error) {
  Tally sizes = tally_buffer(rig, buffer, NULL, 0, 0);
  bool words = buffer->type == DTYPE_NONE;
  double typical = words || sizes.squares == 0 ? 1 : sqrt(sizes.squares / (double)sizes.written);
  double limit = overall_limit(rig);
  if (words) limit = rig->rough_logits ? limit / 4 : 1e-5;
  Tally tally = tally_buffer(rig, buffer, got, typical, limit * WORST_RATIO);
  double overall = words ? 0 : sqrt(tally.error_squares / fmax(1, (double)sizes.written)) / typical;
  double share = fmax(overall / limit, tally.worst / (limit * WORST_RATIO));
  if (share <= 1) *margin = fmax(*margin, share);
  if (tally.strays)
    error_prepend(error, "%s has %ld stray writes from [%ld][%ld]", buffer->name, tally.strays,
                  tally.first_stray / buffer->stride, tally.first_stray % buffer->stride);
  if (share <= 1) return tally.strays == 0;
  char found[24], expected[24];
  describe_value(buffer, tally.worst_got, found);
  describe_value(buffer, tally.worst_expected, expected);
  return FAIL_IN(error, "%s overall %.1e (limit %.1e), %ld/%ld wrong, worst [%ld][%ld] %s for %s",
                 buffer->name, overall, limit, tally.wrong, sizes.written,
                 tally.worst_at / buffer->stride, tally.worst_at % buffer->stride, found, expected);
}

bool compare_with_reference(const Rig *rig, const char *got, double *margin, Error *error) {
  bool same = true;
  error->message[0] = '\0';
  for (int i = rig->buffer_count - 1; i >= 0; i--)
    same &= compare_buffer(rig, &rig->buffers[i], got, margin, error);
  if (!same) error->message[strlen(error->message) - strlen(": ")] = '\0';
  return same;
}

bool compare_bits(const Rig *rig, const char *got, const char *first, const char *second,
                  Error *error) {
  for (const RigBuffer *buffer = rig->buffers; buffer < rig->buffers + rig->buffer_count;
       buffer++) {
    if (memcmp(got + buffer->offset, first + buffer->offset, buffer->bytes) == 0) continue;
    size_t size = element_size(buffer);
    for (size_t at = buffer->offset; at < buffer->offset + buffer->bytes; at += size) {
      if (rig->fates[at] == BYTE_FREE || memcmp(got + at, first + at, size) == 0 ||
          memcmp(got + at, second + at, size) == 0)
        continue;
      int64_t index = (int64_t)((at - buffer->offset) / element_size(buffer));
      return FAIL(error, "other bits in %s, first at [%ld][%ld]", buffer->name,
                  index / buffer->stride, index % buffer->stride);
    }
  }
  return true;
}
