#include "text/chat/jinja/access.h"

// Jinja's sandbox hides these, even where a mapping has a key of the same name.
static const char CHANGING_METHODS[] = "clear pop popitem setdefault update";

const Builtin *access_method(Value whole, String name) {
  if (whole.kind == VALUE_STRING) return builtin_find(STRING_METHODS, name);
  if (whole.kind == VALUE_MAPPING) return builtin_find(MAPPING_METHODS, name);
  if (whole.kind == VALUE_LIST || whole.kind == VALUE_TUPLE)
    return builtin_find(SEQUENCE_METHODS, name);
  return NULL;
}

static Value method_or_undefined(Render *render, Value whole, String name) {
  const Builtin *method = access_method(whole, name);
  if (!method) return value_undefined(name);
  Value *self = RENDER_NEW(render, Value);
  *self = whole;
  return (Value){.kind = VALUE_FUNCTION, .function = {method, self}};
}

Value access_attribute(Render *render, Value whole, String name) {
  if (whole.kind == VALUE_MAPPING &&
      (access_method(whole, name) || builtin_place(CHANGING_METHODS, name) >= 0))
    return method_or_undefined(render, whole, name);
  return access_item(render, whole, value_string(name));
}

static bool is_indexed(Value value) {
  return value.kind == VALUE_STRING || value.kind == VALUE_LIST || value.kind == VALUE_TUPLE ||
         (value.kind == VALUE_VIEW && !value.sequence->items);
}

static String characters(Render *render, String string, int64_t start, int64_t count) {
  String rest = string_part(string, string_offset(render, string, (size_t)start), string.length);
  return string_part(rest, 0, string_offset(render, rest, (size_t)count));
}

static Value at_index(Render *render, Value whole, int64_t index) {
  int64_t length = (int64_t)value_length(render, whole);
  if (index < -length || index >= length) return value_undefined(EMPTY_STRING);
  if (index < 0) index += length;
  if (whole.kind == VALUE_STRING) return value_string(characters(render, whole.string, index, 1));
  return sequence_at(whole.sequence, (size_t)index);
}

Value access_item(Render *render, Value whole, Value key) {
  if (whole.kind == VALUE_UNDEFINED) value_mismatch(render, whole, "something with parts");
  if (whole.kind == VALUE_MAPPING || whole.kind == VALUE_NAMESPACE) {
    const Value *found = mapping_find(render, whole.mapping, key);
    if (found) return *found;
  }
  if (is_indexed(whole) && value_is_whole(key)) return at_index(render, whole, key.integer);
  if (key.kind != VALUE_STRING) return value_undefined(EMPTY_STRING);
  return method_or_undefined(render, whole, key.string);
}

static Value key_of_part(String part) {
  enum { MAX_DIGITS = 18 };
  int64_t index = 0;
  for (size_t at = 0; at < part.length; at++) {
    if (at == MAX_DIGITS || part.bytes[at] < '0' || part.bytes[at] > '9') return value_string(part);
    index = 10 * index + (part.bytes[at] - '0');
  }
  return part.length ? value_integer(index) : value_string(part);
}

Value access_path(Render *render, Value whole, Value path) {
  if (!value_is_given(path)) return whole;
  if (path.kind != VALUE_STRING) return access_item(render, whole, path);
  for (size_t at = 0, end; at <= path.string.length; at = end + 1) {
    end = string_find(render, path.string, string_of("."), at);
    if (end == SIZE_MAX) end = path.string.length;
    whole = access_item(render, whole, key_of_part(string_part(path.string, at, end)));
  }
  return whole;
}

static int64_t clamp_bound(Render *render, Value bound, int64_t length, bool backwards,
                           bool is_start) {
  int64_t low = backwards ? -1 : 0, high = low + length;
  if (!value_is_given(bound)) return is_start == backwards ? high : low;
  int64_t index = value_need_integer(render, bound);
  if (index < 0) index += length;
  return index < low ? low : index > high ? high : index;
}

Value access_slice(Render *render, Value whole, Value start, Value stop, Value step) {
  if (!is_indexed(whole)) value_mismatch(render, whole, "a list or a string");
  int64_t length = (int64_t)value_length(render, whole), stride = value_integer_or(render, step, 1);
  if (stride > length) stride = length + 1;
  if (stride < -length) stride = -length - 1;
  if (!stride) render_fail(render, "a slice's step is zero");
  int64_t from = clamp_bound(render, start, length, stride < 0, true);
  int64_t to = clamp_bound(render, stop, length, stride < 0, false);
  int64_t count = (to - from + stride + (stride > 0 ? -1 : 1)) / stride;
  if (count < 0) count = 0;
  if (whole.kind == VALUE_STRING && stride == 1)
    return value_string(characters(render, whole.string, from, count));
  Sequence items = value_items(render, whole), part = {0};
  if (stride == 1 && items.items)
    return value_sequence(render, whole.kind,
                          (Sequence){.items = items.items + from, .count = (size_t)count});
  String text = EMPTY_STRING;
  for (int64_t i = 0; i < count; i++) {
    Value item = sequence_at(&items, (size_t)(from + i * stride));
    if (whole.kind == VALUE_STRING)
      string_add(render, &text, item.string);
    else
      sequence_add(render, &part, item);
  }
  return whole.kind == VALUE_STRING ? value_string(text) : value_sequence(render, whole.kind, part);
}
