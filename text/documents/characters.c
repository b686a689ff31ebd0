#include "text/documents/characters.h"

#include <strings.h>
#include <utf8proc.h>

bool is_named(Slice text, const char *name) {
  return text.length == strlen(name) && strncasecmp(text.bytes, name, text.length) == 0;
}

bool is_listed(Slice text, const char *names) {
  for (const char *end; (end = strchr(names, ' ')); names = end + 1)
    if ((size_t)(end - names) == text.length && strncasecmp(text.bytes, names, text.length) == 0)
      return true;
  return false;
}

bool is_same_language(Slice a, Slice b) {
  size_t length = 0;
  while (is_ascii_letter(byte_at(a, length))) length++;
  return b.length >= length && !is_ascii_letter(byte_at(b, length)) &&
         strncasecmp(a.bytes, b.bytes, length) == 0;
}

size_t find_string(Slice text, const char *sought) {
  const char *found = memmem(text.bytes, text.length, sought, strlen(sought));
  return found ? (size_t)(found - text.bytes) : SIZE_MAX;
}

Slice trim_blanks(Slice text) {
  while (text.length && is_blank(text.bytes[0])) text = slice_from(text, 1);
  while (text.length && is_blank(text.bytes[text.length - 1])) text.length--;
  return text;
}

bool is_word_character(int32_t character) {
  return character_is_in(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NO);
}

bool is_unspaced(int32_t c) {
  return (c >= 0x0E00 && c <= 0x109F) || (c >= 0x1780 && c <= 0x17FF) ||
         (c >= 0x3040 && c <= 0x30FF) || (c >= 0x3400 && c <= 0x9FFF) ||
         (c >= 0xF900 && c <= 0xFAFF) || (c >= 0x20000 && c <= 0x323AF);
}

static bool has(Slice text, bool (*wanted)(int32_t)) {
  for (size_t at = 0; at < text.length; at += utf8_size(text.bytes[at]))
    if (wanted(utf8_character(text.bytes + at))) return true;
  return false;
}

bool has_letter(Slice text) { return has(text, character_is_letter); }

bool has_word_character(Slice text) { return has(text, is_word_character); }

int display_width(Slice text) {
  int width = 0;
  for (size_t at = 0; at < text.length; at += utf8_size(text.bytes[at]))
    width += utf8proc_charwidth(utf8_character(text.bytes + at));
  return width;
}
