// Classes of characters, for code that walks over valid UTF-8. A character of -1 stands for the
// edge of the text, and is in no class.
#pragma once

#include "base/text.h"

#include <utf8proc.h>

static inline int32_t character_at(Slice text, size_t at) {
  return at < text.length ? utf8_character(text.bytes + at) : -1;
}

static inline int32_t character_before(Slice text, size_t at) {
  return at ? utf8_character(text.bytes + utf8_before(text.bytes, at)) : -1;
}

static inline bool character_is_in(int32_t character, utf8proc_category_t first,
                                   utf8proc_category_t last) {
  if (character < 0) return false;
  utf8proc_category_t category = utf8proc_category(character);
  return category >= first && category <= last;
}

static inline bool character_is_letter(int32_t character) {
  return character_is_in(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

static inline bool character_is_capital(int32_t character) {
  return character_is_in(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

static inline bool character_is_small(int32_t character) {
  return character_is_in(character, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

static inline bool character_is_digit(int32_t character) {
  return character >= '0' && character <= '9';
}

// Chinese, Japanese, Thai, Lao, Tibetan, Burmese and Khmer put no spaces between words.
static inline bool character_is_unspaced(int32_t character) {
  return (character >= 0x0E00 && character <= 0x109F) ||
         (character >= 0x1780 && character <= 0x17FF) ||
         (character >= 0x2E80 && character <= 0x312F) ||
         (character >= 0x3190 && character <= 0x9FFF) ||
         (character >= 0xF900 && character <= 0xFAFF) ||
         (character >= 0xFF00 && character <= 0xFF9F) ||
         (character >= 0x20000 && character <= 0x3FFFF);
}

// A letter, an accent or a number, in a script where spaces show what a word is.
static inline bool character_is_in_word(int32_t character) {
  return character_is_in(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NO) &&
         !character_is_unspaced(character);
}

static inline bool slice_is_inside_word(Slice text, size_t at) {
  return character_is_in_word(character_before(text, at)) &&
         character_is_in_word(character_at(text, at));
}

static inline Slice slice_part(Slice text, size_t start, size_t end) {
  return (Slice){text.bytes + start, end - start};
}
