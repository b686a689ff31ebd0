// The XML of one part of a Word file: its body, a header, its footnotes.
#pragma once

#include "text/documents/rewrite.h"

// Reads the part from the skeleton, adds it to the rewrite, and names its segments there.
bool word_text_parse(Rewrite *);
