// Parts of values: `a.b`, `a[b]` and `a[b:c:d]`.
#pragma once

#include "text/chat/jinja/builtins.h"

// NULL if the value has no such method.
const Builtin *access_method(Value whole, String name);
// An attribute is sought before an item of that name, and an item before an attribute. So a
// schema's `items` is a method after a dot, and in brackets too if the schema has no such key.
Value access_attribute(Render *, Value whole, String name);
Value access_item(Render *, Value whole, Value key);
// Follows a filter's `attribute`, such as "function.name".
Value access_path(Render *, Value whole, Value path);
Value access_slice(Render *, Value whole, Value start, Value stop, Value step);
