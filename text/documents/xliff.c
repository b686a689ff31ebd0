// XLIFF 1.2 and 2. A unit without a translation gets a target that copies its source, in which the
// segments then lie.
#include "text/documents/characters.h"
#include "text/documents/formats.h"
#include "text/documents/message.h"
#include "text/documents/rewrite.h"
#include "text/documents/writer.h"
#include "text/documents/xml.h"

typedef struct {
  Xml xml;
  Rewrite rewrite;
  Message message;
  bool is_version_2;
} Xliff;

// What an element takes from those around it.
typedef struct {
  bool translates, keeps_spaces;
} Inherited;

// Copies the start tag, short of its close, with the attribute set.
static void set_attribute(Xliff *xliff, int node, const char *name, const char *value) {
  Rewrite *rewrite = &xliff->rewrite;
  Range tag = xliff->xml.nodes[node].bytes;
  size_t close = tag.end - 1 - (rewrite->document->skeleton.bytes[tag.end - 2] == '/');
  Attribute old;
  if (xml_find_attribute(&xliff->xml, node, name, &old)) {
    rewrite_drop(rewrite, old.value);
    rewrite_string(rewrite, value);
  } else {
    rewrite_copy_until(rewrite, close);
    const char *parts[] = {" ", name, "=\"", value, "\""};
    for (int i = 0; i < 5; i++) rewrite_string(rewrite, parts[i]);
  }
  rewrite_copy_until(rewrite, close);
}

// Written anew, since the source's may be in a CDATA section.
static void copy_text(Xliff *xliff, Slice text) {
  for (size_t size; text.length; text = slice_from(text, size)) {
    for (size = 0; size < text.length && !byte_is_one_of(text.bytes[size], "&<>\r\n");) size++;
    Slice written = {text.bytes, size};
    if (!size) {
      char first = text.bytes[size++];
      written = slice_of(first == '&'    ? "&amp;"
                         : first == '<'  ? "&lt;"
                         : first == '>'  ? "&gt;"
                         : first == '\r' ? "&#13;"
                                         : skeleton_newline(xliff->xml.document));
    }
    message_add(&xliff->message, rewrite_add(&xliff->rewrite, written), (Slice){text.bytes, size});
  }
}

static void copy_markup(Xliff *xliff, ItemKind kind, Range old, uint32_t role) {
  message_scan(&xliff->message);
  inlines_add_markup(xliff->message.inlines, kind, rewrite_repeat(&xliff->rewrite, old), role);
}

// For an element that is taken whole. Angular names its tags in the ids of empty ones.
static ItemKind kind_of(const Xml *xml, int node) {
  Slice id = xml_attribute(xml, node, "id");
  if (xml_is(xml, node, "bpt bx sc ") || starts_with(id, "START_")) return ITEM_OPEN;
  if (xml_is(xml, node, "ept ex ec ") || starts_with(id, "CLOSE_")) return ITEM_CLOSE;
  if (xml_is(xml, node, "it sm em ") || is_named(xml_attribute(xml, node, "ctype"), "lb"))
    return ITEM_BREAK;
  return ITEM_WORD;
}

static void copy_content(Xliff *xliff, int parent) {
  enum { ROLE_ELEMENT = ROLE_ORDERED + 1, ROLE_CODES };
  const Xml *xml = &xliff->xml;
  FOR_CHILDREN(child, xml, parent) {
    const Node *node = &xml->nodes[child];
    if (node->kind == NODE_TEXT) {
      copy_text(xliff, xml_text(xml, child));
      continue;
    }
    Slice type = xml_attribute(xml, child, "mtype");
    if (!xml_is(xml, child, "g mrk pc ") || is_named(type, "protected") ||
        is_named(xml_attribute(xml, child, "translate"), "no")) {
      copy_markup(xliff, kind_of(xml, child), xml_extent(xml, child), ROLE_CODES);
      continue;
    }
    bool is_sentence = is_named(type, "seg");
    copy_markup(xliff, is_sentence ? ITEM_BREAK : ITEM_OPEN, node->bytes, ROLE_ELEMENT);
    copy_content(xliff, child);
    copy_markup(xliff, is_sentence ? ITEM_BREAK : ITEM_CLOSE, xml->nodes[node->last].bytes,
                ROLE_ELEMENT);
  }
}

static Slice content_of(const Xml *xml, int node) {
  const Node *start = &xml->nodes[node];
  return trim_blanks(skeleton_slice(
      xml->document, (Range){start->bytes.end, xml->nodes[start->last].bytes.start}));
}

// Tools that cut a source into sentences leave an empty marker for each in the target.
static bool has_only_markers(const Xml *xml, int target) {
  Slice rest = content_of(xml, target);
  for (size_t end; starts_with(rest, "<mrk ") || starts_with(rest, "</mrk>");
       rest = trim_blanks(slice_from(rest, end + 1)))
    if ((end = find_string(rest, ">")) == SIZE_MAX) return false;
  return !rest.length;
}

// Some tools fill a new target with its source.
static bool is_wanting(const Xliff *xliff, int unit, int source, int target) {
  const Xml *xml = &xliff->xml;
  if (!content_of(xml, source).length || is_named(xml_attribute(xml, unit, "approved"), "yes"))
    return false;
  if (!target || has_only_markers(xml, target) || is_named(content_of(xml, target), "<![CDATA[]]>"))
    return true;
  Slice state = xml_attribute(xml, xliff->is_version_2 ? unit : target, "state");
  return is_listed(state, "initial needs-translation new ") &&
         slice_equals(content_of(xml, source), content_of(xml, target));
}

// Opens a target after the source, on a line of its own if the source has one.
static void open_target(Xliff *xliff, int source) {
  Rewrite *rewrite = &xliff->rewrite;
  Range extent = xml_extent(&xliff->xml, source), indent = {extent.start, extent.start};
  const char *bytes = rewrite->document->skeleton.bytes;
  while (byte_is_one_of(bytes[indent.start - 1], " \t")) indent.start--;
  rewrite_copy_until(rewrite, extent.end);
  if (is_line_end(bytes[indent.start - 1]))
    rewrite_string(rewrite, skeleton_newline(rewrite->document));
  rewrite_repeat(rewrite, indent);
  rewrite_string(rewrite, "<");
  rewrite_add(rewrite, xml_prefix(&xliff->xml, source));
  rewrite_string(rewrite,
                 xliff->is_version_2 ? "target" : "target state=\"needs-review-translation\"");
}

static void fill_unit(Xliff *xliff, int unit, Inherited inherited) {
  const Xml *xml = &xliff->xml;
  Rewrite *rewrite = &xliff->rewrite;
  int source = xml_child(xml, unit, "seg-source "), target = xml_child(xml, unit, "target ");
  if (!source) source = xml_child(xml, unit, "source ");
  if (!source)
    skeleton_refuse(xml->document, xml->nodes[unit].bytes.start, "the unit has no source");
  if (!source || !inherited.translates || !is_wanting(xliff, unit, source, target)) return;
  // In version 2, that is the state before "reviewed".
  if (xliff->is_version_2) set_attribute(xliff, unit, "state", "translated");
  if (target) {
    if (!xliff->is_version_2) set_attribute(xliff, target, "state", "needs-review-translation");
    Range tag = xml->nodes[target].bytes;
    size_t close = tag.end - 1 - (xml->document->skeleton.bytes[tag.end - 2] == '/');
    rewrite_drop(rewrite, (Range){close, xml_extent(xml, target).end});
  } else {
    open_target(xliff, source);
  }
  rewrite_string(rewrite, ">");
  xliff->message.folds =
      !inherited.keeps_spaces && !is_named(xml_attribute(xml, source, "space"), "preserve");
  copy_content(xliff, source);
  message_flush(&xliff->message, escape_xml);
  rewrite_string(rewrite, "</");
  rewrite_add(rewrite, xml_prefix(xml, target ? target : source));
  rewrite_string(rewrite, "target>");
}

static void set_language(Xliff *xliff, int node, const char *name) {
  Document *document = xliff->xml.document;
  Slice old = xml_attribute(&xliff->xml, node, name);
  const char *to = document->options.to;
  if (to && skeleton_check_target(document, xliff->xml.nodes[node].bytes.start, old) &&
      !(old.length && is_same_language(old, slice_of(to))))
    set_attribute(xliff, node, name, to);
}

static void walk(Xliff *xliff, int node, Inherited inherited) {
  const Xml *xml = &xliff->xml;
  Slice translate = xml_attribute(xml, node, "translate"),
        space = xml_attribute(xml, node, "space");
  if (translate.length) inherited.translates = !is_named(translate, "no");
  if (space.length) inherited.keeps_spaces = is_named(space, "preserve");
  if (xml_is(xml, node, xliff->is_version_2 ? "xliff " : "file "))
    set_language(xliff, node, xliff->is_version_2 ? "trgLang" : "target-language");
  if (xml_is(xml, node, "segment trans-unit ")) {
    fill_unit(xliff, node, inherited);
    return;
  }
  FOR_CHILDREN(child, xml, node) {
    if (xml_is(xml, child, "body file group segment trans-unit unit "))
      walk(xliff, child, inherited);
  }
}

// The skeleton is UTF-8, whatever the file was.
static void set_encoding(Rewrite *rewrite) {
  const Document *document = rewrite->document;
  size_t start = skeleton_start(document), at = start + 5;
  if (!starts_with(slice_from(text_slice(&document->skeleton), start), "<?xml ")) return;
  for (Attribute old; html_next_attribute(document, &at, document->skeleton.length, &old);) {
    if (!is_named(old.name, "encoding") || is_named(skeleton_slice(document, old.value), "utf-8"))
      continue;
    rewrite_drop(rewrite, old.value);
    rewrite_string(rewrite, "UTF-8");
  }
}

bool xliff_parse(Document *document) {
  Inlines inlines = {.document = document};
  Xliff xliff = {.rewrite = {.document = document}, .message = {.inlines = &inlines}};
  bool ok = xml_read(document, "xliff", &xliff.xml);
  if (ok && !xml_is(&xliff.xml, 0, "xliff "))
    ok = skeleton_refuse(document, xliff.xml.nodes[0].bytes.start, "expected <xliff>");
  if (ok) {
    xliff.is_version_2 = starts_with(xml_attribute(&xliff.xml, 0, "version"), "2");
    set_encoding(&xliff.rewrite);
    walk(&xliff, 0, (Inherited){.translates = true});
    rewrite_finish(&xliff.rewrite);
  }
  xml_free(&xliff.xml);
  message_free(&xliff.message);
  inlines_free(&inlines);
  return ok;
}
