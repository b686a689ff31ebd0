#include "text/prose/passage.h"

#include "base/list.h"
#include "text/compose.h"
#include "text/prose/characters.h"

#include <stdlib.h>
#include <sys/param.h>

static int compare_starts(const void *left, const void *right) {
  const Protected *a = left, *b = right;
  return (a->start > b->start) - (a->start < b->start);
}

static bool take_given(Passage *passage, Slice text, const Protected *given, int count,
                       Error *error) {
  ProtectedList *spans = &passage->spans;
  for (int i = 0; i < count; i++) {
    const Protected *span = &given[i];
    if (span->start >= span->end || span->end > text.length ||
        utf8_continues(text.bytes[span->start]) ||
        (span->end < text.length && utf8_continues(text.bytes[span->end])))
      return FAIL_USAGE(error, "bytes %zu to %zu are not whole characters of the text", span->start,
                        span->end);
    if (!LIST_APPEND(spans->items, spans->count, span, error)) return false;
  }
  if (count) qsort(spans->items, (size_t)count, sizeof *spans->items, compare_starts);
  return true;
}

// Composes what lies between the spans, and moves them to their new places.
static bool compose_around_spans(Passage *passage, Slice text, Error *error) {
  Text *composed = &passage->text;
  size_t done = 0;
  for (int i = 0; i < passage->spans.count; i++) {
    Protected *span = &passage->spans.items[i];
    size_t start = MAX(span->start, done), end = MAX(span->end, done);
    if (!compose_add(composed, slice_part(text, done, start), error) ||
        !text_add(composed, text.bytes + start, end - start, error))
      return false;
    span->start = composed->length - (end - span->start);
    span->end = composed->length - (end - span->end);
    done = end;
  }
  return compose_add(composed, slice_part(text, done, text.length), error);
}

// A copy of part of the text for the sentence splitter, in which each span reads as a name, as a
// line end or, unless `solid`, as spaces. NULL without memory.
static char *disguise_spans(const Passage *passage, Sentence part, bool solid) {
  char *copy = malloc(part.length + 1);
  if (!copy) return NULL;
  memcpy(copy, passage->text.bytes + part.start, part.length);
  const ProtectedList *spans = &passage->spans;
  for (int i = protect_first_after(spans, part.start);
       i < spans->count && spans->items[i].start < sentence_end(part); i++) {
    Protected span = spans->items[i];
    bool name = solid || protect_is_word(span.kind);
    int filler = name ? 'X' : span.kind == PROTECT_BREAK ? '\n' : ' ';
    memset(copy + span.start - part.start, filler, span.end - span.start);
  }
  return copy;
}

static bool ends_row(char byte) { return byte == '\n' || byte == '\r' || byte == '\t'; }

// "<b>Save</b> it" keeps its opening tag, since the words inside may move. Bytes [from, to) belong
// to no other sentence.
static Sentence take_partners(const Passage *passage, Sentence sentence, size_t from, size_t to) {
  const ProtectedList *spans = &passage->spans;
  size_t start = sentence.start, end = sentence_end(sentence);
  for (int i = protect_first_after(spans, start);
       i < spans->count && spans->items[i].start < sentence_end(sentence); i++) {
    if (spans->items[i].partner < 0) continue;
    Protected partner = spans->items[spans->items[i].partner];
    if (partner.start >= from) start = MIN(start, partner.start);
    if (partner.end <= to) end = MAX(end, partner.end);
  }
  return (Sentence){start, end - start};
}

static bool add_sentence(const Passage *passage, Sentence sentence, Sentence **list, int *count,
                         Error *error) {
  bool wanted = passage->raw || passage_has_words(passage, sentence);
  return !wanted || LIST_APPEND(*list, *count, &sentence, error);
}

static bool cut_row(Passage *passage, const char *plain, size_t start, size_t end, Error *error) {
  Sentence *found;
  int count;
  bool ok = sentences_split(plain + start, end - start, NULL, NULL, &found, &count, error);
  size_t taken = start;
  for (int i = 0; ok && i < count; i++) {
    Sentence sentence = {start + found[i].start, found[i].length};
    sentence =
        take_partners(passage, sentence, taken, i + 1 < count ? start + found[i + 1].start : end);
    taken = sentence_end(sentence);
    ok = add_sentence(passage, sentence, &passage->sentences, &passage->sentence_count, error);
  }
  free(found);
  return ok;
}

static bool cut_sentences(Passage *passage, Error *error) {
  size_t length = passage->text.length;
  char *copy = passage->spans.count ? disguise_spans(passage, (Sentence){0, length}, false) : NULL;
  if (passage->spans.count && !copy) return FAIL_MEMORY(error);
  const char *plain = copy ? copy : passage->text.bytes;
  bool ok = true;
  for (size_t start = 0, end; ok && start < length; start = end + 1) {
    for (end = start; end < length && !ends_row(plain[end]);) end++;
    ok = cut_row(passage, plain, start, end, error);
  }
  free(copy);
  return ok;
}

// Widens a part to whole spans at its end, and narrows it to them at its start.
static Sentence snap_to_spans(const Passage *passage, size_t start, size_t end) {
  const ProtectedList *spans = &passage->spans;
  int first = protect_first_after(spans, start), last = protect_first_after(spans, end);
  if (last < spans->count && spans->items[last].start < end) end = spans->items[last].end;
  if (first < spans->count && spans->items[first].start < start) start = spans->items[first].end;
  return (Sentence){start, end - start};
}

static Sentence trim(const Passage *passage, size_t start, size_t end) {
  Slice text = text_slice(&passage->text);
  while (start < end && utf8_is_space(character_at(text, start)))
    start += utf8_size(text.bytes[start]);
  return snap_to_spans(passage, start, start + utf8_trim_end(slice_part(text, start, end)).length);
}

bool passage_open(Passage *passage, Slice text, const Protected *given, int given_count,
                  const Protector *protector, Cutting cutting, Error *error) {
  passage->raw = !protector;
  bool ok = protector
                ? take_given(passage, text, given, given_count, error) &&
                      compose_around_spans(passage, text, error) &&
                      protect_find(protector, text_slice(&passage->text), &passage->spans, error)
                : text_add(&passage->text, text.bytes, text.length, error);
  if (!ok) return false;
  if (passage->raw && cutting == CUT_SENTENCES)
    return cut_row(passage, passage->text.bytes, 0, text.length, error);
  if (cutting == CUT_SENTENCES) return cut_sentences(passage, error);
  return add_sentence(passage, trim(passage, 0, passage->text.length), &passage->sentences,
                      &passage->sentence_count, error);
}

void passage_close(Passage *passage) {
  free(passage->text.bytes);
  free(passage->spans.items);
  free(passage->sentences);
  *passage = (Passage){0};
}

bool passage_has_words(const Passage *passage, Sentence sentence) {
  Slice text = text_slice(&passage->text);
  const ProtectedList *spans = &passage->spans;
  int next = protect_first_after(spans, sentence.start);
  for (size_t at = sentence.start; at < sentence_end(sentence);) {
    if (next < spans->count && spans->items[next].start <= at)
      at = spans->items[next++].end;
    else if (character_is_letter(character_at(text, at)))
      return true;
    else
      at += utf8_size(text.bytes[at]);
  }
  return false;
}

typedef struct {
  const Passage *passage;
  Sentence whole;
  const char *copy;
  PartFits fits;
  void *context;
} Division;

static Sentence division_part(const Division *division, size_t offset, size_t length) {
  size_t start = division->whole.start + offset;
  return snap_to_spans(division->passage, start, start + length);
}

static bool disguise_fits(void *context, const char *text, size_t length) {
  const Division *division = context;
  Sentence part = division_part(division, (size_t)(text - division->copy), length);
  return !part.length || division->fits(division->context, part);
}

bool passage_divide(const Passage *passage, Sentence sentence, PartFits fits, void *context,
                    Sentence **parts, int *count, Error *error) {
  *parts = NULL;
  *count = 0;
  char *copy = disguise_spans(passage, sentence, true);
  if (!copy) return FAIL_MEMORY(error);
  Division division = {passage, sentence, copy, fits, context};
  Sentence *found;
  int found_count;
  bool ok =
      sentences_split(copy, sentence.length, disguise_fits, &division, &found, &found_count, error);
  for (int i = 0; ok && i < found_count; i++)
    ok = add_sentence(passage, division_part(&division, found[i].start, found[i].length), parts,
                      count, error);
  free(found);
  free(copy);
  return ok;
}

// A model that is given ", you have" drops the comma or moves it, so it stays with the span.
static size_t skip_stops(Slice text, size_t at, size_t end) {
  while (at < end && text.bytes[at] && strchr(",.;:!?) ", text.bytes[at])) at++;
  return at;
}

bool passage_between_spans(const Passage *passage, Sentence sentence, Sentence **parts, int *count,
                           Error *error) {
  *parts = NULL;
  *count = 0;
  const ProtectedList *spans = &passage->spans;
  size_t start = sentence.start, last = sentence_end(sentence);
  for (int i = protect_first_after(spans, start); start < last; i++) {
    bool more = i < spans->count && spans->items[i].start < last;
    size_t end = more ? spans->items[i].start : last;
    if (start > sentence.start) start = skip_stops(text_slice(&passage->text), start, end);
    if (!add_sentence(passage, trim(passage, start, end), parts, count, error)) return false;
    start = more ? spans->items[i].end : last;
  }
  return true;
}

static bool is_nearby_span(const Passage *passage, Sentence sentence, Slice text) {
  enum { NEARBY = 64 };
  int first = protect_first_after(&passage->spans, sentence.start);
  for (int i = MAX(first - NEARBY, 0); i < MIN(first + NEARBY, passage->spans.count); i++) {
    Protected span = passage->spans.items[i];
    if (slice_equals(text, slice_part(text_slice(&passage->text), span.start, span.end)))
      return true;
  }
  return false;
}

bool passage_drop_copies(const Passage *passage, Sentence sentence, const ProtectRule *rule,
                         Slice translation, Text *text, Error *error) {
  ProtectedList found = {0};
  bool ok = protect_find_matches(rule, translation, &found, error);
  size_t done = 0;
  for (const Protected *span = found.items; ok && span < found.items + found.count; span++) {
    if (!is_nearby_span(passage, sentence, slice_part(translation, span->start, span->end)))
      continue;
    ok = text_add(text, translation.bytes + done, span->start - done, error);
    done = span->end;
  }
  free(found.items);
  return ok && text_add(text, translation.bytes + done, translation.length - done, error);
}

bool passage_join(const Passage *passage, size_t start, size_t end, Slice translation, Text *text,
                  Error *error) {
  Slice gap = slice_part(text_slice(&passage->text), start, end);
  int next = protect_first_after(&passage->spans, start);
  bool bare = next == passage->spans.count || passage->spans.items[next].start >= end;
  if (passage->raw || (start > 0 && bare && (!gap.length || slice_equals(gap, slice_of(" ")))))
    gap =
        slice_of(sentences_joint(text->bytes, text->length, translation.bytes, translation.length));
  return text_add(text, gap.bytes, gap.length, error) &&
         text_add(text, translation.bytes, translation.length, error);
}

bool passage_finish(const Passage *passage, size_t start, Text *text, Error *error) {
  size_t length = passage->raw ? 0 : passage->text.length - start;
  return text_add(text, passage->text.bytes + start, length, error);
}
