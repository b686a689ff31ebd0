// Markdown, as md4c reads it. Its text points into the file, but its markup comes with no place.
// So what opens is found by going back from the next text, and what closes by going on from the
// last. Whatever cannot be found that way stays where it is, as a break.
#include "text/documents/anchors.h"
#include "text/documents/characters.h"
#include "text/documents/formats.h"
#include "text/documents/html.h"
#include "text/documents/markdown_dialects.h"
#include "text/documents/markdown_syntax.h"
#include "text/documents/markdown_tables.h"
#include "text/documents/markdown_writer.h"

#include <md4c.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MAX_SPAN_DEPTH = 256, NARROWEST_WRAP = 72 };

typedef struct {
  uint32_t role;
  Range opener;    // empty until it is found
  int first_item;  // of an image's description
  bool is_opaque;
} Span;

typedef struct {
  Document *document;
  const char *bytes;
  const char *flat;  // the same without dialects
  Inlines inlines;
  Widened parsed;  // what md4c reads
  HtmlReader html;
  Layout layout;
  Span spans[MAX_SPAN_DEPTH];
  int depth, found;  // spans that are open, and those of them whose openers were looked for
  size_t at;         // all before it is accounted for
  bool lost;         // unless some markup was not found
  bool starts_line, in_formula;
  int quote_depth, line_count;
  MD_BLOCKTYPE block;
  Range content;  // of the block so far
  Text words;     // of a heading, without its markup
} Reader;

static void add_break(Reader *reader) {
  inlines_add_markup(&reader->inlines, ITEM_BREAK, (Range){reader->at, reader->at}, 0);
}

static bool in_opaque_span(const Reader *reader) {
  return reader->depth && reader->spans[reader->depth - 1].is_opaque;
}

static bool is_hidden(const Reader *reader) {
  return reader->html.hidden.depth || reader->in_formula;
}

// The length of the span's opener that ends at `end`, or 0.
static size_t opener_length(const Reader *reader, Span *span, size_t end) {
  const char *bytes = reader->bytes;
  size_t room = end - reader->at, size = 0;
  char last = room ? bytes[end - 1] : '\0';
  switch (span->role) {
  case ROLE_EMPHASIS: return byte_is_one_of(last, "*_");
  case ROLE_STRONG:
    return room >= 2 && byte_is_one_of(last, "*_") && bytes[end - 2] == last ? 2 : 0;
  case ROLE_IMAGE: return room >= 2 && last == '[' && bytes[end - 2] == '!' ? 2 : 0;
  case ROLE_LINK: span->is_opaque = last == '<'; return byte_is_one_of(last, "[<");
  case ROLE_STRUCK:
    while (size < room && bytes[end - size - 1] == '~') size++;
    return size;
  default:
    while (size < room && bytes[end - size - 1] != '`') size++;
    if (size == room) return 0;
    while (size < room && bytes[end - size - 1] == '`') size++;
    return size;
  }
}

static void note_line(Reader *reader, size_t start) {
  Document *document = reader->document;
  Range line = skeleton_line(document, skeleton_line_start(document, start));
  reader->layout.width = MAX(reader->layout.width, display_width(skeleton_slice(document, line)));
  Range indent = {line.start, line.start};
  while (indent.end < start && byte_is_one_of(reader->bytes[indent.end], " \t>")) indent.end++;
  if (++reader->line_count == 2) reader->layout.extra = indent;
}

// Finds the openers that wait for the text at `start`, and accounts for the bytes before them.
static void reach(Reader *reader, size_t start) {
  int first = reader->depth;
  for (size_t size; first > reader->found; first--, start -= size) {
    Span *span = &reader->spans[first - 1];
    if (!(size = opener_length(reader, span, start))) break;
    span->opener = (Range){start - size, start};
  }
  for (size_t at = reader->at; at < start && !reader->lost; at++)
    reader->lost = !is_blank(reader->bytes[at]) && reader->bytes[at] != '>';
  if ((reader->lost || first > reader->found) && !is_hidden(reader)) add_break(reader);
  if (reader->starts_line && reader->layout.variant == IN_PARAGRAPH) note_line(reader, start);
  for (Span *span = reader->spans + first; span < reader->spans + reader->depth; span++) {
    span->first_item = reader->inlines.count;
    if (span->role != ROLE_IMAGE && !span->is_opaque && !is_hidden(reader))
      inlines_add_markup(&reader->inlines, ITEM_OPEN, span->opener, span->role);
  }
  reader->found = reader->depth;
  reader->lost = reader->starts_line = false;
}

static int enter_span(MD_SPANTYPE type, void *detail, void *context) {
  Reader *reader = context;
  if (reader->depth == MAX_SPAN_DEPTH)
    return !skeleton_refuse(reader->document, reader->at, "markup nests more than %d deep",
                            MAX_SPAN_DEPTH);
  Span span = {.role = ROLE_CODE, .is_opaque = type == MD_SPAN_CODE};
  if (type == MD_SPAN_EM) span.role = ROLE_EMPHASIS;
  if (type == MD_SPAN_STRONG) span.role = ROLE_STRONG;
  if (type == MD_SPAN_DEL) span.role = ROLE_STRUCK;
  if (type == MD_SPAN_A) span.role = ROLE_LINK;
  if (type == MD_SPAN_IMG) span.role = ROLE_IMAGE;
  (void)detail;
  reader->spans[reader->depth++] = span;
  return 0;
}

// A link without a target of its own is looked up by its text, which is about to change.
static size_t link_closer_length(Reader *reader, const Span *span, Slice rest) {
  if (byte_at(rest, 0) != ']') return 0;
  size_t target = markdown_target_length(slice_from(rest, 1));
  if (!target || starts_with(rest, "][]")) {
    Segment edit = {.place = {reader->at, reader->at + 1 + target}, .text = -1};
    edit.layout =
        (Layout){.write = markdown_write_label, .extra = {span->opener.end - 1, reader->at}};
    skeleton_add_segment(reader->document, &edit);
  }
  // They count only right after the link, so they move with it.
  return 1 + target + markdown_attributes_length(slice_from(rest, 1 + target));
}

static size_t closer_length(Reader *reader, const Span *span) {
  Slice rest = slice_from(text_slice(&reader->document->skeleton), reader->at);
  Slice opener = skeleton_slice(reader->document, span->opener);
  if (span->role == ROLE_CODE) {
    size_t end = strcspn(rest.bytes, "`"), ticks = strspn(opener.bytes, "`");
    return strspn(rest.bytes + end, "`") == ticks ? end + ticks : 0;
  }
  if (span->is_opaque) return byte_at(rest, 0) == '>';
  if (span->role == ROLE_LINK || span->role == ROLE_IMAGE)
    return link_closer_length(reader, span, rest);
  return slice_starts_with(rest, opener) ? opener.length : 0;
}

static int leave_span(MD_SPANTYPE type, void *detail, void *context) {
  (void)type, (void)detail;
  Reader *reader = context;
  // md4c 0.4.8 may leave a span that it never entered, if a badge's address has a "[".
  reader->lost |= !reader->depth;
  if (!reader->depth) return 0;
  const Span *span = &reader->spans[--reader->depth];
  reader->found = MIN(reader->found, reader->depth);
  size_t size = reader->lost || !span->opener.end ? 0 : closer_length(reader, span);
  reader->lost = !size;
  if (!size) return 0;
  Range closer = {reader->at, reader->at + size}, whole = {span->opener.start, closer.end};
  reader->at = closer.end;
  if (is_hidden(reader)) return 0;
  if (span->role == ROLE_IMAGE) {
    Layout description = {.write = markdown_write, .variant = reader->layout.variant};
    inlines_flush(&reader->inlines, span->first_item, description);
    inlines_add_markup(&reader->inlines, ITEM_PICTURE, whole, 0);
  } else if (span->is_opaque) {
    inlines_add_markup(&reader->inlines, ITEM_WORD, whole, 0);
  } else {
    inlines_add_markup(&reader->inlines, ITEM_CLOSE, closer, span->role);
  }
  return 0;
}

static void add_prose(Reader *reader, Range range, bool starts_line) {
  Inlines *inlines = &reader->inlines;
  Slice text = skeleton_slice(reader->document, range);
  size_t plain = starts_line ? markdown_directive_length(text) : 0;
  bool follows_marker =
      starts_line && range.start >= DIALECT_MARKER &&
      reader->flat[range.start - DIALECT_MARKER] != reader->bytes[range.start - DIALECT_MARKER] &&
      !strncmp(reader->bytes + range.start - DIALECT_MARKER, "[^", 2);
  if (follows_marker) plain = MIN(strcspn(text.bytes, ":") + 1, text.length);
  if (plain) add_break(reader);
  for (size_t at = plain, size; at < text.length; at += size ? size : 1) {
    ItemKind kind;
    if (!(size = markdown_extension_length(text, at, &kind))) continue;
    inlines_add_verbatim(inlines, (Range){range.start + plain, range.start + at});
    plain = at + size;
    inlines_add_markup(inlines, kind, (Range){range.start + at, range.start + plain}, 0);
  }
  inlines_add_verbatim(inlines, (Range){range.start + plain, range.end});
}

// md4c gives a tag line by line. In a quotation the lines have a ">" between them.
static void add_tag(Reader *reader, Range range) {
  Tag tag;
  size_t end = reader->quote_depth ? range.end : reader->document->skeleton.length;
  if (reader->bytes[range.start] == '<' &&
      html_read_tag(reader->document, (Range){range.start, end}, &tag) && !tag.is_cut_off &&
      tag.bytes.end >= range.end) {
    reader->html.layout = (Layout){.write = markdown_write, .variant = reader->layout.variant};
    html_add_tag(&reader->html, &tag);
    reader->at = tag.bytes.end;
  } else {
    add_break(reader);
  }
}

// A formula between lines of "$$" is plain text to md4c.
static bool is_formula_line(Reader *reader, Range range) {
  Slice line = skeleton_slice(reader->document, skeleton_line(reader->document, range.start));
  bool was_in = reader->in_formula;
  size_t fence = find_string(line, "$$");
  if (was_in || fence == 0)
    reader->in_formula =
        was_in ? fence == SIZE_MAX : find_string(slice_from(line, 2), "$$") == SIZE_MAX;
  return was_in || reader->in_formula;
}

static void add_inline_text(Reader *reader, MD_TEXTTYPE type, Range range) {
  bool escaped =
      type == MD_TEXT_NORMAL && range.start > reader->at && reader->bytes[range.start - 1] == '\\';
  bool starts_line = reader->starts_line && reader->found == reader->depth;
  Range bytes = {range.start - escaped, range.end};
  if (!in_opaque_span(reader) || reader->found < reader->depth) reach(reader, bytes.start);
  reader->at = range.end;
  if (in_opaque_span(reader)) return;
  char decoded[ENTITY_ROOM] = "";
  if (starts_line && type == MD_TEXT_NORMAL && is_formula_line(reader, range)) {
    add_break(reader);
    reader->at = skeleton_line(reader->document, range.start).end;
    reader->lost = true;
  } else if (type == MD_TEXT_HTML) {
    add_tag(reader, range);
  } else if (is_hidden(reader)) {
    return;
  } else if (type == MD_TEXT_ENTITY) {
    html_read_entity(skeleton_slice(reader->document, range), decoded);
    html_add_entity(&reader->inlines, range, decoded);
  } else if (escaped) {
    inlines_add_decoded(&reader->inlines, bytes, skeleton_slice(reader->document, range));
  } else {
    add_prose(reader, range, starts_line);
  }
}

static void end_html_block(Reader *reader) {
  if (reader->content.end) html_add_block(&reader->html, reader->content, true);
  reader->at = MAX(reader->at, reader->content.end);
  reader->content = (Range){0};
}

static void add_to_heading(Reader *reader, MD_TEXTTYPE type, Range range) {
  reader->content = (Range){reader->content.end ? reader->content.start : range.start, range.end};
  if (type == MD_TEXT_NORMAL || type == MD_TEXT_CODE)
    skeleton_append(reader->document, &reader->words, skeleton_slice(reader->document, range));
}

static int add_text(MD_TEXTTYPE type, const MD_CHAR *text, MD_SIZE length, void *context) {
  Reader *reader = context;
  size_t offset = (uintptr_t)text - (uintptr_t)reader->parsed.text.bytes;
  size_t start = widened_place(&reader->parsed, offset);
  size_t size = widened_place(&reader->parsed, offset + length) - start;
  bool is_in_file = offset < reader->parsed.text.length && size;
  if (reader->block == MD_BLOCK_H && is_in_file)
    add_to_heading(reader, type, (Range){start, start + size});
  if (reader->block == MD_BLOCK_CODE) {
    if (is_in_file) reader->at = start + size;
  } else if (reader->block == MD_BLOCK_HTML) {
    if (is_in_file && !reader->quote_depth)
      reader->content = (Range){reader->content.end ? reader->content.start : start, start + size};
  } else if (type == MD_TEXT_BR || type == MD_TEXT_SOFTBR) {
    reader->starts_line = true;
    if (type == MD_TEXT_BR)
      reader->lost = true;
    else if (!is_hidden(reader))
      inlines_add_decoded(&reader->inlines, (Range){reader->at, reader->at}, slice_of(" "));
  } else if (is_in_file && start >= reader->at) {
    add_inline_text(reader, type, (Range){start, start + size});
  } else if (is_in_file && type == MD_TEXT_NORMAL && start + size > reader->at) {
    add_inline_text(reader, type, (Range){reader->at, start + size});
  }
  return reader->document->failed;
}

// The text of a tight list's item is in no paragraph, so any block's edge ends a run of text.
static void end_text(Reader *reader) {
  Layout layout = reader->layout;
  layout.width = reader->line_count > 1 ? MAX(layout.width, NARROWEST_WRAP) : 0;
  inlines_flush(&reader->inlines, 0, layout);
  html_end_paragraph(&reader->html);
  reader->layout = (Layout){.write = markdown_write};
  reader->lost = reader->starts_line = true;
  reader->in_formula = false;
  reader->line_count = reader->depth = reader->found = 0;
}

static int enter_block(MD_BLOCKTYPE type, void *detail, void *context) {
  (void)detail;
  Reader *reader = context;
  end_text(reader);
  reader->block = type;
  reader->quote_depth += type == MD_BLOCK_QUOTE;
  if (type == MD_BLOCK_TH || type == MD_BLOCK_TD) reader->layout.variant = IN_CELL;
  return reader->document->failed;
}

// A heading above a line of dashes starts its line as a paragraph does.
static bool follows_hashes(const Reader *reader) {
  size_t start = skeleton_line_start(reader->document, reader->at);
  return reader->bytes[start + strspn(reader->bytes + start, " \t>-+*0123456789.)")] == '#';
}

static void end_heading(Reader *reader) {
  bool underlined = reader->line_count != 1 || !follows_hashes(reader);
  if (reader->inlines.count) reader->layout.variant = underlined ? IN_UNDERLINED : IN_HEADING;
  if (reader->words.length && !reader->lost)
    anchors_add_heading(reader->document, (Range){reader->content.start, reader->at},
                        text_slice(&reader->words), underlined);
  reader->content = (Range){0};
  reader->words.length = 0;
}

static int leave_block(MD_BLOCKTYPE type, void *detail, void *context) {
  (void)detail;
  Reader *reader = context;
  if (type == MD_BLOCK_HTML) end_html_block(reader);
  if (type == MD_BLOCK_H) end_heading(reader);
  end_text(reader);
  reader->block = MD_BLOCK_DOC;
  reader->quote_depth -= type == MD_BLOCK_QUOTE;
  return reader->document->failed;
}

bool markdown_parse(Document *document) {
  size_t start = markdown_body_start(document);
  const char *from = document->options.from;
  char *flat = strdup(text_slice(&document->skeleton).bytes);
  if (!flat) return FAIL_MEMORY(document->error);
  markdown_flatten_dialects(document, start, flat);
  Reader reader = {document, document->skeleton.bytes, flat, {.document = document}, .at = start};
  markdown_widen_tables(document, flat, start, &reader.parsed);
  reader.html = (HtmlReader){&reader.inlines, true, .language = slice_of(from ? from : "")};
  MD_PARSER parser = {.flags = MD_FLAG_TABLES | MD_FLAG_STRIKETHROUGH | MD_FLAG_TASKLISTS,
                      .enter_block = enter_block,
                      .leave_block = leave_block,
                      .enter_span = enter_span,
                      .leave_span = leave_span,
                      .text = add_text};
  Slice all = text_slice(&reader.parsed.text);
  int status = document->failed ||
               md_parse(all.bytes + start, (MD_SIZE)(all.length - start), &parser, &reader);
  anchors_finish(document);
  free(flat);
  free(reader.words.bytes);
  free(reader.parsed.text.bytes);
  free(reader.parsed.insertions);
  inlines_free(&reader.inlines);
  return !document->failed && (status == 0 || FAIL_MEMORY(document->error));
}
