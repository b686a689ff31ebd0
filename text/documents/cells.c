#include "text/documents/cells.h"

#include "base/names.h"
#include "text/documents/characters.h"
#include "text/language_codes.h"

#include <stdlib.h>

enum { SURVEYED_ROWS = 100, LONGEST_NAME_WORDS = 3 };

static bool ends_cell(char byte, char separator) {
  return !byte || byte == separator || is_line_end(byte);
}

// Where a cell that starts with a quote ends, or 0 if it is broken.
static size_t quoted_end(const char *bytes, size_t at, char separator) {
  for (const char *quote = bytes + at; (quote = strchr(quote + 1, '"'));) {
    if (*++quote == '"') continue;
    return ends_cell(quote[strspn(quote, " ")], separator) ? (size_t)(quote - bytes) : 0;
  }
  return 0;
}

Cell cell_read(const Document *document, char separator, size_t *at) {
  const char *bytes = document->skeleton.bytes;
  size_t start = *at + strspn(bytes + *at, " ");
  size_t end = bytes[start] == '"' ? quoted_end(bytes, start, separator) : 0;
  Cell cell = {
      {end ? start : *at, end}, .is_quoted = end, .is_broken = bytes[start] == '"' && !end};
  if (end) *at = end;
  while (!ends_cell(bytes[*at], separator)) ++*at;
  if (!end) cell.bytes.end = *at;
  cell.ends_row = bytes[*at] != separator;
  *at = cell.ends_row ? skeleton_next_line(document, (Range){*at, *at}) : *at + 1;
  return cell;
}

void cell_text(Document *document, Cell cell, Text *text) {
  Range inside = {cell.bytes.start + cell.is_quoted, cell.bytes.end - cell.is_quoted};
  Slice rest = skeleton_slice(document, inside);
  text->length = 0;
  for (size_t quote; cell.is_quoted && (quote = find_string(rest, "\"")) != SIZE_MAX;) {
    skeleton_append(document, text, (Slice){rest.bytes, quote + 1});
    rest = slice_from(rest, quote + 2);
  }
  skeleton_append(document, text, rest);
}

typedef struct {
  size_t start, end;
  int cells, filled;
} Row;

// The first rows that are not empty, as one separator would part them.
typedef struct {
  char separator;
  Row rows[SURVEYED_ROWS];
  int count, width, agreeing;  // the commonest number of cells, and the rows that have it
} Survey;

static void survey_rows(const Document *document, size_t at, Survey *survey) {
  while (at < document->skeleton.length && survey->count < SURVEYED_ROWS) {
    Row row = {.start = at};
    for (Cell cell = {0}; !cell.ends_row; row.cells++) {
      cell = cell_read(document, survey->separator, &at);
      row.filled += trim_blanks(skeleton_slice(document, cell.bytes)).length > 2U * cell.is_quoted;
    }
    row.end = at;
    if (row.filled) survey->rows[survey->count++] = row;
  }
  survey->width = 1;
  for (int i = 0; i < survey->count; i++) {
    int cells = survey->rows[i].cells, agreeing = 0;
    for (int j = 0; j < survey->count; j++) agreeing += survey->rows[j].cells == cells;
    if (agreeing < survey->agreeing || (agreeing == survey->agreeing && cells < survey->width))
      continue;
    survey->width = cells;
    survey->agreeing = agreeing;
  }
}

// From 1, or 0 for a name. A year is a name.
static int column_number(const char *column) {
  size_t digits = strspn(column, "0123456789");
  return digits < 4 && !column[digits] ? (int)strtol(column, NULL, 10) : 0;
}

enum { NOT_FOUND = -1, FOUND_TWICE = -2 };

// The name as it was typed wins over others that differ only in case.
static int find_name(Document *document, const Survey *survey, const Row *row, Slice name,
                     Text *text) {
  int found[2] = {NOT_FOUND, NOT_FOUND};
  size_t at = row->start;
  for (int i = 0; i < row->cells; i++) {
    cell_text(document, cell_read(document, survey->separator, &at), text);
    if (!utf8_equals_any_case(trim_blanks(text_slice(text)), trim_blanks(name))) continue;
    int *slot = &found[slice_equals(text_slice(text), name)];
    *slot = *slot == NOT_FOUND ? i : FOUND_TWICE;
  }
  return found[found[1] != NOT_FOUND];
}

// Returns the first column that the row does not name, or NULL.
static const char *match_columns(Document *document, const Survey *survey, const Row *row,
                                 Table *table, Text *text) {
  for (int i = 0; i < table->column_count; i++) {
    const char *column = document->options.columns[i];
    int number = column_number(column);
    table->columns[i] =
        number ? number - 1 : find_name(document, survey, row, slice_of(column), text);
    if (table->columns[i] < 0) return column;
  }
  return NULL;
}

// A title above the header fills one cell, where the table's rows fill more.
static const Row *first_full_row(const Survey *survey) {
  for (const Row *row = survey->rows; row < survey->rows + survey->count; row++)
    if (row->filled > 1 || survey->width == 1) return row;
  return survey->rows;
}

// Names are short, and are neither numbers nor sentences.
static bool is_header(Document *document, const Survey *survey, const Row *row, Text *text) {
  size_t at = row->start;
  for (int i = 0; i < row->cells; i++) {
    cell_text(document, cell_read(document, survey->separator, &at), text);
    Slice name = trim_blanks(text_slice(text));
    int words = 1;
    for (size_t j = 0; j < name.length; j++) words += name.bytes[j] == ' ';
    if (name.length && (!has_letter(name) || words > LONGEST_NAME_WORDS ||
                        (words > 1 && byte_is_one_of(name.bytes[name.length - 1], ".?!"))))
      return false;
  }
  return true;
}

// Where the rows below could be headers as well, only a usual name tells this one from them.
static bool stands_out(Document *document, const Survey *survey, const Row *row, Text *text) {
  static const char USUAL[] =
      "category code comment content description id key label message name note sentence sku "
      "source string target term text title translation value word";
  for (const Row *below = row + 1; below < survey->rows + survey->count; below++)
    if (!is_header(document, survey, below, text)) return true;
  size_t at = row->start;
  for (int i = 0; i < row->cells; i++) {
    cell_text(document, cell_read(document, survey->separator, &at), text);
    Slice name = trim_blanks(text_slice(text));
    if (is_listed(name, USUAL) || language_code_named(name)) return true;
  }
  return false;
}

static bool refuse_column(Document *document, const Survey *survey, Table *table, Text *text) {
  const Row *row = first_full_row(survey);
  const char *column = match_columns(document, survey, row, table, text);
  char names[400] = "";
  size_t at = row->start;
  for (int i = 0; i < row->cells; i++) {
    cell_text(document, cell_read(document, survey->separator, &at), text);
    if (!document->failed) names_add(names, sizeof names, text_slice(text).bytes);
  }
  names[utf8_valid_length(slice_of(names))] = '\0';
  if (find_name(document, survey, row, slice_of(column), text) == FOUND_TWICE)
    return FAIL_USAGE(document->error, "two columns are named '%s': give a number", column);
  return FAIL_USAGE(document->error, "no column is named '%s'; there are: %s", column, names);
}

static bool find_header(Document *document, const Survey *survey, Table *table, Text *text) {
  table->separator = survey->separator;
  // A title may be the very name that is sought, so the rows below it go first.
  int first = (int)(first_full_row(survey) - survey->rows);
  for (int i = 0; i < survey->count; i++) {
    const Row *row = &survey->rows[(first + i) % survey->count];
    if (match_columns(document, survey, row, table, text)) continue;
    table->start = row->end;
    return true;
  }
  return false;
}

static bool use_numbers(Document *document, const Survey *survey, Table *table, Text *text) {
  const Row *row = first_full_row(survey);
  int most = 0;
  for (int i = 0; i < survey->count; i++)
    if (survey->rows[i].cells > most) most = survey->rows[i].cells;
  match_columns(document, survey, row, table, text);
  for (int i = 0; i < table->column_count; i++)
    if (table->columns[i] >= most)
      return FAIL_USAGE(document->error, "there is no column %d: the rows have %d",
                        table->columns[i] + 1, most);
  table->separator = survey->separator;
  if (is_header(document, survey, row, text) && stands_out(document, survey, row, text))
    table->start = row->end;
  return true;
}

static int merit(const Survey *survey) { return survey->width > 1 ? survey->agreeing : 0; }

static bool choose(Document *document, Survey *surveys, int count, Table *table, Text *text) {
  Survey *best = &surveys[count - 1];
  for (int i = count - 2; i >= 0; i--)
    if (merit(&surveys[i]) && merit(&surveys[i]) >= merit(best)) best = &surveys[i];
  if (!best->count) return true;
  bool has_names = false;
  for (int i = 0; i < table->column_count; i++) {
    const char *column = document->options.columns[i];
    if (!utf8_is_valid(slice_of(column)))
      return FAIL_USAGE(document->error, "`column` is not UTF-8");
    has_names |= !column_number(column);
  }
  if (!has_names) return use_numbers(document, best, table, text);
  if (find_header(document, best, table, text)) return true;
  for (int i = count - 1; i >= 0; i--)
    if (find_header(document, &surveys[i], table, text)) return true;
  return refuse_column(document, best, table, text);
}

bool table_survey(Document *document, const char *separators, Table *table) {
  *table = (Table){separators[0], skeleton_start(document),
                   .column_count = document->options.column_count};
  if (!table->column_count || table->column_count > MAX_COLUMNS)
    return FAIL_USAGE(document->error, "say what to translate with `column`, up to %d times",
                      MAX_COLUMNS);
  // Excel's way of naming the separator.
  Range line = skeleton_line(document, table->start);
  char named[2] = "";
  if (line.end - line.start == 5 && starts_with(skeleton_slice(document, line), "sep=") &&
      byte_is_one_of(*named = document->skeleton.bytes[line.end - 1], ",;\t|")) {
    separators = named;
    table->start = skeleton_next_line(document, line);
  }
  Survey surveys[3] = {0};
  int count = 0;
  for (; separators[count]; count++) {
    surveys[count].separator = separators[count];
    survey_rows(document, table->start, &surveys[count]);
  }
  Text text = {0};
  bool ok = choose(document, surveys, count, table, &text);
  free(text.bytes);
  return ok;
}
