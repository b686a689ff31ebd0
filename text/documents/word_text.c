// A run of Word's has one formatting, and may hold text, tabs and pictures together. Runs are first
// split so that each holds one thing. A translation is then written as new runs, among the old ones
// that hold no text.
#include "text/documents/word_text.h"

#include "base/list.h"
#include "text/documents/characters.h"
#include "text/documents/inlines.h"
#include "text/documents/writer.h"
#include "text/documents/xml.h"

#include <stdlib.h>

enum { ROLE_STYLE = ROLE_ORDERED + 1, ROLE_ELEMENT, ROLE_FIELD };

// A field is a run that begins it, runs of instructions, one that separates, its result, and an
// end.
typedef struct {
  int depth;
  int instructing;  // the depth of the outermost one whose instructions are being read, or 0
  int computed;     // of the outermost one whose result Word makes, such as a page number, or 0
  int item;         // that opens the one being instructed, or -1
  char name[12];    // how its instructions start, as Word may cut them anywhere
} Fields;

typedef struct {
  Xml xml;
  Rewrite *rewrite;
  Inlines inlines;
  Text text;
  Fields fields;
} Part;

// `style` is a run's start tag and its properties.
static void write_run(Writer *writer, Range style, Slice text) {
  Slice start = skeleton_slice(writer->document, style);
  Slice prefix = {start.bytes + 1, strcspn(start.bytes + 1, " \t\r\n>") - 1};
  write_slice(writer, start);
  write_byte(writer, '<');
  write_slice(writer, prefix);
  write_string(writer, "t xml:space=\"preserve\">");
  escape_xml(writer, text);
  for (const char *name = "tr"; *name; name++) {
    write_string(writer, "</");
    write_slice(writer, prefix);
    write_byte(writer, *name);
    write_byte(writer, '>');
  }
}

static void write_runs(Writer *writer, const Segment *segment, const Chunk *chunks, int count) {
  Range style = segment->style;
  for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
    const Mark *mark = chunk->mark;
    if (!mark)
      write_run(writer, style, chunk->text);
    else if (mark->role == ROLE_STYLE && mark->kind >= MARK_OPEN)
      style = mark->kind == MARK_OPEN ? mark->style : segment->style;
    else
      write_range(writer, mark->bytes);
  }
}

static size_t weight_of(const Part *part, const Item *item) {
  return item->kind == ITEM_TEXT
             ? trim_blanks(range_slice(&part->inlines.decoded, item->text)).length
             : 0;
}

// The formatting of over half the text, if any has that much.
static uint32_t usual_style(const Part *part, const Item *items, int count) {
  uint32_t leader = 0;
  size_t lead = 0;
  for (const Item *item = items; item < items + count; item++) {
    size_t weight = weight_of(part, item);
    if (item->role == leader) {
      lead += weight;
    } else if (weight > lead) {
      leader = item->role;
      lead = weight - lead;
    } else {
      lead -= weight;
    }
  }
  return leader;
}

// The last of the runs from `first` on that are formatted alike.
static int style_end(const Part *part, const Item *items, int first, int count) {
  int last = first;
  for (int i = first; i < count && (items[i].kind == ITEM_TEXT || items[i].kind == ITEM_POINT);
       i++) {
    if (!weight_of(part, &items[i])) continue;
    if (items[i].role != items[first].role) break;
    last = i;
  }
  return last;
}

// Puts a pair around each stretch of text that is formatted unlike the rest.
static void mark_styles(Part *part, int first) {
  Inlines *inlines = &part->inlines;
  int count = inlines->count - first;
  if (count < 2 || inlines->document->failed) return;
  Item *items = malloc((size_t)count * sizeof *items);
  if (!items) {
    inlines->document->failed = !FAIL_MEMORY(inlines->document->error);
    return;
  }
  memcpy(items, inlines->items + first, (size_t)count * sizeof *items);
  inlines->count = first;
  uint32_t usual = usual_style(part, items, count);
  for (int i = 0, last = -1; i < count; i++) {
    Range bytes = items[i].bytes;
    if (i > last && weight_of(part, &items[i]) && items[i].role != usual) {
      last = style_end(part, items, i, count);
      inlines_add(
          inlines,
          (Item){ITEM_OPEN, ROLE_STYLE, {bytes.start, bytes.start}, .style = items[i].style});
    }
    inlines_add(inlines, items[i]);
    if (i == last)
      inlines_add_markup(inlines, ITEM_CLOSE, (Range){bytes.end, bytes.end}, ROLE_STYLE);
  }
  free(items);
}

// Word parts runs by their language and spelling, which do not show.
static uint32_t style_key(const Xml *xml, int properties) {
  uint32_t key = role_of_name(slice_of(""));
  if (!properties) return key;
  FOR_CHILDREN(child, xml, properties) {
    if (xml->nodes[child].kind == NODE_START && !xml_is(xml, child, "lang noProof "))
      key += role_of_name(skeleton_slice(xml->document, xml_extent(xml, child)));
  }
  return key | 1U << 31;
}

static bool is_code_or_index(const Xml *xml, int properties) {
  if (!properties) return false;
  int style = xml_child(xml, properties, "rStyle "),
      raised = xml_child(xml, properties, "vertAlign ");
  Slice name = style ? xml_attribute(xml, style, "val") : slice_of("");
  return find_string(name, "Code") != SIZE_MAX || starts_with(name, "Verbatim") ||
         (raised && !is_named(xml_attribute(xml, raised, "val"), "baseline"));
}

static Slice gather_text(Part *part, int element) {
  const Xml *xml = &part->xml;
  part->text.length = 0;
  if (xml_is(xml, element, "noBreakHyphen ")) return slice_of("-");
  FOR_CHILDREN(child, xml, element) {
    if (xml->nodes[child].kind == NODE_TEXT)
      skeleton_append(xml->document, &part->text, xml_text(xml, child));
  }
  return text_slice(&part->text);
}

static bool shows_prose(Slice instruction) {
  instruction = trim_blanks(instruction);
  return starts_with(instruction, "HYPERLINK") || starts_with(instruction, "TOC");
}

static void add_instruction(Fields *fields, Slice text) {
  size_t length = strlen(fields->name);
  for (size_t at = 0; at < text.length && length + 1 < sizeof fields->name; at++)
    if (!is_blank(text.bytes[at])) fields->name[length++] = text.bytes[at];
}

// Returns false if the run is no part of a field's own machinery.
static bool add_field_run(Part *part, int content, Range bytes) {
  const Xml *xml = &part->xml;
  Fields *fields = &part->fields;
  Inlines *inlines = &part->inlines;
  Slice type =
      xml_is(xml, content, "fldChar ") ? xml_attribute(xml, content, "fldCharType") : slice_of("");
  bool begins = is_named(type, "begin"), ends = is_named(type, "end") && fields->depth;
  fields->depth += begins;
  if (begins && !fields->instructing) {
    *fields = (Fields){fields->depth, fields->depth, fields->computed, inlines->count};
    inlines_add_markup(inlines, ITEM_OPEN, bytes, ROLE_FIELD);
    return true;
  }
  if (!fields->instructing && !ends) return false;
  bool finishes = ends && (!fields->instructing || fields->instructing == fields->depth);
  if (finishes)
    inlines_add_markup(inlines, ITEM_CLOSE, bytes, ROLE_FIELD);
  else if (fields->item >= 0 && fields->item == inlines->count - 1)
    inlines->items[fields->item].bytes.end = bytes.end;
  else
    inlines_add_markup(inlines, ITEM_BREAK, bytes, 0);
  if (xml_is(xml, content, "instrText ")) add_instruction(fields, gather_text(part, content));
  if (fields->instructing == fields->depth && (ends || is_named(type, "separate"))) {
    if (!shows_prose(slice_of(fields->name)) && !fields->computed) fields->computed = fields->depth;
    fields->instructing = 0;
  }
  if (ends && fields->computed == fields->depth) fields->computed = 0;
  fields->depth -= ends;
  return true;
}

static void add_run_item(Part *part, int content, int properties, Item item) {
  const Xml *xml = &part->xml;
  Inlines *inlines = &part->inlines;
  // It only says where Word last broke the page.
  if (xml_is(xml, content, "lastRenderedPageBreak softHyphen ") ||
      add_field_run(part, content, item.bytes))
    return;
  ItemKind kind = ITEM_BREAK;
  if (xml_is(xml, content, "commentReference endnoteReference footnoteReference "))
    kind = ITEM_POINT;
  if (xml_is(xml, content, "drawing object pict sym ")) kind = ITEM_PICTURE;
  if (xml_is(xml, content, "noBreakHyphen t ")) {
    Slice text = gather_text(part, content);
    bool is_gap = text.length > 2 && !trim_blanks(text).length;
    kind = is_gap ? ITEM_BREAK : ITEM_WORD;
    if (is_code_or_index(xml, properties) && inlines_add_ordinal(inlines, item.bytes, text)) return;
    if (!is_gap && !part->fields.computed && !is_code_or_index(xml, properties)) {
      int index = inlines->count;
      inlines_add_decoded(inlines, item.bytes, text);
      if (inlines->count == index) return;
      inlines->items[index].style = item.style;
      inlines->items[index].role = style_key(xml, properties);
      return;
    }
  }
  inlines_add_markup(inlines, kind, item.bytes, 0);
}

static void walk(Part *, int node);

static void add_run(Part *part, int run) {
  const Xml *xml = &part->xml;
  Rewrite *rewrite = part->rewrite;
  int properties = xml_child(xml, run, "rPr ");
  bool has_content = false;
  FOR_CHILDREN(child, xml, run) {
    has_content |= xml->nodes[child].kind == NODE_START && child != properties;
  }
  if (!has_content) return;
  rewrite_copy_until(rewrite, xml->nodes[run].bytes.start);
  FOR_CHILDREN(child, xml, run) {
    if (xml->nodes[child].kind != NODE_START || child == properties) continue;
    Item item = {.style = rewrite_repeat(rewrite, xml->nodes[run].bytes)};
    if (properties) item.style.end = rewrite_repeat(rewrite, xml_extent(xml, properties)).end;
    rewrite->copied = xml->nodes[child].bytes.start;
    walk(part, child);
    rewrite_copy_until(rewrite, xml_extent(xml, child).end);
    item.bytes = (Range){item.style.start,
                         rewrite_repeat(rewrite, xml->nodes[xml->nodes[run].last].bytes).end};
    add_run_item(part, child, properties, item);
  }
  rewrite->copied = xml_extent(xml, run).end;
}

static void copy_markup(Part *part, ItemKind kind, Range old) {
  rewrite_copy_until(part->rewrite, old.start);
  inlines_add_markup(&part->inlines, kind, rewrite_copy_until(part->rewrite, old.end),
                     ROLE_ELEMENT);
}

static void add_paragraph_content(Part *part, int parent) {
  const Xml *xml = &part->xml;
  FOR_CHILDREN(child, xml, parent) {
    const Node *node = &xml->nodes[child];
    if (node->kind != NODE_START || xml_is(xml, child, "proofErr ")) continue;
    if (xml_is(xml, child, "r ")) {
      add_run(part, child);
    } else if (xml_is(
                   xml, child,
                   "bookmarkEnd bookmarkStart commentRangeEnd commentRangeStart del moveFrom ")) {
      copy_markup(part, ITEM_POINT, xml_extent(xml, child));
    } else if ((xml_is(xml, child, "fldSimple ") &&
                !shows_prose(xml_attribute(xml, child, "instr"))) ||
               is_named(skeleton_slice(xml->document, node->name), "oMath")) {
      copy_markup(part, ITEM_WORD, xml_extent(xml, child));
    } else {
      bool wraps = xml_is(xml, child, "bdo dir fldSimple hyperlink ins moveTo smartTag ");
      copy_markup(part, wraps ? ITEM_OPEN : ITEM_BREAK, node->bytes);
      add_paragraph_content(part, child);
      copy_markup(part, wraps ? ITEM_CLOSE : ITEM_BREAK, xml->nodes[node->last].bytes);
    }
  }
}

// Word's own style for code, Pandoc's, and the names that people give theirs.
static bool is_listing(const Xml *xml, int paragraph) {
  int properties = xml_child(xml, paragraph, "pPr "),
      style = properties ? xml_child(xml, properties, "pStyle ") : 0;
  return style &&
         is_listed(xml_attribute(xml, style, "val"), "Code CodeBlock HTMLPreformatted SourceCode");
}

// Paragraphs may lie anywhere: in a table, or in a text box inside a run of another.
static void walk(Part *part, int node) {
  const Xml *xml = &part->xml;
  if (!xml_is(xml, node, "p ")) {
    FOR_CHILDREN(child, xml, node) { walk(part, child); }
    return;
  }
  int first = part->inlines.count;
  part->fields.item = -1;
  add_paragraph_content(part, node);
  if (is_listing(xml, node)) part->inlines.count = first;
  mark_styles(part, first);
  inlines_flush(&part->inlines, first, (Layout){.write = write_runs});
  part->fields.item = -1;
}

bool word_text_parse(Rewrite *rewrite) {
  Document *document = rewrite->document;
  Part part = {.rewrite = rewrite, .inlines = {.document = document}};
  rewrite->copied = 0;
  bool ok = xml_read(document, "wordprocessingml/", &part.xml);
  if (ok) {
    walk(&part, 0);
    rewrite_copy_until(rewrite, document->skeleton.length);
  }
  xml_free(&part.xml);
  inlines_free(&part.inlines);
  free(part.text.bytes);
  return ok && !document->failed;
}
