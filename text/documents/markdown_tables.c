#include "text/documents/markdown_tables.h"

#include "base/list.h"
#include "text/documents/characters.h"

typedef struct {
  Document *document;
  const char *flat;
  Widened *widened;
  size_t copied;  // of `flat`
} Copier;

static void copy_until(Copier *c, size_t place) {
  skeleton_append(c->document, &c->widened->text, (Slice){c->flat + c->copied, place - c->copied});
  c->copied = place;
}

static void insert(Copier *c, size_t place, Slice bytes) {
  Widened *widened = c->widened;
  copy_until(c, place);
  Insertion insertion = {place, {widened->text.length, widened->text.length + bytes.length}};
  skeleton_append(c->document, &widened->text, bytes);
  SKELETON_APPEND(c->document, widened->insertions, widened->count, &insertion);
}

static size_t indent_of(const char *line) { return strspn(line, " \t>"); }

static bool has_byte(const char *flat, Range line, char byte) {
  return memchr(flat + line.start, byte, line.end - line.start);
}

static bool is_rule(const char *flat, Range line) {
  size_t at = line.start + indent_of(flat + line.start);
  return at + strspn(flat + at, "|-: \t") == line.end && has_byte(flat, line, '|') &&
         has_byte(flat, line, '-');
}

static void insert_empty_line(Copier *c, Range before) {
  const char *line = c->flat + before.start;
  insert(c, before.start, (Slice){line, indent_of(line)});
  insert(c, before.start, slice_of(" \n"));
}

static void widen_rule(Copier *c, Range rule) {
  for (size_t at = rule.start, dashes; at < rule.end; at += dashes + 1) {
    dashes = strspn(c->flat + at, "-");
    if (dashes && dashes < 3) insert(c, at, slice_of("--"));
  }
}

void markdown_widen_tables(Document *document, const char *flat, size_t start, Widened *widened) {
  Copier copier = {document, flat, widened};
  Range above = {0};
  int lines = 0;  // since an empty one
  bool in_table = false;
  while (start < document->skeleton.length) {
    Range line = skeleton_line(document, start);
    size_t first = line.start + indent_of(flat + line.start);
    lines = first < line.end ? lines + 1 : 0;
    if (in_table) {
      in_table = has_byte(flat, line, '|');
      if (!in_table && byte_is_one_of(flat[first], "#`~<")) insert_empty_line(&copier, line);
    } else if (lines > 1 && is_rule(flat, line) && has_byte(flat, above, '|')) {
      if (lines > 2) insert_empty_line(&copier, above);
      widen_rule(&copier, line);
      in_table = true;
    }
    above = line;
    start = skeleton_next_line(document, line);
  }
  copy_until(&copier, document->skeleton.length);
}

size_t widened_place(const Widened *widened, size_t offset) {
  int low = 0;
  LIST_SKIP(low, widened->count, widened->insertions[middle].bytes.start < offset);
  if (!low) return offset;
  const Insertion *last = &widened->insertions[low - 1];
  return last->place + (offset > last->bytes.end ? offset - last->bytes.end : 0);
}
