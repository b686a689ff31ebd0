#include "text/documents/xml.h"

#include "base/list.h"
#include "text/documents/characters.h"

#include <expat.h>
#include <stdlib.h>

typedef struct {
  Xml *xml;
  XML_Parser parser;
  const char *space;
  int open[MAX_XML_DEPTH], depth;
} Reader;

static Range current_bytes(const Reader *reader) {
  size_t start = (size_t)XML_GetCurrentByteIndex(reader->parser);
  return (Range){start, start + (size_t)XML_GetCurrentByteCount(reader->parser)};
}

static void add_node(Reader *reader, Node node) {
  Xml *xml = reader->xml;
  node.last = xml->count;
  SKELETON_APPEND(xml->document, xml->nodes, xml->count, &node);
  if (xml->document->failed) XML_StopParser(reader->parser, XML_FALSE);
}

static void on_start(void *context, const char *name, const char **attributes) {
  (void)attributes;
  Reader *reader = context;
  Document *document = reader->xml->document;
  Node node = {NODE_START, .bytes = current_bytes(reader)};
  const char *local = strrchr(name, ' ');
  node.is_native = !local || strstr(name, reader->space);
  node.name.end =
      node.bytes.start + strcspn(document->skeleton.bytes + node.bytes.start, " \t\r\n/>");
  node.name.start = node.name.end - strlen(local ? local + 1 : name);
  if (reader->depth == MAX_XML_DEPTH)
    skeleton_refuse(document, node.bytes.start, "elements nest more than %d deep", MAX_XML_DEPTH);
  else
    reader->open[reader->depth++] = reader->xml->count;
  add_node(reader, node);
}

static void on_end(void *context, const char *name) {
  (void)name;
  Reader *reader = context;
  if (reader->xml->document->failed) return;
  Node *start = &reader->xml->nodes[reader->open[--reader->depth]];
  start->last = reader->xml->count;
  bool is_empty = reader->xml->document->skeleton.bytes[start->bytes.end - 2] == '/';
  Range bytes = is_empty ? (Range){start->bytes.end, start->bytes.end} : current_bytes(reader);
  add_node(reader, (Node){NODE_END, .bytes = bytes});
}

static void on_text(void *context, const char *text, int length) {
  Reader *reader = context;
  Xml *xml = reader->xml;
  size_t start = xml->decoded.length;
  skeleton_append(xml->document, &xml->decoded, (Slice){text, (size_t)length});
  add_node(reader,
           (Node){NODE_TEXT, .bytes = current_bytes(reader), .name = {start, xml->decoded.length}});
}

static void on_entity_use(void *context, const char *name, int is_parameter) {
  (void)is_parameter;
  Reader *reader = context;
  skeleton_refuse(reader->xml->document, current_bytes(reader).start,
                  "entities such as '%.40s' are not read", name);
  XML_StopParser(reader->parser, XML_FALSE);
}

static void on_entity(void *context, const char *name, int is_parameter, const char *value,
                      int length, const char *base, const char *system, const char *public,
                      const char *notation) {
  (void)value, (void)length, (void)base, (void)system, (void)public, (void)notation;
  on_entity_use(context, name, is_parameter);
}

bool xml_read(Document *document, const char *space, Xml *xml) {
  *xml = (Xml){.document = document};
  // expat would take zero bytes for UTF-16, whatever it is told.
  Slice text = text_slice(&document->skeleton);
  if (strlen(text.bytes) < text.length || !utf8_is_valid(text))
    return skeleton_refuse(document, 0, "it is not UTF-8");
  Reader reader = {xml, XML_ParserCreateNS("UTF-8", ' '), space, {0}, 0};
  if (!reader.parser) return FAIL_MEMORY(document->error);
  XML_SetUserData(reader.parser, &reader);
  XML_SetElementHandler(reader.parser, on_start, on_end);
  XML_SetCharacterDataHandler(reader.parser, on_text);
  XML_SetEntityDeclHandler(reader.parser, on_entity);
  XML_SetSkippedEntityHandler(reader.parser, on_entity_use);
  if (XML_Parse(reader.parser, text.bytes, (int)text.length, XML_TRUE) != XML_STATUS_OK &&
      !document->failed)
    document->failed = !FAIL(document->error, "line %lu: %s",
                             (unsigned long)XML_GetCurrentLineNumber(reader.parser),
                             XML_ErrorString(XML_GetErrorCode(reader.parser)));
  XML_ParserFree(reader.parser);
  return !document->failed;
}

void xml_free(Xml *xml) {
  free(xml->nodes);
  free(xml->decoded.bytes);
}

bool xml_is(const Xml *xml, int node, const char *names) {
  return xml->nodes[node].is_native &&
         is_listed(skeleton_slice(xml->document, xml->nodes[node].name), names);
}

int xml_child(const Xml *xml, int node, const char *names) {
  FOR_CHILDREN(child, xml, node) {
    if (xml_is(xml, child, names)) return child;
  }
  return 0;
}

Slice xml_text(const Xml *xml, int node) {
  return range_slice(&xml->decoded, xml->nodes[node].name);
}

Range xml_extent(const Xml *xml, int node) {
  return (Range){xml->nodes[node].bytes.start, xml->nodes[xml->nodes[node].last].bytes.end};
}

Slice xml_prefix(const Xml *xml, int node) {
  const Node *start = &xml->nodes[node];
  return skeleton_slice(xml->document, (Range){start->bytes.start + 1, start->name.start});
}

bool xml_find_attribute(const Xml *xml, int node, const char *name, Attribute *attribute) {
  const Node *start = &xml->nodes[node];
  for (size_t at = start->name.end;
       html_next_attribute(xml->document, &at, start->bytes.end, attribute);) {
    size_t colon = find_string(attribute->name, ":");
    if (is_named(slice_from(attribute->name, colon == SIZE_MAX ? 0 : colon + 1), name)) return true;
  }
  return false;
}

Slice xml_attribute(const Xml *xml, int node, const char *name) {
  Attribute attribute;
  if (!xml_find_attribute(xml, node, name, &attribute)) return slice_of("");
  return skeleton_slice(xml->document, attribute.value);
}
