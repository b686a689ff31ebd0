#include "text/documents/phrases.h"

#include "base/list.h"
#include "text/documents/characters.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utf8proc.h>

size_t placeholder_length(Slice text) {
  if (byte_at(text, 0) != '{' || byte_at(text, 1) < 'a' || byte_at(text, 1) > 'z') return 0;
  size_t at = 2;
  while (at < 10 && is_digit(byte_at(text, at))) at++;
  return at > 2 && byte_at(text, at) == '}' ? at + 1 : 0;
}

static bool continues_word(Slice text, size_t at) {
  if (at == text.length) return false;
  // A number's separators are part of it, whichever the language uses.
  if (byte_is_one_of(text.bytes[at], ".,"))
    return is_digit(text.bytes[at - 1]) && is_digit(byte_at(text, at + 1));
  int32_t character = utf8_character(text.bytes + at);
  return is_word_character(character) && !character_is_unspaced(character);
}

static Unit next_unit(Slice text, size_t at) {
  size_t placeholder = placeholder_length(slice_from(text, at));
  if (placeholder) return (Unit){at, at + placeholder, false};
  int32_t character = utf8_character(text.bytes + at);
  Unit unit = {at, utf8_grapheme_end(text, at), is_word_character(character)};
  while (unit.is_word && !character_is_unspaced(character) && continues_word(text, unit.end))
    unit.end += utf8_size(text.bytes[unit.end]);
  return unit;
}

bool units_split(Slice text, Units *units, Error *error) {
  *units = (Units){.text = text};
  for (size_t at = 0; at < text.length;) {
    if (utf8_is_space(utf8_character(text.bytes + at))) {
      at += utf8_size(text.bytes[at]);
      continue;
    }
    Unit unit = next_unit(text, at);
    if (!LIST_APPEND(units->units, units->count, &unit, error)) return false;
    at = unit.end;
  }
  return true;
}

int units_find(const Units *units, int first, int end, size_t at) {
  LIST_SKIP(first, end, (units->units[middle].start + units->units[middle].end) / 2 < at);
  return first;
}

enum { GRAM_BITS = 1 << 14 };

// A phrase as the set of its trigrams, one around each character.
typedef struct {
  uint64_t grams[GRAM_BITS / 64];
  int size;
  uint32_t first, last;  // hashes of those units
} Probe;

typedef struct {
  int size, found;
  uint32_t hash;
} Overlap;

static uint32_t folded_at(Slice word, size_t at) {
  if (at >= word.length) return 0;
  if (word.length > 1 && word.bytes[at] == ',') return '.';
  return (uint32_t)utf8proc_tolower(utf8_character(word.bytes + at));
}

static Overlap overlap(Probe *probe, Slice word, bool adds) {
  Overlap overlap = {0};
  uint32_t before = 0, here = folded_at(word, 0);
  for (size_t at = 0; at < word.length; overlap.size++) {
    at += utf8_size(word.bytes[at]);
    uint32_t after = folded_at(word, at);
    uint32_t gram = ((before * 8191 + here) * 8191 + after) * 2654435761U >> 18;
    overlap.found += (int)(probe->grams[gram / 64] >> gram % 64 & 1);
    if (adds) probe->grams[gram / 64] |= (uint64_t)1 << gram % 64;
    overlap.hash = overlap.hash * 31 + here;
    before = here;
    here = after;
  }
  return overlap;
}

static bool make_probe(Slice phrase, Probe *probe, Error *error) {
  Units units;
  bool ok = units_split(phrase, &units, error);
  for (int i = 0; ok && i < units.count; i++) {
    Overlap unit = overlap(probe, unit_text(&units, i), true);
    probe->size += unit.size;
    if (!i) probe->first = unit.hash;
    probe->last = unit.hash;
  }
  free(units.units);
  return ok;
}

// Sums over the window's units before this one, and this one's hash.
typedef struct {
  int size, found, taken;
  uint32_t hash;
} Tally;

typedef struct {
  const Units *units;
  const PhraseQuery *query;
  int first, end;  // the window
  Tally *tallies;
  PhraseMatch best;
  float best_score;
} Search;

static void tally_window(Search *search, Probe *probe) {
  const PhraseQuery *query = search->query;
  for (int i = search->first; i < search->end; i++) {
    Tally *tally = &search->tallies[i - search->first];
    Overlap unit = overlap(probe, unit_text(search->units, i), false);
    bool taken = query->is_free && !query->is_free(query->context, i);
    tally->hash = unit.hash;
    tally[1] = (Tally){tally->size + unit.size, tally->found + unit.found, tally->taken + taken, 0};
  }
}

// Dice's coefficient decides. Ends that agree add to it, and distance takes from it.
static void consider(Search *search, const Probe *probe, int first, int end) {
  const PhraseQuery *query = search->query;
  const Tally *from = &search->tallies[first - search->first], *to = from + (end - first);
  int found = MIN(to->found - from->found, probe->size);
  float likeness = 2.0F * (float)found / (float)(to->size - from->size + probe->size);
  int distance = abs(first - query->expected_first) + abs(end - query->expected_end);
  int scale = MAX(8, MIN(query->end - query->first, PHRASE_REACH));
  float score = likeness - 0.15F * (float)distance / (float)scale;
  const Unit *units = search->units->units;
  score += from->hash == probe->first ? 0.06F : units[first].is_word ? 0 : -0.2F;
  score += to[-1].hash == probe->last ? 0.06F : units[end - 1].is_word ? 0 : -0.2F;
  if (search->best.first < search->best.end && score <= search->best_score) return;
  search->best = (PhraseMatch){first, end, likeness};
  search->best_score = score;
}

static bool search_for(Search *search, Slice phrase, Error *error) {
  const PhraseQuery *query = search->query;
  Probe probe = {0};
  if (!make_probe(phrase, &probe, error)) return false;
  if (!probe.size) return true;
  tally_window(search, &probe);
  const Tally *tallies = search->tallies;
  int last_first = MIN(query->expected_first + PHRASE_REACH, search->end - 1);
  for (int first = search->first; first <= last_first; first++)
    for (int end = MAX(first + 1, query->expected_end - PHRASE_REACH); end <= search->end; end++) {
      if (tallies[end - search->first].taken != tallies[first - search->first].taken) break;
      consider(search, &probe, first, end);
    }
  return true;
}

// A model tends to finish a phrase as if it were a sentence.
static Slice without_added_stop(Slice alone, Slice source) {
  alone = trim_blanks(alone);
  if (alone.length && source.length && byte_is_one_of(alone.bytes[alone.length - 1], ".:!") &&
      !byte_is_one_of(source.bytes[source.length - 1], ".:!"))
    alone.length--;
  return alone;
}

bool phrase_find(const Units *units, const PhraseQuery *query, PhraseMatch *match, Error *error) {
  Search search = {units, query, MAX(query->first, query->expected_first - PHRASE_REACH),
                   MIN(query->end, query->expected_end + PHRASE_REACH),
                   .best = {query->expected_first, query->expected_first, 0}};
  search.tallies = calloc((size_t)(search.end - search.first) + 1, sizeof *search.tallies);
  bool ok = search.tallies ? search_for(&search, query->source, error) : FAIL_MEMORY(error);
  ok = ok && search_for(&search, without_added_stop(query->alone, query->source), error);
  free(search.tallies);
  *match = search.best;
  return ok;
}
