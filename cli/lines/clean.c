#include "cli/lines/clean.h"

#include "cli/lines/window.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utf8proc.h>

bool clean_check(const Text *text, Error *error) {
  size_t valid = utf8_valid_length(text_slice(text));
  if (valid == text->length) return true;
  return FAIL(
      error,
      "byte %zu (0x%02X) is not UTF-8; name the file's encoding, as in `encoding=WINDOWS-1252`",
      valid + 1, (unsigned char)text->bytes[valid]);
}

size_t clean_trimmed_length(const Text *text) { return utf8_trim_end(text_slice(text)).length; }

// Nothing below U+0300, whose first byte is 0xCC, changes under NFC.
static bool is_surely_composed(const char *text, size_t length) {
  for (size_t i = 0; i < length; i++)
    if ((unsigned char)text[i] >= 0xcc) return false;
  return true;
}

static bool compose(const char *text, size_t length, Text *composed, Error *error) {
  if (is_surely_composed(text, length)) return line_text_set(composed, text, length, error);
  uint8_t *bytes = NULL;
  utf8proc_ssize_t size = utf8proc_map((const uint8_t *)text, (utf8proc_ssize_t)length, &bytes,
                                       UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  if (size < 0) return FAIL(error, "%s", utf8proc_errmsg(size));
  free(composed->bytes);
  *composed = (Text){(char *)bytes, (size_t)size, (size_t)size + 1};
  return true;
}

// Sorting a run of combining marks takes time in the square of its length.
static bool check_marks(const char *text, size_t length, Error *error) {
  enum { MAX_MARK_RUN = 256 };
  int run = 0;
  for (size_t at = 0; length > MAX_MARK_RUN && at < length; at += utf8_size(text[at])) {
    utf8proc_category_t category = utf8proc_category(utf8_character(text + at));
    run = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ? run + 1 : 0;
    if (run > MAX_MARK_RUN)
      return FAIL(error, "more than %d combining marks in a row; --raw takes them as they are",
                  MAX_MARK_RUN);
  }
  return true;
}

bool clean_text(const Text *text, Text *cleaned, Error *error) {
  size_t length = clean_trimmed_length(text);
  return check_marks(text->bytes, length, error) && compose(text->bytes, length, cleaned, error);
}

// Composition stays within a grapheme, so the two texts agree at the edges of graphemes.
bool clean_restore_spans(const Text *given, Span *spans, int count, Error *error) {
  if (is_surely_composed(given->bytes, given->length)) return true;
  // NFC makes at most three code points of one.
  int32_t *places = calloc(3 * given->length + 1, sizeof *places);
  if (!places) return FAIL_MEMORY(error);
  Text composed = {0};
  int32_t place = 0, known = 0;
  bool ok = true;
  for (size_t at = 0, size; ok && at < given->length; at += size) {
    size = utf8_grapheme_end(text_slice(given), at) - at;
    ok = compose(given->bytes + at, size, &composed, error);
    int32_t before = (int32_t)utf8_count((Slice){given->bytes + at, size});
    int32_t after = (int32_t)utf8_count(text_slice(&composed));
    for (int32_t i = 0; ok && i < after; i++) places[known++] = place + MIN(i, before);
    place += before;
  }
  places[known] = place;
  for (int i = 0; ok && i < count; i++)
    spans[i] = (Span){places[MIN(spans[i].start, known)], places[MIN(spans[i].end, known)]};
  free(composed.bytes);
  free(places);
  return ok;
}
