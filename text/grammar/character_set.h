// Sets of characters, as they are gathered and as a grammar keeps them.
#pragma once

#include "text/grammar/grammar.h"

enum { LAST_CHARACTER = 0x10FFFF };

typedef struct {
  int32_t first, last;
} CharacterRange;

// Starts zeroed. Its ranges are in any order, and may overlap.
typedef struct {
  CharacterRange *ranges;
  int count;
} CharacterSet;

void set_add(Grammar *, CharacterSet *, int32_t first, int32_t last);
// Unicode's general categories, such as "Lu" or "L", with spaces between. False if none is one.
bool set_add_categories(Grammar *, CharacterSet *, const char *names);
// Adds the other set, or all that it lacks, and frees it.
void set_merge(Grammar *, CharacterSet *, CharacterSet *other, bool inverted);
// Frees the set, and gives its number in the grammar; -1 if it is empty. It has no surrogates.
int32_t set_keep(Grammar *, CharacterSet *, bool inverted);
// A node that reads one character of a kept set.
int32_t set_node(Grammar *, int32_t set, bool in_json, int32_t next);

typedef enum { HAS_NONE, HAS_SOME, HAS_ALL } Coverage;
Coverage set_covers(const Grammar *, int32_t set, int32_t first, int32_t last);
