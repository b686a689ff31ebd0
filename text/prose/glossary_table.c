#include "text/prose/glossary_table.h"

#include "base/list.h"
#include "base/word_list.h"
#include "text/compose.h"
#include "text/language_codes.h"
#include "text/prose/characters.h"

#include <strings.h>

enum { LONGEST_TERM = 256 };

// Past the quote that closes a cell which starts at `at`, or `at` if it is not in quotes. A
// spreadsheet puts those around one that holds a separator, a quote or several lines.
static size_t skip_quoted(Slice text, size_t at, char separator) {
  size_t end = at;
  while (end < text.length && text.bytes[end] == ' ') end++;
  if (end == text.length || text.bytes[end] != '"') return at;
  for (end++; end < text.length; end++) {
    if (text.bytes[end] != '"' || (++end < text.length && text.bytes[end] == '"')) continue;
    size_t next = end;
    while (next < text.length && text.bytes[next] == ' ') next++;
    bool closes = next == text.length || text.bytes[next] == separator ||
                  byte_is_one_of(text.bytes[next], "\r\n");
    return closes ? end : at;
  }
  return at;
}

static size_t cell_end(Slice text, size_t at, char separator) {
  at = skip_quoted(text, at, separator);
  while (at < text.length && text.bytes[at] != separator && !byte_is_one_of(text.bytes[at], "\r\n"))
    at++;
  return at;
}

// Takes the next row off a table, without its line end.
static Slice take_row(Slice *table, char separator) {
  size_t end = cell_end(*table, 0, separator);
  while (end < table->length && table->bytes[end] == separator)
    end = cell_end(*table, end + 1, separator);
  Slice row = slice_part(*table, 0, end);
  *table = slice_part(*table, end, table->length);
  size_t line_end = slice_starts_with(*table, slice_of("\r\n")) ? 2 : table->length > 0;
  *table = slice_part(*table, line_end, table->length);
  return row;
}

// Takes the next cell off a row. Quotes inside it stay doubled.
static Slice take_cell(Slice *row, char separator) {
  size_t end = cell_end(*row, 0, separator);
  bool in_quotes = skip_quoted(*row, 0, separator) > 0;
  Slice cell = utf8_trim(slice_part(*row, 0, end));
  *row = slice_part(*row, end + (end < row->length), row->length);
  return in_quotes ? utf8_trim(slice_part(cell, 1, cell.length - 1)) : cell;
}

static Slice cell_at(Slice row, char separator, int column) {
  while (column-- > 0) take_cell(&row, separator);
  return take_cell(&row, separator);
}

static size_t count_parted_rows(Slice table, char separator) {
  size_t count = 0;
  while (table.length) {
    Slice row = take_row(&table, separator);
    count += cell_end(row, 0, separator) < row.length;
  }
  return count;
}

// A tab, else the sign that parts most rows. Notes have commas more often than semicolons.
static char choose_separator(Slice table) {
  if (memchr(table.bytes, '\t', table.length)) return '\t';
  size_t semicolons = count_parted_rows(table, ';');
  return semicolons && semicolons >= count_parted_rows(table, ',') ? ';' : ',';
}

static int count_line_ends(const char *at, const char *end) {
  int count = 0;
  for (; at < end; at++) count += *at == '\n' || (*at == '\r' && (at + 1 == end || at[1] != '\n'));
  return count;
}

typedef struct {
  char separator;
  const char *languages[2];  // either may be NULL
  int columns[2];            // of the terms and their translations
  bool names_pairs;          // the third and fourth cell of each row are its languages
  bool has_header;
} Form;

// "Chinese" is the wider name of traditional Chinese.
typedef enum { FIT_NONE, FIT_OTHER_CODE, FIT_OTHER_NAME, FIT_WIDER, FIT_OWN } Fit;

static Fit language_fit(Slice cell, const char *language) {
  const LanguageNames *named = language_code_named(cell);
  if (named) {
    const LanguageNames *own = language ? language_code_names(language) : NULL;
    if (named == own) return FIT_OWN;
    return own && named == language_code_names(own->code) ? FIT_WIDER : FIT_OTHER_NAME;
  }
  if (cell.length != 2 && !(cell.length == 5 && byte_is_one_of(cell.bytes[2], "-_")))
    return FIT_NONE;
  char code[6] = "";
  memcpy(code, cell.bytes, cell.length);
  if (!language_code_is_known(code)) return FIT_NONE;
  return language && language_code_agreement(language, code, true) ? FIT_OWN : FIT_OTHER_CODE;
}

static bool starts_with_word(Slice text, const char *word) {
  return text.length >= strlen(word) && !strncasecmp(text.bytes, word, strlen(word));
}

// What is left of "German term" or "target_de" without the word that any column could have.
static Slice without_role(Slice name) {
  static const char ROLES[] = "source target term terms text translation translations word";
  size_t first = 0, last = name.length;
  while (first < name.length && !byte_is_one_of(name.bytes[first], " _:")) first++;
  while (last && !byte_is_one_of(name.bytes[last - 1], " _:")) last--;
  if (is_listed(slice_part(name, 0, first), ROLES))
    return utf8_trim(slice_part(name, first + (first < name.length), name.length));
  bool ends_so = last && is_listed(slice_part(name, last, name.length), ROLES);
  return ends_so ? slice_part(name, 0, last - 1) : name;
}

static bool names_side(Slice name, int side) {
  if (is_listed(name, side ? "translation" : "term")) return true;
  bool of_language = name.length > 7 && starts_with_word(slice_part(name, 7, name.length), "lang");
  return starts_with_word(name, side ? "target" : "source") && !of_language;
}

// How well the cell heads this side's column: "de", "German (DE)", "Term [de]" or "Target".
static Fit heading_fit(Slice cell, const char *language, int side) {
  size_t bracket = 0;
  while (bracket < cell.length && !byte_is_one_of(cell.bytes[bracket], "([")) bracket++;
  Slice name = utf8_trim(slice_part(cell, 0, bracket)), rest = without_role(without_role(name));
  if (!rest.length && bracket + 2 < cell.length)
    rest = slice_part(cell, bracket + 1, cell.length - 1);
  bool is_key = rest.length < name.length && is_listed(rest, "id") && bracket == cell.length;
  Fit fit = is_key ? FIT_NONE : language_fit(rest, language);
  return (fit && language) || !names_side(name, side) ? fit : FIT_OWN;
}

// A header has a heading for both sides. Those that fit best choose their columns first.
static void find_headings(Slice row, const Form *form, int columns[2], Fit fits[2]) {
  for (Fit least = FIT_OWN; least >= FIT_OTHER_NAME; least--)
    for (int side = 0; side < 2; side++) {
      Slice rest = row;
      for (int column = 0; rest.length && !fits[side]; column++) {
        Slice cell = take_cell(&rest, form->separator);
        Fit fit = heading_fit(cell, form->languages[side], side);
        bool is_taken = fits[!side] && column == columns[!side];
        if (fit && !is_taken && (least >= FIT_WIDER ? fit >= least : !is_listed(cell, "id")))
          columns[side] = column, fits[side] = fit;
      }
    }
}

// "German" does not count here: a header in English would name the other language in English too.
static bool names_language(Slice cell, const char *language) {
  const LanguageNames *named = language_code_named(cell);
  if (!named || language_fit(cell, language) < FIT_WIDER) return false;
  return utf8_equals_any_case(cell, slice_of(named->own));
}

// "Deutsch;Englisch" names both languages in one of them, which is enough to tell two columns
// apart.
static void find_own_heading(Slice row, const Form *form, int columns[2], Fit fits[2]) {
  if (!cell_at(row, form->separator, 1).length) return;
  for (int side = 0; side < 2; side++)
    for (int column = 0; column < 2; column++)
      if (names_language(cell_at(row, form->separator, column), form->languages[side])) {
        columns[side] = column, columns[!side] = !column;
        fits[0] = fits[1] = FIT_OWN;
      }
}

// If the row is a header, it says which columns to read. One for other languages is refused.
static bool read_header(Slice row, Form *form, Error *error) {
  // "Spanish,Español" is a term and its translation.
  const LanguageNames *first = language_code_named(cell_at(row, form->separator, 0));
  if (first && first == language_code_named(cell_at(row, form->separator, 1))) return true;
  int columns[2] = {0};
  Fit fits[2] = {FIT_NONE, FIT_NONE};
  find_headings(row, form, columns, fits);
  if (!fits[0] || !fits[1]) find_own_heading(row, form, columns, fits);
  // Two words such as "it" and "es" only look like codes.
  bool are_words = fits[0] == FIT_OTHER_CODE && fits[1] == FIT_OTHER_CODE && form->languages[1];
  form->has_header = fits[0] && fits[1] && !are_words;
  if (!form->has_header) return true;
  for (int side = 0; side < 2; side++) {
    const char *language = form->languages[side];
    if (fits[side] < FIT_WIDER && language && language_code_is_known(language))
      return FAIL(error, "the header has no column for '%s'", language);
  }
  memcpy(form->columns, columns, sizeof columns);
  return true;
}

static Fit pair_fit(Slice row, const Form *form, int side) {
  return language_fit(cell_at(row, form->separator, 2 + side), form->languages[side]);
}

// As DeepL's files do. A header may have languages there too, but the row below it has none.
static bool rows_name_pairs(Slice table, const Form *form) {
  for (int i = 0; i < 2 && table.length; i++) {
    Slice row = take_row(&table, form->separator);
    if (row.length && !(pair_fit(row, form, 0) && pair_fit(row, form, 1))) return false;
    i -= !row.length;
  }
  return true;
}

static bool is_for_other_pair(Slice row, const Form *form) {
  for (int side = 0; form->names_pairs && side < 2; side++) {
    Fit fit = pair_fit(row, form, side);
    if (form->languages[side] && fit && fit < FIT_WIDER) return true;
  }
  return false;
}

// Undoes the doubling of quotes, in the glossary's own copy of the table.
static Slice unquote(GlossaryTable *glossary, Slice cell) {
  char *bytes = glossary->text.bytes + (cell.bytes - glossary->text.bytes);
  size_t length = 0;
  for (size_t at = 0; at < cell.length; at++) {
    at += bytes[at] == '"' && at + 1 < cell.length && bytes[at + 1] == '"';
    bytes[length++] = bytes[at];
  }
  return (Slice){bytes, length};
}

static bool add_row(GlossaryTable *glossary, Slice row, int line, Form *form, Error *error) {
  if (!glossary->count && !form->has_header && !form->names_pairs) {
    if (!read_header(row, form, error)) return false;
    if (form->has_header) return true;
  }
  if (is_for_other_pair(row, form)) return true;
  Slice source = cell_at(row, form->separator, form->columns[0]),
        target = cell_at(row, form->separator, form->columns[1]);
  // A sheet of many languages has gaps. A row that is not parted at all is a title, a comment or a
  // mistake.
  bool is_parted = cell_end(row, 0, form->separator) < row.length;
  if (!is_parted && source.length && *source.bytes != '#' && glossary->count)
    return FAIL(error, "it needs a term, a tab and the term's translation");
  if (!source.length || !target.length) return true;
  GlossaryEntry entry = {unquote(glossary, source), unquote(glossary, target), line};
  if (entry.source.length > LONGEST_TERM || entry.target.length > LONGEST_TERM)
    return FAIL(error, "a term may have at most %d bytes", LONGEST_TERM);
  return LIST_APPEND(glossary->entries, glossary->count, &entry, error);
}

static bool starts_small(Slice text) { return character_is_small(character_at(text, 0)); }

// People start every cell of a sheet with a capital, which then does not mark a name. A term that
// stays as it is does, and so does a capital in German.
static void lower_initials(GlossaryTable *glossary, const char *from) {
  const GlossaryEntry *end = glossary->entries + glossary->count;
  if (glossary->count < 2 || (from && language_code_agreement(from, "de", true))) return;
  for (const GlossaryEntry *entry = glossary->entries; entry < end; entry++)
    if (starts_small(entry->source) || starts_small(entry->target)) return;
  for (const GlossaryEntry *entry = glossary->entries; entry < end; entry++) {
    Slice term = entry->source;
    char *bytes = glossary->text.bytes + (term.bytes - glossary->text.bytes);
    for (size_t at = 0, size; !slice_equals(term, entry->target) && at < term.length; at += size) {
      size = utf8_size(bytes[at]);
      if (!slice_is_inside_word(term, at) && character_is_small(character_at(term, at + size)))
        utf8_change_case(bytes + at, utf8proc_tolower);
    }
  }
}

bool glossary_table_read(GlossaryTable *glossary, Slice table, const char *from, const char *to,
                         Error *error) {
  table = utf8_skip_mark(table);
  size_t valid = utf8_valid_length(table);
  if (valid < table.length)
    return FAIL(error, "line %d: it is not UTF-8; save it so, in a spreadsheet as CSV UTF-8",
                1 + count_line_ends(table.bytes, table.bytes + valid));
  if (!compose_add(&glossary->text, table, error)) return false;
  table = text_slice(&glossary->text);
  Form form = {choose_separator(table), {from, to}, {0, 1}};
  form.names_pairs = rows_name_pairs(table, &form);
  for (int line = 1; table.length;) {
    Slice row = take_row(&table, form.separator);
    int lines = count_line_ends(row.bytes, table.bytes);
    if (!add_row(glossary, row, line, &form, error)) return FAIL_IN(error, "line %d", line);
    line += lines;
  }
  if (glossary->count) lower_initials(glossary, from);
  return true;
}
