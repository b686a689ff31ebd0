#include "cli/bench/inputs.h"

#include "cli/files/source.h"
#include "text/compose.h"
#include "weights/shapes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LINES = 1 << 16, MAX_BYTES = 1 << 26 };

static bool keep_line(Inputs *inputs, SourceLine line, Error *error) {
  if (line.too_long) return FAIL(error, "longer than %d bytes", MAX_LINE_BYTES);
  Slice given = {line.text, line.length};
  Text cleaned = {0};
  bool ok = (utf8_is_valid(given) || FAIL(error, "it is not UTF-8")) &&
            compose_add(&cleaned, utf8_trim_end(given), error);
  if (ok && cleaned.length)
    inputs->lines[inputs->line_count++] = cleaned.bytes;
  else
    free(cleaned.bytes);
  return ok;
}

static bool read_lines(Inputs *inputs, Source *source, const char *path, Error *error) {
  for (size_t bytes = 0; inputs->line_count < MAX_LINES && bytes < MAX_BYTES;) {
    SourceLine line;
    ReadResult result = source_next(source, &line, INFINITY, error);
    if (result == READ_FAILED) return false;
    if (result == READ_END) break;
    if (result == READ_NOTHING_YET) continue;
    if (!keep_line(inputs, line, error))
      return FAIL_IN(error, "%s: line %" PRId64, path, source->count);
    bytes += line.length;
  }
  return inputs->line_count || FAIL(error, "%s has no text", path);
}

bool inputs_read(Inputs *inputs, const char *path, Error *error) {
  inputs->lines = calloc(MAX_LINES, sizeof *inputs->lines);
  if (!inputs->lines) return FAIL_MEMORY(error);
  Source source;
  bool ok = source_open(&source, path, NULL, error) && read_lines(inputs, &source, path, error);
  source_close(&source);
  return ok;
}

void inputs_free(Inputs *inputs) {
  for (int i = 0; i < inputs->line_count; i++) free(inputs->lines[i]);
  free(inputs->lines);
}

static bool encode_lines(const Inputs *inputs, int first, int count, Tokens *tokens, Error *error) {
  Text text = {0};
  bool ok = text_add_string(&text, inputs->prefix ? inputs->prefix : "", error);
  for (int i = 0; ok && i < count; i++)
    ok = text_add_string(&text, i ? " " : "", error) &&
         text_add_string(&text, inputs->lines[(first + i) % inputs->line_count], error);
  EncodeOptions options = {.role = TEXT_INPUT, .direction = inputs->direction};
  ok = ok && tokenizer_encode(inputs->tokenizer, text.bytes, text.length, options, tokens, error);
  free(text.bytes);
  return ok;
}

// Takes twice as many lines each time until there are enough, going round a short file.
static bool cut_row(const Inputs *inputs, int *line, int length, Tokens *tokens, Error *error) {
  for (int count = 1, before = -1;; count *= 2) {
    if (!encode_lines(inputs, *line, count, tokens, error)) return false;
    if (tokens->count >= length) {
      *line = (*line + count) % inputs->line_count;
      break;
    }
    if (count > 2 * inputs->line_count && tokens->count <= before)
      return FAIL(error, "the text of --input gives no tokens");
    before = tokens->count;
  }
  if (length <= tokens->opening + tokens->closing)
    return FAIL_USAGE(error, "--seq-len %d leaves no room for text", length);
  tokens_truncate(tokens, length);
  return true;
}

static bool cut_rows(const Inputs *inputs, Cell cell, int32_t *ids, Error *error) {
  Tokens tokens = {0};
  bool ok = true;
  for (int row = 0, line = 0; ok && row < cell_rows(cell); ids += cell_length(cell, row++)) {
    ok = cut_row(inputs, &line, cell_length(cell, row), &tokens, error);
    if (ok) memcpy(ids, tokens.ids, (size_t)cell_length(cell, row) * sizeof *ids);
  }
  tokens_free(&tokens);
  return ok;
}

static void draw_rows(const Inputs *inputs, size_t count, int32_t *ids) {
  const ModelSpec *spec = &inputs->model->spec;
  int vocabulary = spec->encoder.vocabulary ? spec->encoder.vocabulary : spec->decoder.vocabulary;
  int first = vocabulary > SHAPE_FIRST_WORD ? SHAPE_FIRST_WORD : 0;
  uint64_t seed = inputs->seed;
  unsigned short state[3] = {seed >> 32 ^ seed >> 48, seed, seed >> 16};
  for (size_t i = 0; i < count; i++) {
    ids[i] = first + (int32_t)(nrand48(state) % (vocabulary - first));
    if (spec->image.patch)
      ids[i] = i % (size_t)spec->encoder.max_positions ? TOKEN_PATCH : TOKEN_CLASS;
    // The engine would leave this one out, and so do less work than it is timed for.
    if (ids[i] == spec->masked_id) ids[i] = (ids[i] + 1) % vocabulary;
  }
}

static void share_beginnings(Cell cell, int32_t *ids) {
  int32_t *own = ids + cell_length(cell, 0);
  for (int row = 1; row < cell_rows(cell); own += cell_length(cell, row++))
    memcpy(own, ids, (size_t)cell.shared_len * sizeof *ids);
}

int32_t *inputs_make(const Inputs *inputs, Cell cell, Error *error) {
  size_t count = (size_t)cell_input_tokens(cell);
  int32_t *ids = calloc(count, sizeof *ids);
  if (!ids) {
    (void)FAIL_MEMORY(error);
  } else if (!inputs->line_count) {
    draw_rows(inputs, count, ids);
  } else if (!cut_rows(inputs, cell, ids, error)) {
    free(ids);
    ids = NULL;
  }
  if (ids) share_beginnings(cell, ids);
  return ids;
}
