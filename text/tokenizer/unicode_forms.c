// NFC, NFD, NFKC and NFKD, one letter and its marks at a time so that spans survive. utf8proc's
// own routine would lose them, and it orders marks in quadratic time.
#include "text/tokenizer/encoder.h"

#include <stdlib.h>
#include <utf8proc.h>

enum { MAX_DECOMPOSITION = 18 };  // that of U+FDFA

static int combining_class(int32_t character) {
  return utf8proc_get_property(character)->combining_class;
}

// Whether a character can move past, or merge with, the one before it.
static bool leans_back(int32_t character) {
  utf8proc_category_t category = utf8proc_category(character);
  return (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) ||
         (character >= 0x1161 && character <= 0x11C2);  // Hangul vowels and final consonants
}

static int compare_keys(const void *a, const void *b) {
  uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
  return (left > right) - (left < right);
}

// A stable sort by combining class: a key is the class, the place and the character.
static bool sort_marks(Encoder *encoder, int32_t *marks, size_t count) {
  encoder->more_scratch.length = 0;
  if (!text_reserve(&encoder->more_scratch, count * sizeof(uint64_t), encoder->error)) return false;
  uint64_t *keys = (uint64_t *)encoder->more_scratch.bytes;
  for (size_t i = 0; i < count; i++)
    keys[i] = (uint64_t)combining_class(marks[i]) << 56 | (uint64_t)i << 21 | (uint64_t)marks[i];
  qsort(keys, count, sizeof *keys, compare_keys);
  for (size_t i = 0; i < count; i++) marks[i] = (int32_t)(keys[i] & 0x1FFFFF);
  return true;
}

static bool order_marks(Encoder *encoder, int32_t *characters, size_t count) {
  for (size_t start = 0, end; start < count; start = end + 1) {
    for (end = start; end < count && combining_class(characters[end]);) end++;
    if (end - start > 1 && !sort_marks(encoder, characters + start, end - start)) return false;
  }
  return true;
}

// Decomposes the character at `*at` and all that lean on it into the scratch buffer.
static bool decompose(Encoder *encoder, Slice text, size_t *at, utf8proc_option_t options) {
  Text *characters = &encoder->scratch;
  for (characters->length = 0; *at < text.length; *at += utf8_size(text.bytes[*at])) {
    int32_t parts[MAX_DECOMPOSITION];
    int unused = 0;
    utf8proc_ssize_t count = utf8proc_decompose_char(utf8_character(text.bytes + *at), parts,
                                                     MAX_DECOMPOSITION, options, &unused);
    if (count < 1 || count > MAX_DECOMPOSITION)
      return FAIL(encoder->error, "a character of the text cannot be normalised");
    if (characters->length && !leans_back(parts[0])) break;
    if (!text_add(characters, parts, (size_t)count * sizeof *parts, encoder->error)) return false;
  }
  return true;
}

bool unicode_form_apply(Encoder *encoder, const Step *step, Piece piece) {
  bool compose = step->kind == STEP_NFC || step->kind == STEP_NFKC;
  bool compatible = step->kind == STEP_NFKC || step->kind == STEP_NFKD;
  utf8proc_option_t options = UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                              (compatible ? UTF8PROC_COMPAT : 0);
  Slice text = piece.text;
  for (size_t at = 0; at < text.length;) {
    size_t start = at;
    if (!(text.bytes[at] & 0x80) && (at + 1 == text.length || !(text.bytes[at + 1] & 0x80))) {
      at++;
      continue;
    }
    if (!decompose(encoder, text, &at, options)) return false;
    int32_t *characters = (int32_t *)encoder->scratch.bytes;
    size_t count = encoder->scratch.length / sizeof *characters;
    if (!order_marks(encoder, characters, count)) return false;
    // This composes and then writes UTF-8 over the characters.
    utf8proc_ssize_t size = utf8proc_reencode(characters, (utf8proc_ssize_t)count, options);
    if (size < 0) return FAIL(encoder->error, "%s", utf8proc_errmsg(size));
    Slice normal = {encoder->scratch.bytes, (size_t)size};
    if (!slice_equals(normal, (Slice){text.bytes + start, at - start}) &&
        !step_replace(encoder, step, piece, start, at, normal))
      return false;
  }
  return true;
}
