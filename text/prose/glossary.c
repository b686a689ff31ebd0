#include "text/prose/glossary.h"

#include "base/list.h"
#include "text/compose.h"
#include "text/language_codes.h"
#include "text/prose/characters.h"

#include <stdlib.h>
#include <strings.h>

enum { LONGEST_TERM = 256, LONGEST_ENDING = 3 };

typedef struct {
  Slice source, target;
  int line;
} Entry;

struct Glossary {
  Text table;
  Entry *entries;  // sorted without regard to case
  int count;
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
  const Entry *a = left, *b = right;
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

static const Entry *first_not_before(const Glossary *glossary, Slice words) {
  int low = 0;
  for (int high = glossary->count; low < high;) {
    int middle = low + (high - low) / 2;
    if (compare_small(glossary->entries[middle].source, words, false) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return glossary->entries + low;
}

static bool find_longest(const Glossary *glossary, Slice text, size_t start, Term *term) {
  const Entry *last = glossary->entries + glossary->count;
  *term = (Term){start, start};
  for (size_t end = start; end < text.length;) {
    end = next_boundary(text, end);
    Slice words = slice_part(text, start, end);
    const Entry *entry = first_not_before(glossary, words);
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

// Takes the next cell off a line. A spreadsheet puts one that holds the separator in quotes.
static Slice take_cell(Slice *line, char separator) {
  size_t end = 0;
  for (bool quoted = false, quotes = line->length && *line->bytes == '"';
       end < line->length && (quoted || line->bytes[end] != separator); end++)
    quoted ^= quotes && line->bytes[end] == '"';
  Slice cell = utf8_trim(slice_part(*line, 0, end));
  *line = slice_part(*line, end + (end < line->length), line->length);
  bool in_quotes = cell.length > 1 && *cell.bytes == '"' && cell.bytes[cell.length - 1] == '"';
  return in_quotes ? utf8_trim(slice_part(cell, 1, cell.length - 1)) : cell;
}

// A tab, else the sign that most lines have.
static char choose_separator(Slice table) {
  size_t commas = 0, semicolons = 0;
  for (size_t at = 0; at < table.length; at++) {
    if (table.bytes[at] == '\t') return '\t';
    commas += table.bytes[at] == ',', semicolons += table.bytes[at] == ';';
  }
  return semicolons && 2 * semicolons >= commas ? ';' : ',';
}

typedef struct {
  char separator;
  const char *languages[2];  // either may be NULL
  int columns[2];            // of the terms and their translations
} Form;

// 2 if the cell is the heading of this side's column, 1 if it is some language's, else 0.
static int heading_fit(Slice cell, const char *language, int side) {
  char word[24] = "";
  if (cell.length >= sizeof word) return 0;
  memcpy(word, cell.bytes, cell.length);
  if (!strncasecmp(word, side ? "target" : "source", 6) ||
      !strcasecmp(word, side ? "translation" : "term"))
    return 2;
  bool is_code = (cell.length == 2 || (cell.length == 5 && byte_is_one_of(word[2], "-_"))) &&
                 language_code_is_known(word);
  if (!is_code && !language_code_is_name(word)) return 0;
  const LanguageNames *names = language ? language_code_names(language) : NULL;
  return 1 + (language && (is_code ? language_code_agreement(language, word, true) > 0
                                   : names && !strcasecmp(names->english, word)));
}

// A header has a heading for both sides, and says which columns to read.
static bool read_header(Slice line, Form *form) {
  int columns[2] = {-1, -1}, fits[2] = {0, 0};
  for (int wanted = 2; wanted > 0; wanted--)
    for (int side = 0; side < 2; side++) {
      Slice rest = line;
      for (int column = 0; rest.length && columns[side] < 0; column++) {
        Slice cell = take_cell(&rest, form->separator);
        bool is_id = cell.length == 2 && !strncasecmp(cell.bytes, "id", 2) && wanted == 1;
        if (column != columns[!side] && !is_id &&
            heading_fit(cell, form->languages[side], side) == wanted)
          columns[side] = column, fits[side] = wanted;
      }
    }
  if (fits[0] && fits[1]) memcpy(form->columns, columns, sizeof columns);
  return fits[0] && fits[1];
}

static Slice cell_at(Slice line, char separator, int column) {
  while (column-- > 0) take_cell(&line, separator);
  return take_cell(&line, separator);
}

static bool add_line(Glossary *glossary, Slice line, int number, Form *form, Error *error) {
  if (!glossary->count && read_header(line, form)) return true;
  Entry entry = {cell_at(line, form->separator, form->columns[0]),
                 cell_at(line, form->separator, form->columns[1]), number};
  // An empty row, a comment or a title.
  if (!entry.target.length &&
      (!entry.source.length || *entry.source.bytes == '#' || !glossary->count))
    return true;
  if (!entry.source.length || !entry.target.length)
    return FAIL(error, "line %d: it needs a term, a tab and the term's translation", number);
  if (entry.source.length > LONGEST_TERM || entry.target.length > LONGEST_TERM)
    return FAIL(error, "line %d: a term may have at most %d bytes", number, LONGEST_TERM);
  return LIST_APPEND(glossary->entries, glossary->count, &entry, error);
}

static bool sort_entries(Glossary *glossary, Error *error) {
  if (!glossary->count) return FAIL(error, "no line has a term, a tab and the term's translation");
  qsort(glossary->entries, (size_t)glossary->count, sizeof(Entry), compare_entries);
  for (const Entry *entry = glossary->entries + 1; entry < glossary->entries + glossary->count;
       entry++)
    if (slice_equals(entry->source, entry[-1].source) &&
        !slice_equals(entry->target, entry[-1].target))
      return FAIL(error, "line %d: '%.*s' has another translation in line %d", entry->line,
                  (int)entry->source.length, entry->source.bytes, entry[-1].line);
  return true;
}

static bool read_table(Glossary *glossary, Slice table, Form form, Error *error) {
  table = utf8_skip_mark(table);
  size_t valid = utf8_valid_length(table);
  int number = 1;
  for (size_t at = 0; at < valid; at++) number += table.bytes[at] == '\n';
  if (valid < table.length) return FAIL(error, "line %d: it is not UTF-8", number);
  if (!compose_add(&glossary->table, table, error)) return false;
  table = text_slice(&glossary->table);
  form.separator = choose_separator(table);
  number = 1;
  for (size_t at = 0, end; at < table.length; at = end + 1) {
    const char *newline = memchr(table.bytes + at, '\n', table.length - at);
    end = newline ? (size_t)(newline - table.bytes) : table.length;
    if (!add_line(glossary, slice_part(table, at, end), number++, &form, error)) return false;
  }
  return sort_entries(glossary, error);
}

Glossary *glossary_parse(Slice table, const char *from, const char *to, Error *error) {
  Glossary *glossary = calloc(1, sizeof *glossary);
  if (glossary ? read_table(glossary, table, (Form){0, {from, to}, {0, 1}}, error)
               : FAIL_MEMORY(error))
    return glossary;
  glossary_free(glossary);
  return NULL;
}

void glossary_free(Glossary *glossary) {
  if (!glossary) return;
  free(glossary->table.bytes);
  free(glossary->entries);
  free(glossary);
}
