// Finding a fixed text or a regular expression (PCRE2, with Unicode properties) in valid UTF-8.
#pragma once

#include "base/text.h"

// Without a regular expression, it stands for the borrowed `literal`.
typedef struct {
  struct pcre2_real_code_8 *regex;
  Slice literal;
} Pattern;

bool pattern_compile(Pattern *, const char *regex, Error *);
void pattern_free(Pattern *);

// One thread's working memory. Starts zeroed.
typedef struct {
  struct pcre2_real_match_data_8 *data;
} Matcher;

void matcher_free(Matcher *);

// Starts zeroed, and is handed back for each further match in the same text.
typedef struct {
  size_t start, end;
  bool found;
} Match;

// Moves on to the next match, or clears `found`. An empty match directly after another match does
// not count. False means that the search itself failed.
bool pattern_next(const Pattern *, Matcher *, Slice text, Match *, Error *);
