// JSON Schema. The grammar allows only values that validate, though not every way to write them:
// docs/constraints.md says which.
#pragma once

#include "text/grammar/grammar.h"

// Returns the first node of a whole output.
int32_t schema_compile(Grammar *, Slice json);
