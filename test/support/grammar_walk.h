// For tests and fuzz targets of grammars: random texts that an automaton allows.
#pragma once

#include "text/grammar/automaton.h"

#include <stdlib.h>

static inline int walk_below(uint64_t *random, int count) {
  *random = *random * 6364136223846793005U + 1442695040888963407U;
  return (int)((*random >> 33) % (uint64_t)count);
}

typedef enum { WALK_ENDED, WALK_CUT_SHORT, WALK_STUCK } WalkEnd;

// Half of its steps take a byte that closes something, where one is allowed.
static inline WalkEnd walk(Automaton *a, uint64_t *random, size_t longest, Text *text) {
  Error error;
  text->length = 0;
  if (!text_add(text, "", 0, &error)) abort();
  for (int32_t state = a->start; text->length < longest;) {
    automaton_begin_work(a);
    const StateRow *row = automaton_row(a, state);
    if (!row) break;
    uint8_t bytes[256];
    int count = 0, closing = -1;
    for (int byte = 0; byte < 256; byte++) {
      if (row->next[byte] == DEAD) continue;
      bytes[count++] = (uint8_t)byte;
      if (byte_is_one_of((char)byte, "\"]}\\") && (closing < 0 || walk_below(random, 2)))
        closing = byte;
    }
    if (row->accepts && (!count || !walk_below(random, 4))) return WALK_ENDED;
    if (!count) return WALK_STUCK;
    uint8_t byte =
        closing >= 0 && walk_below(random, 2) ? (uint8_t)closing : bytes[walk_below(random, count)];
    if (!text_add(text, &byte, 1, &error)) abort();
    state = row->next[byte];
  }
  return WALK_CUT_SHORT;
}
