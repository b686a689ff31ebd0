// JSON numbers between bounds.
#pragma once

#include "text/grammar/grammar.h"

// A long double holds every 64-bit integer and every double. An infinite bound is none.
typedef struct {
  long double value;
  bool exclusive;
} Bound;

// A number with a bound has no exponent. Digits are limited, so that none goes on for ever and,
// unless a bound asks for more, a whole one fits 64 bits.
int32_t numbers_compile(Grammar *, Bound least, Bound most, bool whole, int32_t next);
