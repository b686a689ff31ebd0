#include "text/documents/markdown_writer.h"

#include "text/documents/characters.h"
#include "text/documents/markdown_syntax.h"

#include <md4c.h>
#include <stdlib.h>

static bool is_alphanumeric(char byte) { return is_ascii_alnum(byte) || (byte & 0x80); }

// Where a line that starts with this text would be taken for a list, a heading or the like.
static size_t block_marker_at(Slice text) {
  size_t digits = 0;
  while (is_digit(byte_at(text, digits))) digits++;
  if (!digits) return byte_is_one_of(byte_at(text, 0), "#>+-=:|!") ? 0 : SIZE_MAX;
  bool numbers =
      byte_is_one_of(byte_at(text, digits), ".)") && !is_ascii_alnum(byte_at(text, digits + 1));
  return numbers ? digits : SIZE_MAX;
}

static bool is_inside_word(Slice text, size_t at) {
  return at && at + 1 < text.length &&
         is_word_character(utf8_character(text.bytes + utf8_before(text.bytes, at))) &&
         is_word_character(utf8_character(text.bytes + at + 1));
}

// `before` is the byte last written. At the text's end, markup may follow.
static bool needs_backslash(Slice text, size_t at, char before, int variant) {
  char after = byte_at(text, at + 1);
  switch (text.bytes[at]) {
  case '*':
  case '`':
  case '[':
  case ']':
  case '~': return true;
  case '_': return !is_inside_word(text, at);
  case '\\': return !is_alphanumeric(after);
  case '<': return after != ' ';
  case '&': return after != ' ';
  case '!': return !after;
  case '(': return before == ']';
  case ':': return before == ']' || after == '/';
  case '.': return at >= 3 && starts_with(slice_from(text, at - 3), "www");
  case '{':
  case '%': return before == '{';
  case '#': return variant == IN_HEADING && !is_alphanumeric(after) && !is_ascii_alnum(before);
  case '|': return variant == IN_CELL;
  default: return false;
  }
}

static void write_text(Writer *writer, const Layout *layout, Slice text, bool first, bool last) {
  size_t start = writer->text.length;
  size_t marker = first && layout->variant != IN_HEADING ? block_marker_at(text) : SIZE_MAX;
  // No link follows the segment's last "!" unless the skeleton has one there.
  bool exclaims = last && text.bytes[text.length - 1] == '!';
  text.length -= exclaims;
  for (size_t at = 0; at < text.length; at++) {
    char before = writer->text.length ? writer->text.bytes[writer->text.length - 1] : ' ';
    bool is_entity = text.bytes[at] == '|' && layout->variant == IN_UNDERLINED;
    if (!is_entity && (at == marker || needs_backslash(text, at, before, layout->variant)))
      write_byte(writer, '\\');
    // Some readers take any bar above a line of dashes for a table's, even after a backslash.
    if (is_entity)
      write_string(writer, "&#124;");
    else
      write_byte(writer, text.bytes[at]);
  }
  if (exclaims) write_byte(writer, '!');
  if (layout->width) write_soften(writer, start);
}

static bool is_emphasis(const Mark *mark) {
  return mark && mark->kind >= MARK_OPEN && mark->role >= ROLE_EMPHASIS &&
         mark->role <= ROLE_STRUCK;
}

// Whether the chunk is one word with emphasis of its own at this edge, such as _`code`_.
static bool has_emphatic_edge(const Writer *writer, const Chunk *chunk, bool at_end) {
  const Mark *mark = chunk->mark;
  if (!mark || mark->kind >= MARK_OPEN || mark->bytes.start == mark->bytes.end) return false;
  const char *bytes = writer->document->skeleton.bytes;
  return byte_is_one_of(bytes[at_end ? mark->bytes.end - 1 : mark->bytes.start], "*_~");
}

// Such emphasis counts only beside white space or punctuation.
static bool must_stand_apart(const Writer *writer, const Chunk *left, const Chunk *right) {
  bool closes = has_emphatic_edge(writer, left, true),
       opens = has_emphatic_edge(writer, right, false);
  if (closes == opens) return closes;
  const Chunk *other = closes ? right : left;
  if (other->mark) return other->mark->kind == MARK_WORD;
  int32_t beside =
      closes ? character_at(other->text, 0) : character_before(other->text, other->text.length);
  return !utf8_is_space(beside) &&
         !character_is_in(beside, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

static void write_line(Writer *writer, const Segment *segment, const Chunk *chunks, int count,
                       bool with_tags) {
  static const char *const TAGS[][2] = {
      {"<em>", "</em>"}, {"<strong>", "</strong>"}, {"<del>", "</del>"}};
  bool link_follows = writer->document->skeleton.bytes[segment->place.end] == '[';
  for (int i = 0; i < count; i++) {
    const Mark *mark = chunks[i].mark;
    if (i && must_stand_apart(writer, &chunks[i - 1], &chunks[i])) write_byte(writer, ' ');
    if (!mark)
      write_text(writer, &segment->layout, chunks[i].text, !i, i == count - 1 && !link_follows);
    else if (with_tags && is_emphasis(mark))
      write_string(writer, TAGS[mark->role - ROLE_EMPHASIS][mark->kind == MARK_CLOSE]);
    else
      write_range(writer, mark->bytes);
  }
}

static int ignore_block(MD_BLOCKTYPE type, void *detail, void *context) {
  (void)type, (void)detail, (void)context;
  return 0;
}

static int ignore_text(MD_TEXTTYPE type, const MD_CHAR *text, MD_SIZE size, void *context) {
  (void)type, (void)text, (void)size, (void)context;
  return 0;
}

static uint32_t mix(uint32_t hash, uint32_t role) { return hash * 31 + role; }

static int hash_emphasis(MD_SPANTYPE type, void *detail, void *context) {
  (void)detail;
  uint32_t *hash = context;
  if (type == MD_SPAN_EM) *hash = mix(*hash, ROLE_EMPHASIS);
  if (type == MD_SPAN_STRONG) *hash = mix(*hash, ROLE_STRONG);
  if (type == MD_SPAN_DEL) *hash = mix(*hash, ROLE_STRUCK);
  return 0;
}

// Whether stars and underscores count depends on their neighbours, which are new. So md4c is asked.
static bool emphasis_holds(Writer *writer, size_t start, const Chunk *chunks, int count) {
  uint32_t wanted = 0, found = 0;
  for (int i = 0; i < count; i++)
    if (is_emphasis(chunks[i].mark)) wanted = mix(wanted, chunks[i].mark->role);
  if (!wanted || writer->failed) return true;
  MD_PARSER parser = {.flags = MD_FLAG_STRIKETHROUGH | MD_FLAG_NOHTMLBLOCKS,
                      .enter_block = ignore_block,
                      .leave_block = ignore_block,
                      .enter_span = hash_emphasis,
                      .leave_span = hash_emphasis,
                      .text = ignore_text};
  Slice written = slice_from(text_slice(&writer->text), start);
  return md_parse(written.bytes, (MD_SIZE)written.length, &parser, &found) == 0 && found == wanted;
}

// A line that starts with a letter, a link or one backtick starts no block. A tag alone on the
// first line would.
static bool may_break(Slice before, Slice after) {
  if (byte_at(before, 0) == '<' && before.bytes[before.length - 1] == '>') return false;
  size_t at = 0;
  while (at < 3 && byte_is_one_of(byte_at(after, at), "*_(\"")) at++;
  char first = byte_at(after, at), second = byte_at(after, at + 1);
  if (first == '`' || first == '[') return second != '`' && second != '^';
  return is_alphanumeric(first) && first != SOFT_SPACE &&
         (!is_digit(first) || block_marker_at(after) == SIZE_MAX);
}

// Readers disagree about a mark beside a wide space, and about "_" between a word and other markup.
static bool emphasis_is_moot(const Chunk *chunks, int count) {
  for (int i = 0; i < count; i++) {
    if (!is_emphasis(chunks[i].mark)) continue;
    int step = chunks[i].mark->kind == MARK_OPEN ? 1 : -1, inner = i + step, outer = i - step;
    if (inner < 0 || inner >= count) continue;
    Slice inside = chunks[inner].text,
          outside = outer >= 0 && outer < count ? chunks[outer].text : slice_of("");
    int32_t held = step > 0 ? character_at(inside, 0) : character_before(inside, inside.length);
    int32_t beside =
        step > 0 ? character_before(outside, outside.length) : character_at(outside, 0);
    if (utf8_is_space(held) || (chunks[inner].mark && character_is_in_word(beside))) return true;
  }
  return false;
}

static void write_paragraph(Writer *writer, const Segment *segment, const Chunk *chunks,
                            int count) {
  size_t start = writer->text.length;
  Segment unwrapped = *segment;
  unwrapped.layout.width = 0;
  write_line(writer, &unwrapped, chunks, count, false);
  bool with_tags = emphasis_is_moot(chunks, count) || !emphasis_holds(writer, start, chunks, count);
  if (!with_tags && !segment->layout.width) return;
  writer->text.length = start;
  write_line(writer, segment, chunks, count, with_tags);
  Wrapping wrapping = {segment->layout.width,
                       skeleton_slice(writer->document, segment->layout.extra), may_break};
  write_wrap(writer, start, &wrapping);
}

static bool starts_footnote(const Document *document, const Segment *segment) {
  const char *bytes = document->skeleton.bytes;
  size_t end = segment->place.start;
  while (end && byte_is_one_of(bytes[end - 1], " \t")) end--;
  if (end < 2 || strncmp(bytes + end - 2, "]:", 2) != 0) return false;
  size_t start = end - 2;
  while (start && bytes[start] != '[' && bytes[start - 1] != ']') start--;
  Slice label = skeleton_slice(document, (Range){start, end});
  return starts_with(label, "[^") && markdown_directive_length(label) == label.length;
}

// Where the text, which ends with a NUL, must be changed so as not to read as a link's target and
// title: at the end of a lone word, or at the title's first quote. Else 0.
static size_t target_ends_at(const char *text) {
  size_t at = strcspn(text, " \r\n");
  at += strspn(text + at, " ");
  if (!text[at] || is_line_end(text[at])) return at;
  if (!byte_is_one_of(text[at], "\"'(")) return 0;
  const char *close = strchr(text + at + 1, text[at] == '(' ? ')' : text[at]);
  return close && (!close[1] || is_line_end(close[1]) || close[-1] == '\\') ? at : 0;
}

// To a reader without footnotes, "[^1]: word" defines a link, and the note would vanish.
static void keep_footnote(Writer *writer, size_t start) {
  size_t at = start + target_ends_at(writer->text.bytes + start);
  if (at == start) return;
  char *rest = strdup(writer->text.bytes + at);
  if (!rest) {
    writer->failed = !FAIL_MEMORY(writer->error);
    return;
  }
  writer->text.length = at;
  write_string(writer, byte_is_one_of(*rest, "\"'(") ? "\\" : " &#32;");
  write_string(writer, rest);
  free(rest);
}

void markdown_write(Writer *writer, const Segment *segment, const Chunk *chunks, int count) {
  size_t start = writer->text.length;
  write_paragraph(writer, segment, chunks, count);
  // A note that was a lone word already is no worse off.
  Slice source = document_text(writer->document, segment->text);
  if (!writer->failed && starts_footnote(writer->document, segment) &&
      memchr(source.bytes, ' ', source.length))
    keep_footnote(writer, start);
}

void markdown_write_label(Writer *writer, const Segment *edit, const Chunk *chunks, int count) {
  (void)chunks, (void)count;
  Slice label = skeleton_slice(writer->document, edit->layout.extra);
  Slice written = text_slice(&writer->text);
  if (written.length >= label.length &&
      slice_equals(slice_from(written, written.length - label.length), label)) {
    write_range(writer, edit->place);
    return;
  }
  write_byte(writer, ']');
  write_slice(writer, label);
  write_byte(writer, ']');
}
