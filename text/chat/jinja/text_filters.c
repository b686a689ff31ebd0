// The filters that work on one value, mostly as text.
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/format.h"
#include "text/chat/jinja/operators.h"
#include "text/chat/jinja/print.h"

#include <math.h>

static String text_of(const Call *call) { return print_value(call->render, call->self); }

// A result that is as safe as the input was.
static Value same_kind(const Call *call, String string) {
  return (Value){.kind = VALUE_STRING, .safe = call->self.safe, .string = string};
}

static Value to_string(const Call *call) { return same_kind(call, text_of(call)); }

static Value safe(const Call *call) {
  return (Value){.kind = VALUE_STRING, .safe = true, .string = text_of(call)};
}

static Value escape(const Call *call) {
  Value value = safe(call);
  if (!call->self.safe) value.string = string_escape_html(call->render, value.string);
  return value;
}

static Value trim(const Call *call) {
  bool chosen = value_is_given(call->given[0]);
  String characters = chosen ? value_need_string(call->render, call->given[0]) : EMPTY_STRING;
  return same_kind(
      call, string_strip(call->render, text_of(call), chosen ? &characters : NULL, STRIP_BOTH));
}

static Value recase(const Call *call) {
  return same_kind(call, string_recase(call->render, text_of(call), (Casing)call->variant));
}

static Value replace(const Call *call) {
  Render *render = call->render;
  return value_string(string_replace(render, text_of(call), print_value(render, call->given[0]),
                                     print_value(render, call->given[1]),
                                     value_integer_or(render, call->given[2], -1)));
}

static Value format(const Call *call) {
  Render *render = call->render;
  Value values = value_sequence(render, VALUE_TUPLE, arguments_by_place(render, call->written));
  return value_string(format_with_percent(render, text_of(call), values));
}

// An indent is given as itself or as a number of spaces.
static String indent_of(Render *render, Value width) {
  if (width.kind == VALUE_STRING) return width.string;
  Value count = value_integer(value_need_integer(render, width));
  return operator_apply(render, OPERATOR_MULTIPLY, value_string(string_of(" ")), count).string;
}

static Value indent(const Call *call) {
  Render *render = call->render;
  String step = indent_of(render, call->given[0].kind ? call->given[0] : value_integer(4));
  String text = value_need_string(render, call->self), result = EMPTY_STRING;
  string_add_text(render, &text, "\n");
  Sequence lines = methods_split_lines(render, text, false);
  for (size_t i = 0; i < lines.count; i++) {
    String line = lines.items[i].string;
    if (i) string_add_text(render, &result, "\n");
    if (i ? line.length || value_is_true(call->given[2]) : value_is_true(call->given[1]))
      string_add(render, &result, step);
    string_add(render, &result, line);
  }
  return same_kind(call, result);
}

static Value to_json(const Call *call) {
  Render *render = call->render;
  bool indented = value_is_given(call->given[1]);
  String step = indented ? indent_of(render, call->given[1]) : EMPTY_STRING;
  JsonStyle style = {.ascii = value_is_true(call->given[0]),
                     .sort_keys = value_is_true(call->given[3]),
                     .indent = indented ? &step : NULL,
                     .comma = string_of(indented ? "," : ", "),
                     .colon = string_of(": ")};
  if (value_is_given(call->given[2])) {
    Sequence separators = value_items(render, call->given[2]);
    if (separators.count != 2) render_fail(render, "'tojson' takes two separators");
    style.comma = value_need_string(render, sequence_at(&separators, 0));
    style.colon = value_need_string(render, sequence_at(&separators, 1));
  }
  return value_string(print_json(render, call->self, &style));
}

static Value or_default(const Call *call) {
  bool missing = call->self.kind == VALUE_UNDEFINED ||
                 (value_is_true(call->given[1]) && !value_is_true(call->self));
  if (!missing) return call->self;
  return call->given[0].kind ? call->given[0] : value_string(EMPTY_STRING);
}

// Python also reads a plus sign, leading zeros and a bare point, which JSON lacks.
static String as_json_number(Render *render, String text) {
  String number = EMPTY_STRING;
  text = string_strip(render, text, NULL, STRIP_BOTH);
  size_t at = text.length && (*text.bytes == '-' || *text.bytes == '+');
  if (at && *text.bytes == '-') string_add_text(render, &number, "-");
  while (at + 1 < text.length && text.bytes[at] == '0' && text.bytes[at + 1] >= '0' &&
         text.bytes[at + 1] <= '9')
    at++;
  if (at + 1 < text.length && text.bytes[at] == '.') string_add_text(render, &number, "0");
  string_add(render, &number, string_part(text, at, text.length));
  if (text.length > at + 1 && text.bytes[text.length - 1] == '.')
    string_add_text(render, &number, "0");
  return number;
}

// VALUE_ABSENT for what is no number and spells none.
static Value number_in(Render *render, Value value) {
  if (value.kind == VALUE_UNDEFINED) value_mismatch(render, value, "a number");
  if (value.kind != VALUE_STRING) return value_is_number(value) ? value : (Value){0};
  render_spend(render, 16 + value.string.length);
  String text = as_json_number(render, value.string);
  json_t *json = json_loadb(text.bytes, text.length, JSON_DECODE_ANY, NULL);
  Value number = {0};
  if (json_is_integer(json)) number = value_integer(json_integer_value(json));
  if (json_is_real(json)) number = value_real(json_real_value(json));
  json_decref(json);
  return number;
}

static Value to_float(const Call *call) {
  Value number = number_in(call->render, call->self);
  if (number.kind) return value_real(value_as_real(number));
  return call->given[0].kind ? call->given[0] : value_real(0);
}

static Value to_integer(const Call *call) {
  Value number = number_in(call->render, call->self);
  if (!number.kind) return call->given[0].kind ? call->given[0] : value_integer(0);
  if (value_is_whole(number)) return value_integer(number.integer);
  if (!(fabs(number.real) < 0x1p63))
    render_fail(call->render, "integers of more than 64 bits are not supported");
  return value_integer((int64_t)number.real);
}

static Value absolute(const Call *call) {
  Value sign =
      value_integer(value_compare(call->render, call->self, value_integer(0)) < 0 ? -1 : 1);
  return operator_apply(call->render, OPERATOR_SIGN, sign, call->self);
}

const Builtin TEXT_FILTERS[] = {
    {"string", to_string, "", 0},
    {"safe", safe, "", 0},
    {"escape", escape, "", 0},
    {"e", escape, "", 0},
    {"trim", trim, "chars", 0},
    {"lower", recase, "", CASE_LOWER},
    {"upper", recase, "", CASE_UPPER},
    {"capitalize", recase, "", CASE_CAPITAL},
    {"title", recase, "", CASE_JINJA_TITLE},
    {"replace", replace, "old new count", 0},
    {"format", format, NULL, 0},
    {"indent", indent, "width first blank", 0},
    {"tojson", to_json, "ensure_ascii indent separators sort_keys", 0},
    {"default", or_default, "default_value boolean", 0},
    {"d", or_default, "default_value boolean", 0},
    {"float", to_float, "default", 0},
    {"int", to_integer, "default", 0},
    {"abs", absolute, "", 0},
    {0},
};
