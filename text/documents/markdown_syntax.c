#include "text/documents/markdown_syntax.h"

#include "text/documents/characters.h"
#include "text/documents/html.h"

#include <sys/param.h>

enum { LONGEST = 512 };  // of an extension

static Slice trimmed_line(const Document *document, Range line) {
  return utf8_trim_end(skeleton_slice(document, line));
}

size_t markdown_body_start(const Document *document) {
  size_t start = skeleton_start(document);
  Range line = skeleton_line(document, start);
  Slice fence = trimmed_line(document, line);
  if (!is_listed(fence, "--- +++ ")) return start;
  for (int count = 0; line.end < document->skeleton.length; count++) {
    line = skeleton_line(document, skeleton_next_line(document, line));
    Slice text = trimmed_line(document, line);
    if (slice_equals(text, fence) || is_named(text, "..."))
      return skeleton_next_line(document, line);
    // Otherwise it was a rule, with prose below it.
    if (!count && !starts_with(text, "#") && !memchr(text.bytes, ':', text.length) &&
        !memchr(text.bytes, '=', text.length) && !starts_with(text, "["))
      break;
  }
  return start;
}

// Past the byte `close`, or 0.
static size_t skip_past(Slice text, size_t at, char close, const char *forbidden) {
  for (; at < text.length && !byte_is_one_of(text.bytes[at], forbidden); at++) {
    if (text.bytes[at] == close) return at + 1;
    at += text.bytes[at] == '\\';
  }
  return 0;
}

// Also passes the ">" that starts a quoted line.
static size_t skip_blanks(Slice text, size_t at) {
  bool new_line = false;
  for (; is_blank(byte_at(text, at)) || (new_line && byte_at(text, at) == '>'); at++)
    new_line |= is_line_end(text.bytes[at]);
  return at;
}

static size_t skip_destination(Slice text, size_t at) {
  if (byte_at(text, at) == '<') return skip_past(text, at + 1, '>', "<\r\n");
  for (int depth = 0; at < text.length && !is_blank(text.bytes[at]); at++) {
    depth += (text.bytes[at] == '(') - (text.bytes[at] == ')');
    if (depth < 0) break;
    at += text.bytes[at] == '\\' && !is_blank(byte_at(text, at + 1));
  }
  return at;
}

size_t markdown_target_length(Slice text) {
  if (byte_at(text, 0) == '[') return skip_past(text, 1, ']', "[");
  if (byte_at(text, 0) != '(') return 0;
  size_t at = skip_destination(text, skip_blanks(text, 1));
  if (!at) return 0;
  at = skip_blanks(text, at);
  char quote = byte_at(text, at);
  if (byte_is_one_of(quote, "\"'("))
    at = quote == '(' ? skip_past(text, at + 1, ')', "(") : skip_past(text, at + 1, quote, "");
  if (!at) return 0;
  at = skip_blanks(text, at);
  return byte_at(text, at) == ')' ? at + 1 : 0;
}

// As GitHub ends one: not with a stop, or with a bracket that it did not open.
static size_t address_length(Slice text) {
  if (!starts_with(text, "http://") && !starts_with(text, "https://") &&
      !starts_with(text, "ftp://") && !starts_with(text, "www."))
    return 0;
  size_t end = 0;
  int open = 0;
  for (; end < text.length && !is_blank(text.bytes[end]) && text.bytes[end] != '<'; end++)
    open += (text.bytes[end] == '(') - (text.bytes[end] == ')');
  while (byte_is_one_of(text.bytes[end - 1], ".,:;!?'\"") ||
         (text.bytes[end - 1] == ')' && open++ < 0))
    end--;
  return end;
}

// Pandoc's rule, which leaves "$5 and $10" alone.
static size_t formula_length(Slice text) {
  if (starts_with(text, "$$")) {
    size_t end = find_string(slice_from(text, 2), "$$");
    return end == SIZE_MAX ? 0 : end + 4;
  }
  size_t end = skip_past(text, 1, '$', "");
  bool closes = end && !is_blank(text.bytes[end - 2]) && !is_digit(byte_at(text, end));
  return closes && !is_blank(text.bytes[1]) ? end : 0;
}

static size_t emoji_length(Slice text) {
  size_t end = skip_name(text, 1, "_+-");
  return end > 2 && byte_at(text, end) == ':' ? end + 1 : 0;
}

size_t markdown_indexed_length(Slice text) {
  size_t length = 0;
  for (size_t at = skip_name(text, 0, ""); at && byte_is_one_of(byte_at(text, at), "~^");
       at = length) {
    size_t end = skip_name(text, at + 1, "");
    end += byte_is_one_of(byte_at(text, end), "+-");
    if (end == at + 1 || byte_at(text, end) != text.bytes[at]) break;
    length = skip_name(text, end + 1, "");
  }
  return length;
}

size_t markdown_attributes_length(Slice text) {
  if (byte_at(text, 0) != '{') return 0;
  size_t start = 1 + (byte_at(text, 1) == ' '), end = start;
  text.length = MIN(text.length, LONGEST);
  while (is_ascii_letter(byte_at(text, end)) || byte_at(text, end) == '-') end++;
  return byte_is_one_of(byte_at(text, end), end == start ? "#:." : "=")
             ? skip_past(text, 1, '}', "{\r\n")
             : 0;
}

size_t markdown_extension_length(Slice text, size_t at, ItemKind *kind) {
  Slice rest = slice_from(text, at), near = {rest.bytes, MIN(rest.length, LONGEST)};
  bool starts_word = !at || !is_ascii_alnum(text.bytes[at - 1]);
  char second = byte_at(rest, 1);
  *kind = ITEM_WORD;
  switch (rest.bytes[0]) {
  case '$': return formula_length(near);
  case ':': *kind = ITEM_PICTURE; return starts_word ? emoji_length(near) : 0;
  case '=': {
    int side = doubled_sign_side(text, at);
    *kind = side > 0 ? ITEM_OPEN : ITEM_CLOSE;
    return side ? 2 : 0;
  }
  case '{':
    if (byte_is_one_of(second, "{%")) return template_length(rest, kind);
    *kind = ITEM_BREAK;
    return markdown_attributes_length(rest);
  case '[':
    if (second == '[') {
      size_t end = find_string(near, "]]");
      return end == SIZE_MAX ? 0 : end + 2;
    }
    if (second == '@' || starts_with(rest, "[-@")) return skip_past(near, 1, ']', "[");
    *kind = ITEM_POINT;
    return second == '^' ? skip_past(near, 1, ']', " [") : 0;
  default: return starts_word ? MAX(address_length(rest), markdown_indexed_length(rest)) : 0;
  }
}

size_t markdown_directive_length(Slice line) {
  if (starts_with(line, ":::") || starts_with(line, "!!! ") || starts_with(line, "??? ") ||
      is_named(line, "[TOC]"))
    return line.length;
  if (starts_with(line, "[!")) return skip_past(line, 1, ']', " [");
  size_t end = starts_with(line, "[^") ? skip_past(line, 1, ']', " [") : 0;
  return end && byte_at(line, end) == ':' ? end + 1 : 0;
}
