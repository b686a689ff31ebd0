#include "text/documents/html_tags.h"

#include "text/documents/characters.h"

#include <md4c-html.h>
#include <strings.h>

static size_t skip_until(const char *bytes, size_t at, size_t end, const char *stops) {
  while (at < end && !is_blank(bytes[at]) && !byte_is_one_of(bytes[at], stops)) at++;
  return at;
}

static size_t skip_blanks(const char *bytes, size_t at, size_t end) {
  while (at < end && is_blank(bytes[at])) at++;
  return at;
}

bool html_next_attribute(const Document *document, size_t *at, size_t end, Attribute *attribute) {
  const char *bytes = document->skeleton.bytes;
  while (*at < end && (is_blank(bytes[*at]) || bytes[*at] == '/')) ++*at;
  if (*at == end || bytes[*at] == '>') return false;
  size_t start = *at;
  *at = skip_until(bytes, start + 1, end, "/>=");
  *attribute = (Attribute){.name = {bytes + start, *at - start}, .value = {*at, *at}};
  size_t equals = skip_blanks(bytes, *at, end);
  if (equals == end || bytes[equals] != '=') return true;
  start = skip_blanks(bytes, equals + 1, end);
  attribute->is_quoted = start < end && byte_is_one_of(bytes[start], "\"'");
  if (attribute->is_quoted) {
    const char *quote = memchr(bytes + start + 1, bytes[start], end - start - 1);
    attribute->value = (Range){start + 1, quote ? (size_t)(quote - bytes) : end};
    *at = attribute->value.end + (quote != NULL);
  } else {
    *at = skip_until(bytes, start, end, ">");
    attribute->value = (Range){start, *at};
  }
  return true;
}

bool html_find_attribute(const Document *document, const Tag *tag, const char *name,
                         Attribute *attribute) {
  for (size_t at = tag->attributes; html_next_attribute(document, &at, tag->bytes.end, attribute);)
    if (is_named(attribute->name, name)) return true;
  return false;
}

Slice html_value_of(const Document *document, const Tag *tag, const char *name) {
  Attribute attribute;
  if (!html_find_attribute(document, tag, name, &attribute)) return slice_of("");
  return skeleton_slice(document, attribute.value);
}

static bool read_until(Slice text, Range within, size_t from, const char *close, Tag *tag) {
  size_t found = find_string(slice_from(text, from), close);
  tag->is_cut_off = found == SIZE_MAX;
  if (!tag->is_cut_off) tag->bytes.end = within.start + from + found + strlen(close);
  return true;
}

bool html_read_tag(const Document *document, Range within, Tag *tag) {
  Slice text = skeleton_slice(document, within);
  *tag = (Tag){.kind = TAG_OTHER, .bytes = within, .name = slice_of("")};
  if (starts_with(text, "<!--")) {
    tag->kind = TAG_COMMENT;
    return read_until(text, within, 2, "-->", tag);
  }
  if (starts_with(text, "<![CDATA[")) return read_until(text, within, 2, "]]>", tag);
  if (starts_with(text, "<?php") || starts_with(text, "<?="))
    return read_until(text, within, 2, "?>", tag);
  if (byte_is_one_of(byte_at(text, 1), "!?")) return read_until(text, within, 2, ">", tag);
  bool ends = byte_at(text, 1) == '/';
  if (!is_ascii_letter(byte_at(text, 1 + ends))) return false;
  const char *bytes = document->skeleton.bytes;
  size_t name = within.start + 1 + ends, at = skip_until(bytes, name, within.end, "/>");
  tag->kind = ends ? TAG_END : TAG_START;
  tag->name = (Slice){bytes + name, at - name};
  tag->attributes = at;
  for (Attribute attribute; html_next_attribute(document, &at, within.end, &attribute);) continue;
  tag->is_cut_off = at == within.end;
  if (!tag->is_cut_off) tag->bytes.end = at + 1;
  tag->closes_itself = bytes[at - 1] == '/';
  return true;
}

size_t html_find_end_tag(const Document *document, Range within, Slice name) {
  for (size_t found; (found = find_string(skeleton_slice(document, within), "</")) != SIZE_MAX;) {
    within.start += found + 2;
    Slice rest = skeleton_slice(document, within);
    char after = byte_at(rest, name.length);
    if ((is_blank(after) || byte_is_one_of(after, "/>")) &&
        strncasecmp(rest.bytes, name.bytes, name.length) == 0)
      return within.start - 2;
  }
  return SIZE_MAX;
}

static void collect(const MD_CHAR *bytes, MD_SIZE size, void *context) {
  char *html = context;
  if (strlen(html) + size < ENTITY_ROOM) strncat(html, bytes, size);
}

// md4c has HTML's table of 2,000 names, and gives it out only by rendering a paragraph.
static void decode_entity(Slice entity, char *decoded) {
  static const char *const ESCAPED[][2] = {
      {"&amp;", "&"}, {"&lt;", "<"}, {"&gt;", ">"}, {"&quot;", "\""}};
  char html[ENTITY_ROOM] = "";
  md_html(entity.bytes, (MD_SIZE)entity.length, collect, html, 0, 0);
  Slice text = slice_of(html);
  *decoded = '\0';
  if (!starts_with(text, "<p>") || find_string(text, "</p>") == SIZE_MAX) return;
  text = (Slice){html + 3, find_string(text, "</p>") - 3};
  for (int i = 0; i < 4; i++)
    if (is_named(text, ESCAPED[i][0])) text = slice_of(ESCAPED[i][1]);
  // HTML reads the numbers of control characters as Windows-1252, so those are best left alone.
  if (!text.length || (text.length > 1 && text.bytes[0] == '&') || !utf8_is_valid(text)) return;
  int32_t character = utf8_character(text.bytes);
  if ((character >= 0x7F && character < 0xA0) || character == 0xFFFD) return;
  strncat(decoded, text.bytes, text.length);
}

size_t html_read_entity(Slice text, char decoded[ENTITY_ROOM]) {
  size_t first = 1 + (byte_at(text, 1) == '#'), at = first;
  while (at < 34 && is_ascii_alnum(byte_at(text, at))) at++;
  if (at == first) return 0;
  if (byte_at(text, at) == ';') {
    decode_entity((Slice){text.bytes, at + 1}, decoded);
    return at + 1;
  }
  // Browsers take numbers and a few old names without the semicolon.
  if (first == 1 && !is_listed((Slice){text.bytes + 1, at - 1}, "amp lt gt quot nbsp copy reg "))
    return 0;
  char whole[40] = "";
  strncat(whole, text.bytes, at);
  whole[at] = ';';
  decode_entity(slice_of(whole), decoded);
  return at;
}
