// Rendering: copies the skeleton and splices in translations.
#pragma once

#include "text/documents/skeleton.h"

// After a failure the functions that write do nothing.
struct Writer {
  const Document *document;
  const Translated *translations;
  const char *newline;
  Text text;
  int next_segment;  // no earlier one can lie in what is being written
  bool makes_edits, translated;
  Error *error;
  bool failed;
};

void write_slice(Writer *, Slice);
void write_string(Writer *, const char *);
static inline void write_byte(Writer *writer, char byte) { write_slice(writer, (Slice){&byte, 1}); }

// Copies part of the skeleton, with the translations of the segments in it.
void write_range(Writer *, Range);
// Escapes the text and copies the marks. If the layout has a width, spaces become SOFT_SPACE.
void write_chunks(Writer *, const Segment *, const Chunk *, int count);

// Where a line may be broken, in place of a space or of nothing. UTF-8 has no such bytes.
#define SOFT_SPACE '\xFF'
#define SOFT_JOINT '\xFE'

// Makes the spaces from `start` on soft.
void write_soften(Writer *, size_t start);

typedef struct {
  int width;
  Slice indent;  // of each new line
  // Whether `after` may start a line that follows `before`. NULL: always.
  bool (*may_break)(Slice before, Slice after);
} Wrapping;

// Breaks what was written from `start` on into lines, and leaves no soft byte.
void write_wrap(Writer *, size_t start, const Wrapping *);

// For text in XML and HTML, but not in an attribute.
void escape_xml(Writer *, Slice);
