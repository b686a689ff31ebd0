// Vocabularies and merges, from each of the forms they are stored in.
#include "text/tokenizer/import/draft.h"
#include "text/tokenizer/import/scanner.h"

#include <stdlib.h>

// A scanner, with room for two strings at a time.
typedef struct {
  Draft *draft;
  Scanner scanner;
  Text first, second, joined;
} Reader;

static bool reader_close(Reader *reader, bool ok) {
  free(reader->first.bytes);
  free(reader->second.bytes);
  free(reader->joined.bytes);
  Scanner *scanner = &reader->scanner;
  scanner_peek(scanner);
  if (scanner->failed || (ok && scanner->at < scanner->text.length))
    return FAIL(reader->draft->error, "not valid JSON, or not laid out as a tokenizer");
  return ok;
}

bool tables_add_token(Draft *draft, Slice token, double score) {
  int64_t id = (int64_t)(draft->scores.length / sizeof score);
  return vocabulary_add_record(&draft->vocabulary, id, token, draft->error) &&
         text_add(&draft->scores, &score, sizeof score, draft->error);
}

bool tables_index(Draft *draft) {
  if (!vocabulary_open(&draft->index, text_slice(&draft->vocabulary), draft->error)) return false;
  return draft->index.count > 0 || FAIL(draft->error, "the vocabulary is empty");
}

// {"token": id, ...}
static bool read_id_map(Reader *reader, Text *records) {
  Scanner *scanner = &reader->scanner;
  for (size_t i = 0; scanner_more(scanner, "{}", i); i++) {
    Slice token = scanner_key(scanner, &reader->first);
    double id = scanner_number(scanner);
    if (!(id >= 0 && id < MAX_TOKEN_IDS) || id != (int32_t)id)
      return FAIL(reader->draft->error, "token id %g is not from 0 to %d", id, MAX_TOKEN_IDS - 1);
    if (!vocabulary_add_record(records, (int32_t)id, token, reader->draft->error)) return false;
  }
  return true;
}

// [["token", score], ...]
static bool read_scored_list(Reader *reader) {
  Scanner *scanner = &reader->scanner;
  for (size_t i = 0; scanner_more(scanner, "[]", i); i++) {
    scanner_expect(scanner, '[');
    Slice token = scanner_string(scanner, &reader->first);
    scanner_expect(scanner, ',');
    if (!tables_add_token(reader->draft, token, scanner_number(scanner))) return false;
    scanner_expect(scanner, ']');
  }
  return true;
}

// Reads the tables of the "model" object, and copies the text up to their ends to `rest`, with null
// in their place. `*copied` is how far that has come.
static bool read_model(Reader *reader, Text *rest, size_t *copied) {
  Draft *draft = reader->draft;
  Scanner *scanner = &reader->scanner;
  for (size_t i = 0; scanner_more(scanner, "{}", i); i++) {
    Slice key = scanner_key(scanner, &reader->first);
    size_t start = scanner->at;
    if (slice_equals(key, slice_of("vocab"))) {
      bool scored = scanner_peek(scanner) == '[';
      if (!(scored ? read_scored_list(reader) : read_id_map(reader, &draft->vocabulary)))
        return false;
    } else if (slice_equals(key, slice_of("merges"))) {
      draft->merge_list = scanner_skip(scanner);
    } else {
      scanner_skip(scanner);
      continue;
    }
    if (!text_add(rest, scanner->text.bytes + *copied, start - *copied, draft->error) ||
        !text_add_string(rest, "null", draft->error))
      return false;
    *copied = scanner->at;
  }
  return true;
}

bool tables_read_tokenizer_json(Draft *draft) {
  Reader reader = {.draft = draft};
  Scanner *scanner = &reader.scanner;
  if (!draft_read(draft, "tokenizer.json", &scanner->text)) return false;
  Text rest = {0};
  size_t copied = 0;
  bool ok = true;
  for (size_t i = 0; ok && scanner_more(scanner, "{}", i); i++) {
    if (slice_equals(scanner_key(scanner, &reader.first), slice_of("model")))
      ok = read_model(&reader, &rest, &copied);
    else
      scanner_skip(scanner);
  }
  ok = reader_close(&reader, ok) &&
       text_add(&rest, scanner->text.bytes + copied, scanner->text.length - copied, draft->error) &&
       draft_parse(draft, text_slice(&rest), &draft->file) && tables_index(draft);
  free(rest.bytes);
  return ok;
}

bool tables_read_vocabulary_json(Draft *draft, const char *name, Text *records) {
  Reader reader = {.draft = draft};
  return draft_read(draft, name, &reader.scanner.text) &&
         reader_close(&reader, read_id_map(&reader, records));
}

// Without its LF or CRLF.
static Slice take_line(Slice *rest) {
  const char *end = memchr(rest->bytes, '\n', rest->length);
  Slice line = {rest->bytes, end ? (size_t)(end - rest->bytes) : rest->length};
  size_t taken = line.length + (end != NULL);
  *rest = (Slice){rest->bytes + taken, rest->length - taken};
  if (line.length && line.bytes[line.length - 1] == '\r') line.length--;
  return line;
}

bool tables_read_word_list(Draft *draft) {
  Slice rest;
  if (!draft_read(draft, "vocab.txt", &rest)) return false;
  if (!utf8_is_valid(rest)) return FAIL(draft->error, "not UTF-8");
  for (int64_t id = 0; rest.length; id++) {
    Slice line = utf8_trim_end(take_line(&rest));
    if (!vocabulary_add_record(&draft->vocabulary, id, line, draft->error)) return false;
  }
  return tables_index(draft);
}

static bool add_merge(Reader *reader, Slice left, Slice right) {
  Draft *draft = reader->draft;
  reader->joined.length = 0;
  if (!text_add(&reader->joined, left.bytes, left.length, draft->error) ||
      !text_add(&reader->joined, right.bytes, right.length, draft->error))
    return false;
  int32_t ids[] = {vocabulary_find(&draft->index, left), vocabulary_find(&draft->index, right),
                   vocabulary_find(&draft->index, text_slice(&reader->joined))};
  if (ids[0] < 0 || ids[1] < 0 || ids[2] < 0)
    return FAIL(draft->error, "merge %zu has a token that is not in the vocabulary",
                draft->merges.length / sizeof ids + 1);
  return text_add(&draft->merges, ids, sizeof ids, draft->error);
}

// "left right"
static bool add_merge_line(Reader *reader, Slice line) {
  const char *space = memchr(line.bytes, ' ', line.length);
  if (!space) return FAIL(reader->draft->error, "a merge is not a pair of tokens");
  size_t left = (size_t)(space - line.bytes);
  return add_merge(reader, (Slice){line.bytes, left}, (Slice){space + 1, line.length - left - 1});
}

// ["left right", ...] or [["left", "right"], ...]
static bool read_merge_list(Reader *reader) {
  Scanner *scanner = &reader->scanner;
  for (size_t i = 0; scanner_more(scanner, "[]", i); i++) {
    if (scanner_peek(scanner) == '"') {
      if (!add_merge_line(reader, scanner_string(scanner, &reader->first))) return false;
      continue;
    }
    scanner_expect(scanner, '[');
    Slice left = scanner_string(scanner, &reader->first);
    scanner_expect(scanner, ',');
    if (!add_merge(reader, left, scanner_string(scanner, &reader->second))) return false;
    scanner_expect(scanner, ']');
  }
  return true;
}

static bool read_merge_lines(Reader *reader) {
  Slice rest;
  if (!draft_read(reader->draft, "merges.txt", &rest)) return false;
  while (rest.length) {
    Slice line = take_line(&rest);
    bool passed_over = !line.length || slice_starts_with(line, slice_of("#version"));
    if (!passed_over && !add_merge_line(reader, line)) return false;
  }
  return true;
}

bool tables_read_merges(Draft *draft) {
  Reader reader = {.draft = draft, .scanner.text = draft->merge_list};
  return reader_close(&reader, draft->file ? read_merge_list(&reader) : read_merge_lines(&reader));
}

bool tables_add_merges(Draft *draft, const Slice *lines, size_t count) {
  Reader reader = {.draft = draft};
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) ok = add_merge_line(&reader, lines[i]);
  return reader_close(&reader, ok);
}

// A SentencePiece model lists its pieces in the order in which they merge.
bool tables_derive_merges(Draft *draft) {
  enum { LONGEST_PIECE = 512 };  // the work grows with its square; real ones are under 100 bytes
  const Vocabulary *index = &draft->index;
  if (index->longest > LONGEST_PIECE)
    return FAIL(draft->error, "a piece is longer than %d bytes", LONGEST_PIECE);
  for (int32_t id = 0; id < index->size; id++) {
    Slice token = vocabulary_token(index, id);
    for (Prefix left = {0}; vocabulary_next_prefix(index, token, &left);) {
      Slice right = {token.bytes + left.length, token.length - left.length};
      int32_t ids[] = {left.id, vocabulary_find(index, right), id};
      if (ids[1] >= 0 && !text_add(&draft->merges, ids, sizeof ids, draft->error)) return false;
    }
  }
  return true;
}
