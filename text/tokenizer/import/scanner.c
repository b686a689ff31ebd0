#include "text/tokenizer/import/scanner.h"

#include <ctype.h>
#include <stdlib.h>

static char current(const Scanner *scanner) {
  if (scanner->failed || scanner->at >= scanner->text.length) return '\0';
  return scanner->text.bytes[scanner->at];
}

char scanner_peek(Scanner *scanner) {
  for (;; scanner->at++) {
    char next = current(scanner);
    if (next != ' ' && next != '\n' && next != '\r' && next != '\t') return next;
  }
}

void scanner_expect(Scanner *scanner, char expected) {
  if (scanner_peek(scanner) == expected)
    scanner->at++;
  else
    scanner->failed = true;
}

bool scanner_more(Scanner *scanner, const char brackets[2], size_t index) {
  if (index == 0) scanner_expect(scanner, brackets[0]);
  if (scanner_peek(scanner) == brackets[1]) {
    scanner->at++;
    return false;
  }
  if (index > 0) scanner_expect(scanner, ',');
  return !scanner->failed;
}

// What stands between the quotation marks.
static Slice raw_string(Scanner *scanner, bool *escaped) {
  scanner_expect(scanner, '"');
  Slice text = scanner->text;
  size_t start = scanner->at, end = start;
  for (*escaped = false; end < text.length && text.bytes[end] != '"'; end++) {
    if (text.bytes[end] != '\\') continue;
    *escaped = true;
    end++;
  }
  if (end >= text.length) scanner->failed = true;
  if (scanner->failed) return slice_of("");
  scanner->at = end + 1;
  return (Slice){text.bytes + start, end - start};
}

// The value of "\uXXXX" at `at`, or -1.
static int32_t code_unit(Slice raw, size_t at) {
  char digits[5] = {0};
  if (at + 6 > raw.length || raw.bytes[at] != '\\' || raw.bytes[at + 1] != 'u') return -1;
  memcpy(digits, raw.bytes + at + 2, 4);
  for (int i = 0; i < 4; i++)
    if (!isxdigit((uint8_t)digits[i])) return -1;
  return (int32_t)strtol(digits, NULL, 16);
}

// The character of the escape at `*at`, or -1.
static int32_t take_escape(Slice raw, size_t *at) {
  static const char LETTERS[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
  const char *letter = memchr(LETTERS, raw.bytes[*at + 1], sizeof LETTERS - 1);
  int32_t unit = letter ? MEANINGS[letter - LETTERS] : code_unit(raw, *at);
  *at += letter ? 2 : 6;
  if (unit < 0xD800 || unit > 0xDFFF) return unit;
  int32_t low = code_unit(raw, *at);
  *at += 6;
  if (unit > 0xDBFF || low < 0xDC00 || low > 0xDFFF) return -1;
  return 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00);
}

Slice scanner_string(Scanner *scanner, Text *buffer) {
  bool escaped;
  Slice raw = raw_string(scanner, &escaped);
  if (!escaped) return raw;
  Error unused;  // running out of memory counts as a fault in the text
  buffer->length = 0;
  for (size_t at = 0; at < raw.length && !scanner->failed;) {
    if (raw.bytes[at] == '\\') {
      int32_t character = take_escape(raw, &at);
      scanner->failed = character < 0 || !text_add_character(buffer, character, &unused);
    } else {
      scanner->failed = !text_add(buffer, raw.bytes + at++, 1, &unused);
    }
  }
  return scanner->failed ? slice_of("") : text_slice(buffer);
}

Slice scanner_key(Scanner *scanner, Text *buffer) {
  Slice key = scanner_string(scanner, buffer);
  scanner_expect(scanner, ':');
  return key;
}

static bool in_bare_value(char next) {
  return isalnum((uint8_t)next) || next == '-' || next == '+' || next == '.';
}

double scanner_number(Scanner *scanner) {
  char digits[64], *end;
  size_t length = 0;
  for (scanner_peek(scanner); length < sizeof digits - 1 && in_bare_value(current(scanner));)
    digits[length++] = scanner->text.bytes[scanner->at++];
  digits[length] = '\0';
  double number = strtod(digits, &end);
  if (!length || *end) scanner->failed = true;
  return scanner->failed ? 0 : number;
}

Slice scanner_skip(Scanner *scanner) {
  scanner_peek(scanner);
  size_t start = scanner->at, depth = 0;
  while (in_bare_value(current(scanner))) scanner->at++;
  while (!scanner->failed && (depth > 0 || scanner->at == start)) {
    char next = current(scanner);
    bool escaped, opens = next == '[' || next == '{', closes = next == ']' || next == '}';
    if (next == '"') {
      raw_string(scanner, &escaped);
    } else if (!next || (!opens && depth == 0)) {
      scanner->failed = true;
    } else {
      depth = depth + opens - closes;
      scanner->at++;
    }
  }
  return (Slice){scanner->text.bytes + start, scanner->failed ? 0 : scanner->at - start};
}
