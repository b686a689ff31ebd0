// HTML: which elements are part of a sentence, which are hidden, and which attributes are prose.
#include "text/documents/html.h"

#include "text/documents/characters.h"
#include "text/documents/formats.h"
#include "text/documents/writer.h"

#include <stdio.h>
#include <strings.h>
#include <sys/param.h>

static const char INLINE[] =
    "a abbr acronym b bdi bdo big cite data del dfn em font i ins mark nobr q s small span strike "
    "strong time u ";
static const char WORDS[] = "code kbd math ruby samp sub sup tt var ";
static const char PICTURES[] = "img picture svg ";
static const char VOID[] = "area base br col embed hr img input link meta param source track wbr ";
static const char RAW[] = "iframe noembed noframes script style textarea xmp ";
static const char END_IS_OPTIONAL[] = "dd dt li option p td th tr ";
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
  if (byte_at(text, 0) != '{' || !byte_is_one_of(byte_at(text, 1), "{%")) return 0;
  bool is_value = text.bytes[1] == '{';
  Slice inside = {text.bytes + 2, MIN(text.length - 2, LONGEST)};
  size_t end = find_string(inside, is_value ? "}}" : "%}");
  if (end == SIZE_MAX) return 0;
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

static Slice value_of(const Document *document, const Tag *tag, const char *name) {
  Attribute attribute;
  if (!html_find_attribute(document, tag, name, &attribute)) return slice_of("");
  return skeleton_slice(document, attribute.value);
}

// The attribute that holds prose on this element alone, or "".
static const char *own_prose_attribute(const Document *document, const Tag *tag) {
  if (is_named(tag->name, "input"))
    return is_listed(value_of(document, tag, "type"), "button reset submit ") ? "value" : "";
  if (is_named(tag->name, "meta") &&
      (is_listed(value_of(document, tag, "name"), PROSE_METADATA) ||
       is_listed(value_of(document, tag, "property"), PROSE_METADATA)))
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
  if (!reader->language.length) reader->language = value_of(document, tag, "lang");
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
  Slice text = skeleton_slice(document, tag->bytes);
  const char *key = tag->kind == TAG_OTHER ? "encoding=" : "charset=";
  size_t at = 0, size = strlen(key);
  while (at + size < text.length && strncasecmp(text.bytes + at, key, size) != 0) at++;
  if (at + size >= text.length) return;
  size_t start = at + size + byte_is_one_of(text.bytes[at + size], "\"'"), end = start;
  while (is_ascii_alnum(byte_at(text, end)) || byte_is_one_of(byte_at(text, end), "-_")) end++;
  Range name = {tag->bytes.start + start, tag->bytes.start + end};
  if (start < end && !is_named(skeleton_slice(document, name), "utf-8"))
    skeleton_add_edit(document, name, "utf-8");
  reader->declares_encoding |= tag->kind == TAG_START;
}

static bool forbids_translation(const HtmlReader *reader, const Tag *tag) {
  const Document *document = reader->inlines->document;
  Slice language = value_of(document, tag, "lang");
  bool is_foreign = language.length && reader->language.length &&
                    !is_listed(tag->name, "html body ") &&
                    !is_same_language(language, reader->language);
  return is_foreign || is_named(value_of(document, tag, "translate"), "no") ||
         find_string(value_of(document, tag, "class"), "notranslate") != SIZE_MAX;
}

static bool is_in_sentence(Slice name) {
  return is_listed(name, INLINE) || is_listed(name, WORDS) || is_listed(name, PICTURES);
}

static void end_hidden(HtmlReader *reader, ItemKind kind, size_t end) {
  inlines_add_markup(reader->inlines, kind, (Range){reader->hidden.tag.bytes.start, end}, 0);
  reader->hidden.depth = 0;
}

static bool is_empty_element(const Tag *tag) {
  return tag->closes_itself || is_listed(tag->name, VOID);
}

// Returns false if the tag is no part of the hidden element, whose end was left out.
static bool add_hidden_tag(HtmlReader *reader, const Tag *tag) {
  Hidden *hidden = &reader->hidden;
  uint32_t role = role_of_name(tag->name);
  if (tag->kind == TAG_START && !is_empty_element(tag)) {
    bool follows =
        role == hidden->open[0] ||
        (is_named(hidden->tag.name, "p") && !is_in_sentence(tag->name)) ||
        (is_listed(hidden->tag.name, "dd dt td th ") && is_listed(tag->name, "dd dt td th tr "));
    if (hidden->depth == 1 && follows && is_listed(hidden->tag.name, END_IS_OPTIONAL)) {
      end_hidden(reader, ITEM_BREAK, tag->bytes.start);
      return false;
    }
    if (hidden->depth < MAX_HIDDEN_DEPTH)
      hidden->open[hidden->depth++] = role;
    else
      skeleton_refuse(reader->inlines->document, tag->bytes.start,
                      "elements that are not translated nest more than %d deep", MAX_HIDDEN_DEPTH);
  } else if (tag->kind == TAG_END) {
    int depth = hidden->depth - 1;
    while (depth >= 0 && hidden->open[depth] != role) depth--;
    if (depth > 0) hidden->depth = depth;
    if (depth == 0) end_hidden(reader, hidden->kind, tag->bytes.end);
    if (depth < 0 && !is_in_sentence(tag->name) && !is_listed(tag->name, "br p ")) {
      end_hidden(reader, ITEM_BREAK, tag->bytes.start);
      return false;
    }
    if (depth < 0 && is_named(tag->name, "p") && hidden->kind != ITEM_BREAK)
      end_hidden(reader, ITEM_BREAK, tag->bytes.end);
  }
  return true;
}

static void add_start_tag(HtmlReader *reader, const Tag *tag) {
  Slice name = tag->name;
  bool forbidden = forbids_translation(reader, tag);
  ItemKind kind = is_in_sentence(name) ? ITEM_WORD : ITEM_BREAK;
  if (is_listed(name, PICTURES)) kind = ITEM_PICTURE;
  if (!forbidden) add_attributes(reader, tag);
  if (is_named(name, "html")) note_root(reader, tag);
  if (is_listed(name, "html head ")) reader->head_end = tag->bytes.end;
  if (is_named(name, "meta") && !*own_prose_attribute(reader->inlines->document, tag))
    note_encoding(reader, tag);
  if (is_empty_element(tag)) {
    if (kind == ITEM_WORD || is_named(name, "wbr")) kind = ITEM_POINT;
    inlines_add_markup(reader->inlines, kind, tag->bytes, 0);
  } else if (forbidden || is_listed(name, WORDS) || is_listed(name, PICTURES) ||
             is_listed(name, RAW) || is_named(name, "pre")) {
    reader->hidden.tag = *tag;
    reader->hidden.kind = kind;
    reader->hidden.open[0] = role_of_name(name);
    reader->hidden.depth = 1;
  } else {
    kind = is_listed(name, INLINE) ? ITEM_OPEN : ITEM_BREAK;
    inlines_add_markup(reader->inlines, kind, tag->bytes, role_of_name(name));
  }
}

void html_add_tag(HtmlReader *reader, const Tag *tag) {
  if (reader->hidden.depth && add_hidden_tag(reader, tag)) return;
  if (tag->kind == TAG_START) {
    add_start_tag(reader, tag);
    return;
  }
  ItemKind kind = is_listed(tag->name, INLINE) ? ITEM_CLOSE : ITEM_BREAK;
  // At the start of a line of Markdown, a comment would begin a block.
  if (tag->kind == TAG_COMMENT && !reader->in_markdown) kind = ITEM_POINT;
  if (starts_with(skeleton_slice(reader->inlines->document, tag->bytes), "<?xml"))
    note_encoding(reader, tag);
  inlines_add_markup(reader->inlines, kind, tag->bytes, role_of_name(tag->name));
}

void html_end_paragraph(HtmlReader *reader) {
  if (reader->hidden.kind != ITEM_BREAK) reader->hidden.depth = 0;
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
  if (tag->kind != TAG_START || tag->closes_itself || !is_listed(tag->name, RAW))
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
  Layout layout = {.escape = escape_text};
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
    if (inlines->count && inlines->items[inlines->count - 1].kind == ITEM_BREAK)
      inlines_flush(inlines, 0, layout);
  }
  inlines_flush(inlines, 0, layout);
}

bool html_parse(Document *document) {
  Inlines inlines = {.document = document};
  const char *from = document->options.from;
  HtmlReader reader = {&inlines, .language = slice_of(from ? from : "")};
  html_add_block(&reader, (Range){skeleton_start(document), document->skeleton.length}, false);
  // Without it a browser would guess, and the source may have been plain ASCII.
  if (reader.head_end && !reader.declares_encoding && !skeleton_start(document))
    skeleton_add_edit(document, (Range){reader.head_end - 1, reader.head_end},
                      "><meta charset=\"utf-8\"/>");
  inlines_free(&inlines);
  return true;
}
