#include "text/compose.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utf8proc.h>

// Nothing below U+0300, whose first byte is 0xCC, changes under NFC. Nor do the dashes and quotes
// from U+2010 to U+203F.
bool compose_is_needless(Slice text) {
  const uint8_t *bytes = (const uint8_t *)text.bytes;
  for (size_t i = 0; i < text.length; i++)
    if (bytes[i] >= 0xCC && !(bytes[i] == 0xE2 && bytes[i + 1] == 0x80 && bytes[i + 2] >= 0x90))
      return false;
  return true;
}

// Sorting a run of combining marks takes time in the square of its length.
static bool check_marks(Slice text, Error *error) {
  enum { MAX_MARK_RUN = 256 };
  int run = 0;
  if (text.length <= MAX_MARK_RUN) return true;
  for (size_t at = 0; at < text.length; at += utf8_size(text.bytes[at])) {
    utf8proc_category_t category = utf8proc_category(utf8_character(text.bytes + at));
    run = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ? run + 1 : 0;
    if (run > MAX_MARK_RUN)
      return FAIL(error, "more than %d combining marks in a row; `raw` takes them as they are",
                  MAX_MARK_RUN);
  }
  return true;
}

bool compose_add(Text *composed, Slice text, Error *error) {
  if (compose_is_needless(text)) return text_add(composed, text.bytes, text.length, error);
  if (!check_marks(text, error)) return false;
  uint8_t *bytes = NULL;
  utf8proc_ssize_t size = utf8proc_map((const uint8_t *)text.bytes, (utf8proc_ssize_t)text.length,
                                       &bytes, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  if (size < 0) return FAIL(error, "%s", utf8proc_errmsg(size));
  bool ok = text_add(composed, bytes, (size_t)size, error);
  free(bytes);
  return ok;
}

// Composition stays within a grapheme, so the two texts agree at the edges of graphemes.
bool compose_restore_spans(Slice given, Span *spans, int count, Error *error) {
  if (compose_is_needless(given)) return true;
  // NFC makes at most three code points of one.
  int32_t *places = calloc(3 * given.length + 1, sizeof *places);
  if (!places) return FAIL_MEMORY(error);
  Text composed = {0};
  int32_t place = 0, known = 0;
  bool ok = true;
  for (size_t at = 0, end; ok && at < given.length; at = end) {
    end = utf8_grapheme_end(given, at);
    Slice grapheme = {given.bytes + at, end - at};
    composed.length = 0;
    ok = compose_add(&composed, grapheme, error);
    int32_t before = (int32_t)utf8_count(grapheme);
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
