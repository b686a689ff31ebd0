#include "text/chat/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

typedef struct {
  Render *render;
  String out;
  const JsonStyle *json;  // NULL: Python's own syntax
  int level;
} Printer;

static void put(Printer *printer, const char *text) {
  string_add_text(printer->render, &printer->out, text);
}

// The fewest digits that read back as the same number. Returns the first one's power of ten.
static int shortest_digits(double magnitude, char digits[static 18]) {
  char text[40];
  for (int precision = 0; precision < 17; precision++) {
    snprintf(text, sizeof text, "%.*e", precision, magnitude);
    if (strtod(text, NULL) == magnitude) break;
  }
  const char *at = text;
  for (; *at != 'e'; at++)
    if (*at >= '0' && *at <= '9') *digits++ = *at;
  *digits = '\0';
  return (int)strtol(at + 1, NULL, 10);
}

static void put_real(Printer *printer, double real) {
  static const char ZEROS[] = "0000000000000000";
  enum { COST = 200 };
  render_spend(printer->render, COST);
  if (isnan(real)) {
    put(printer, printer->json ? "NaN" : "nan");
    return;
  }
  if (signbit(real)) put(printer, "-");
  if (isinf(real)) {
    put(printer, printer->json ? "Infinity" : "inf");
    return;
  }
  char digits[18] = "", text[64];
  int power = shortest_digits(fabs(real), digits), count = (int)strlen(digits);
  if (power < -4 || power >= 16)
    snprintf(text, sizeof text, "%c%s%se%+03d", *digits, count > 1 ? "." : "", digits + 1, power);
  else if (power < 0)
    snprintf(text, sizeof text, "0.%.*s%s", -power - 1, ZEROS, digits);
  else if (count <= power + 1)
    snprintf(text, sizeof text, "%s%.*s.0", digits, power + 1 - count, ZEROS);
  else
    snprintf(text, sizeof text, "%.*s.%s", power + 1, digits, digits + power + 1);
  put(printer, text);
}

static bool is_printable(int32_t character) {
  utf8proc_category_t category = utf8proc_category(character);
  return character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// Leaves `escape` empty for a character that stands for itself.
static void escape_of(const JsonStyle *json, int32_t character, char quote,
                      char escape[static 24]) {
  static const char LETTERS[' '] = {
      ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't', ['\b'] = 'b', ['\f'] = 'f'};
  unsigned code = (unsigned)character;
  bool has_letter = code < ' ' && LETTERS[code] && (json || (code != '\b' && code != '\f'));
  *escape = '\0';
  if (character == quote || character == '\\' || has_letter)
    snprintf(escape, 24, "\\%c", has_letter ? LETTERS[code] : (char)code);
  else if (json && json->ascii && code > 0xFFFF)
    snprintf(escape, 24, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
  else if (json && (code < ' ' || (json->ascii && code > '~')))
    snprintf(escape, 24, "\\u%04x", code);
  else if (!json && !is_printable(character))
    snprintf(escape, 24, code < 0x100 ? "\\x%02x" : code < 0x10000 ? "\\u%04x" : "\\U%08x", code);
}

static void put_quoted(Printer *printer, String string) {
  Render *render = printer->render;
  bool apostrophe =
      memchr(string.bytes, '\'', string.length) && !memchr(string.bytes, '"', string.length);
  const char *quote = printer->json || apostrophe ? "\"" : "'";
  render_spend(render, string.length);
  put(printer, quote);
  size_t done = 0;
  for (size_t at = 0, end; at < string.length; at = end) {
    end = at + utf8_size(string.bytes[at]);
    char escape[24];
    escape_of(printer->json, utf8_character(string.bytes + at), *quote, escape);
    if (!*escape) continue;
    string_add(render, &printer->out, string_part(string, done, at));
    string_add_marked(render, &printer->out, slice_of(escape), string_mark(string, at));
    done = end;
  }
  string_add(render, &printer->out, string_part(string, done, string.length));
  put(printer, quote);
}

static void put_value(Printer *, Value);

static void put_line_break(Printer *printer) {
  if (!printer->json || !printer->json->indent) return;
  put(printer, "\n");
  render_spend(printer->render, (size_t)printer->level);
  for (int i = 0; i < printer->level; i++)
    string_add(printer->render, &printer->out, *printer->json->indent);
}

static void put_key(Printer *printer, Value key) {
  bool quoted = printer->json && key.kind != VALUE_STRING;
  if (quoted && key.kind > VALUE_STRING) value_mismatch(printer->render, key, "a key for JSON");
  if (quoted) put(printer, "\"");
  put_value(printer, key);
  if (quoted) put(printer, "\"");
  string_add(printer->render, &printer->out,
             printer->json ? printer->json->colon : string_of(": "));
}

static void put_members(Printer *printer, const Sequence *keys, const Sequence *values) {
  printer->level++;
  for (size_t i = 0; i < values->count; i++) {
    if (i)
      string_add(printer->render, &printer->out,
                 printer->json ? printer->json->comma : string_of(", "));
    put_line_break(printer);
    if (keys) put_key(printer, sequence_at(keys, i));
    put_value(printer, sequence_at(values, i));
  }
  printer->level--;
  if (values->count) put_line_break(printer);
}

static void put_sequence(Printer *printer, Value value) {
  bool tuple = value.kind == VALUE_TUPLE && !printer->json;
  put(printer, tuple ? "(" : "[");
  put_members(printer, NULL, value.sequence);
  put(printer, !tuple ? "]" : value.sequence->count == 1 ? ",)" : ")");
}

static void put_mapping(Printer *printer, Mapping mapping) {
  if (printer->json && printer->json->sort_keys) {
    mapping.values = sequence_sorted(printer->render, mapping.values, mapping.keys, false);
    mapping.keys = sequence_sorted(printer->render, mapping.keys, mapping.keys, false);
  }
  put(printer, "{");
  put_members(printer, &mapping.keys, &mapping.values);
  put(printer, "}");
}

static void put_value(Printer *printer, Value value) {
  static const char *const TRUTHS[2][2] = {{"False", "True"}, {"false", "true"}};
  bool json = printer->json;
  char number[24];
  render_descend(printer->render);
  switch (value.kind) {
  case VALUE_NONE: put(printer, json ? "null" : "None"); break;
  case VALUE_BOOLEAN: put(printer, TRUTHS[json][value.integer]); break;
  case VALUE_INTEGER:
    snprintf(number, sizeof number, "%" PRId64, value.integer);
    put(printer, number);
    break;
  case VALUE_REAL: put_real(printer, value.real); break;
  case VALUE_STRING: put_quoted(printer, value.string); break;
  case VALUE_LIST:
  case VALUE_TUPLE: put_sequence(printer, value); break;
  case VALUE_MAPPING: put_mapping(printer, *value.mapping); break;
  default:
    // For most of the rest Python writes an address, which no prompt is meant to hold.
    if (json || value.kind != VALUE_UNDEFINED)
      value_mismatch(printer->render, value, "data that can be written");
    put(printer, "Undefined");
  }
  render_ascend(printer->render);
}

String print_json(Render *render, Value value, const JsonStyle *style) {
  Printer printer = {render, EMPTY_STRING, style, 0};
  put_value(&printer, value);
  return printer.out;
}

String print_repr(Render *render, Value value) { return print_json(render, value, NULL); }

String print_value(Render *render, Value value) {
  if (value.kind == VALUE_UNDEFINED) return EMPTY_STRING;
  return value.kind == VALUE_STRING ? value.string : print_repr(render, value);
}
