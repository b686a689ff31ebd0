// Terms and what they must be translated as.
#pragma once

#include "base/text.h"

// Never changes, so any number of threads may share one.
typedef struct Glossary Glossary;

// `table` has a term and its translation on each line. The languages, which may be NULL, choose
// among the columns of a header. Errors name the line.
Glossary *glossary_parse(Slice table, const char *from, const char *to, Error *);
void glossary_free(Glossary *);

typedef struct {
  size_t start, end;  // in the text
  Slice target;
} Term;

// Finds the first term from `at` on, and the longest that starts there. Terms are whole words. A
// small letter of a term also matches a capital.
bool glossary_next(const Glossary *, Slice text, size_t at, Term *);

// Whether the word goes on from `end` with more than a short ending, as in a compound.
bool glossary_is_glued(Slice text, size_t end);
// Whether a translation has this word, perhaps with capitals or a short ending.
bool glossary_is_used(Slice target, Slice translation);
