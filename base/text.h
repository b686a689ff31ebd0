// Growing and borrowed bytes, and a few UTF-8 operations.
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

// Growing bytes. Starts zeroed; the owner frees `bytes`. Once written it is followed by a NUL, but
// it may hold NULs too.
typedef struct {
  char *bytes;
  size_t length, capacity;
} Text;

typedef struct {
  const char *bytes;
  size_t length;
} Slice;

static inline bool byte_is_one_of(char byte, const char *set) { return byte && strchr(set, byte); }

// Makes room for `more` bytes after the present length.
bool text_reserve(Text *, size_t more, Error *);
bool text_add(Text *, const void *bytes, size_t length, Error *);
bool text_add_string(Text *, const char *string, Error *);
bool text_add_character(Text *, int32_t character, Error *);
// Adds any bytes as valid UTF-8, with one U+FFFD for each broken character.
bool text_add_repaired(Text *, Slice bytes, Error *);

Slice text_slice(const Text *);
Slice slice_of(const char *string);
bool slice_starts_with(Slice, Slice start);
bool slice_has_at(Slice, size_t at, const char *mark);
bool slice_equals(Slice, Slice);

Slice utf8_skip_mark(Slice);  // a byte-order mark, if it starts with one
bool utf8_is_valid(Slice);
size_t utf8_valid_length(Slice);        // up to the first broken character
bool utf8_is_space(int32_t character);  // Unicode's White_Space

// These take valid UTF-8.
int32_t utf8_character(const char *bytes);
size_t utf8_before(const char *bytes, size_t at);  // where the character before `at` starts
size_t utf8_count(Slice);
bool utf8_equals_any_case(Slice, Slice);
// Puts change(character) in the first character's place, unless it has another size.
void utf8_change_case(char *bytes, int32_t change(int32_t));
size_t utf8_grapheme_end(Slice, size_t at);
Slice utf8_trim_end(Slice);  // of white space
Slice utf8_trim(Slice);      // at both ends

static inline bool utf8_continues(char byte) { return (byte & 0xC0) == 0x80; }

static inline size_t utf8_size(char lead) {
  uint8_t byte = (uint8_t)lead;
  return (size_t)1 + (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
}

// Assets are little-endian, like every host that xfrun runs on, but need not be aligned.
static inline uint32_t word_at(const char *bytes, size_t index) {
  uint32_t word;
  memcpy(&word, bytes + index * sizeof word, sizeof word);
  return word;
}

#ifdef __cplusplus
}
#endif
