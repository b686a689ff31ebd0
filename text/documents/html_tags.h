// HTML's tokens. No library says where in the file they lie.
#pragma once

#include "text/documents/skeleton.h"

typedef enum { TAG_START, TAG_END, TAG_COMMENT, TAG_OTHER } TagKind;

typedef struct {
  TagKind kind;
  Range bytes;
  Slice name;
  size_t attributes;  // where they start
  bool closes_itself, is_cut_off;
} Tag;

typedef struct {
  Slice name;
  Range value;  // without its quotes
  bool is_quoted;
} Attribute;

// `within` starts at a "<". Returns false if that is only text.
bool html_read_tag(const Document *, Range within, Tag *);
// Reads the attribute at `*at`, if there is another before `end` and the tag's close.
bool html_next_attribute(const Document *, size_t *at, size_t end, Attribute *);
bool html_find_attribute(const Document *, const Tag *, const char *name, Attribute *);
// Empty if the tag has no such attribute.
Slice html_value_of(const Document *, const Tag *, const char *name);
// Where the end tag of a script or the like starts, or SIZE_MAX.
size_t html_find_end_tag(const Document *, Range within, Slice name);

enum { ENTITY_ROOM = 64 };

// The length of the character reference that the text starts with, or 0. `decoded` is empty for a
// name that HTML does not have.
size_t html_read_entity(Slice, char decoded[ENTITY_ROOM]);
