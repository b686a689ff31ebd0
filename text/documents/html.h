// Reading HTML, whether it is a file or lies inside Markdown.
#pragma once

#include "text/documents/html_tags.h"
#include "text/documents/inlines.h"

enum { MAX_HIDDEN_DEPTH = 256 };

// An element whose content is not translated.
typedef struct {
  Tag tag;
  ItemKind kind;                    // what it is to the sentence around it
  uint32_t open[MAX_HIDDEN_DEPTH];  // it and those open inside it, by role
  int depth;                        // 0 if there is none
} Hidden;

// Starts zeroed but for the first two.
typedef struct {
  Inlines *inlines;
  bool in_markdown;
  Hidden hidden;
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
// The length of a site generator's {{ value }} or {% statement %} that the text starts with, or 0.
size_t template_length(Slice, ItemKind *);
