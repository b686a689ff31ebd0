// The methods of Python's strings, lists and mappings.
#include "text/chat/jinja/access.h"
#include "text/chat/jinja/format.h"

enum { FROM_LEFT, FROM_RIGHT };

static String string_argument(const Call *call, int place) {
  return value_need_string(call->render, call->given[place]);
}

static Value strip(const Call *call) {
  bool chosen = value_is_given(call->given[0]);
  String characters = chosen ? string_argument(call, 0) : EMPTY_STRING;
  return value_string(
      string_strip(call->render, call->self.string, chosen ? &characters : NULL, call->variant));
}

static Value recase(const Call *call) {
  return value_string(string_recase(call->render, call->self.string, (Casing)call->variant));
}

static Value replace(const Call *call) {
  return value_string(string_replace(call->render, call->self.string, string_argument(call, 0),
                                     string_argument(call, 1),
                                     value_integer_or(call->render, call->given[2], -1)));
}

static bool has_affix(const Call *call, String affix) {
  String string = call->self.string;
  if (affix.length > string.length) return false;
  size_t at = call->variant == FROM_RIGHT ? string.length - affix.length : 0;
  return !string_compare(call->render, string_part(string, at, at + affix.length), affix);
}

static Value starts_or_ends(const Call *call) {
  if (call->given[0].kind != VALUE_TUPLE)
    return value_boolean(has_affix(call, string_argument(call, 0)));
  const Sequence *affixes = call->given[0].sequence;
  for (size_t i = 0; i < affixes->count; i++) {
    render_spend(call->render, 1);
    if (has_affix(call, value_need_string(call->render, sequence_at(affixes, i))))
      return value_boolean(true);
  }
  return value_boolean(false);
}

static Value remove_affix(const Call *call) {
  String string = call->self.string, affix = string_argument(call, 0);
  if (!has_affix(call, affix)) return call->self;
  size_t start = call->variant == FROM_LEFT ? affix.length : 0;
  return value_string(string_part(string, start, start + string.length - affix.length));
}

static size_t find_from_side(const Call *call, String string, String sought) {
  return call->variant == FROM_LEFT ? string_find(call->render, string, sought, 0)
                                    : string_find_last(call->render, string, sought);
}

static Value find(const Call *call) {
  String string = call->self.string;
  String rest =
      access_slice(call->render, call->self, call->given[1], call->given[2], NONE_VALUE).string;
  size_t at = find_from_side(call, rest, string_argument(call, 0));
  if (at == SIZE_MAX) return value_integer(-1);
  at += (size_t)(rest.bytes - string.bytes);
  return value_integer((int64_t)string_count(call->render, string_part(string, 0, at)));
}

static Value count_in_string(const Call *call) {
  String string = call->self.string, sought = string_argument(call, 0);
  if (!sought.length) return value_integer((int64_t)string_count(call->render, string) + 1);
  int64_t count = 0;
  for (size_t at = 0; (at = string_find(call->render, string, sought, at)) != SIZE_MAX; count++)
    at += sought.length;
  return value_integer(count);
}

// The white space nearest to the call's side, as a view of `string`. It is empty if there is none.
static String find_space(const Call *call, String string) {
  String found = EMPTY_STRING;
  for (size_t done = 0, size; done < string.length && !found.length; done += size) {
    size_t at = call->variant == FROM_LEFT ? done : utf8_before(string.bytes, string.length - done);
    size = utf8_size(string.bytes[at]);
    render_spend(call->render, 1);
    if (string_space_at(string, at)) found = string_part(string, at, at + size);
  }
  return found;
}

static String find_separator(const Call *call, String string) {
  if (!value_is_given(call->given[0])) return find_space(call, string);
  String separator = string_argument(call, 0);
  if (!separator.length) render_fail(call->render, "a separator is empty");
  size_t at = find_from_side(call, string, separator);
  return at == SIZE_MAX ? EMPTY_STRING : string_part(string, at, at + separator.length);
}

static Value split(const Call *call) {
  Render *render = call->render;
  bool on_space = !value_is_given(call->given[0]), left = call->variant == FROM_LEFT;
  int64_t most = value_integer_or(render, call->given[1], -1);
  Sequence parts = {0};
  String rest = call->self.string;
  for (;;) {
    if (on_space) rest = string_strip(render, rest, NULL, left ? STRIP_LEFT : STRIP_RIGHT);
    String found = (int64_t)parts.count == most ? EMPTY_STRING : find_separator(call, rest);
    if (!found.length) break;
    size_t at = (size_t)(found.bytes - rest.bytes);
    String before = string_part(rest, 0, at);
    String after = string_part(rest, at + found.length, rest.length);
    sequence_add(render, &parts, value_string(left ? before : after));
    rest = left ? after : before;
  }
  if (rest.length || !on_space) sequence_add(render, &parts, value_string(rest));
  Value list = value_sequence(render, VALUE_LIST, parts);
  return left ? list : access_slice(render, list, NONE_VALUE, NONE_VALUE, value_integer(-1));
}

static bool breaks_line(int32_t character) {
  return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
         character == 0x85 || character == 0x2028 || character == 0x2029;
}

Sequence methods_split_lines(Render *render, String string, bool keep_ends) {
  Sequence lines = {0};
  size_t start = 0;
  render_spend(render, string.length);
  for (size_t at = 0, end; at < string.length; at = end) {
    end = at + utf8_size(string.bytes[at]);
    if (!breaks_line(utf8_character(string.bytes + at))) continue;
    end += string.bytes[at] == '\r' && end < string.length && string.bytes[end] == '\n';
    sequence_add(render, &lines, value_string(string_part(string, start, keep_ends ? end : at)));
    start = end;
  }
  if (start < string.length)
    sequence_add(render, &lines, value_string(string_part(string, start, string.length)));
  return lines;
}

static Value split_lines(const Call *call) {
  Sequence lines =
      methods_split_lines(call->render, call->self.string, value_is_true(call->given[0]));
  return value_sequence(call->render, VALUE_LIST, lines);
}

static Value join(const Call *call) {
  Sequence parts = value_items(call->render, call->given[0]);
  String whole = EMPTY_STRING;
  render_spend(call->render, parts.count);
  for (size_t i = 0; i < parts.count; i++) {
    if (i) string_add(call->render, &whole, call->self.string);
    string_add(call->render, &whole, value_need_string(call->render, sequence_at(&parts, i)));
  }
  return value_string(whole);
}

static Value format(const Call *call) {
  Mapping by_name = {0};
  arguments_add_named(call->render, call->written, &by_name);
  return value_string(format_with_braces(
      call->render, call->self.string, arguments_by_place(call->render, call->written), &by_name));
}

const Builtin STRING_METHODS[] = {
    {"strip", strip, "chars", STRIP_BOTH},
    {"lstrip", strip, "chars", STRIP_LEFT},
    {"rstrip", strip, "chars", STRIP_RIGHT},
    {"lower", recase, "", CASE_LOWER},
    {"upper", recase, "", CASE_UPPER},
    {"capitalize", recase, "", CASE_CAPITAL},
    {"title", recase, "", CASE_PYTHON_TITLE},
    {"replace", replace, "old new count", 0},
    {"startswith", starts_or_ends, "prefix", FROM_LEFT},
    {"endswith", starts_or_ends, "suffix", FROM_RIGHT},
    {"removeprefix", remove_affix, "prefix", FROM_LEFT},
    {"removesuffix", remove_affix, "suffix", FROM_RIGHT},
    {"find", find, "sub start end", FROM_LEFT},
    {"rfind", find, "sub start end", FROM_RIGHT},
    {"count", count_in_string, "sub", 0},
    {"split", split, "sep maxsplit", FROM_LEFT},
    {"rsplit", split, "sep maxsplit", FROM_RIGHT},
    {"splitlines", split_lines, "keepends", 0},
    {"join", join, "iterable", 0},
    {"format", format, NULL, 0},
    {0},
};

static Value index_in_sequence(const Call *call) {
  for (size_t i = 0; i < call->self.sequence->count; i++)
    if (value_equals(call->render, sequence_at(call->self.sequence, i), call->given[0]))
      return value_integer((int64_t)i);
  render_fail(call->render, "'index' did not find the value in the list");
}

static Value count_in_sequence(const Call *call) {
  int64_t count = 0;
  for (size_t i = 0; i < call->self.sequence->count; i++)
    count += value_equals(call->render, sequence_at(call->self.sequence, i), call->given[0]);
  return value_integer(count);
}

const Builtin SEQUENCE_METHODS[] = {
    {"index", index_in_sequence, "value", 0},
    {"count", count_in_sequence, "value", 0},
    {0},
};

static Value get(const Call *call) {
  const Value *found = mapping_find(call->render, call->self.mapping, call->given[0]);
  return found ? *found : value_is_given(call->given[1]) ? call->given[1] : NONE_VALUE;
}

enum { VIEW_KEYS, VIEW_VALUES, VIEW_ITEMS };

static Value view(const Call *call) {
  const Mapping *mapping = call->self.mapping;
  Sequence items = call->variant == VIEW_KEYS ? mapping->keys : mapping->values;
  if (call->variant == VIEW_ITEMS) items = mapping_pairs(call->render, mapping);
  return value_sequence(call->render, VALUE_VIEW, items);
}

// Nothing can change a mapping, so it is its own copy.
static Value copy(const Call *call) { return call->self; }

const Builtin MAPPING_METHODS[] = {
    {"get", get, "key default", 0},
    {"keys", view, "", VIEW_KEYS},
    {"values", view, "", VIEW_VALUES},
    {"items", view, "", VIEW_ITEMS},
    {"copy", copy, "", 0},
    {0},
};
