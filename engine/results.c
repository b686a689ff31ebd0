#include "engine/results.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void results_normalize(float *vector, int count) {
  double squares = 0;
  for (int i = 0; i < count; i++) squares += (double)vector[i] * vector[i];
  float length = fmaxf((float)sqrt(squares), 1e-12F);
  for (int i = 0; i < count; i++) vector[i] /= length;
}

static int32_t best_of(const float *values, int count) {
  int32_t best = 0;
  for (int i = 1; i < count; i++)
    if (values[i] > values[best]) best = i;
  return best;
}

// Viterbi's algorithm over `length` rows of emissions.
static bool find_best_path(const Model *model, const float *emissions, int length, int labels,
                           int32_t *tags) {
  size_t width = (size_t)labels;
  float *transitions = malloc((width + 3) * width * sizeof *transitions);
  int32_t *before = malloc((size_t)length * width * sizeof *before);
  bool ok = transitions && before;
  if (ok) {
    float *scores = transitions + width * width, *next = scores + width, *paths = next + width;
    tensor_read_rows(model_tensor(model, "head.crf.transitions"), 0, labels, transitions);
    tensor_read_rows(model_tensor(model, "head.crf.start"), 0, 1, scores);
    for (size_t to = 0; to < width; to++) scores[to] += emissions[to];
    for (size_t i = 1; i < (size_t)length; i++) {
      for (size_t to = 0; to < width; to++) {
        for (size_t from = 0; from < width; from++)
          paths[from] = scores[from] + transitions[to * width + from];
        before[i * width + to] = best_of(paths, labels);
        next[to] = paths[before[i * width + to]] + emissions[i * width + to];
      }
      memcpy(scores, next, width * sizeof *scores);
    }
    tensor_read_rows(model_tensor(model, "head.crf.end"), 0, 1, paths);
    for (size_t to = 0; to < width; to++) paths[to] += scores[to];
    tags[length - 1] = best_of(paths, labels);
    for (size_t i = (size_t)length - 1; i > 0; i--)
      tags[i - 1] = before[i * width + (size_t)tags[i]];
  }
  free(transitions);
  free(before);
  return ok;
}

static bool is_masked(const Model *model, const Request *request, bool per_token, int row) {
  return per_token && request->input.ids[row] == model->spec.masked_id;
}

static const char *choose_tags(const Model *model, Request *request, bool per_token) {
  int rows = request->value_rows, labels = request->value_columns;
  request->tags = malloc((size_t)rows * sizeof *request->tags);
  if (!request->tags) return NO_MEMORY_MESSAGE;
  for (int row = 0; row < rows; row++)
    request->tags[row] = is_masked(model, request, per_token, row) || model->spec.head == HEAD_CRF
                             ? -1
                             : best_of(request->values + (int64_t)row * labels, labels);
  if (model->spec.head != HEAD_CRF) return NULL;
  int length = 0;  // the path ends at the first padding
  while (length < rows && !is_masked(model, request, per_token, length)) length++;
  return length == 0 || find_best_path(model, request->values, length, labels, request->tags)
             ? NULL
             : NO_MEMORY_MESSAGE;
}

const char *results_read(const Model *model, Request *request, const float *rows, int64_t stride,
                         int columns, bool per_token) {
  request->value_rows = request->kind == REQUEST_ALIGN ? request->target.count
                        : per_token                    ? request->input.count
                                                       : 1;
  request->value_columns = columns;
  request->values = calloc((size_t)request->value_rows * (size_t)columns + 1, sizeof(float));
  if (!request->values) return NO_MEMORY_MESSAGE;
  if (has_leading_row(&model->spec))
    rows += request->kind == REQUEST_ALIGN ? 1 : per_token * stride;
  bool finite = true;
  for (int row = 0; row < request->value_rows; row++) {
    if (is_masked(model, request, per_token, row)) continue;
    float *values = request->values + (int64_t)row * columns;
    memcpy(values, rows, (size_t)columns * sizeof *values);
    rows += stride;
    for (int i = 0; i < columns; i++) finite &= isfinite(values[i]) != 0;
    if (request->kind == REQUEST_EMBED && request->normalize) results_normalize(values, columns);
  }
  if (!finite) return NOT_FINITE_MESSAGE;
  return request->kind == REQUEST_CLASSIFY ? choose_tags(model, request, per_token) : NULL;
}
