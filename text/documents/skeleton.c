#include "text/documents/skeleton.h"

#include "base/list.h"
#include "text/documents/characters.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool skeleton_refuse(Document *document, size_t at, const char *format, ...) {
  if (document->failed) return false;
  char reason[sizeof document->error->message];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  size_t line = 1;
  const char *bytes = document->skeleton.bytes;
  for (size_t i = 0; i < at; i++)
    line += bytes[i] == '\n' || (bytes[i] == '\r' && bytes[i + 1] != '\n');
  document->failed = true;
  return FAIL(document->error, "line %zu: %s", line, reason);
}

bool skeleton_check_target(Document *document, size_t at, Slice language) {
  const char *from = document->options.from, *to = document->options.to;
  if (!to || !language.length || is_same_language(language, slice_of(to)) ||
      (from && is_same_language(language, slice_of(from))))
    return true;
  return skeleton_refuse(document, at, "the catalogue is for the language '%.*s', not for '%s'",
                         (int)language.length, language.bytes, to);
}

void skeleton_append(Document *document, Text *text, Slice more) {
  if (document->failed) return;
  // A catalogue's skeleton holds each message once more for every plural form.
  if (text->length + more.length > (size_t)4 * MAX_DOCUMENT_BYTES)
    document->failed = !FAIL(document->error, "it grows past %d MiB when laid out for translation",
                             4 * (MAX_DOCUMENT_BYTES >> 20));
  else
    document->failed = !text_add(text, more.bytes, more.length, document->error);
}

void skeleton_replace(Document *document, Text skeleton) {
  free(document->skeleton.bytes);
  document->skeleton = skeleton;
}

static Range add_to_pool(Document *document, Slice bytes) {
  size_t start = document->pool.length;
  skeleton_append(document, &document->pool, bytes);
  return (Range){start, document->pool.length};
}

int skeleton_add_text(Document *document, Slice bytes, bool is_phrase) {
  DocumentText text = {add_to_pool(document, bytes), is_phrase};
  SKELETON_APPEND(document, document->texts, document->text_count, &text);
  return document->text_count - 1;
}

void skeleton_add_segment(Document *document, const Segment *segment) {
  SKELETON_APPEND(document, document->segments, document->segment_count, segment);
  for (int i = 0; !document->failed && segment->text >= 0 && i < segment->mark_count; i++) {
    const Mark *mark = &document->marks[segment->first_mark + i];
    DocumentText *text = &document->texts[segment->text];
    text->has_marks |=
        mark->kind != MARK_WORD && mark->at && mark->at < text->bytes.end - text->bytes.start;
  }
}

void skeleton_add_plain(Document *document, Range place, Slice text, Layout layout) {
  if (!has_letter(text)) return;
  Segment segment = {.place = place, .layout = layout, .keeps_lines = true};
  segment.text = skeleton_add_text(document, text, false);
  skeleton_add_segment(document, &segment);
}

void skeleton_add_edit(Document *document, Range place, const char *format, ...) {
  char bytes[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(bytes, sizeof bytes, format, arguments);
  va_end(arguments);
  Segment edit = {.place = place, .text = -1};
  edit.replacement = add_to_pool(document, slice_of(bytes));
  skeleton_add_segment(document, &edit);
}

size_t skeleton_start(const Document *document) {
  return document->skeleton.length - utf8_skip_mark(text_slice(&document->skeleton)).length;
}

Range skeleton_line(const Document *document, size_t at) {
  const Text *text = &document->skeleton;
  size_t end = at;
  while (end < text->length && !is_line_end(text->bytes[end])) end++;
  return (Range){at, end};
}

size_t skeleton_next_line(const Document *document, Range line) {
  if (line.end == document->skeleton.length) return line.end;
  const char *end = document->skeleton.bytes + line.end;
  return line.end + (end[0] == '\r' && end[1] == '\n' ? 2 : 1);
}

size_t skeleton_line_start(const Document *document, size_t at) {
  size_t first = skeleton_start(document);
  while (at > first && !is_line_end(document->skeleton.bytes[at - 1])) at--;
  return at;
}

const char *skeleton_newline(const Document *document) {
  const char *end = text_slice(&document->skeleton).bytes + skeleton_line(document, 0).end;
  if (end[0] != '\r') return "\n";
  return end[1] == '\n' ? "\r\n" : "\r";
}

Range skeleton_trim(const Document *document, Range range) {
  const char *bytes = document->skeleton.bytes;
  while (range.start < range.end && is_blank(bytes[range.start])) range.start++;
  while (range.start < range.end && is_blank(bytes[range.end - 1])) range.end--;
  return range;
}
