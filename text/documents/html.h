// Reading HTML, whether it is a file or lies inside Markdown.
#pragma once

#include "text/documents/html_element.h"

enum { MAX_ISLANDS = 8 };  // one inside the other; a further one is not translated

// An element that is translated inside a hidden one: a drawing's label, or translate="yes". Its
// segments lie inside the hidden element's mark, so the sentence around that stays whole.
typedef struct {
  Element element, around;
  int first_item;  // a break, which is its start tag
} Island;

// Starts zeroed but for the first two.
typedef struct {
  Inlines *inlines;
  bool in_markdown;
  Layout layout;   // of the text that is being read
  Element hidden;  // whose content is not translated
  Island islands[MAX_ISLANDS];
  int island_count;
  Slice language;   // of the source, once known
  size_t head_end;  // of the tag that a missing declaration of the encoding should follow
  bool declares_encoding;
} HtmlReader;

void html_add_tag(HtmlReader *, const Tag *);
// Makes segments of a run of HTML. `keeps_first_line` holds a tag that stands alone there in place.
void html_add_block(HtmlReader *, Range, bool keeps_first_line);
// Ends a hidden element that cannot outlast its paragraph.
void html_end_paragraph(HtmlReader *);

void html_add_entity(Inlines *, Range bytes, const char *decoded);
// The length of the {{ value }}, {% statement %} or <% code %> that the text starts with, or 0.
size_t template_length(Slice, ItemKind *);
