#include "text/documents/writer.h"

#include "base/list.h"
#include "text/documents/characters.h"
#include "text/documents/placing.h"

#include <stdlib.h>

void write_slice(Writer *writer, Slice text) {
  writer->failed =
      writer->failed || !text_add(&writer->text, text.bytes, text.length, writer->error);
}

void write_string(Writer *writer, const char *string) { write_slice(writer, slice_of(string)); }

static void write_segment(Writer *writer, const Segment *segment) {
  const Document *document = writer->document;
  if (segment->text < 0) {
    if (!writer->makes_edits)
      write_range(writer, segment->place);
    else if (segment->layout.write)
      segment->layout.write(writer, segment, NULL, 0);
    else
      write_slice(writer, range_slice(&document->pool, segment->replacement));
    return;
  }
  Placed placed = {0};
  if (!place_marks(document, segment, writer->translations, &placed, writer->error))
    writer->failed = true;
  else if (!placed.count)
    write_range(writer, segment->place);
  else if (segment->layout.write)
    segment->layout.write(writer, segment, placed.chunks, placed.count);
  else
    write_chunks(writer, segment, placed.chunks, placed.count);
  writer->translated |= placed.count > 0;
  placed_free(&placed);
}

// The first segment from `first` on that starts at `at` or later.
static int find_segment(const Document *document, int first, size_t at) {
  LIST_SKIP(first, document->segment_count, document->segments[middle].place.start < at);
  return first;
}

void write_range(Writer *writer, Range range) {
  const Document *document = writer->document;
  int outer = writer->next_segment;
  for (int i = outer; !writer->failed; i++) {
    i = find_segment(document, i, range.start);
    if (i == document->segment_count || document->segments[i].place.end > range.end) break;
    const Segment *segment = &document->segments[i];
    write_slice(writer, skeleton_slice(document, (Range){range.start, segment->place.start}));
    writer->next_segment = i + 1;
    write_segment(writer, segment);
    range.start = segment->place.end;
  }
  writer->next_segment = outer;
  write_slice(writer, skeleton_slice(document, range));
}

void write_soften(Writer *writer, size_t start) {
  for (size_t at = start; at < writer->text.length; at++)
    if (writer->text.bytes[at] == ' ') writer->text.bytes[at] = SOFT_SPACE;
}

void write_chunks(Writer *writer, const Segment *segment, const Chunk *chunks, int count) {
  for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
    if (chunk->mark) {
      write_range(writer, chunk->mark->bytes);
      continue;
    }
    size_t start = writer->text.length;
    segment->layout.escape(writer, chunk->text);
    if (segment->layout.width) write_soften(writer, start);
  }
}

static bool is_soft(char byte) { return byte == SOFT_SPACE || byte == SOFT_JOINT; }

// The width of the line being written. Looking back further than any width would cost too much.
static int column_of(const Text *text) {
  size_t start = text->length;
  while (start && text->length - start < 1024 && !is_line_end(text->bytes[start - 1])) start--;
  int column = 0;
  for (size_t at = start; at < text->length; at++) column += !utf8_continues(text->bytes[at]);
  return column - (!start && starts_with(text_slice(text), "\xEF\xBB\xBF"));
}

// Takes the text up to the next place where a line may break.
static size_t unbreakable_length(Text *soft, size_t start, const Wrapping *wrapping) {
  for (size_t at = start; at < soft->length; at++) {
    if (!is_soft(soft->bytes[at])) continue;
    if (soft->bytes[at] == SOFT_JOINT || !wrapping->may_break ||
        wrapping->may_break((Slice){soft->bytes, at}, slice_from(text_slice(soft), at + 1)))
      return at - start;
    soft->bytes[at] = ' ';
  }
  return soft->length - start;
}

void write_wrap(Writer *writer, size_t start, const Wrapping *wrapping) {
  Text soft = {0};
  Slice written = slice_from(text_slice(&writer->text), start);
  writer->failed = writer->failed || !text_add(&soft, written.bytes, written.length, writer->error);
  writer->text.length = start;
  int column = column_of(&writer->text);
  for (size_t at = 0; at < soft.length;) {
    Slice word = {soft.bytes + at, unbreakable_length(&soft, at, wrapping)};
    int width = display_width(word), space = at && soft.bytes[at - 1] == SOFT_SPACE;
    if (at && width && column + space + width > wrapping->width) {
      write_string(writer, writer->newline);
      write_slice(writer, wrapping->indent);
      column = (int)wrapping->indent.length;
    } else {
      write_slice(writer, (Slice){" ", (size_t)space});
      column += space;
    }
    write_slice(writer, word);
    column += width;
    at += word.length + 1;
  }
  free(soft.bytes);
}

void escape_xml(Writer *writer, Slice text) {
  for (size_t at = 0; at < text.length; at++) switch (text.bytes[at]) {
    case '&': write_string(writer, "&amp;"); break;
    case '<': write_string(writer, "&lt;"); break;
    case '>': write_string(writer, "&gt;"); break;
    default: write_byte(writer, text.bytes[at]); break;
    }
}
