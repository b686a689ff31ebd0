// What an output may be, as a network of nodes with calls and one counter for each call.
// regex.h, numbers.h and schema.h build one, back to front: a part is given the node that follows
// it, and returns its own first. automaton.h runs it.
#pragma once

#include "text/grammar/interner.h"

enum {
  MAX_CONSTRAINT_BYTES = 1 << 20,  // of a schema, a regex, or all choices
  MAX_GRAMMAR_NODES = 1 << 19,
  MAX_GRAMMAR_WORK = 1 << 23,  // steps of a compiler, each of a few nanoseconds to a hundred
  UNLIMITED = INT32_MAX,
};

typedef enum {
  NODE_NOTHING,
  NODE_RETURN,          // from the last call; without one, the output may end
  NODE_BYTE,            // the byte `value`
  NODE_CHARACTER,       // one of the set `value`, in UTF-8
  NODE_JSON_CHARACTER,  // the same, as a JSON string spells it
  NODE_EITHER,          // `next`, or the node `value`
  NODE_CALL,            // the node `value` with a counter of 0, and then `next`
  NODE_COUNT,           // adds 1 to the counter, up to `value`
  NODE_AT_LEAST,        // passes if the counter has reached `value`
  NODE_BELOW,           // passes if it has not
} GrammarNodeKind;

enum { NOTHING = 0, RETURN = 1 };  // the first two nodes

typedef struct {
  GrammarNodeKind kind;
  int32_t value, next;
  int32_t lengths;  // of a character that is counted: a place in Grammar.lengths; else -1
} GrammarNode;

// Bounds on the characters of the string that the nodes from `first` spell, and enough to know
// whether a way through them can still meet the bounds.
typedef struct {
  int32_t least, most, first, count;
  int32_t *shortest;  // [node]: characters to the end
  uint8_t *possible;  // [characters so far, below `least`][node]
} Lengths;

typedef struct {
  GrammarNode *nodes;
  Lengths *lengths;
  int count, lengths_count;
  Interner sets;  // each is pairs of a first and a last character, in order
  int32_t start;
  int64_t work;
  // Building goes on after a failure, but adds nothing, so only loops need to look.
  bool failed;
  Error error;
} Grammar;

void grammar_begin(Grammar *);
// Cuts every way that cannot reach the end, so that no output is led into one. If that is all of
// them, `start` becomes NOTHING.
bool grammar_end(Grammar *, int32_t start, Error *);
void grammar_free(Grammar *);

// Keeps the first failure, and returns NOTHING.
int32_t grammar_fail(Grammar *, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Fails for lack of memory unless `ok`, which it returns.
bool grammar_has_memory(Grammar *, bool ok);
// Counts work against the limit. False once the grammar has failed.
bool grammar_spend(Grammar *, int64_t work);

int32_t grammar_add(Grammar *, GrammarNodeKind, int32_t value, int32_t next);
int32_t grammar_either(Grammar *, int32_t one, int32_t other);
// For loops: a node that can be referred to before grammar_fill says where it leads.
int32_t grammar_reserve(Grammar *);
int32_t grammar_fill(Grammar *, int32_t reserved, int32_t one, int32_t other);
int32_t grammar_literal(Grammar *, Slice, int32_t next);
// Any one of the texts, which it sorts.
int32_t grammar_literals(Grammar *, Slice *texts, int count, int32_t next);

// Bounds the length of a string. Its nodes are all from `end` on, and `end` is a NODE_AT_LEAST
// that follows it. Returns `entry`, or NOTHING if no length fits.
int32_t grammar_bound_length(Grammar *, int32_t entry, int32_t end, int32_t most);
bool lengths_allow(const Lengths *, int32_t node, int32_t counted);
