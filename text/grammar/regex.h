// Regular expressions, in the syntax that JavaScript, Python and PCRE have in common. Where those
// differ over what matches, as for \w or a dot, a text must match for all of them.
#pragma once

#include "text/grammar/grammar.h"

typedef enum {
  REGEX_WHOLE,           // the text is a match
  REGEX_WHOLE_IN_JSON,   // the same, for the inside of a JSON string
  REGEX_WITHIN_IN_JSON,  // the string holds a match somewhere, as a schema's pattern asks
} RegexUse;

int32_t regex_compile(Grammar *, Slice pattern, RegexUse, int32_t next);
// Any characters of a JSON string, but for NUL, which many readers refuse.
int32_t regex_any_string(Grammar *, int32_t next);
