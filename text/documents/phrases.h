// Finding, in a sentence's translation, the words that answer to a phrase of its source.
//
// The evidence is spelling. A name or a number comes through as it is, and other words mostly come
// out as they do when the phrase is translated alone. Position settles what that leaves open.
#pragma once

#include "base/text.h"

// A word, a sign, a placeholder, or one character of a script without spaces.
typedef struct {
  size_t start, end;
  bool is_word;
} Unit;

typedef struct {
  Slice text;
  Unit *units;  // the owner frees them
  int count;
} Units;

// The length of the placeholder such as {x1} that the text starts with, or 0.
size_t placeholder_length(Slice);

bool units_split(Slice text, Units *, Error *);
// The first unit from `first` to `end` whose middle is not before the byte `at`, or `end`.
int units_find(const Units *, int first, int end, size_t at);

static inline Slice unit_text(const Units *units, int index) {
  const Unit *unit = &units->units[index];
  return (Slice){units->text.bytes + unit->start, unit->end - unit->start};
}

// The search looks this many units to either side of where the phrase is expected.
enum { PHRASE_REACH = 48 };

typedef struct {
  Slice source, alone;  // the phrase, and its own translation if there is one
  int first, end;       // the units to search
  int expected_first, expected_end;
  bool (*is_free)(const void *context, int unit);  // NULL: all are
  const void *context;
} PhraseQuery;

typedef struct {
  int first, end;  // equal if no unit is free
  float likeness;  // from 0 to 1
} PhraseMatch;

bool phrase_find(const Units *, const PhraseQuery *, PhraseMatch *, Error *);
