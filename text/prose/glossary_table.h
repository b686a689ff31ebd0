// Reads a glossary's file, as people type it or as a spreadsheet saves it.
#pragma once

#include "base/text.h"

typedef struct {
  Slice source, target;
  int line;
} GlossaryEntry;

// Starts zeroed. The owner frees `text` and `entries`, even after a failure.
typedef struct {
  Text text;  // that the entries point into
  GlossaryEntry *entries;
  int count;
} GlossaryTable;

// The arguments are those of glossary_parse.
bool glossary_table_read(GlossaryTable *, Slice table, const char *from, const char *to, Error *);
