// A Markdown heading is linked to by its words, as in "#getting-started", and translating changes
// those. So a heading that something links to gets that name as an anchor of its own.
#pragma once

#include "text/documents/skeleton.h"

// While parsing. `lines` runs from the heading's first word to its last.
void anchors_add_heading(Document *, Range lines, Slice words, bool underlined);
// Once all headings are known: follows the document's links to itself, and lists the others.
void anchors_finish(Document *);
void anchors_free(Document *);
