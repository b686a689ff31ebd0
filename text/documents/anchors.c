#include "text/documents/anchors.h"

#include "base/list.h"
#include "text/documents/characters.h"
#include "text/documents/writer.h"

#include <ctype.h>
#include <stdlib.h>

enum { LONGEST_NAME = 512 };

typedef struct Heading {
  char *key;
  Range place;
  size_t end;    // of its words
  char *anchor;  // as a link spells it, or NULL
  bool has_own;
} Heading;

// Sites differ in what they make of spaces and signs, so only letters and digits are compared.
static char *key_of(Slice words, Error *error) {
  Text valid = {0}, key = {0};
  bool ok = text_add_repaired(&valid, words, error) && text_add(&key, "", 0, error);
  for (size_t at = 0; ok && at < valid.length; at += utf8_size(valid.bytes[at])) {
    int32_t character = utf8_character(valid.bytes + at);
    ok = !is_word_character(character) ||
         text_add_character(&key, utf8proc_tolower(character), error);
  }
  free(valid.bytes);
  if (!ok) free(key.bytes);
  return ok ? key.bytes : NULL;
}

static size_t before_closing_hashes(const Document *document, Range line) {
  const char *bytes = document->skeleton.bytes;
  size_t end = line.end;
  while (end > line.start && bytes[end - 1] == '#') end--;
  bool closes = end > line.start && is_blank(bytes[end - 1]);
  return closes ? skeleton_trim(document, (Range){line.start, end}).end : line.end;
}

void anchors_add_heading(Document *document, Range lines, Slice words, bool underlined) {
  lines.end = skeleton_line(document, lines.end).end;
  lines = skeleton_trim(document, lines);
  size_t end = underlined ? lines.end : before_closing_hashes(document, lines);
  // A list of attributes must stay last, and a backslash would escape the anchor.
  if (document->failed || byte_is_one_of(document->skeleton.bytes[end - 1], "}\\")) return;
  // It must hold the heading's segments, and more.
  Range place = {skeleton_line_start(document, lines.start), end + underlined};
  Heading heading = {key_of(words, document->error), place, end};
  document->failed = !heading.key;
  SKELETON_APPEND(document, document->headings, document->heading_count, &heading);
  if (document->failed) free(heading.key);
}

static int compare_headings(const void *left, const void *right) {
  const Heading *a = left, *b = right;
  int order = strcmp(a->key, b->key);
  return order ? order : (a->end > b->end) - (a->end < b->end);
}

// Of the headings with these words, the one that follows so many others. Or NULL.
static Heading *find_by_words(const Document *document, Slice words, long others, Error *error) {
  char *key = key_of(words, error);
  int first = 0;
  LIST_SKIP(first, key ? document->heading_count : 0,
            strcmp(document->headings[middle].key, key) < 0);
  bool found = key && *key && others < document->heading_count - first &&
               strcmp(document->headings[first + others].key, key) == 0;
  free(key);
  return found ? &document->headings[first + others] : NULL;
}

// The second heading "Usage" is "usage-1", or "usage_1".
static Heading *find_heading(const Document *document, Slice name, Error *error) {
  char bytes[LONGEST_NAME + 1] = "";
  size_t length = 0;
  for (size_t at = 0; at < name.length; at++) {
    char digits[] = {byte_at(name, at + 1), byte_at(name, at + 2), 0};
    bool coded =
        name.bytes[at] == '%' && isxdigit((uint8_t)digits[0]) && isxdigit((uint8_t)digits[1]);
    bytes[length++] = (char)(coded ? strtol(digits, NULL, 16) : name.bytes[at]);
    at += coded ? 2 : 0;
  }
  Heading *heading = find_by_words(document, (Slice){bytes, length}, 0, error);
  size_t stem = length;
  while (stem && is_digit(bytes[stem - 1])) stem--;
  if (heading || !stem || stem == length || !byte_is_one_of(bytes[stem - 1], "-_")) return heading;
  return find_by_words(document, (Slice){bytes, stem}, strtol(bytes + stem, NULL, 10), error);
}

// What may stand in an attribute as it is. Empty if there is more than any heading would give.
static Slice name_at(const char *text) {
  size_t length = 0;
  while (length <= LONGEST_NAME && (is_ascii_alnum(text[length]) || text[length] & 0x80 ||
                                    byte_is_one_of(text[length], "-_%.")))
    length++;
  return (Slice){text, length > LONGEST_NAME ? 0 : length};
}

bool document_keep_anchor(Document *document, const char *name, Error *error) {
  Error own = {0};
  Slice plain = name_at(name);
  Heading *heading = find_heading(document, plain, &own);
  if (own.fault) return *error = own, false;
  return !heading || heading->anchor || heading->has_own ||
         (heading->anchor = strndup(name, plain.length)) || FAIL_MEMORY(error);
}

static void note_own_anchors(Document *document, const char *opener) {
  const char *at = document->skeleton.bytes;
  Error own = {0};
  while (!own.fault && (at = strstr(at, opener))) {
    at += strlen(opener);
    Heading *heading = find_heading(document, name_at(at), &own);
    if (heading) heading->has_own = true;
  }
  if (own.fault) *document->error = own, document->failed = true;
}

static void follow_links(Document *document, const char *opener) {
  const char *at = document->skeleton.bytes;
  while (!document->failed && (at = strstr(at, opener))) {
    at += strlen(opener);
    at += strspn(at, " <\"'");
    size_t page = strcspn(at, "#:)]=\"' \t\r\n");
    if (at[page] != '#') continue;
    if (!page) {
      document->failed = !document_keep_anchor(document, at + 1, document->error);
      continue;
    }
    char *link = strndup(at, page + 1 + name_at(at + page + 1).length);
    document->failed = !(link || FAIL_MEMORY(document->error));
    SKELETON_APPEND(document, document->links, document->link_count, &link);
    if (document->failed) free(link);
  }
}

static void write_heading(Writer *writer, const Segment *edit, const Chunk *chunks, int count) {
  (void)chunks, (void)count;
  const Heading *heading = &writer->document->headings[edit->layout.variant];
  Range words = {edit->place.start, heading->end};
  size_t start = writer->text.length;
  write_range(writer, words);
  if (heading->anchor && !slice_equals(slice_from(text_slice(&writer->text), start),
                                       skeleton_slice(writer->document, words))) {
    write_string(writer, "<a id=\"");
    write_string(writer, heading->anchor);
    write_string(writer, "\"></a>");
  }
  write_range(writer, (Range){heading->end, edit->place.end});
}

void anchors_finish(Document *document) {
  if (document->heading_count)
    qsort(document->headings, (size_t)document->heading_count, sizeof(Heading), compare_headings);
  for (int i = 0; i < document->heading_count; i++)
    skeleton_add_segment(document, &(Segment){.place = document->headings[i].place,
                                              .layout = {.write = write_heading, .variant = i},
                                              .text = -1});
  note_own_anchors(document, " id=\"");
  note_own_anchors(document, " name=\"");
  follow_links(document, "](");
  follow_links(document, "]:");
  follow_links(document, "href=");
}

const char *document_link(const Document *document, size_t index) {
  return index < (size_t)document->link_count ? document->links[index] : NULL;
}

void anchors_free(Document *document) {
  for (int i = 0; i < document->heading_count; i++)
    free(document->headings[i].key), free(document->headings[i].anchor);
  for (int i = 0; i < document->link_count; i++) free(document->links[i]);
  free(document->headings);
  free((void *)document->links);
}
