// The cells of a CSV or TSV file, and finding its separator, header and columns.
#pragma once

#include "text/documents/skeleton.h"

typedef struct {
  Range bytes;  // with its quotes
  bool is_quoted, ends_row;
  bool is_broken;  // its quote is never closed, or more follows the close
} Cell;

// Reads the cell at `*at`, and moves past its separator or line end.
Cell cell_read(const Document *, char separator, size_t *at);
// Sets `text` to what the cell says.
void cell_text(Document *, Cell, Text *text);

enum { MAX_COLUMNS = 64 };

typedef struct {
  char separator;
  size_t start;                            // of the first row of data
  int columns[MAX_COLUMNS], column_count;  // those to translate, from 0
} Table;

// `separators` are those that the file may have, with the one to assume last.
bool table_survey(Document *, const char *separators, Table *);
