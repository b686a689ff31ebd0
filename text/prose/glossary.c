#include "text/prose/glossary.h"

#include "base/list.h"
#include "text/prose/characters.h"
#include "text/prose/glossary_table.h"

#include <stdlib.h>

enum { LONGEST_ENDING = 3 };

struct Glossary {
  GlossaryTable table;  // its entries sorted without regard to case
};

// Word processors type other apostrophes and spaces than people do.
static int32_t plain_at(Slice text, size_t at) {
  int32_t character = character_at(text, at);
  return character == U'’' ? '\'' : utf8_is_space(character) ? ' ' : character;
}

static int32_t small_at(Slice text, size_t at) {
  uint8_t byte = (uint8_t)text.bytes[at];
  if (byte < 0x80) return byte >= 'A' && byte <= 'Z' ? byte + 32 : byte;
  return utf8proc_tolower(plain_at(text, at));
}

// With `as_start`, a term that starts with the text is equal to it.
static int compare_small(Slice term, Slice text, bool as_start) {
  size_t i = 0, j = 0;
  for (; i < term.length && j < text.length;
       i += utf8_size(term.bytes[i]), j += utf8_size(text.bytes[j]))
    if (small_at(term, i) != small_at(text, j)) return small_at(term, i) - small_at(text, j);
  return j < text.length ? -1 : !as_start && i < term.length;
}

// Of terms that differ only in case, those with capitals come first, as they ask for more.
static int compare_entries(const void *left, const void *right) {
  const GlossaryEntry *a = left, *b = right;
  int order = compare_small(a->source, b->source, false);
  if (!order && a->source.length == b->source.length)
    order = memcmp(a->source.bytes, b->source.bytes, a->source.length);
  return order ? order : a->line - b->line;
}

// The length of the text's start that spells the term, or 0.
static size_t spelt_length(Slice term, Slice text) {
  size_t j = 0;
  for (size_t i = 0; i < term.length;
       i += utf8_size(term.bytes[i]), j += utf8_size(text.bytes[j])) {
    int32_t wanted = plain_at(term, i);
    if (j >= text.length || (wanted != plain_at(text, j) && wanted != small_at(text, j))) return 0;
  }
  return j;
}

static size_t next_boundary(Slice text, size_t at) {
  do at += utf8_size(text.bytes[at]);
  while (slice_is_inside_word(text, at));
  return at;
}

static const GlossaryEntry *first_not_before(const Glossary *glossary, Slice words) {
  int low = 0;
  LIST_SKIP(low, glossary->table.count,
            compare_small(glossary->table.entries[middle].source, words, false) < 0);
  return glossary->table.entries + low;
}

static bool find_longest(const Glossary *glossary, Slice text, size_t start, Term *term) {
  const GlossaryEntry *last = glossary->table.entries + glossary->table.count;
  *term = (Term){start, start};
  for (size_t end = start; end < text.length;) {
    end = next_boundary(text, end);
    Slice words = slice_part(text, start, end);
    const GlossaryEntry *entry = first_not_before(glossary, words);
    if (entry == last || compare_small(entry->source, words, true)) break;
    for (; entry < last && term->end < end && !compare_small(entry->source, words, false); entry++)
      if (spelt_length(entry->source, words)) *term = (Term){start, end, entry->target};
  }
  return term->end > start;
}

bool glossary_next(const Glossary *glossary, Slice text, size_t at, Term *term) {
  for (; at < text.length; at = next_boundary(text, at))
    if (text.bytes[at] != ' ' && find_longest(glossary, text, at, term)) return true;
  return false;
}

bool glossary_is_glued(Slice text, size_t end) {
  for (int letters = 0; slice_is_inside_word(text, end); end += utf8_size(text.bytes[end]))
    if (++letters > LONGEST_ENDING ||
        !character_is_in(character_at(text, end), UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_ME))
      return true;
  return false;
}

bool glossary_is_used(Slice target, Slice translation) {
  for (size_t at = 0; at < translation.length; at = next_boundary(translation, at)) {
    size_t end = at + spelt_length(target, slice_part(translation, at, translation.length));
    if (end > at && !glossary_is_glued(translation, end)) return true;
  }
  return false;
}

static bool sort_entries(GlossaryTable *table, Error *error) {
  if (!table->count) return FAIL(error, "no line has a term, a tab and the term's translation");
  qsort(table->entries, (size_t)table->count, sizeof(GlossaryEntry), compare_entries);
  for (const GlossaryEntry *entry = table->entries + 1; entry < table->entries + table->count;
       entry++)
    if (slice_equals(entry->source, entry[-1].source) &&
        !slice_equals(entry->target, entry[-1].target))
      return FAIL(error, "line %d: '%.*s' has another translation in line %d", entry->line,
                  (int)entry->source.length, entry->source.bytes, entry[-1].line);
  return true;
}

Glossary *glossary_parse(Slice table, const char *from, const char *to, Error *error) {
  Glossary *glossary = calloc(1, sizeof *glossary);
  if (glossary ? glossary_table_read(&glossary->table, table, from, to, error) &&
                     sort_entries(&glossary->table, error)
               : FAIL_MEMORY(error))
    return glossary;
  glossary_free(glossary);
  return NULL;
}

void glossary_free(Glossary *glossary) {
  if (!glossary) return;
  free(glossary->table.text.bytes);
  free(glossary->table.entries);
  free(glossary);
}
