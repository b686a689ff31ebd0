// Writing a translation into subtitles: dealt out to its cues, and broken into even lines.
#pragma once

#include "text/documents/writer.h"

// The role of a point that stands for all between the texts of two cues. A segment with one has no
// other kind of mark.
enum { ROLE_NEXT_CUE = ROLE_ORDERED + 1 };

void cues_write(Writer *, const Segment *, const Chunk *, int count);
void escape_srt(Writer *, Slice);
