#include "cli/bench/decoding.h"

#include "base/names.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  BATCH,
  BEAM,
  HEADS,
  HEAD_SIZE,
  FF_SIZE,
  VOCABULARY,
  LAYERS,
  MAX_LENGTH,
  MEMORY_LENGTH,
  MEMORY_WIDTH,
  TOP_K,
  TOP_P,
  DATA_TYPE,
  ARGUMENT_COUNT,
  MAX_MEMORY_ROWS = 1 << 14,
};

static const struct {
  const char *name;
  int least, most;
} ARGUMENTS[ARGUMENT_COUNT] = {
    {"batch", 1, 1 << 20},
    {"beam", 1, MAX_BEAMS},
    {"heads", 1, 256},
    {"size per head", 1, 256},
    {"feed-forward size", 1, 1 << 18},
    {"vocabulary", SHAPE_FIRST_WORD + 1, 1 << 20},
    {"layers", 1, 256},
    {"maximum length", 1, MAX_SEQUENCE - 1},
    {"memory length", 1, MAX_SEQUENCE},
    {"memory width", 1, 1 << 16},
    {"top-k", 0, 1 << 20},
    {"top-p", 0, 1},
    {"data type (0 fp32, 1 fp16, 2 bf16)", 0, 2},
};

static bool refuse_count(int count, Error *error) {
  char names[256] = "";
  for (int i = 0; i < ARGUMENT_COUNT; i++) names_add(names, sizeof names, ARGUMENTS[i].name);
  return FAIL_USAGE(error, "bench decoding takes %d arguments, not %d: %s", ARGUMENT_COUNT, count,
                    names);
}

static bool read_arguments(const Options *options, double *values, Error *error) {
  if (strcmp(options->arguments[0], "decoding") != 0)
    return FAIL_USAGE(error, "bench takes no argument but 'decoding', not '%.80s'",
                      options->arguments[0]);
  if (options->argument_count - 1 != ARGUMENT_COUNT)
    return refuse_count(options->argument_count - 1, error);
  for (int i = 0; i < ARGUMENT_COUNT; i++) {
    const char *word = options->arguments[i + 1];
    char *end;
    values[i] = strtod(word, &end);
    bool fits = values[i] >= ARGUMENTS[i].least && values[i] <= ARGUMENTS[i].most;
    if (end == word || *end || !fits || (i != TOP_P && values[i] != floor(values[i])))
      return FAIL_USAGE(error, "bench decoding: %s must be a %snumber from %d to %d, not '%.80s'",
                        ARGUMENTS[i].name, i == TOP_P ? "" : "whole ", ARGUMENTS[i].least,
                        ARGUMENTS[i].most, word);
  }
  return true;
}

bool decoding_parse(const Options *o, Decoding *decoding, Error *error) {
  double v[ARGUMENT_COUNT] = {0};
  if (!read_arguments(o, v, error)) return false;
  if (o->model || o->shape || o->input || o->batches.count || o->seq_lens.count || o->beams.count ||
      o->out_len)
    return FAIL_USAGE(error, "bench decoding takes its model and sizes from its arguments alone");
  static const DType TYPES[] = {DTYPE_F32, DTYPE_F16, DTYPE_BF16};
  *decoding = (Decoding){
      .cell = {(int)v[BATCH], (int)v[MEMORY_LENGTH], (int)v[MAX_LENGTH], .beam = (int)v[BEAM]},
      .shape = {.layers = (int)v[LAYERS],
                .heads = (int)v[HEADS],
                .head_size = (int)v[HEAD_SIZE],
                .ff_size = (int)v[FF_SIZE],
                .vocabulary = (int)v[VOCABULARY],
                .max_length = (int)v[MAX_LENGTH],
                .memory_rows =
                    SHAPE_FIRST_WORD + (int)fmin(v[BATCH] * v[MEMORY_LENGTH], MAX_MEMORY_ROWS),
                .memory_width = (int)v[MEMORY_WIDTH]},
      .top_k = (int)v[TOP_K],
      .top_p = (float)v[TOP_P],
      .type = TYPES[(int)v[DATA_TYPE]]};
  return true;
}

void decoding_apply_search(const Decoding *decoding, Settings *search) {
  search->sample = decoding->cell.beam == 1 && (decoding->top_k || decoding->top_p > 0);
  search->top_k = decoding->top_k;
  search->top_p = decoding->top_p > 0 ? decoding->top_p : 1;
}

void decoding_print(const Decoding *d, const Trial *trial, const Measurement *m,
                    const char *device) {
  const DecoderShape *s = &d->shape;
  printf("device   %s\n", device);
  printf("decoder  %d layers, %d heads of %d, feed-forward %d, vocabulary %d\n", s->layers,
         s->heads, s->head_size, s->ff_size, s->vocabulary);
  printf("input    batch %d, memory length %d, memory width %d\n", d->cell.batch, d->cell.seq_len,
         s->memory_width);
  if (trial->search.sample)
    printf("search   sampling, top-k %d, top-p %g, %d steps\n", d->top_k, d->top_p, m->steps);
  else
    printf("search   beam %d, %d steps\n", d->cell.beam, m->steps);
  printf("memory   %.0f MB\n", (double)m->memory / (1 << 20));
  printf("time     %.3f ms, the mean of %d runs\n", m->mean * 1e3, trial->repeat);
}
