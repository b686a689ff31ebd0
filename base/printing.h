// printf into a Text. open_memstream would do, but when it cannot grow it drops bytes without
// setting the stream's error, and fclose can then succeed with no buffer at all.
#pragma once

#include "base/text.h"

#include <stdio.h>

// A stream that adds to `text`, whose owner frees it whatever happens.
FILE *printing_begin(Text *text, Error *);
// Closes the stream. If this is true, the text has all that was printed, and its NUL.
bool printing_end(FILE *, Error *);
