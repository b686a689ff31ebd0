#include "text/documents/characters.h"

#include <strings.h>
#include <utf8proc.h>

bool is_named(Slice text, const char *name) {
  return text.length == strlen(name) && strncasecmp(text.bytes, name, text.length) == 0;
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

// Whether exactly two of the sign stand here, with a phrase on one side and no word on the other.
static bool flanks(Slice text, size_t at, char sign, bool opens) {
  char before = at ? text.bytes[at - 1] : '\0', after = byte_at(text, at + 2);
  char inner = opens ? after : before, outer = opens ? before : after;
  return byte_at(text, at) == sign && byte_at(text, at + 1) == sign && before != sign &&
         after != sign && inner && !is_blank(inner) && !is_ascii_alnum(outer);
}

int doubled_sign_side(Slice text, size_t at) {
  enum { LONGEST = 256 };
  char sign = text.bytes[at];
  for (size_t far = 3; far < LONGEST && far <= at && flanks(text, at, sign, false); far++) {
    if (flanks(text, at - far, sign, true)) return -1;
    if (flanks(text, at - far, sign, false)) break;
  }
  for (size_t far = 3; far < LONGEST && at + far < text.length && flanks(text, at, sign, true);
       far++)
    if (flanks(text, at + far, sign, false)) return 1;
  return 0;
}

Slice trim_blanks(Slice text) {
  while (text.length && is_blank(text.bytes[0])) text = slice_from(text, 1);
  while (text.length && is_blank(text.bytes[text.length - 1])) text.length--;
  return text;
}

bool is_word_character(int32_t character) {
  return character_is_in(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NO);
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
