// The values of a schema that hold no others: strings, names of properties, and listed values.
#pragma once

#include "text/grammar/schema_parts.h"

// Each of these two ends in RETURN.
int32_t scalars_string(SchemaReader *, const Parts *);
// Those of an `enum` or `const` that meet the other keywords.
int32_t scalars_listed(SchemaReader *, const Parts *);

// A property's name with its quotes: this one, or any that is not a key of `names`.
int32_t scalars_name(Grammar *, Slice name, int32_t next);
int32_t scalars_other_name(Grammar *, json_t *names, int32_t next);
