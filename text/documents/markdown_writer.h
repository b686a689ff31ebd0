// Writing a translation as Markdown that says no more than the text does.
#pragma once

#include "text/documents/writer.h"

// The roles of Markdown's own pairs.
enum {
  ROLE_EMPHASIS = ROLE_ORDERED + 1,
  ROLE_STRONG,
  ROLE_STRUCK,
  ROLE_LINK,
  ROLE_IMAGE,
  ROLE_CODE
};

// A layout's variant. Its `extra` is what starts each further line of a paragraph.
enum { IN_PARAGRAPH, IN_HEADING, IN_UNDERLINED, IN_CELL };

void markdown_write(Writer *, const Segment *, const Chunk *, int count);
// For an edit of the "]" or "][]" that closes a link whose text is its label, which is in `extra`.
void markdown_write_label(Writer *, const Segment *, const Chunk *, int count);
