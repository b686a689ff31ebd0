// HTML as sentences with markup in them, and attributes that are prose.
#include "text/documents/html.h"

#include "text/documents/characters.h"
#include "text/documents/formats.h"
#include "text/documents/html_encoding.h"
#include "text/documents/markdown_syntax.h"
#include "text/documents/writer.h"

#include <stdio.h>
#include <sys/param.h>

static const char PROSE_ATTRIBUTES[] = "alt aria-description aria-label label placeholder title ";
static const char PROSE_METADATA[] =
    "description keywords og:description og:title twitter:description twitter:title ";

static void escape_as_numbers(Writer *writer, Slice text, const char *unsafe) {
  for (size_t at = 0; at < text.length; at++) {
    char byte = text.bytes[at], number[8];
    if (byte_is_one_of(byte, unsafe) ||
        (byte == '{' && byte_is_one_of(byte_at(text, at + 1), "{%"))) {
      snprintf(number, sizeof number, "&#%d;", byte);
      write_string(writer, number);
    } else {
      escape_xml(writer, (Slice){&byte, 1});
    }
  }
}

static void escape_text(Writer *writer, Slice text) { escape_as_numbers(writer, text, ""); }

// The bar is for a tag in a Markdown table.
static void escape_in_double_quotes(Writer *writer, Slice text) {
  escape_as_numbers(writer, text, "\"|");
}

static void escape_in_single_quotes(Writer *writer, Slice text) {
  escape_as_numbers(writer, text, "'|");
}

static void escape_unquoted(Writer *writer, Slice text) {
  escape_as_numbers(writer, text, "\"'| =`/");
}

size_t template_length(Slice text, ItemKind *kind) {
  enum { LONGEST = 512 };
  bool is_value = starts_with(text, "{{"), is_angled = starts_with(text, "<%");
  if (!is_value && !is_angled && !starts_with(text, "{%")) return 0;
  Slice inside = {text.bytes + 2, MIN(text.length - 2, LONGEST)};
  size_t end = find_string(inside, is_value ? "}}" : is_angled ? "%>" : "%}");
  if (end == SIZE_MAX) return 0;
  is_value |= is_angled && inside.bytes[0] == '=';
  *kind = is_value && !byte_is_one_of(inside.bytes[0], "#/^<%") ? ITEM_WORD : ITEM_BREAK;
  return end + 4 + (byte_at(text, end + 4) == '}');
}

void html_add_entity(Inlines *inlines, Range bytes, const char *decoded) {
  if (*decoded)
    inlines_add_decoded(inlines, bytes, slice_of(decoded));
  else
    inlines_add_markup(inlines, ITEM_WORD, bytes, 0);
}

// As MathJax reads one.
static size_t formula_length(Slice text, ItemKind *kind) {
  enum { LONGEST = 512 };
  if (!byte_is_one_of(byte_at(text, 1), "([")) return 0;
  size_t end = find_string((Slice){text.bytes, MIN(text.length, LONGEST)},
                           text.bytes[1] == '(' ? "\\)" : "\\]");
  *kind = ITEM_WORD;
  return end == SIZE_MAX ? 0 : end + 2;
}

static void add_text(Inlines *inlines, Range range) {
  size_t plain = range.start;
  for (size_t at = range.start, size; at < range.end; at += size ? size : 1) {
    Slice rest = skeleton_slice(inlines->document, (Range){at, range.end});
    char decoded[ENTITY_ROOM];
    decoded[0] = '\0';
    ItemKind kind = ITEM_TEXT;
    size = rest.bytes[0] == '&'    ? html_read_entity(rest, decoded)
           : rest.bytes[0] == '\\' ? formula_length(rest, &kind)
                                   : template_length(rest, &kind);
    if (!size) continue;
    inlines_add_verbatim(inlines, (Range){plain, at});
    plain = at + size;
    if (kind == ITEM_TEXT)
      html_add_entity(inlines, (Range){at, plain}, decoded);
    else
      inlines_add_markup(inlines, kind, (Range){at, plain}, 0);
  }
  inlines_add_verbatim(inlines, (Range){plain, range.end});
}

// The attribute that holds prose on this element alone, or "".
static const char *own_prose_attribute(const Document *document, const Tag *tag) {
  if (is_named(tag->name, "input"))
    return is_listed(html_value_of(document, tag, "type"), "button reset submit ") ? "value" : "";
  if (is_named(tag->name, "meta") &&
      (is_listed(html_value_of(document, tag, "name"), PROSE_METADATA) ||
       is_listed(html_value_of(document, tag, "property"), PROSE_METADATA)))
    return "content";
  return "";
}

static void add_attributes(HtmlReader *reader, const Tag *tag) {
  Document *document = reader->inlines->document;
  const char *own = own_prose_attribute(document, tag), *to = document->options.to;
  Attribute attribute;
  for (size_t at = tag->attributes;
       html_next_attribute(document, &at, tag->bytes.end, &attribute);) {
    Range value = attribute.value;
    if (value.start == value.end) continue;
    if (to && is_listed(attribute.name, "lang xml:lang "))
      skeleton_add_edit(document, value, "%s", to);
    if (!is_listed(attribute.name, PROSE_ATTRIBUTES) && !is_named(attribute.name, own)) continue;
    Layout layout = {.escape = escape_unquoted};
    if (attribute.is_quoted)
      layout.escape = document->skeleton.bytes[value.start - 1] == '"' ? escape_in_double_quotes
                                                                       : escape_in_single_quotes;
    int first = reader->inlines->count;
    add_text(reader->inlines, value);
    inlines_flush(reader->inlines, first, layout);
  }
}

static void note_root(HtmlReader *reader, const Tag *tag) {
  Document *document = reader->inlines->document;
  const char *to = document->options.to;
  if (!reader->language.length) reader->language = html_value_of(document, tag, "lang");
  if (!to) return;
  Attribute lang, dir;
  bool has_lang = html_find_attribute(document, tag, "lang", &lang);
  bool has_dir = html_find_attribute(document, tag, "dir", &dir);
  bool leftward = is_listed((Slice){to, strcspn(to, "-")}, "ar ckb dv fa he ps sd ug ur yi ");
  if (has_dir && is_listed(skeleton_slice(document, dir.value), "ltr rtl "))
    skeleton_add_edit(document, dir.value, leftward ? "rtl" : "ltr");
  char added[64] = "";
  if (!has_lang) snprintf(added, sizeof added, " lang=\"%s\"", to);
  skeleton_add_edit(document, (Range){tag->attributes - 1, tag->attributes}, "%c%s%s",
                    tag->name.bytes[3], added, leftward && !has_dir ? " dir=\"rtl\"" : "");
}

// What is written is UTF-8, whatever the source was or said.
static void note_encoding(HtmlReader *reader, const Tag *tag) {
  Document *document = reader->inlines->document;
  Range name = html_declared_encoding(document, tag);
  if (name.start == name.end) return;
  if (!is_named(skeleton_slice(document, name), "utf-8"))
    skeleton_add_edit(document, name, "utf-8");
  reader->declares_encoding |= tag->kind == TAG_START;
}

static void end_hidden(HtmlReader *reader, ItemKind kind, size_t end) {
  Range bytes = {reader->hidden.tag.bytes.start, end};
  Slice element = skeleton_slice(reader->inlines->document, bytes);
  bool is_raised = element.length == strlen("<sup>st</sup>") && starts_with(element, "<sup>");
  if (!is_raised || !inlines_add_ordinal(reader->inlines, bytes, slice_part(element, 5, 7)))
    inlines_add_markup(reader->inlines, kind, bytes, 0);
  reader->hidden.depth = 0;
}

static void begin_island(HtmlReader *reader, const Tag *tag) {
  Island *island = &reader->islands[reader->island_count++];
  element_begin(&island->element, tag, 0);
  island->around = reader->hidden;
  island->first_item = reader->inlines->count;
  inlines_add_markup(reader->inlines, ITEM_BREAK, tag->bytes, 0);
  reader->hidden.depth = 0;
}

static void end_island(HtmlReader *reader, ElementStep step) {
  Inlines *inlines = reader->inlines;
  const Island *island = &reader->islands[--reader->island_count];
  int first = island->first_item;
  // In Markdown a paragraph may have ended inside it, and taken the items before it away.
  bool is_whole = first < inlines->count &&
                  inlines->items[first].bytes.start == island->element.tag.bytes.start;
  if (is_whole) inlines_flush(inlines, first, reader->layout);
  reader->hidden = island->around;
  reader->hidden.depth -= step == ELEMENT_ENDED_BEFORE_TAG;
  if (!is_whole) reader->hidden.kind = ITEM_BREAK;
}

// Ends those that the tag ends.
static void follow_islands(HtmlReader *reader, const Tag *tag) {
  while (reader->island_count) {
    Element *element = &reader->islands[reader->island_count - 1].element;
    ElementStep step = element_follow(element, reader->inlines->document, tag, 0);
    if (step == ELEMENT_GOES_ON) return;
    end_island(reader, step);
  }
}

// Returns false if the tag is no part of the hidden element, whose end was left out.
static bool add_hidden_tag(HtmlReader *reader, const Tag *tag) {
  Document *document = reader->inlines->document;
  Element *hidden = &reader->hidden;
  unsigned around = hidden->veils[hidden->depth - 1];
  bool starts = tag->kind == TAG_START;
  unsigned veils = starts ? html_veils(document, tag, around, reader->language) : around;
  ElementStep step = element_follow(hidden, document, tag, veils);
  if (step != ELEMENT_GOES_ON) {
    bool is_own = step == ELEMENT_ENDS_WITH_TAG;
    end_hidden(reader, hidden->kind, is_own ? tag->bytes.end : tag->bytes.start);
    return is_own;
  }
  if (!starts || document->failed) return true;
  if (!(veils & VEIL_FORBIDDEN) && !(around & VEIL_VERBATIM)) add_attributes(reader, tag);
  if (!veils && !html_is_empty(tag) && reader->island_count < MAX_ISLANDS)
    begin_island(reader, tag);
  return true;
}

// A span of a drawing's text that has a place of its own is a line.
static bool is_placed(const Document *document, const Tag *tag) {
  return is_named(tag->name, "tspan") &&
         (html_value_of(document, tag, "x").length || html_value_of(document, tag, "y").length);
}

static void add_start_tag(HtmlReader *reader, const Tag *tag) {
  const Document *document = reader->inlines->document;
  Slice name = tag->name;
  unsigned veils = html_veils(document, tag, 0, reader->language);
  if (!(veils & VEIL_FORBIDDEN)) add_attributes(reader, tag);
  if (is_named(name, "html")) note_root(reader, tag);
  if (html_is_empty(tag)) {
    ItemKind kind = html_kind_as_whole(name);
    if (kind == ITEM_WORD || is_named(name, "wbr")) kind = ITEM_POINT;
    inlines_add_markup(reader->inlines, kind, tag->bytes, 0);
  } else if (veils) {
    element_begin(&reader->hidden, tag, veils);
  } else {
    ItemKind kind = html_is_inline(name) && !is_placed(document, tag) ? ITEM_OPEN : ITEM_BREAK;
    inlines_add_markup(reader->inlines, kind, tag->bytes, role_of_name(name));
  }
}

void html_add_tag(HtmlReader *reader, const Tag *tag) {
  note_encoding(reader, tag);
  if (tag->kind == TAG_START && is_listed(tag->name, "html head"))
    reader->head_end = tag->bytes.end;
  follow_islands(reader, tag);
  if (reader->hidden.depth && add_hidden_tag(reader, tag)) return;
  if (tag->kind == TAG_START) {
    add_start_tag(reader, tag);
    return;
  }
  ItemKind kind = html_is_inline(tag->name) ? ITEM_CLOSE : ITEM_BREAK;
  // At the start of a line of Markdown, a comment would begin a block.
  if (tag->kind == TAG_COMMENT && !reader->in_markdown) kind = ITEM_POINT;
  inlines_add_markup(reader->inlines, kind, tag->bytes, role_of_name(tag->name));
}

void html_end_paragraph(HtmlReader *reader) {
  if (reader->hidden.kind != ITEM_BREAK) reader->hidden.depth = 0;
  while (reader->island_count) {
    const Island *island = &reader->islands[reader->island_count - 1];
    if (island->element.kind == ITEM_BREAK && island->around.kind == ITEM_BREAK) break;
    reader->hidden = island->around;
    reader->hidden.depth = island->around.kind == ITEM_BREAK ? island->around.depth - 1 : 0;
    reader->island_count--;
  }
}

// Returns false if there is none.
static bool find_tag(const Document *document, Range within, Tag *tag) {
  for (size_t at = within.start; at < within.end; at++) {
    ItemKind kind;
    size_t size = template_length(skeleton_slice(document, (Range){at, within.end}), &kind);
    if (size) at += size - 1;
    if (document->skeleton.bytes[at] == '<' &&
        html_read_tag(document, (Range){at, within.end}, tag))
      return true;
  }
  return false;
}

// Returns where reading goes on.
static size_t skip_raw_text(HtmlReader *reader, const Tag *tag, size_t end) {
  Document *document = reader->inlines->document;
  if (tag->kind != TAG_START || tag->closes_itself || !html_is_raw(tag->name))
    return tag->bytes.end;
  size_t found = html_find_end_tag(document, (Range){tag->bytes.end, end}, tag->name);
  if (found == SIZE_MAX && !reader->in_markdown)
    skeleton_refuse(document, tag->bytes.start, "<%.*s> is never closed", (int)tag->name.length,
                    tag->name.bytes);
  return MIN(found, end);
}

void html_add_block(HtmlReader *reader, Range rest, bool keeps_first_line) {
  Inlines *inlines = reader->inlines;
  Document *document = inlines->document;
  Layout layout = reader->layout = (Layout){.escape = escape_text};
  while (rest.start < rest.end && !document->failed) {
    Tag tag;
    bool found = find_tag(document, rest, &tag);
    if (!reader->hidden.depth)
      add_text(inlines, (Range){rest.start, found ? tag.bytes.start : rest.end});
    if (!found) break;
    if (tag.is_cut_off) {
      if (!reader->in_markdown)
        skeleton_refuse(document, tag.bytes.start, "the %s that starts here is never closed",
                        tag.kind == TAG_COMMENT ? "comment" : "tag");
      break;
    }
    html_add_tag(reader, &tag);
    rest.start = skip_raw_text(reader, &tag, rest.end);
    if (keeps_first_line) {
      Range line = skeleton_trim(document, skeleton_line(document, tag.bytes.end));
      if (line.start == line.end) inlines_flush(inlines, 0, layout);
      if (line.start == line.end) reader->hidden.kind = ITEM_BREAK;
    }
    keeps_first_line = false;
    if (!reader->island_count && inlines->count &&
        inlines->items[inlines->count - 1].kind == ITEM_BREAK)
      inlines_flush(inlines, 0, layout);
  }
  inlines_flush(inlines, 0, layout);
}

bool html_parse(Document *document) {
  Inlines inlines = {.document = document};
  const char *from = document->options.from;
  HtmlReader reader = {&inlines, .language = slice_of(from ? from : "")};
  html_add_block(&reader, (Range){markdown_body_start(document), document->skeleton.length}, false);
  // Without it a browser would guess, and the source may have been plain ASCII.
  if (reader.head_end && !reader.declares_encoding && !skeleton_start(document))
    skeleton_add_edit(document, (Range){reader.head_end - 1, reader.head_end},
                      "><meta charset=\"utf-8\"/>");
  inlines_free(&inlines);
  return true;
}
