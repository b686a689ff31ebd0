// A constraint that the host computes: which tokens each row of one request may write next. The
// engine calls it from the thread that steps.
#pragma once

#include <stdint.h>

typedef struct Guide {
  // Puts every row at the start of the output.
  void (*restart)(struct Guide *);
  // Row r becomes row parents[r] with tokens[r] after it. A token below 0 adds nothing.
  void (*follow)(struct Guide *, int rows, const int32_t *parents, const int32_t *tokens);
  // Token t may come if it sets bit t % 32 of word t / 32. It writes all of the vocabulary's words.
  void (*allow)(struct Guide *, int row, uint32_t *mask);
  // Why it has allowed no token at all, or NULL.
  const char *failure;
} Guide;
