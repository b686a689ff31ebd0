// Writes a model's text so that it cannot break a line, a column or a terminal.
#pragma once

#include "base/text.h"

#include <stdio.h>

typedef enum {
  ESCAPE_LINE = 1,  // \n, \r and the backslash
  ESCAPE_TABS = 2,
  ESCAPE_CONTROLS = 4,  // the other control characters, as \u001b; a CR too
} Escapes;

// `escapes` is a sum of the above.
void escape_print(FILE *, Slice text, unsigned escapes);
