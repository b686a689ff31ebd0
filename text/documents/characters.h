// Questions about characters and short runs of them that every format asks. All text is UTF-8.
#pragma once

#include "base/word_list.h"
#include "text/prose/characters.h"

static inline bool is_line_end(char c) { return c == '\n' || c == '\r'; }
static inline bool is_blank(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
static inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
static inline bool is_ascii_letter(char c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; }
static inline bool is_ascii_alnum(char c) { return is_digit(c) || is_ascii_letter(c); }

static inline Slice slice_from(Slice text, size_t at) {
  return (Slice){text.bytes + at, text.length - at};
}

// NUL past the end.
static inline char byte_at(Slice text, size_t at) { return at < text.length ? text.bytes[at] : 0; }

// Past the ASCII letters and digits from `at` on, and the signs in `also`.
static inline size_t skip_name(Slice text, size_t at, const char *also) {
  while (is_ascii_alnum(byte_at(text, at)) || byte_is_one_of(byte_at(text, at), also)) at++;
  return at;
}

static inline bool starts_with(Slice text, const char *start) {
  return slice_starts_with(text, slice_of(start));
}

// In either ASCII case.
bool is_named(Slice, const char *name);
// Whether two tags such as "pt" and "pt_BR" start with the same language.
bool is_same_language(Slice a, Slice b);

// Where `sought` first starts, or SIZE_MAX.
size_t find_string(Slice, const char *sought);
Slice trim_blanks(Slice);
// 1 if the doubled sign at `at` opens a phrase, as in "a **b** c"; -1 if it closes one; else 0.
int doubled_sign_side(Slice, size_t at);

bool is_word_character(int32_t);  // a letter, a digit or a combining mark
bool has_letter(Slice);
bool has_word_character(Slice);
// In the cells of a terminal.
int display_width(Slice);
