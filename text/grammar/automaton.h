// A grammar as a table of states by bytes, which is filled in as far as texts ask for it. Every
// state but DEAD can still reach an end.
#pragma once

#include "text/grammar/grammar.h"

enum {
  DEAD = 0,
  MAX_NESTING = 256,
  // Between two calls of automaton_begin_work: about 30 ms, and 64 MB.
  MAX_AUTOMATON_WORK = 1 << 22,
};

typedef struct {
  int32_t next[256];
  bool accepts;
  int32_t after_plain;  // see automaton_after_plain; -1 until asked
  int32_t mask;         // for the automaton's user; starts as -1
} StateRow;

typedef struct {
  const Grammar *grammar;
  int32_t start;
  int32_t opening;  // as `start`, but a space leads to `start`
  StateRow **rows;  // by state; NULL until it is needed
  int row_room, row_count;
  Interner states, calls;
  Text ready, moved;  // scratch
  int64_t work;
  // Out of work or memory. States that would have been new are DEAD until work begins again.
  bool overwhelmed;
} Automaton;

// The grammar has ended, and outlives it. It is to be freed even if this fails.
bool automaton_open(Automaton *, const Grammar *);
void automaton_free(Automaton *);
size_t automaton_bytes(const Automaton *);
static inline void automaton_begin_work(Automaton *a) { a->work = 0, a->overwhelmed = false; }

// NULL if that overwhelms it. Rows never move.
StateRow *automaton_fill_row(Automaton *, int32_t state);

static inline StateRow *automaton_row(Automaton *a, int32_t state) {
  return a->rows[state] ? a->rows[state] : automaton_fill_row(a, state);
}

int32_t automaton_read(Automaton *, int32_t state, Slice);
bool automaton_accepts(Automaton *, int32_t state);

// A character is plain unless a JSON string must escape it, or it ends a line for a regex's dot.
static inline bool character_is_plain(int32_t c) {
  return c >= ' ' && c != '"' && c != '\\' && c != 0x2028 && c != 0x2029;
}

// The state that every plain character leads to, or DEAD if there is no such one.
int32_t automaton_after_plain(Automaton *, int32_t state);
// The same state in another automaton of the grammar; DEAD without memory.
int32_t automaton_adopt(Automaton *to, const Automaton *from, int32_t state);
