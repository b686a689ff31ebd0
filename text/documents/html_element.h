// Following an element to its end, which HTML lets authors leave out.
#pragma once

#include "text/documents/html_tags.h"
#include "text/documents/inlines.h"

enum { MAX_ELEMENT_DEPTH = 256 };

// Why the text inside an element is not translated.
enum { VEIL_FORBIDDEN = 1, VEIL_VERBATIM = 2, VEIL_DRAWING = 4 };

typedef struct {
  Tag tag;
  ItemKind kind;                     // what it is to the sentence around it
  uint32_t open[MAX_ELEMENT_DEPTH];  // it and those open inside it, by role
  uint8_t veils[MAX_ELEMENT_DEPTH];  // of each of those
  int depth;                         // 0 if there is none
} Element;

typedef enum { ELEMENT_GOES_ON, ELEMENT_ENDS_WITH_TAG, ELEMENT_ENDED_BEFORE_TAG } ElementStep;

bool html_is_inline(Slice name);
// ITEM_BREAK for a block. Otherwise what it would be to a sentence if it were not looked into.
ItemKind html_kind_as_whole(Slice name);
bool html_is_empty(const Tag *);
// Whether its content is no HTML, as that of a script.
bool html_is_raw(Slice name);
// The veils inside a start tag, given those around it. `language` is the source's, or empty.
unsigned html_veils(const Document *, const Tag *, unsigned around, Slice language);

void element_begin(Element *, const Tag *, unsigned veils);
// Takes the next tag, with its veils if it is a start tag. An element that ends irregularly becomes
// an ITEM_BREAK.
ElementStep element_follow(Element *, Document *, const Tag *, unsigned veils);
