// The settings that are not about the search: the device, and what becomes of a text before and
// after the model. A new one is a member and a row. The engine's own are in
// engine/model/settings.h.
#pragma once

#include "engine/model/choices.h"
#include "include/xfrun.h"

typedef enum { LONG_USUAL, LONG_SPLIT, LONG_TRUNCATE, LONG_FAIL } LongLines;
typedef enum {
  WISH_POOL_AUTO,
  WISH_POOL_MEAN,
  WISH_POOL_FIRST,
  WISH_POOL_NONE,
  WISH_POOL_LAST
} PoolingWish;

typedef enum { TIMESTAMPS_NONE, TIMESTAMPS_SEGMENT, TIMESTAMPS_WORD } Timestamps;
typedef enum { CTC_USUAL, CTC_GREEDY, CTC_BEAM, CTC_RESCORE } CtcMode;

// One that was not given is 0.
typedef struct {
  const char *tokenizer, *task;

  const char *device;
  int dtype, quantize;  // places in DTYPE_WORDS and QUANTIZE_WORDS
  int threads, batch;
  size_t max_memory;
  bool reproducible, time_device;
  int cache_dtype;  // a place in CACHE_WORDS
  bool no_prefix_cache;
  const char *draft;
  int draft_tokens;

  bool ids, raw, chat;
  const char *prefix, *from, *to;
  Strings protect;
  const char *glossary;
  int mbr;
  bool align;

  Strings columns;
  bool only_reads;

  const char *system, *template;
  Strings template_arguments;
  bool constrains_calls;  // `json_schema` is for each tool call, and the text around them is free

  PoolingWish pooling;
  bool normalize;
  const char *prompt_name;
  int dimensions;

  Strings labels;
  const char *hypothesis;
  bool multi_label;
  const char *image_mean, *image_std;

  Timestamps timestamps;
  int max_seconds;
  CtcMode ctc;
  int chunk, left_chunks;
  float ctc_weight, reverse_weight;

  int max_input_tokens;
  LongLines long_lines;
  bool split_sentences;
} Wishes;

extern const char *const DTYPE_WORDS[], *const QUANTIZE_WORDS[], *const CACHE_WORDS[];
// A row without a group is no option of the command line.
extern const Setting WISHES[];
extern const int WISH_COUNT;

struct xfrun_settings {
  Choices search;
  Wishes wishes;
  uint64_t wished;  // bit N: WISHES[N]
  xfrun_listener *listener;
  void *context;
};

// A row of either table, or NULL.
const Setting *wishes_find(const char *name);
const xfrun_settings *wishes_or_none(const xfrun_settings *);
// `to` starts zeroed, and is to be released even if this fails.
bool wishes_copy(xfrun_settings *to, const xfrun_settings *from, Error *);
void wishes_release(xfrun_settings *);
// Puts the layer's on top. `wishes` then borrows its strings.
void wishes_apply(const xfrun_settings *layer, Wishes *);
