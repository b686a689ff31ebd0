// Plain text: paragraphs whose lines were wrapped by hand, or a whole file as one text.
#include "text/documents/characters.h"
#include "text/documents/formats.h"
#include "text/documents/inlines.h"
#include "text/documents/writer.h"

#include <sys/param.h>

// A line that stops short of this share of its block's width was ended on purpose.
enum { FULL_PERCENT = 70, NARROWEST_WRAP = 30 };

typedef struct {
  Range whole, indent, text;  // the text follows any bullet or number
  bool starts_item;
} Line;

static size_t bullet_length(Slice text) {
  size_t end = 0;
  while (end < 3 && is_digit(byte_at(text, end))) end++;
  if (end ? byte_is_one_of(byte_at(text, end), ".)") : byte_is_one_of(byte_at(text, 0), "-*+"))
    end++;
  else
    end = starts_with(text, "•") ? strlen("•") : 0;
  return end && byte_is_one_of(byte_at(text, end), " \t") ? end : 0;
}

static Line read_line(const Document *document, size_t at) {
  Line line = {.whole = skeleton_line(document, at)};
  line.indent = (Range){at, at + strspn(document->skeleton.bytes + at, " \t>")};
  Range rest = {line.indent.end, line.whole.end};
  size_t bullet = bullet_length(skeleton_slice(document, rest));
  line.starts_item = bullet > 0;
  line.text = skeleton_trim(document, (Range){rest.start + bullet, rest.end});
  return line;
}

static Line next_line(const Document *document, const Line *line) {
  return read_line(document, skeleton_next_line(document, line->whole));
}

static bool has_words(const Document *document, const Line *line) {
  return has_word_character(skeleton_slice(document, line->text));
}

static int width_of(const Document *document, const Line *line) {
  return display_width(skeleton_slice(document, (Range){line->whole.start, line->text.end}));
}

static bool runs_on(const Document *document, const Line *line, const Line *next, int width) {
  if (!has_words(document, next) || next->starts_item) return false;
  Slice word = skeleton_slice(document, next->text);
  word.length = MIN(word.length, find_string(word, " "));
  int reach = width_of(document, line) + 1 + display_width(word);
  return reach * 100 > width * FULL_PERCENT && (reach > width || width >= NARROWEST_WRAP);
}

static void write_paragraph(Writer *writer, const Segment *segment, const Chunk *chunks,
                            int count) {
  size_t start = writer->text.length;
  write_chunks(writer, segment, chunks, count);
  Slice indent = skeleton_slice(writer->document, segment->layout.extra);
  write_wrap(writer, start, &(Wrapping){segment->layout.width, indent, NULL});
}

// Returns the line after the paragraph.
static Line add_paragraph(Inlines *inlines, Line line, int width) {
  const Document *document = inlines->document;
  Layout layout = {write_slice, write_paragraph, .extra = line.indent};
  for (int count = 1;; count++) {
    inlines_add_verbatim(inlines, line.text);
    Line next = next_line(document, &line);
    bool is_alike = count == 1 || slice_equals(skeleton_slice(document, line.indent),
                                               skeleton_slice(document, next.indent));
    if (!is_alike || !runs_on(document, &line, &next, width)) {
      inlines_flush(inlines, 0, layout);
      return next;
    }
    inlines_add_decoded(inlines, (Range){line.text.end, next.text.start}, slice_of(" "));
    layout.width = width;
    layout.extra = next.indent;
    line = next;
  }
}

bool paragraphs_parse(Document *document) {
  Inlines inlines = {.document = document};
  Line line = read_line(document, skeleton_start(document));
  while (line.whole.start < document->skeleton.length) {
    int width = 0;
    for (Line other = line; has_words(document, &other); other = next_line(document, &other))
      width = MAX(width, width_of(document, &other));
    if (!has_words(document, &line))
      line = next_line(document, &line);
    else
      while (has_words(document, &line)) line = add_paragraph(&inlines, line, width);
  }
  inlines_free(&inlines);
  return true;
}

bool whole_parse(Document *document) {
  Range text =
      skeleton_trim(document, (Range){skeleton_start(document), document->skeleton.length});
  skeleton_add_plain(document, text, skeleton_slice(document, text),
                     (Layout){.escape = write_slice});
  return true;
}
