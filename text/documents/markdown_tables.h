// On GitHub a table may follow a line of text, a heading or a fence may end it, and one dash will
// do for a column's rule. Not so in md4c 0.4.8, which reads a copy with empty lines and more
// dashes.
#pragma once

#include "text/documents/skeleton.h"

typedef struct {
  size_t place;  // in the document
  Range bytes;   // in the copy
} Insertion;

// Starts zeroed. The owner frees `text` and `insertions`.
typedef struct {
  Text text;
  Insertion *insertions;
  int count;
} Widened;

// `flat` has the document's length and lines. A failure is the document's.
void markdown_widen_tables(Document *, const char *flat, size_t start, Widened *);
// Where an offset of the copy lies in the document.
size_t widened_place(const Widened *, size_t offset);
