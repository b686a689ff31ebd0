#include "text/documents/html_encoding.h"

#include "text/documents/characters.h"
#include "text/documents/encoding.h"
#include "text/documents/formats.h"

// The name in `key = "name"`, anywhere in the range.
static Range name_after(const Document *document, Range within, const char *key) {
  const char *bytes = document->skeleton.bytes;
  for (size_t at = within.start, size = strlen(key); at + size < within.end; at++) {
    if (strncasecmp(bytes + at, key, size) != 0) continue;
    size_t start = at + size + strspn(bytes + at + size, " \t\r\n");
    if (bytes[start++] != '=') continue;
    start += strspn(bytes + start, " \t\r\n\"'");
    size_t end = start;
    while (is_ascii_alnum(bytes[end]) || byte_is_one_of(bytes[end], "-_")) end++;
    return (Range){start, end};
  }
  return (Range){0};
}

Range html_declared_encoding(const Document *document, const Tag *tag) {
  if (starts_with(skeleton_slice(document, tag->bytes), "<?xml"))
    return name_after(document, tag->bytes, "encoding");
  Attribute found;
  bool declares = tag->kind == TAG_START && is_named(tag->name, "meta") &&
                  (html_find_attribute(document, tag, "charset", &found) ||
                   html_find_attribute(document, tag, "http-equiv", &found));
  return declares ? name_after(document, tag->bytes, "charset") : (Range){0};
}

// A name that could be read as ASCII is not true if it is one of Unicode's.
static Range find_legacy_name(const Document *document) {
  for (Range rest = {0, document->skeleton.length}; rest.start < rest.end;) {
    Tag tag;
    if (document->skeleton.bytes[rest.start] != '<' || !html_read_tag(document, rest, &tag)) {
      rest.start++;
      continue;
    }
    Range name = tag.is_cut_off ? (Range){0} : html_declared_encoding(document, &tag);
    if (name.start < name.end && strncasecmp(document->skeleton.bytes + name.start, "utf", 3) != 0)
      return name;
    rest.start = tag.bytes.end;
  }
  return (Range){0};
}

bool html_decode(Document *document) { return decode_as_declared(document, find_legacy_name); }
