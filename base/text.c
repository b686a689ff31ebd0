#include "base/text.h"

#include <stdlib.h>
#include <utf8proc.h>

bool text_reserve(Text *text, size_t more, Error *error) {
  if (more < text->capacity - text->length) return true;
  if (more > SIZE_MAX / 4 - text->length) return FAIL_MEMORY(error);
  size_t capacity = text->length + more + 1;
  if (capacity < 2 * text->capacity + 256) capacity = 2 * text->capacity + 256;
  char *bytes = realloc(text->bytes, capacity);
  if (!bytes) return FAIL_MEMORY(error);
  text->bytes = bytes;
  text->capacity = capacity;
  return true;
}

bool text_add(Text *text, const void *bytes, size_t length, Error *error) {
  if (!text_reserve(text, length, error)) return false;
  if (length) memcpy(text->bytes + text->length, bytes, length);
  text->length += length;
  text->bytes[text->length] = '\0';
  return true;
}

bool text_add_string(Text *text, const char *string, Error *error) {
  return text_add(text, string, strlen(string), error);
}

bool text_add_character(Text *text, int32_t character, Error *error) {
  uint8_t bytes[4];
  return text_add(text, bytes, (size_t)utf8proc_encode_char(character, bytes), error);
}

// How many of the first bytes could begin one character.
static size_t plausible_bytes(const uint8_t *bytes, size_t length) {
  uint8_t lead = bytes[0];
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = 0x80, high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF4) high = 0x8F;
  if (length < 2 || bytes[1] < low || bytes[1] > high) return 1;
  size_t count = 2;
  while (count < utf8_size((char)lead) && count < length && utf8_continues((char)bytes[count]))
    count++;
  return count;
}

size_t utf8_valid_length(Slice text) {
  const uint8_t *bytes = (const uint8_t *)text.bytes;
  size_t at = 0;
  while (at < text.length) {
    size_t size = utf8_size(text.bytes[at]);
    if (bytes[at] >= 0x80 && plausible_bytes(bytes + at, text.length - at) != size) break;
    at += size;
  }
  return at;
}

bool text_add_repaired(Text *text, Slice rest, Error *error) {
  for (;;) {
    size_t valid = utf8_valid_length(rest);
    if (!text_add(text, rest.bytes, valid, error)) return false;
    if (valid == rest.length) return true;
    if (!text_add_character(text, 0xFFFD, error)) return false;
    size_t broken = plausible_bytes((const uint8_t *)rest.bytes + valid, rest.length - valid);
    size_t done = valid + (broken ? broken : 1);
    rest = (Slice){rest.bytes + done, rest.length - done};
  }
}

Slice text_slice(const Text *text) { return (Slice){text->bytes ? text->bytes : "", text->length}; }

Slice slice_of(const char *string) { return (Slice){string, strlen(string)}; }

bool slice_starts_with(Slice text, Slice start) {
  return text.length >= start.length &&
         (start.length == 0 || memcmp(text.bytes, start.bytes, start.length) == 0);
}

bool slice_has_at(Slice text, size_t at, const char *mark) {
  return at < text.length &&
         slice_starts_with((Slice){text.bytes + at, text.length - at}, slice_of(mark));
}

bool slice_equals(Slice a, Slice b) { return a.length == b.length && slice_starts_with(a, b); }

bool utf8_is_valid(Slice text) { return utf8_valid_length(text) == text.length; }

bool utf8_is_space(int32_t character) {
  if (character <= 0x85)
    return character == ' ' || character == 0x85 || (character >= '\t' && character <= '\r');
  utf8proc_category_t category = utf8proc_category(character);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

int32_t utf8_character(const char *bytes) {
  int32_t character = (uint8_t)bytes[0];
  if (character >= 0x80)
    utf8proc_iterate((const uint8_t *)bytes, (utf8proc_ssize_t)utf8_size(bytes[0]), &character);
  return character;
}

size_t utf8_before(const char *bytes, size_t at) {
  do at--;
  while (at > 0 && utf8_continues(bytes[at]));
  return at;
}

bool utf8_equals_any_case(Slice a, Slice b) {
  size_t i = 0, j = 0;
  for (; i < a.length && j < b.length; i += utf8_size(a.bytes[i]), j += utf8_size(b.bytes[j]))
    if (utf8proc_tolower(utf8_character(a.bytes + i)) !=
        utf8proc_tolower(utf8_character(b.bytes + j)))
      return false;
  return i >= a.length && j >= b.length;
}

void utf8_change_case(char *bytes, int32_t change(int32_t)) {
  uint8_t other[4];
  size_t size = (size_t)utf8proc_encode_char(change(utf8_character(bytes)), other);
  if (size == utf8_size(*bytes)) memcpy(bytes, other, size);
}

size_t utf8_count(Slice text) {
  size_t count = 0;
  for (size_t at = 0; at < text.length; at++) count += !utf8_continues(text.bytes[at]);
  return count;
}

size_t utf8_grapheme_end(Slice text, size_t at) {
  int32_t state = 0, last = utf8_character(text.bytes + at);
  for (at += utf8_size(text.bytes[at]); at < text.length; at += utf8_size(text.bytes[at])) {
    int32_t next = utf8_character(text.bytes + at);
    if ((last | next) < 0x80 && last != '\r') break;
    if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
    last = next;
  }
  return at;
}

Slice utf8_trim_end(Slice text) {
  while (text.length) {
    size_t last = utf8_before(text.bytes, text.length);
    if (!utf8_is_space(utf8_character(text.bytes + last))) break;
    text.length = last;
  }
  return text;
}

Slice utf8_trim(Slice text) {
  size_t start = 0;
  while (start < text.length && utf8_is_space(utf8_character(text.bytes + start)))
    start += utf8_size(text.bytes[start]);
  return utf8_trim_end((Slice){text.bytes + start, text.length - start});
}

Slice utf8_skip_mark(Slice text) {
  Slice mark = slice_of("\xEF\xBB\xBF");
  if (!slice_starts_with(text, mark)) return text;
  return (Slice){text.bytes + mark.length, text.length - mark.length};
}
