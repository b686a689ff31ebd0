// CSV and TSV: each cell of the chosen columns is a segment.
#include "text/documents/cells.h"
#include "text/documents/characters.h"
#include "text/documents/formats.h"
#include "text/documents/writer.h"

#include <stdlib.h>

// A spreadsheet would compute it. An apostrophe in front keeps it text.
static bool is_formula(Slice text) { return byte_is_one_of(byte_at(trim_blanks(text), 0), "=+-@"); }

// The layout's variant is the separator.
static void write_cell(Writer *writer, const Segment *segment, const Chunk *chunks, int count) {
  (void)count;
  Slice text = chunks[0].text;
  char separator = (char)segment->layout.variant;
  bool was_quoted = segment->layout.extra.end > 0, quoted = was_quoted;
  // Many readers of tabs know no quotes, so a file without them gets none that can be avoided.
  bool is_bare = separator == '\t' && !was_quoted;
  for (size_t at = 0; at < text.length && !is_bare; at++)
    quoted |= text.bytes[at] == separator || byte_is_one_of(text.bytes[at], "\"\r\n");
  quoted |= byte_at(trim_blanks(text), 0) == '"';
  if (quoted) write_byte(writer, '"');
  char sign = byte_at(trim_blanks(document_text(writer->document, segment->text)), 0);
  bool had_sign = byte_is_one_of(sign, "+-") && byte_at(trim_blanks(text), 0) == sign;
  if (is_formula(text) && !had_sign) write_byte(writer, '\'');
  for (size_t at = 0; at < text.length; at++) {
    char byte = text.bytes[at];
    if (quoted && byte == '"') write_byte(writer, '"');
    write_byte(writer, is_bare && is_blank(byte) ? ' ' : byte);
  }
  if (quoted) write_byte(writer, '"');
}

static bool is_chosen(const Table *table, int column) {
  for (int i = 0; i < table->column_count; i++)
    if (table->columns[i] == column) return true;
  return false;
}

static bool parse(Document *document, const char *separators) {
  Table table;
  if (!table_survey(document, separators, &table)) return false;
  Text text = {0};
  int column = 0;
  for (size_t at = table.start; at < document->skeleton.length && !document->failed;) {
    Cell cell = cell_read(document, table.separator, &at);
    if (cell.is_broken && table.separator != '\t')
      skeleton_refuse(document, cell.bytes.start, "the quotes of column %d do not close it",
                      column + 1);
    if (is_chosen(&table, column)) {
      cell_text(document, cell, &text);
      Layout layout = {.write = write_cell, .variant = table.separator};
      if (cell.is_quoted) layout.extra = cell.bytes;
      if (document->options.only_reads)
        skeleton_add_text(document, text_slice(&text), false);
      else if (byte_at(text_slice(&text), 0) != '=')
        skeleton_add_plain(document, cell.bytes, text_slice(&text), layout);
    }
    column = cell.ends_row ? 0 : column + 1;
  }
  free(text.bytes);
  return true;
}

bool csv_parse(Document *document) { return parse(document, "\t;,"); }

bool tsv_parse(Document *document) { return parse(document, "\t"); }
