// XML, as expat checks it, in a list of tags and texts with their places. A file that declares an
// entity is refused, and nothing outside it is ever read.
#pragma once

#include "text/documents/html_tags.h"

enum { MAX_XML_DEPTH = 256 };

typedef enum { NODE_START, NODE_END, NODE_TEXT } NodeKind;

typedef struct {
  NodeKind kind;
  int last;        // the node that ends this element; otherwise itself
  Range bytes;     // empty at the end of <a/>
  Range name;      // of a start, without its prefix; of a text, the text in `decoded`
  bool is_native;  // the element is in the format's namespace
} Node;

typedef struct {
  Document *document;
  Node *nodes;  // the first is the root
  int count;
  Text decoded;
} Xml;

// Reads the whole skeleton. Elements are native if their namespace holds `space`, or they have
// none. Call xml_free even if it fails.
bool xml_read(Document *, const char *space, Xml *);
void xml_free(Xml *);

// Whether it starts a native element with one of these names, which each end with a space.
bool xml_is(const Xml *, int node, const char *names);
// The first child that is one, or 0.
int xml_child(const Xml *, int node, const char *names);
Slice xml_text(const Xml *, int node);
// The element with its content.
Range xml_extent(const Xml *, int node);
// What stands before the name: "w:", or nothing.
Slice xml_prefix(const Xml *, int node);

// The name is matched without its prefix.
bool xml_find_attribute(const Xml *, int node, const char *name, Attribute *);
// As it is written; empty if there is none.
Slice xml_attribute(const Xml *, int node, const char *name);

#define FOR_CHILDREN(child, xml, node)                             \
  for (int(child) = (node) + 1; (child) < (xml)->nodes[node].last; \
       (child) = (xml)->nodes[child].last + 1)
