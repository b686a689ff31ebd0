// Token ids that a user gave, as numbers or as decimal text. Each is checked against the
// vocabulary.
#pragma once

#include "text/tokenizer/tokenizer.h"

bool ids_append(IdList, int vocabulary, Tokens *, Error *);
bool ids_parse(Slice, int vocabulary, Tokens *, Error *);
