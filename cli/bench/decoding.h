// `bench decoding`: the arguments and the report of FasterTransformer's decoding_example.
#pragma once

#include "cli/bench/cell.h"
#include "cli/options.h"
#include "weights/shapes.h"

typedef struct {
  Cell cell;
  DecoderShape shape;
  int top_k;
  float top_p;
  DType type;
} Decoding;

enum { DECODING_RUNS = 10 };  // of warm-up, and timed

// Reads the command's arguments, and refuses the options that they stand in for.
bool decoding_parse(const Options *, Decoding *, Error *);
void decoding_apply_search(const Decoding *, Settings *);
void decoding_print(const Decoding *, const Trial *, const Measurement *, const char *device);
