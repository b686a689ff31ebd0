#include "text/documents/placing.h"

#include "base/list.h"
#include "text/documents/characters.h"
#include "text/documents/phrases.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

// How alike a match must be to be sure, and what one that only the links suggest counts as.
static const float SURE = 0.7F, LINKED = 0.95F;

// Where a mark went, in units. A pair's is kept with the mark that opens it.
typedef struct {
  int mark, first, end;
} Spot;

typedef struct {
  const Segment *segment;
  const Mark *marks;
  const Translated *translations;
  Slice source;
  WordLinks links;  // empty unless they hold for the cleaned translation
  Placed *placed;
  Error *error;
  int *words, word_count;  // the mark of each placeholder, by its number less one
  Units units;
  int *unit_marks;  // the word that each unit stands for, or -1
  int *holders;     // the innermost pair so far around each unit, or -1
  size_t written;   // bytes of the text that are in chunks
} Placing;

// The marks inside one pair, or those of the whole segment.
typedef struct {
  int open, close;  // marks
  Range source;     // without spaces at its ends
  int first, end;   // units
} Scope;

// The number of the segment's placeholder that the text starts with, or 0.
static int word_number(const Placing *placing, Slice text) {
  if (!placeholder_length(text) || text.bytes[1] != placing->segment->letter) return 0;
  long number = strtol(text.bytes + 2, NULL, 10);
  return number >= 1 && number <= placing->word_count ? (int)number : 0;
}

// No format can hold these, or they would end its line.
static bool is_control(int32_t character) {
  return character < 0x20 || (character >= 0x7F && character <= 0x9F) || character == 0x2028 ||
         character == 0x2029 || character == 0xFEFF || character == 0xFFFE || character == 0xFFFF;
}

static bool add_space(Text *text, Error *error) {
  return !text->length || text->bytes[text->length - 1] == ' ' || text_add_string(text, " ", error);
}

// Copies valid text without control characters, and without placeholders that repeat.
static bool copy_clean(Placing *placing, Slice rest, bool *seen, bool *has_words) {
  Text *text = &placing->placed->text;
  bool ok = true, keeps_lines = placing->segment->keeps_lines;
  for (size_t size, word_end = SIZE_MAX; ok && rest.length; rest = slice_from(rest, size)) {
    int number = word_number(placing, rest);
    int32_t character = utf8_character(rest.bytes);
    size = number ? placeholder_length(rest) : utf8_size(rest.bytes[0]);
    if (number) {
      // Two that touched could read as one, as `a``b` does.
      if (seen[number] || word_end == text->length) ok = add_space(text, placing->error);
      if (!seen[number]) ok = ok && text_add(text, rest.bytes, size, placing->error);
      seen[number] = true;
      word_end = text->length;
    } else if (keeps_lines ? is_control(character) && !byte_is_one_of(rest.bytes[0], "\t\n\r")
                           : is_control(character) || character == ' ') {
      ok = add_space(text, placing->error);
    } else {
      *has_words |= is_word_character(character);
      ok = text_add(text, rest.bytes, size, placing->error);
    }
  }
  return ok;
}

// Leaves the text empty if the translation says nothing.
static bool clean_translation(Placing *placing) {
  Text valid = {0}, *text = &placing->placed->text;
  Error *error = placing->error;
  bool has_words = false, *seen = calloc((size_t)placing->word_count + 1, sizeof *seen);
  if (!seen) return FAIL_MEMORY(error);
  bool ok = text_add_repaired(&valid, placing->translations[placing->segment->text].text, error) &&
            copy_clean(placing, text_slice(&valid), seen, &has_words);
  for (int number = 1; ok && number <= placing->word_count; number++) {
    char lost[24];
    snprintf(lost, sizeof lost, "{%c%d}", placing->segment->letter, number);
    ok = seen[number] || (add_space(text, error) && text_add_string(text, lost, error));
  }
  if (!has_words) text->length = 0;
  free(valid.bytes);
  free(seen);
  return ok;
}

static void find_words(Placing *placing) {
  int next_ordered = 0;
  for (int i = 0; i < placing->units.count; i++) {
    int number = word_number(placing, unit_text(&placing->units, i));
    if (number && placing->marks[placing->words[number - 1]].role == ROLE_ORDERED) {
      while (placing->marks[placing->words[next_ordered]].role != ROLE_ORDERED) next_ordered++;
      number = ++next_ordered;
    }
    placing->unit_marks[i] = number ? placing->words[number - 1] : -1;
    placing->holders[i] = -1;
  }
}

static Range source_of(const Placing *placing, int mark) {
  Slice source = placing->source;
  Range range = {MIN(placing->marks[mark].at, source.length),
                 MIN(placing->marks[placing->marks[mark].partner].at, source.length)};
  while (range.start < range.end && source.bytes[range.start] == ' ') range.start++;
  while (range.start < range.end && source.bytes[range.end - 1] == ' ') range.end--;
  return range;
}

// The boundary between units that lies as far through the scope as `at` does in its source.
static int expected_unit(const Placing *placing, const Scope *scope, size_t at) {
  if (scope->first == scope->end || at <= scope->source.start) return scope->first;
  if (at >= scope->source.end) return scope->end;
  size_t start = placing->units.units[scope->first].start;
  size_t length = placing->units.units[scope->end - 1].end - start;
  size_t through = (at - scope->source.start) * length / (scope->source.end - scope->source.start);
  return units_find(&placing->units, scope->first, scope->end, start + through);
}

typedef struct {
  const Placing *placing;
  int parent, open;
} Claim;

// A pair takes in no word that it did not hold: that could put a link inside a link.
static bool is_free(const void *context, int unit) {
  const Claim *claim = context;
  int word = claim->placing->unit_marks[unit];
  return claim->placing->holders[unit] == claim->parent &&
         (word < 0 || (word > claim->open && word < claim->placing->marks[claim->open].partner));
}

// The units of the scope that the model wrote for these bytes of the source; perhaps none.
static PhraseMatch follow_links(const Placing *placing, const Scope *scope, Range source) {
  WordLink link = links_follow(&placing->links, source.start, source.end);
  if (link.weight <= 0) return (PhraseMatch){0};
  const Units *units = &placing->units;
  int first = units_find(units, scope->first, scope->end, link.target_start);
  int end = units_find(units, first, scope->end, link.target_end);
  if (first < end) return (PhraseMatch){first, end, LINKED};
  // It is a small part of one word.
  if (first > scope->first && units->units[first - 1].end > link.target_start) first--;
  return (PhraseMatch){first, MIN(first + 1, scope->end), LINKED};
}

// Narrows a match to its first free units, less any sign at its ends that the source lacks there.
static PhraseMatch keep_free(const Claim *claim, PhraseMatch match, Slice source) {
  const Units *units = &claim->placing->units;
  while (match.first < match.end &&
         (!is_free(claim, match.first) ||
          (!units->units[match.first].is_word && is_word_character(character_at(source, 0)))))
    match.first++;
  int end = match.first;
  while (end < match.end && is_free(claim, end)) end++;
  while (end > match.first && !units->units[end - 1].is_word &&
         is_word_character(character_before(source, source.length)))
    end--;
  return (PhraseMatch){match.first, end, match.likeness};
}

// `near` is the part of the scope after the last pair that was found for sure.
static bool find_pair(Placing *placing, const Scope *scope, const Scope *near, int open,
                      PhraseMatch *match) {
  Range source = source_of(placing, open);
  if (source.start == scope->source.start && source.end == scope->source.end) {
    *match = (PhraseMatch){scope->first, scope->end, 1};
    return true;
  }
  int phrase = placing->marks[open].phrase;
  Slice alone = phrase < 0 ? slice_of("") : placing->translations[phrase].text;
  Claim claim = {placing, scope->open, open};
  PhraseQuery query = {{placing->source.bytes + source.start, source.end - source.start},
                       {alone.bytes, utf8_valid_length(alone)},
                       scope->first,
                       scope->end,
                       expected_unit(placing, near, source.start),
                       expected_unit(placing, near, source.end),
                       is_free,
                       &claim};
  PhraseMatch linked = keep_free(&claim, follow_links(placing, scope, source), query.source);
  if (linked.first < linked.end)
    query.expected_first = linked.first, query.expected_end = linked.end;
  if (!phrase_find(&placing->units, &query, match, placing->error)) return false;
  if (linked.first < linked.end && match->likeness < linked.likeness) *match = linked;
  return true;
}

// Sure matches go first, so that a guess does not take their words.
static bool place_pairs(Placing *placing, const Scope *scope, Spot *spots, int count, float least) {
  Scope near = *scope;
  for (Spot *spot = spots; spot < spots + count; spot++) {
    if (placing->marks[spot->mark].kind != MARK_OPEN) continue;
    if (spot->first == spot->end) {
      PhraseMatch match;
      if (!find_pair(placing, scope, &near, spot->mark, &match)) return false;
      if (match.likeness < least) continue;
      *spot = (Spot){spot->mark, match.first, match.end};
      for (int i = match.first; i < match.end; i++) placing->holders[i] = spot->mark;
    }
    // In a long paragraph the proportion drifts further than the search reaches.
    if (scope->end - scope->first > PHRASE_REACH) {
      near.source.start = source_of(placing, spot->mark).end;
      near.first = spot->end;
    }
  }
  return true;
}

static bool is_inside_pair(const Placing *placing, const Scope *scope, int boundary) {
  return boundary > scope->first && boundary < scope->end &&
         placing->holders[boundary] != scope->open &&
         placing->holders[boundary] == placing->holders[boundary - 1];
}

// A point follows the same word or sign as it did, if that is near.
static int find_point(const Placing *placing, const Scope *scope, int mark) {
  size_t at = source_of(placing, mark).start;
  int expected = expected_unit(placing, scope, at);
  if (at <= scope->source.start || at >= scope->source.end) return expected;
  Slice before = trim_blanks((Slice){placing->source.bytes, at});
  PhraseMatch linked = follow_links(placing, scope, (Range){before.length - !!before.length, at});
  if (linked.first < linked.end) expected = linked.end;
  for (int step = 0; step <= 16; step++) {
    int boundary = expected + (step % 2 ? (step + 1) / 2 : -step / 2);
    if (boundary <= scope->first || boundary > scope->end) continue;
    Slice unit = unit_text(&placing->units, boundary - 1);
    if (unit.length <= before.length &&
        slice_equals(slice_from(before, before.length - unit.length), unit))
      return boundary;
  }
  return expected;
}

// Also places the pairs that found no words, around nothing. All keep their order.
static void place_points(const Placing *placing, const Scope *scope, Spot *spots, int count) {
  int boundary = scope->first;
  for (Spot *spot = spots; spot < spots + count; spot++) {
    if (spot->first < spot->end) continue;
    int found = find_point(placing, scope, spot->mark);
    boundary = MAX(boundary, found);
    while (is_inside_pair(placing, scope, boundary)) boundary++;
    spot->first = spot->end = boundary;
  }
}

static int compare_spots(const void *left, const void *right) {
  const Spot *a = left, *b = right;
  if (a->first != b->first) return a->first - b->first;
  return a->end != b->end ? a->end - b->end : a->mark - b->mark;
}

static bool add_chunk(Placing *placing, Chunk chunk) {
  Placed *placed = placing->placed;
  return (!chunk.mark && !chunk.text.length) ||
         LIST_APPEND(placed->chunks, placed->count, &chunk, placing->error);
}

static bool add_text_until(Placing *placing, size_t end) {
  Slice text = placing->units.text;
  size_t start = placing->written;
  if (end <= start) return true;
  placing->written = end;
  return add_chunk(placing, (Chunk){.text = {text.bytes + start, end - start}});
}

static bool add_units(Placing *placing, int first, int end) {
  for (int i = first; i < end; i++) {
    if (placing->unit_marks[i] < 0) continue;
    if (!add_text_until(placing, placing->units.units[i].start) ||
        !add_chunk(placing, (Chunk){.mark = &placing->marks[placing->unit_marks[i]]}))
      return false;
    placing->written = placing->units.units[i].end;
  }
  return first == end || add_text_until(placing, placing->units.units[end - 1].end);
}

static bool place_scope(Placing *, const Scope *);

static bool add_spot(Placing *placing, Spot spot) {
  const Mark *mark = &placing->marks[spot.mark];
  if (spot.first < spot.end && !add_text_until(placing, placing->units.units[spot.first].start))
    return false;
  if (!add_chunk(placing, (Chunk){.mark = mark})) return false;
  if (mark->kind != MARK_OPEN) return true;
  Scope inner = {spot.mark, mark->partner, source_of(placing, spot.mark), spot.first, spot.end};
  return place_scope(placing, &inner) &&
         add_chunk(placing, (Chunk){.mark = &placing->marks[mark->partner]});
}

static bool place_scope(Placing *placing, const Scope *scope) {
  Spot *spots = NULL;
  int count = 0, unit = scope->first;
  bool ok = true;
  for (int i = scope->open + 1; ok && i < scope->close; i = placing->marks[i].partner + 1)
    if (placing->marks[i].kind != MARK_WORD)
      ok = LIST_APPEND(spots, count, &(Spot){.mark = i}, placing->error);
  if (ok && spots) {
    ok = place_pairs(placing, scope, spots, count, SURE) &&
         place_pairs(placing, scope, spots, count, 0);
    place_points(placing, scope, spots, count);
    qsort(spots, (size_t)count, sizeof *spots, compare_spots);
    for (int i = 0; ok && i < count; unit = spots[i++].end)
      ok = add_units(placing, unit, spots[i].first) && add_spot(placing, spots[i]);
  }
  free(spots);
  return ok && add_units(placing, unit, scope->end);
}

static bool place_all(Placing *placing, Slice text) {
  const Segment *segment = placing->segment;
  if (!units_split(text, &placing->units, placing->error)) return false;
  placing->unit_marks = calloc(2 * (size_t)placing->units.count + 1, sizeof(int));
  if (!placing->unit_marks) return FAIL_MEMORY(placing->error);
  placing->holders = placing->unit_marks + placing->units.count;
  find_words(placing);
  Scope whole = {-1, segment->mark_count, {0, placing->source.length}, 0, placing->units.count};
  return place_scope(placing, &whole);
}

bool place_marks(const Document *document, const Segment *segment, const Translated *translations,
                 Placed *placed, Error *error) {
  Placing placing = {segment, .translations = translations, .placed = placed, .error = error,
                     .source = document_text(document, segment->text)};
  if (slice_equals(placing.source, translations[segment->text].text)) return true;
  if (segment->mark_count) placing.marks = document->marks + segment->first_mark;
  bool ok = true;
  for (int i = 0; ok && i < segment->mark_count; i++)
    if (placing.marks[i].kind == MARK_WORD)
      ok = LIST_APPEND(placing.words, placing.word_count, &i, error);
  ok = ok && clean_translation(&placing);
  Slice text = text_slice(&placed->text);
  // Wide spaces too: an emphasis around the segment would not hold beside them.
  if (!segment->keeps_lines) text = utf8_trim(text);
  if (slice_equals(text, translations[segment->text].text))
    placing.links = translations[segment->text].links;
  if (ok && text.length)
    ok = add_chunk(&placing, (Chunk){.text = {" ", segment->space_before}}) &&
         (segment->mark_count ? place_all(&placing, text)
                              : add_chunk(&placing, (Chunk){.text = text})) &&
         add_chunk(&placing, (Chunk){.text = {" ", segment->space_after}});
  free(placing.words);
  free(placing.units.units);
  free(placing.unit_marks);
  return ok;
}

void placed_free(Placed *placed) {
  free(placed->text.bytes);
  free(placed->chunks);
}
