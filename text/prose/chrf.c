#include "text/prose/chrf.h"

#include <stdlib.h>

enum { ORDERS = 6, BETA_SQUARED = 4 };

// Sorted hashes: those of order n lie from (n - 1) * characters on.
typedef struct {
  uint64_t *hashes;
  size_t characters;
} Grams;

static size_t count_of(const Grams *grams, size_t order) {
  return grams->characters > order ? grams->characters - order : 0;
}

static int compare(const void *left, const void *right) {
  uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
  return (a > b) - (a < b);
}

static bool make_grams(Slice text, Grams *grams) {
  uint64_t *hashes = grams->hashes = calloc(ORDERS * text.length + 1, sizeof *hashes);
  if (!hashes) return false;
  for (size_t at = 0; at < text.length; at += utf8_size(text.bytes[at])) {
    int32_t character = utf8_character(text.bytes + at);
    if (!utf8_is_space(character)) hashes[grams->characters++] = (uint64_t)character;
  }
  size_t stride = grams->characters;
  for (size_t order = 1; order < ORDERS; order++)
    for (size_t i = 0; i < count_of(grams, order); i++)
      hashes[order * stride + i] =
          hashes[(order - 1) * stride + i] * 0x9E3779B97F4A7C15U + hashes[i + order];
  for (size_t order = 0; order < ORDERS; order++)
    qsort(hashes + order * stride, count_of(grams, order), sizeof *hashes, compare);
  return true;
}

static double count_shared(const Grams *a, const Grams *b, size_t order) {
  const uint64_t *x = a->hashes + order * a->characters, *y = b->hashes + order * b->characters;
  size_t shared = 0;
  for (size_t i = 0, j = 0; i < count_of(a, order) && j < count_of(b, order);) {
    int side = compare(x + i, y + j);
    shared += !side, i += side <= 0, j += side >= 0;
  }
  return (double)shared;
}

static double chrf(const Grams *candidate, const Grams *reference) {
  double precision = 0, recall = 0;
  size_t order = 0;
  for (; order < ORDERS && count_of(candidate, order) && count_of(reference, order); order++) {
    double shared = count_shared(candidate, reference, order);
    precision += shared / (double)count_of(candidate, order);
    recall += shared / (double)count_of(reference, order);
  }
  if (precision + recall == 0) return 0;
  return (1 + BETA_SQUARED) * precision * recall / (BETA_SQUARED * precision + recall) /
         (double)order;
}

bool chrf_choose(const Slice *candidates, int count, int *best, Error *error) {
  Grams *grams = calloc((size_t)count, sizeof *grams);
  bool ok = grams;
  for (int i = 0; ok && i < count; i++) ok = make_grams(candidates[i], &grams[i]);
  double most = -1;
  for (int i = 0; ok && i < count; i++) {
    double sum = 0;
    for (int j = 0; j < count; j++) sum += chrf(&grams[i], &grams[j]);
    if (sum > most) most = sum, *best = i;
  }
  for (int i = 0; grams && i < count; i++) free(grams[i].hashes);
  free(grams);
  return ok || FAIL_MEMORY(error);
}
