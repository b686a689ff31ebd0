#include "text/documents/po_entries.h"

#include "base/list.h"
#include "text/documents/characters.h"

bool po_next_string(const Document *document, Range *rest, Range *inside) {
  const char *bytes = document->skeleton.bytes;
  const char *quote = memchr(bytes + rest->start, '"', rest->end - rest->start);
  if (!quote) return false;
  size_t at = inside->start = (size_t)(quote - bytes) + 1;
  while (at < rest->end && bytes[at] != '"') at += bytes[at] == '\\' ? 2 : 1;
  if (at >= rest->end) return false;
  inside->end = at;
  rest->start = at + 1;
  return true;
}

typedef struct {
  Document *document;
  PoEntry entry, *entries;
  int count;
  Range *open;  // the keyword that a bare string goes on
  bool has_flags_place;
} Reader;

static void end_entry(Reader *reader) {
  SKELETON_APPEND(reader->document, reader->entries, reader->count, &reader->entry);
  reader->entry = (PoEntry){0};
  reader->open = NULL;
  reader->has_flags_place = false;
}

static void note_flags_place(Reader *reader, size_t at) {
  if (!reader->has_flags_place) reader->entry.flags_place = at;
  reader->has_flags_place = true;
}

static bool read_comment(Reader *reader, Range line) {
  Slice text = skeleton_slice(reader->document, line);
  if (reader->entry.strings.end) end_entry(reader);
  if (reader->open) return skeleton_refuse(reader->document, line.start, "expected msgstr");
  if (starts_with(text, "#,")) reader->entry.flags = line;
  if (starts_with(text, "#|")) note_flags_place(reader, line.start);
  // The comments so far belonged to an obsolete entry.
  if (starts_with(text, "#~")) {
    reader->entry = (PoEntry){0};
    reader->has_flags_place = false;
  }
  return true;
}

// The keyword's range in the entry, or NULL if it is unknown or out of order.
static Range *place_keyword(Reader *reader, Slice keyword) {
  PoEntry *entry = &reader->entry;
  if (is_listed(keyword, "msgctxt msgid ") && entry->strings.end) end_entry(reader);
  if (is_named(keyword, "msgctxt")) return reader->open ? NULL : &entry->context;
  if (is_named(keyword, "msgid")) return entry->id.end ? NULL : &entry->id;
  if (is_named(keyword, "msgid_plural")) return reader->open == &entry->id ? &entry->plural : NULL;
  bool fits = entry->plural.end ? starts_with(keyword, "msgstr[")
                                : is_named(keyword, "msgstr") && reader->open == &entry->id;
  entry->form_count++;
  return fits ? &entry->strings : NULL;
}

static bool read_strings(Reader *reader, Range line) {
  Document *document = reader->document;
  Slice keyword = {document->skeleton.bytes + line.start, 0};
  keyword.length = strcspn(keyword.bytes, "\" \t\r\n");
  if (keyword.length) {
    reader->open = place_keyword(reader, keyword);
    if (reader->open && !reader->open->end) reader->open->start = line.start;
    note_flags_place(reader, line.start);
  }
  if (!reader->open)
    return skeleton_refuse(document, line.start, "expected %s",
                           reader->entry.id.end && !reader->entry.strings.end ? "msgstr" : "msgid");
  Range rest = {line.start + keyword.length, line.end}, inside;
  for (rest = skeleton_trim(document, rest); rest.start < rest.end;
       rest = skeleton_trim(document, rest)) {
    if (document->skeleton.bytes[rest.start] != '"' || !po_next_string(document, &rest, &inside))
      return skeleton_refuse(document, line.start, "expected a string in quotes");
    reader->entry.is_translated |=
        reader->open == &reader->entry.strings && inside.start < inside.end;
  }
  reader->open->end = line.end;
  return true;
}

bool po_read_entries(Document *document, PoEntry **entries, int *count) {
  Reader reader = {.document = document};
  bool ok = true;
  for (size_t at = skeleton_start(document); ok && at < document->skeleton.length;) {
    Range whole = skeleton_line(document, at), line = skeleton_trim(document, whole);
    at = skeleton_next_line(document, whole);
    if (line.start == line.end) continue;
    ok = document->skeleton.bytes[line.start] == '#' ? read_comment(&reader, line)
                                                     : read_strings(&reader, line);
  }
  if (ok && reader.entry.strings.end) end_entry(&reader);
  if (ok && reader.open) skeleton_refuse(document, reader.open->start, "the entry has no msgstr");
  *entries = reader.entries;
  *count = reader.count;
  return !document->failed;
}
