// Every tokenizer in test/tokenizers against what transformers does with it.
#include "test/support/tokenizer_case.h"
#include "text/language.h"
#include "text/stops.h"

#include <glob.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  const char *folder;
  TokenizerCase opened;
  json_t *texts, *cases;
  Direction direction;
  Tokens tokens;
  Text text;
  int faults;
} Fixture;

static json_t *load(const char *folder, const char *name) {
  char path[512];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  json_t *value = json_load_file(path, JSON_ALLOW_NUL, NULL);
  assert_non_null(value);
  return value;
}

static int set_up(void **state) {
  Fixture *f = calloc(1, sizeof *f);
  assert_non_null(f);
  f->folder = *state;
  f->texts = load(TOKENIZERS, "texts.json");
  f->cases = load(f->folder, "expected.json");
  const json_t *head = json_array_get(f->cases, 0), *pair = json_object_get(head, "languages");
  f->opened = tokenizer_case_open(f->folder, json_string_value(json_object_get(head, "stacks")));
  Error error;
  assert_ok(language_direction(f->opened.model, f->opened.tokenizer,
                               json_string_value(json_array_get(pair, 0)),
                               json_string_value(json_array_get(pair, 1)), &f->direction, &error));
  *state = f;
  return 0;
}

static int tear_down(void **state) {
  Fixture *f = *state;
  tokenizer_case_close(&f->opened);
  json_decref(f->texts);
  json_decref(f->cases);
  tokens_free(&f->tokens);
  free(f->text.bytes);
  free(f);
  return 0;
}

// Takes over `found`. A case without this field is not compared.
static void compare(Fixture *f, size_t index, const char *field, json_t *found) {
  json_t *expected = json_object_get(json_array_get(f->cases, index), field);
  if (expected && !json_equal(expected, found)) {
    char *wanted = json_dumps(expected, JSON_ENCODE_ANY), *got = json_dumps(found, JSON_ENCODE_ANY);
    print_error("%s case %zu, %s:\n  expected %s\n  found    %s\n", f->folder, index, field, wanted,
                got);
    free(wanted);
    free(got);
    f->faults++;
  }
  json_decref(found);
}

static json_t *encode(Fixture *f, const json_t *text, TextRole role, bool spans) {
  Error error;
  assert_ok(tokenizer_encode(f->opened.tokenizer, json_string_value(text), json_string_length(text),
                             (EncodeOptions){role, &f->direction, spans}, &f->tokens, &error));
  json_t *ids = json_array();
  for (int i = 0; i < f->tokens.count; i++)
    json_array_append_new(ids, json_integer(f->tokens.ids[i]));
  return ids;
}

static json_t *last_spans(const Fixture *f, const json_t *text) {
  size_t length = utf8_count((Slice){json_string_value(text), json_string_length(text)});
  json_t *spans = json_array();
  for (int i = 0; i < f->tokens.count; i++) {
    Span span = f->tokens.spans[i];
    assert_in_range(span.end, span.start, length);
    if (span.start == span.end) span = (Span){0};
    json_array_append_new(spans, json_pack("[ii]", span.start, span.end));
  }
  return spans;
}

static void check_encoding(Fixture *f, size_t index, const json_t *text) {
  compare(f, index, "ids", encode(f, text, TEXT_INPUT, false));
  compare(f, index, "target", encode(f, text, TEXT_TARGET, false));
  compare(f, index, "bare", encode(f, text, TEXT_BARE, false));
  compare(f, index, "ids", encode(f, text, TEXT_INPUT, true));
  compare(f, index, "spans", last_spans(f, text));
}

static Slice decode(Fixture *f, IdList ids, DecodeOptions options) {
  Error error;
  assert_ok(tokenizer_decode(f->opened.tokenizer, ids, options, &f->text, &error));
  return text_slice(&f->text);
}

// What has been streamed must never be taken back.
static void check_streaming(Fixture *f, IdList ids, Slice whole) {
  size_t shown = 0;
  for (int count = 0; count <= ids.count; count++) {
    Slice part = decode(f, (IdList){ids.ids, count}, (DecodeOptions){.partial = true});
    if (part.length < shown || !slice_starts_with(whole, part))
      fail_msg("%s: streamed \"%s\" of \"%s\"", f->folder, part.bytes, whole.bytes);
    shown = part.length;
  }
}

// Wherever a prompt ends on settled text, its continuation is the rest of the whole.
static void check_continuations(Fixture *f, IdList ids, Slice whole) {
  for (int count = 1; count < ids.count; count++) {
    IdList prompt = {ids.ids, count}, rest = {ids.ids + count, ids.count - count};
    size_t length = decode(f, prompt, (DecodeOptions){0}).length;
    if (decode(f, prompt, (DecodeOptions){.partial = true}).length != length) continue;
    Slice found = decode(f, rest, (DecodeOptions){.prompt = prompt});
    if (!slice_equals(found, (Slice){whole.bytes + length, whole.length - length}))
      fail_msg("%s: continued with \"%s\" in \"%s\"", f->folder, found.bytes, whole.bytes);
  }
}

static void check_decoding(Fixture *f, size_t index, const json_t *entry) {
  const json_t *list = json_object_get(entry, "ids"), *decoded = json_object_get(entry, "decoded");
  int32_t ids[1024];
  IdList all = {ids, (int)json_array_size(list)};
  assert_in_range(all.count, 0, sizeof ids / sizeof *ids);
  for (int i = 0; i < all.count; i++) ids[i] = (int32_t)json_integer_value(json_array_get(list, i));
  Slice found = decode(f, all, (DecodeOptions){.keep_special = true});
  compare(f, index, "with_specials", json_stringn(found.bytes, found.length));
  found = decode(f, all, (DecodeOptions){0});
  compare(f, index, "decoded", json_stringn(found.bytes, found.length));
  if (f->faults) return;
  Slice whole = {json_string_value(decoded), json_string_length(decoded)};
  check_streaming(f, all, whole);
  if (!f->opened.model->spec.encoder.vocabulary) check_continuations(f, all, whole);
}

static void matches_transformers(void **state) {
  Fixture *f = *state;
  assert_true(json_array_size(f->cases) > json_array_size(f->texts));
  for (size_t i = 1; i < json_array_size(f->cases); i++) {
    const json_t *entry = json_array_get(f->cases, i), *number = json_object_get(entry, "text");
    if (number) check_encoding(f, i, json_array_get(f->texts, json_integer_value(number)));
    if (json_object_get(entry, "decoded")) check_decoding(f, i, entry);
  }
  assert_int_equal(f->faults, 0);
}

// Runs of the reference's ids, with any other id in between.
static void draw_output(const Fixture *f, int vocabulary, unsigned short state[3], Tokens *ids) {
  Error error;
  for (ids->count = 0; ids->count < 200;) {
    size_t index = (size_t)nrand48(state) % json_array_size(f->cases);
    const json_t *list = json_object_get(json_array_get(f->cases, index), "ids");
    for (size_t i = 0; i < json_array_size(list) && i < 60; i++) {
      int32_t id = nrand48(state) % 16 ? (int32_t)json_integer_value(json_array_get(list, i))
                                       : (int32_t)nrand48(state);
      assert_ok(tokens_append_all(ids, (IdList){&(int32_t){id % vocabulary}, 1}, &error));
    }
  }
}

// The stop string is part of the output itself but for its last byte, so much is held back.
static void extending_equals_decoding_anew(void **state) {
  Fixture *f = *state;
  const Tokenizer *tokenizer = f->opened.tokenizer;
  const ModelSpec *spec = &f->opened.model->spec;
  int vocabulary = spec->decoder.vocabulary ? spec->decoder.vocabulary : spec->encoder.vocabulary;
  unsigned short random[3] = {1, 2, 3};
  Error error;
  TokenTexts texts;
  Text extended = {0};
  assert_ok(tokenizer_token_texts(tokenizer, vocabulary, &texts, &error));
  for (int round = 0; round < 8; round++) {
    draw_output(f, vocabulary, random, &f->tokens);
    Slice whole = decode(f, tokens_ids(&f->tokens), (DecodeOptions){0});
    char stop[128];
    int size = snprintf(stop, sizeof stop, "%.*s\x7F", 15 * round, whole.bytes + whole.length / 2);
    Settings settings = {.stops = {stop, round % 2 * (size + 1)}, .token_texts = &texts};
    Request request = {.settings = &settings, .input = {f->tokens.ids, round % 3}};
    for (int known = 0, count; known < f->tokens.count; known = count) {
      count = known + 1 + (int)nrand48(random) % 3;
      IdList ids = {f->tokens.ids, count < f->tokens.count ? count : f->tokens.count};
      assert_ok(stops_extend(tokenizer, &request, true, ids, known, &extended, &error));
      assert_ok(stops_cut(tokenizer, &request, true, ids, FINISH_NONE, &f->text, &error));
      assert_true(slice_equals(text_slice(&extended), text_slice(&f->text)));
    }
  }
  free(extended.bytes);
  token_texts_free(&texts);
}

int main(void) {
  glob_t folders;
  struct CMUnitTest tests[64];
  if (glob(TOKENIZERS "/*/", 0, NULL, &folders) != 0 || folders.gl_pathc > 64) return 1;
  for (size_t i = 0; i < folders.gl_pathc; i++)
    tests[i] = (struct CMUnitTest){folders.gl_pathv[i], matches_transformers, set_up, tear_down,
                                   folders.gl_pathv[i]};
  int failures = _cmocka_run_group_tests("tokenizers", tests, folders.gl_pathc, NULL, NULL);
  for (size_t i = 0; i < folders.gl_pathc; i++) tests[i].test_func = extending_equals_decoding_anew;
  failures += _cmocka_run_group_tests("streams", tests, folders.gl_pathc, NULL, NULL);
  globfree(&folders);
  return failures;
}
