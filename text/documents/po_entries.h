// The syntax of gettext's catalogues.
#pragma once

#include "text/documents/skeleton.h"

// The ranges of keywords run from the keyword to the last quote of their strings, and are empty if
// the entry has none.
typedef struct {
  Range flags;         // the line that starts with "#,"
  size_t flags_place;  // where such a line belongs
  Range context, id, plural;
  Range strings;  // all of its msgstr
  int form_count;
  bool is_translated;
} PoEntry;

// The caller frees the entries.
bool po_read_entries(Document *, PoEntry **, int *count);

// Finds the inside of the next quoted string of a keyword's range, and moves `rest` past it.
bool po_next_string(const Document *, Range *rest, Range *inside);
