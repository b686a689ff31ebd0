// A template's strings: valid UTF-8 with a mark for each byte, which says where it came from.
#pragma once

#include "text/chat/jinja/render.h"

// A view that never changes. Start one to build on from EMPTY_STRING.
typedef struct {
  const char *bytes;
  const uint8_t *marks;  // NULL: all 0
  size_t length;
  struct StringRoom *room;  // where the bytes lie, if more may follow them there
} String;

#define EMPTY_STRING ((String){.bytes = ""})

static inline String string_of(const char *text) {
  return (String){.bytes = text, .length = strlen(text)};
}

static inline Slice string_slice(String string) { return (Slice){string.bytes, string.length}; }

static inline String string_part(String string, size_t from, size_t to) {
  return (String){string.bytes + from, string.marks ? string.marks + from : NULL, to - from,
                  string.room};
}

static inline bool string_is(String string, const char *text) {
  return slice_equals(string_slice(string), slice_of(text));
}

static inline uint8_t string_mark(String string, size_t at) {
  return string.marks ? string.marks[at] : 0;
}

// Adding to the newest view of some bytes costs only what is added, as `a = a + b` in a loop needs.
void string_add(Render *, String *, String more);
void string_add_marked(Render *, String *, Slice more, uint8_t mark);
void string_add_text(Render *, String *, const char *text);
void string_add_character(Render *, String *, int32_t character, uint8_t mark);

int string_compare(Render *, String, String);
// The first place at or after `from`, or the last place of all. SIZE_MAX if there is none.
size_t string_find(Render *, String, String sought, size_t from);
size_t string_find_last(Render *, String, String sought);
size_t string_count(Render *, String);                 // of characters
size_t string_offset(Render *, String, size_t index);  // of a character; the length past the last

bool string_space_at(String, size_t at);  // by Python's rule
enum { STRIP_LEFT = 1, STRIP_RIGHT = 2, STRIP_BOTH = 3 };
// Takes white space from the ends, or else any of `characters`.
String string_strip(Render *, String, const String *characters, int ends);
// A negative `most` replaces all.
String string_replace(Render *, String, String old, String with, int64_t most);
String string_escape_html(Render *, String);

// Python's title() starts a word after any character without case; Jinja's after few.
typedef enum { CASE_LOWER, CASE_UPPER, CASE_CAPITAL, CASE_PYTHON_TITLE, CASE_JINJA_TITLE } Casing;
String string_recase(Render *, String, Casing);
