#include "text/documents/inlines.h"

#include "base/list.h"
#include "text/documents/characters.h"

#include <stdio.h>
#include <stdlib.h>

void inlines_add(Inlines *inlines, Item item) {
  SKELETON_APPEND(inlines->document, inlines->items, inlines->count, &item);
}

void inlines_add_markup(Inlines *inlines, ItemKind kind, Range bytes, uint32_t role) {
  inlines_add(inlines, (Item){.kind = kind, .bytes = bytes, .role = role});
}

static void add_text(Inlines *inlines, Range bytes, Slice text, bool verbatim) {
  if (!text.length) return;
  size_t start = inlines->decoded.length;
  // A soft hyphen would cut a word in two for the model.
  for (size_t at; (at = find_string(text, "\u00AD")) != SIZE_MAX; text = slice_from(text, at + 2)) {
    skeleton_append(inlines->document, &inlines->decoded, (Slice){text.bytes, at});
    verbatim = false;
  }
  skeleton_append(inlines->document, &inlines->decoded, text);
  if (inlines->decoded.length == start) return;
  Range decoded = {start, inlines->decoded.length};
  inlines_add(inlines, (Item){ITEM_TEXT, .bytes = bytes, .text = decoded, .verbatim = verbatim});
}

void inlines_add_verbatim(Inlines *inlines, Range bytes) {
  add_text(inlines, bytes, skeleton_slice(inlines->document, bytes), true);
}

void inlines_add_decoded(Inlines *inlines, Range bytes, Slice text) {
  add_text(inlines, bytes, text, false);
}

bool inlines_add_ordinal(Inlines *inlines, Range bytes, Slice ending) {
  if (!inlines->count || !is_listed_exactly(ending, "st nd rd th")) return false;
  int index = inlines->count;
  Item number = inlines->items[index - 1];
  if (number.kind != ITEM_TEXT || !is_digit(inlines->decoded.bytes[number.text.end - 1]))
    return false;
  inlines_add_decoded(inlines, bytes, ending);
  if (inlines->count == index) return true;
  inlines->items[index].style = number.style;
  inlines->items[index].role = number.role;
  return true;
}

void inlines_free(Inlines *inlines) {
  free(inlines->items);
  free(inlines->decoded.bytes);
  free(inlines->composed.bytes);
}

uint32_t role_of_name(Slice name) {
  uint32_t hash = 2166136261U;
  for (size_t i = 0; i < name.length; i++) hash = (hash ^ (uint8_t)(name.bytes[i] | 32)) * 16777619;
  return hash | 1U << 31;
}

static void pair_items(Item *items, int first, int end) {
  int open[MAX_INLINE_DEPTH], depth = 0;
  for (int i = first; i < end; i++) {
    Item *item = &items[i];
    item->partner = i;
    if (item->kind == ITEM_OPEN && depth < MAX_INLINE_DEPTH) {
      open[depth++] = i;
    } else if (item->kind == ITEM_CLOSE && depth && items[open[depth - 1]].role == item->role) {
      item->partner = open[--depth];
      items[item->partner].partner = i;
    } else if (item->kind >= ITEM_OPEN) {
      item->kind = ITEM_BREAK;
      while (depth) items[open[--depth]].kind = ITEM_BREAK;
    }
  }
  while (depth) items[open[--depth]].kind = ITEM_BREAK;
}

enum {
  HAS_BLANK = 1,
  HAS_SIGN = 2,
  HAS_DIGIT = 4,
  HAS_LETTER = 8,
  HAS_WORD = 16,
  HAS_PICTURE = 32
};
enum { HAS_TEXT = HAS_SIGN | HAS_DIGIT | HAS_LETTER };

static Slice item_text(const Inlines *inlines, const Item *item) {
  return range_slice(&inlines->decoded, item->text);
}

// What the items from `first` to `last`, inclusive, hold.
static int content_of(const Inlines *inlines, int first, int last) {
  int content = 0;
  for (const Item *item = inlines->items + first; item <= inlines->items + last; item++) {
    if (item->kind == ITEM_WORD) content |= HAS_WORD;
    if (item->kind == ITEM_PICTURE) content |= HAS_PICTURE;
    if (item->kind != ITEM_TEXT) continue;
    Slice text = item_text(inlines, item);
    if (has_letter(text))
      content |= HAS_LETTER;
    else if (has_word_character(text))
      content |= HAS_DIGIT;
    else
      content |= utf8_trim_end(text).length ? HAS_SIGN : HAS_BLANK;
  }
  return content;
}

// Whether an item or a pair at a segment's edge is better left out: a badge, or a heading's "¶".
static bool is_trimming(const Inlines *inlines, int first, int last) {
  int kept = HAS_DIGIT | HAS_LETTER | HAS_WORD | (first == last ? HAS_SIGN : 0);
  return !(content_of(inlines, first, last) & kept);
}

// A letter that no text of the form {x1 uses, or 0.
static char free_letter(const Inlines *inlines, int first, int end) {
  uint32_t used = 0;
  char before[2] = {0};
  for (int i = first; i < end; i++) {
    Slice text = item_text(inlines, &inlines->items[i]);
    for (size_t at = 0; at < text.length; at++) {
      if (before[0] == '{' && before[1] >= 'a' && before[1] <= 'z' && is_digit(text.bytes[at]))
        used |= 1U << (before[1] - 'a');
      before[0] = before[1];
      before[1] = text.bytes[at];
    }
  }
  for (const char *letter = "xyzabcdefghijklmnopqrstuvw"; *letter; letter++)
    if (!(used >> (*letter - 'a') & 1)) return *letter;
  return 0;
}

typedef struct {
  Inlines *inlines;
  Segment segment;
  int open[MAX_INLINE_DEPTH], depth, words;
} Draft;

// Any run of white space becomes one space.
static void compose_text(Draft *draft, Slice text) {
  Document *document = draft->inlines->document;
  Text *composed = &draft->inlines->composed;
  for (size_t at = 0, end; at < text.length; at = end + 1) {
    for (end = at; end < text.length && !is_blank(text.bytes[end]);) end++;
    skeleton_append(document, composed, (Slice){text.bytes + at, end - at});
    if (end == text.length) break;
    if (!composed->length)
      draft->segment.space_before = true;
    else if (composed->bytes[composed->length - 1] != ' ')
      skeleton_append(document, composed, slice_of(" "));
  }
}

static void compose_mark(Draft *draft, MarkKind kind, const Item *item, Range bytes) {
  Document *document = draft->inlines->document;
  Text *composed = &draft->inlines->composed;
  int index = draft->segment.mark_count;
  Mark mark = {kind, item->role, bytes, item->style, composed->length, index, -1};
  if (document->failed) return;
  if (kind == MARK_OPEN) draft->open[draft->depth++] = index;
  if (kind == MARK_CLOSE && draft->depth) {
    mark.partner = draft->open[--draft->depth];
    Mark *open = &document->marks[draft->segment.first_mark + mark.partner];
    open->partner = index;
    Slice phrase = trim_blanks(slice_from(text_slice(composed), open->at));
    if (has_letter(phrase)) open->phrase = skeleton_add_text(document, phrase, true);
  }
  if (kind == MARK_WORD) {
    // Words that touch are one: the model would only part them.
    Mark *last = index ? &document->marks[document->mark_count - 1] : NULL;
    if (last && last->kind == MARK_WORD && last->bytes.end == bytes.start) {
      last->bytes.end = bytes.end;
      if (item->role == ROLE_ORDERED) last->role = ROLE_ORDERED;
      return;
    }
    char placeholder[24];
    snprintf(placeholder, sizeof placeholder, "{%c%d}", draft->segment.letter, ++draft->words);
    skeleton_append(document, composed, slice_of(placeholder));
  }
  SKELETON_APPEND(document, document->marks, document->mark_count, &mark);
  draft->segment.mark_count++;
}

// Returns the last item that it took: a pair around no text is one mark.
static int compose_item(Draft *draft, int index) {
  const Item *item = &draft->inlines->items[index], *partner = item + (item->partner - index);
  int content = item->kind == ITEM_OPEN ? content_of(draft->inlines, index, item->partner) : 0;
  if (item->kind == ITEM_OPEN && !(content & HAS_TEXT)) {
    MarkKind kind = content & (HAS_WORD | HAS_PICTURE) ? MARK_WORD : MARK_POINT;
    compose_mark(draft, kind, item, (Range){item->bytes.start, partner->bytes.end});
    if (kind == MARK_POINT && content) compose_text(draft, slice_of(" "));
    return item->partner;
  }
  switch (item->kind) {
  case ITEM_TEXT:
    if (!draft->depth && has_letter(item_text(draft->inlines, item)))
      draft->segment.style = item->style;
    compose_text(draft, item_text(draft->inlines, item));
    break;
  case ITEM_POINT: compose_mark(draft, MARK_POINT, item, item->bytes); break;
  case ITEM_OPEN: compose_mark(draft, MARK_OPEN, item, item->bytes); break;
  case ITEM_CLOSE: compose_mark(draft, MARK_CLOSE, item, item->bytes); break;
  default: compose_mark(draft, MARK_WORD, item, item->bytes); break;
  }
  return index;
}

static void add_segment(Inlines *inlines, int first, int end, Layout layout) {
  Document *document = inlines->document;
  const Item *head = &inlines->items[first], *tail = &inlines->items[end - 1];
  Draft draft = {inlines, .segment = {.layout = layout, .first_mark = document->mark_count}};
  Segment *segment = &draft.segment;
  segment->letter = free_letter(inlines, first, end);
  if (!segment->letter) return;
  inlines->composed.length = 0;
  for (int i = first; i < end; i++) i = compose_item(&draft, i);
  Slice text = trim_blanks(text_slice(&inlines->composed));
  segment->space_before &= !head->verbatim;
  segment->space_after = text.length < inlines->composed.length && !tail->verbatim;
  segment->place.start =
      (head->verbatim ? skeleton_trim(document, head->bytes) : head->bytes).start;
  segment->place.end = (tail->verbatim ? skeleton_trim(document, tail->bytes) : tail->bytes).end;
  segment->text = skeleton_add_text(document, text, false);
  skeleton_add_segment(document, segment);
}

// The items have no break, and their pairs are whole.
static void add_stretch(Inlines *inlines, int first, int end, Layout layout) {
  const Item *items = inlines->items;
  while (first < end && is_trimming(inlines, first, items[first].partner))
    first = items[first].partner + 1;
  while (first < end && is_trimming(inlines, items[end - 1].partner, end - 1))
    end = items[end - 1].partner;
  for (int i = first; i < end; i = items[i].partner + 1)
    if (items[i].kind == ITEM_TEXT && has_letter(item_text(inlines, &items[i]))) {
      add_segment(inlines, first, end, layout);
      return;
    }
  // No words join the pairs, so they are no sentence: a row of links, or one emphasised whole.
  for (int i = first; i < end; i = items[i].partner + 1)
    if (items[i].kind == ITEM_OPEN) add_stretch(inlines, i + 1, items[i].partner, layout);
}

void inlines_flush(Inlines *inlines, int first, Layout layout) {
  if (!inlines->document->failed) {
    pair_items(inlines->items, first, inlines->count);
    for (int start = first, i = first; i <= inlines->count; i++) {
      if (i < inlines->count && inlines->items[i].kind != ITEM_BREAK) continue;
      add_stretch(inlines, start, i, layout);
      start = i + 1;
    }
  }
  if (first < inlines->count) inlines->count = first;
  if (!first) inlines->decoded.length = 0;
}
