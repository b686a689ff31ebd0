// Composing accents (NFC), and finding places in the text as given again afterwards. All of these
// need valid UTF-8.
#pragma once

#include "text/tokenizer/tokenizer.h"

// A quick test, which is true for most text that composing would leave as it is.
bool compose_is_needless(Slice);
// Adds the composed form to `composed`. An endless run of combining marks is refused.
bool compose_add(Text *composed, Slice, Error *);
// Turns spans in the composed text into spans in the text as given.
bool compose_restore_spans(Slice given, Span *, int count, Error *);
