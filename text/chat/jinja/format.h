// Python's two ways to fill in a string, without widths or precisions.
#pragma once

#include "text/chat/jinja/value.h"

// "%s" and its like. `values` is a tuple or a single value.
String format_with_percent(Render *, String pattern, Value values);
// "{}", "{0}" and "{name}".
String format_with_braces(Render *, String pattern, Sequence by_place, const Mapping *by_name);
