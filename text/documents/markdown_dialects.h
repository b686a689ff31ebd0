// The blocks that site generators, Pandoc and Obsidian add to Markdown, which md4c does not know.
#pragma once

#include "text/documents/skeleton.h"

// The width of the list marker that stands in for a footnote's label. The rest is filled with "x".
enum { DIALECT_MARKER = 4 };

// Changes a copy of the skeleton, from `start` on, into plain Markdown with the same prose in the
// same places. An admonition, a footnote or a definition becomes a list's item, so that its
// indented body is no code. A callout's title becomes a heading, and code and formulas are blanked.
void markdown_flatten_dialects(const Document *, size_t start, char *copy);
