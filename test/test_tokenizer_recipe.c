// Tokenizer assets as weight files store them, and the calls that no fixture compares.
#include "test/support/tokenizer_case.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

// Written from docs/tokenizers.md and not by the loader. Weight files hold such assets, so these
// must go on giving the same result in every release.
#define RECIPE(steps)                                                                      \
  "{\"version\":1,\"words\":{\"type\":\"BPE\",\"unknown\":0,\"fuse_unknown\":true}," steps \
  ",\"input\":[7,\"text\",7],\"output\":[\"text\",7],"                                     \
  "\"added_tokens\":[{\"id\":7,\"text\":\"<e>\",\"special\":true,\"lstrip\":true}]}"
#define STEPS                                                                                \
  "\"normalize\":[{\"type\":\"nfkc\"},{\"type\":\"lowercase\"},"                             \
  "{\"type\":\"replace\",\"regex\":\" +\",\"with\":\"_\"}],"                                 \
  "\"cut\":[{\"type\":\"prepend\",\"with\":\"_\",\"on\":\"first\",\"unless_present\":true}," \
  "{\"type\":\"split\",\"text\":\"_\",\"keep\":\"with_next\"}],"                             \
  "\"decode\":[{\"type\":\"replace\",\"text\":\"_\",\"on\":\"first\"},{\"type\":\"fuse\"},"  \
  "{\"type\":\"replace\",\"text\":\"_\",\"with\":\" \"}]"
static const char VOCABULARY[] =
    "\0\0\0\0\1\0\0\0?\1\0\0\0\1\0\0\0_\2\0\0\0\1\0\0\0a\3\0\0\0\1\0\0\0b"
    "\4\0\0\0\2\0\0\0ab\5\0\0\0\3\0\0\0_ab";
static const uint32_t MERGES[] = {2, 3, 4, 1, 4, 5};

static TokenizerCase open_assets(const char *recipe, size_t vocabulary_size, Error *error) {
  TokenizerCase c = {.model = tokenizer_case_model("encoder decoder")};
  Asset assets[] = {{"tokenizer.recipe", recipe, strlen(recipe)},
                    {"tokenizer.vocabulary", VOCABULARY, vocabulary_size},
                    {"tokenizer.merges", MERGES, sizeof MERGES}};
  for (int i = 0; i < 3; i++) assert_true(model_add_asset(c.model, assets[i], error));
  c.tokenizer = tokenizer_open(c.model, error);
  return c;
}

static void version_1_keeps_its_meaning(void **state) {
  (void)state;
  Error error;
  TokenizerCase c = open_assets(RECIPE(STEPS), sizeof VOCABULARY - 1, &error);
  assert_ok(c.tokenizer);
  const char *line = "Ａb  bxya <e>ab";
  Tokens tokens = {0};
  assert_ok(tokenizer_encode(c.tokenizer, line, strlen(line), (EncodeOptions){.spans = true},
                             &tokens, &error));
  const int32_t ids[] = {7, 5, 1, 3, 0, 2, 7, 4, 7};
  assert_int_equal(tokens.count, 9);
  assert_memory_equal(tokens.ids, ids, sizeof ids);
  assert_memory_equal(tokens.spans + 3, ((Span[]){{4, 5}, {5, 7}, {7, 8}, {9, 12}, {12, 14}}),
                      5 * sizeof(Span));
  assert_int_equal(tokens.unknown, 1);

  Text text = {0};
  const int32_t output[] = {5, 6, 7, 1, 900, -1, 3};  // 6, 900 and -1 have no token
  assert_ok(tokenizer_decode(c.tokenizer, (IdList){output, 7}, (DecodeOptions){0}, &text, &error));
  assert_string_equal(text.bytes, "ab b");

  assert_false(tokens_truncate(&tokens, 9));
  assert_true(tokens_truncate(&tokens, 4));
  assert_memory_equal(tokens.ids, ((int32_t[]){7, 5, 1, 7}), 4 * sizeof *ids);
  assert_true(tokens_truncate(&tokens, 1));
  assert_int_equal(tokens.count, 2);

  assert_false(tokenizer_encode(c.tokenizer, "a\xC3", 2, (EncodeOptions){0}, &tokens, &error));
  assert_holds(error.message, "not UTF-8");
  free(text.bytes);
  tokens_free(&tokens);
  tokenizer_case_close(&c);
}

static void refuse(const char *recipe, size_t vocabulary_size, const char *message) {
  Error error;
  TokenizerCase c = open_assets(recipe, vocabulary_size, &error);
  assert_null(c.tokenizer);
  assert_holds(error.message, message);
  tokenizer_case_close(&c);
}

static void refuses_what_it_does_not_know(void **state) {
  (void)state;
  size_t whole = sizeof VOCABULARY - 1;
  refuse("{\"version\":2}", whole, "version 2");
  refuse(RECIPE("\"later\":1"), whole, "later");
  refuse(RECIPE("\"cut\":[{\"type\":\"later\"}]"), whole, "later");
  refuse(RECIPE("\"cut\":[{\"type\":\"split\",\"later\":1}]"), whole, "later");
  refuse(RECIPE("\"cut\":[{\"type\":\"fuse\"}]"), whole, "out of place");
  refuse(RECIPE("\"cut\":[{\"type\":\"split\",\"regex\":\"(\"}]"), whole, "regular expression");
  refuse(RECIPE("\"cut\":[{\"type\":\"charsmap\"}]"), whole, "tokenizer.charsmap is missing");
  refuse(RECIPE(STEPS), whole - 1, "cut off");
  refuse(RECIPE(STEPS), whole - 11, "merge 2");
}

#define GROW "{\"type\":\"replace\",\"text\":\"a\",\"with\":\"aaaaaaaaaaaaaaaa\"}"
#define GROW4 GROW "," GROW "," GROW "," GROW

static void bounds_growth(void **state) {
  (void)state;
  Error error;
  TokenizerCase c =
      open_assets(RECIPE("\"cut\":[" GROW4 "," GROW4 "],\"decode\":[" GROW4 "," GROW4 "]"),
                  sizeof VOCABULARY - 1, &error);
  assert_ok(c.tokenizer);
  Tokens tokens = {0};
  Text text = {0};
  assert_false(tokenizer_encode(c.tokenizer, "a", 1, (EncodeOptions){0}, &tokens, &error));
  assert_holds(error.message, "without bound");
  assert_false(
      tokenizer_decode(c.tokenizer, (IdList){&(int32_t){2}, 1}, (DecodeOptions){0}, &text, &error));
  assert_holds(error.message, "without bound");
  free(text.bytes);
  tokens_free(&tokens);
  tokenizer_case_close(&c);
}

static TokenizerCase open_fixture(const char *name) {
  char path[128];
  snprintf(path, sizeof path, TOKENIZERS "/%s", name);
  return tokenizer_case_open(path, "encoder decoder");
}

// In a line's middle the tokens' own texts add up to the line, even when they split a character.
static void token_texts_spell_the_text(void **state) {
  (void)state;
  static const char *const CASES[][2] = {{"gpt2", " the 👍 Haus\n"},
                                         {"llama2", " the 👍 Haus\n"},
                                         {"t5", " the wonder"},
                                         {"marian", " the wonder"},
                                         {"bert", " the thing"}};
  for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
    Error error;
    TokenizerCase c = open_fixture(CASES[i][0]);
    TokenTexts texts;
    Tokens tokens = {0};
    Text spelt = {0};
    const char *line = CASES[i][1];
    assert_ok(
        tokenizer_token_texts(c.tokenizer, 1000, &texts, &error) &&
        tokenizer_encode(c.tokenizer, line, strlen(line), (EncodeOptions){0}, &tokens, &error));
    for (int j = 0; j < tokens.count; j++) {
      if (texts.special[tokens.ids[j]]) continue;
      const int32_t *start = texts.starts + tokens.ids[j];
      assert_ok(text_add(&spelt, texts.bytes + start[0], (size_t)(start[1] - start[0]), &error));
    }
    assert_string_equal(spelt.bytes, line);
    assert_int_equal(texts.starts[999], texts.starts[1000]);
    free(spelt.bytes);
    tokens_free(&tokens);
    token_texts_free(&texts);
    tokenizer_case_close(&c);
  }
}

// At this size, work that grew with the square of the length would not finish.
static void huge_words_come_back_whole(void **state) {
  (void)state;
  static const char *const CASES[][2] = {{"gpt2", "the"},     {"llama3", " "},  {"llama2", "e"},
                                         {"qwen2", "\u0301"}, {"t5", "wonder"}, {"marian", "the"}};
  for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
    Error error;
    TokenizerCase c = open_fixture(CASES[i][0]);
    Text word = {0}, back = {0};
    Tokens tokens = {0};
    while (word.length < 500000) assert_ok(text_add_string(&word, CASES[i][1], &error));
    assert_ok(tokenizer_encode(c.tokenizer, word.bytes, word.length, (EncodeOptions){0}, &tokens,
                               &error) &&
              tokenizer_decode(c.tokenizer, (IdList){tokens.ids, tokens.count}, (DecodeOptions){0},
                               &back, &error));
    assert_true(slice_equals(text_slice(&word), text_slice(&back)));
    free(word.bytes);
    free(back.bytes);
    tokens_free(&tokens);
    tokenizer_case_close(&c);
  }
}

static void *round_trips(void *tokenizer) {
  static const char LINE[] = "Das Haus ist wunderbar.";
  Error error;
  Tokens tokens = {0};
  Text text = {0};
  bool ok = true;
  for (int i = 0; ok && i < 300; i++)
    ok = tokenizer_encode(tokenizer, LINE, strlen(LINE), (EncodeOptions){.role = TEXT_TARGET},
                          &tokens, &error) &&
         tokenizer_decode(tokenizer, (IdList){tokens.ids, tokens.count}, (DecodeOptions){0}, &text,
                          &error) &&
         strcmp(text.bytes, LINE) == 0;
  tokens_free(&tokens);
  free(text.bytes);
  return ok ? tokenizer : NULL;
}

static void threads_share_a_tokenizer(void **state) {
  (void)state;
  static const char *const NAMES[] = {"t5", "gpt2", "marian-separate"};
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
    TokenizerCase c = open_fixture(NAMES[i]);
    pthread_t threads[4];
    for (int j = 0; j < 4; j++)
      assert_int_equal(pthread_create(&threads[j], NULL, round_trips, c.tokenizer), 0);
    for (int j = 0; j < 4; j++) {
      void *result;
      assert_int_equal(pthread_join(threads[j], &result), 0);
      assert_non_null(result);
    }
    tokenizer_case_close(&c);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(version_1_keeps_its_meaning),
      cmocka_unit_test(refuses_what_it_does_not_know),
      cmocka_unit_test(bounds_growth),
      cmocka_unit_test(token_texts_spell_the_text),
      cmocka_unit_test(huge_words_come_back_whole),
      cmocka_unit_test(threads_share_a_tokenizer),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
