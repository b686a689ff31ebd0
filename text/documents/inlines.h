// Gathers a paragraph's text and markup in the order of the file, and makes segments of them.
#pragma once

#include "text/documents/skeleton.h"

enum { MAX_INLINE_DEPTH = 32 };  // deeper markup stays where it is, and ends the sentence

typedef enum {
  ITEM_TEXT,
  ITEM_WORD,
  ITEM_PICTURE,  // a word inside a sentence, and no part of it at its edge
  ITEM_POINT,
  ITEM_OPEN,
  ITEM_CLOSE,  // pairs with the last open one if their roles agree; any that is left is a break
  ITEM_BREAK,  // stays where it is, and no segment crosses it
} ItemKind;

typedef struct {
  ItemKind kind;
  uint32_t role;
  Range bytes, style;
  Range text;     // of ITEM_TEXT, in `decoded`
  bool verbatim;  // the text is the same as the bytes
  int partner;
} Item;

// Starts zeroed but for the document.
typedef struct {
  Document *document;
  Item *items;
  int count;
  Text decoded, composed;
} Inlines;

void inlines_add(Inlines *, Item);
void inlines_add_markup(Inlines *, ItemKind, Range bytes, uint32_t role);
void inlines_add_verbatim(Inlines *, Range bytes);
// Text that the bytes stand for, as with an entity.
void inlines_add_decoded(Inlines *, Range bytes, Slice text);
// Adds the raised "st" of "1st" as more of the text before it. False if it is no such ending.
bool inlines_add_ordinal(Inlines *, Range bytes, Slice ending);

// Makes segments of the items from `first` on, and drops those items. Bytes between two items of
// one segment are not kept.
void inlines_flush(Inlines *, int first, Layout);
void inlines_free(Inlines *);

// A role for a name, in either case. It is never ROLE_ORDERED or another small number.
uint32_t role_of_name(Slice);
