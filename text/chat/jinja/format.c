#include "text/chat/jinja/format.h"

#include "text/chat/jinja/print.h"

static Value value_for_field(Render *render, const Sequence *values, size_t index) {
  if (index >= values->count) render_fail(render, "a format has more fields than values");
  return sequence_at(values, index);
}

static String converted(Render *render, String field, Value value) {
  if (string_is(field, "%s")) return print_value(render, value);
  if (string_is(field, "%r")) return print_repr(render, value);
  if (!string_is(field, "%d")) render_refuse(render, "format", string_slice(field));
  return print_value(render, value_integer(value_need_integer(render, value)));
}

String format_with_percent(Render *render, String pattern, Value values) {
  Sequence items =
      values.kind == VALUE_TUPLE ? *values.sequence : (Sequence){.items = &values, .count = 1};
  String result = EMPTY_STRING;
  size_t done = 0, used = 0;
  for (size_t at; (at = string_find(render, pattern, string_of("%"), done)) != SIZE_MAX;) {
    string_add(render, &result, string_part(pattern, done, at));
    done = at + 1;
    while (done < pattern.length && byte_is_one_of(pattern.bytes[done], "0123456789.-+ #")) done++;
    if (done < pattern.length) done += utf8_size(pattern.bytes[done]);
    String field = string_part(pattern, at, done);
    string_add(render, &result,
               string_is(field, "%%")
                   ? string_part(field, 0, 1)
                   : converted(render, field, value_for_field(render, &items, used++)));
  }
  if (used < items.count) render_fail(render, "a format has fewer fields than values");
  string_add(render, &result, string_part(pattern, done, pattern.length));
  return result;
}

String format_with_braces(Render *render, String pattern, Sequence by_place,
                          const Mapping *by_name) {
  String result = EMPTY_STRING;
  for (size_t at = 0, used = 0; at < pattern.length; at++) {
    char c = pattern.bytes[at];
    bool brace = c == '{' || c == '}';
    if (!brace || (at + 1 < pattern.length && pattern.bytes[at + 1] == c)) {
      string_add(render, &result, string_part(pattern, at, at + 1));
      at += brace;
      continue;
    }
    size_t end = string_find(render, pattern, string_of("}"), at);
    if (c == '}' || end == SIZE_MAX) render_fail(render, "a format has a lone brace");
    String name = string_part(pattern, at + 1, end);
    const Value *named = mapping_find(render, by_name, value_string(name));
    bool numbered = name.length == 1 && *name.bytes >= '0' && *name.bytes <= '9';
    if (!named && name.length && !numbered)
      render_refuse(render, "format", string_slice(string_part(pattern, at, end + 1)));
    Value value =
        named ? *named
              : value_for_field(render, &by_place, numbered ? (size_t)(*name.bytes - '0') : used++);
    string_add(render, &result, print_value(render, value));
    at = end;
  }
  return result;
}
