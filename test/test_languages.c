// --from and --to, for each way in which a model takes its languages.
#include "test/support/tokenizer_case.h"
#include "text/language.h"

#include <jansson.h>
#include <stdlib.h>

#define OPEN(name) tokenizer_case_open(TOKENIZERS "/" name, "encoder decoder")

static Direction direct(TokenizerCase c, const char *from, const char *to) {
  Error error;
  Direction direction;
  assert_ok(language_direction(c.model, c.tokenizer, from, to, &direction, &error));
  return direction;
}

static void refuse(TokenizerCase c, const char *from, const char *to, const char *message) {
  Error error;
  assert_false(language_direction(c.model, c.tokenizer, from, to, &(Direction){0}, &error));
  assert_int_equal(error.fault, FAULT_USAGE);
  assert_holds(error.message, message);
}

static void assert_token(TokenizerCase c, int32_t id, const char *token) {
  Error error;
  Text text = {0};
  assert_ok(tokenizer_decode(c.tokenizer, (IdList){&id, 1}, (DecodeOptions){.keep_special = true},
                             &text, &error));
  assert_string_equal(text.bytes, token);
  free(text.bytes);
}

static void assert_described(TokenizerCase c, const char *expected) {
  Error error;
  Text text = {0};
  assert_ok(language_describe(c.model, c.tokenizer, &text, &error));
  assert_string_equal(text.bytes, expected);
  free(text.bytes);
}

static void tasks(void **state) {
  (void)state;
  Error error;
  TokenizerCase c = OPEN("t5");
  refuse(c, "en", "de", "`from`: this model names no languages");
  assert_described(c, "");
  assert_ok(
      model_add_preset(c.model, (Preset){.name = "summarization", .prefix = "S: "}, &error) &&
      model_add_preset(c.model, (Preset){.name = "translation_en_to_de", .prefix = "D: "},
                       &error) &&
      model_add_preset(c.model, (Preset){.name = "translation_en_to_fr", .prefix = "F: "}, &error));
  assert_null(direct(c, NULL, NULL).preset);
  assert_ptr_equal(direct(c, "en", "de").preset, &c.model->presets[1]);
  assert_string_equal(direct(c, NULL, "fra").prefix, "F: ");
  refuse(c, "en", NULL, "needs both `from` and `to`; choose from en to de, en to fr");
  refuse(c, "de", "en", "does not translate from de to en; choose from en to de, en to fr");
  assert_described(c, "en to de, en to fr");
  assert_false(language_translates(c.tokenizer));
  tokenizer_case_close(&c);
}

static void one_pair(void **state) {
  (void)state;
  TokenizerCase c = OPEN("marian");
  assert_null(direct(c, NULL, NULL).prefix);
  assert_null(direct(c, "eng", "DE").prefix);
  refuse(c, "fr", "de", "`from` fr: this model translates only from en");
  refuse(c, "en", "fr", "`to` fr: this model translates only to de");
  assert_described(c, "en to de");
  assert_true(language_translates(c.tokenizer));
  tokenizer_case_close(&c);
}

static void tags(void **state) {
  (void)state;
  TokenizerCase c = OPEN("marian-tags");
  assert_string_equal(direct(c, NULL, "fr").prefix, ">>fra<<");
  assert_string_equal(direct(c, "en", ">>fra<<").prefix, ">>fra<<");
  assert_string_equal(direct(c, "en", "pt").prefix, ">>por<<");
  assert_string_equal(direct(c, "en", "pt-br").prefix, ">>pt_BR<<");
  refuse(c, "en", "de", "`to` de: this model has no such language; choose from fra, por, pt_BR");
  assert_described(c, "en to fra, por, pt_BR");
  Error error;
  Tokens tokens = {0};
  assert_ok(tokenizer_encode(c.tokenizer, ">>por<< a", 9, (EncodeOptions){0}, &tokens, &error));
  assert_false(tokenizer_encode(c.tokenizer, "a", 1, (EncodeOptions){0}, &tokens, &error));
  assert_int_equal(error.fault, FAULT_USAGE);
  assert_holds(error.message, "needs `to`; choose from fra, por, pt_BR");
  tokens_free(&tokens);
  tokenizer_case_close(&c);
}

// An OPUS-MT tokenizer with these tags, all of which stand for its first token.
static TokenizerCase open_with_tags(const char *source, const char *target, const char *codes) {
  TokenizerCase c = OPEN("marian");
  Asset *asset = (Asset *)model_asset(c.model, "tokenizer.recipe");
  json_t *recipe = json_loadb(asset->data, asset->size, 0, NULL), *list = json_array();
  for (int size; (size = (int)strcspn(codes, " ")); codes += size + (codes[size] == ' '))
    json_array_append_new(list, json_pack("{ss# so si}", "code", codes, size, "token",
                                          json_sprintf(">>%.*s<<", size, codes), "id", 0));
  json_object_set_new(
      recipe, "languages",
      json_pack("{ss ss ss so}", "use", "tag", "source", source, "target", target, "list", list));
  Error error;
  char *text = json_dumps(recipe, 0);
  *asset = (Asset){asset->name, model_copy_string(c.model, text, &error), strlen(text)};
  free(text);
  json_decref(recipe);
  tokenizer_close(c.tokenizer);
  c.tokenizer = tokenizer_open(c.model, &error);
  assert_ok(c.tokenizer);
  return c;
}

static void scripts_and_regions(void **state) {
  (void)state;
  static const char CHINESE[] = "cmn cmn_Hans cmn_Hant yue yue_Hant",
                    ARABIC[] = "arb ara ara_Latn arz";
  // The model's target and tags, what is asked for, and the tag that it should get.
  static const char *const CASES[][4] = {
      {"zho", CHINESE, "zh", ">>cmn_Hans<<"},
      {"zho", CHINESE, "zho", ">>cmn_Hans<<"},
      {"zho", CHINESE, "zh-CN", ">>cmn_Hans<<"},
      {"zho", CHINESE, "zh_tw", ">>cmn_Hant<<"},
      {"zho", CHINESE, "zh-HK", ">>cmn_Hant<<"},
      {"zho", CHINESE, "zh-Hans-HK", ">>cmn_Hans<<"},
      {"zho", CHINESE, "cmn", ">>cmn<<"},
      {"zho", CHINESE, NULL, ">>cmn_Hans<<"},
      {"ZH", "zh zh_CN zh_TW zh_tw", "zh-Hant", ">>zh_TW<<"},
      {"ara", ARABIC, "ar", ">>ara<<"},
      {"ara", ARABIC, "ar-EG", ">>ara<<"},
      {"ara", ARABIC, NULL, ">>ara<<"},
      {"pt", "pob por", "pt-BR", ">>pob<<"},
      {"pt", "pob por", "pt-PT", ">>por<<"},
      {"pt", "pob por", "pt", ">>por<<"},
      {"pt", "pob por", NULL, ">>por<<"},
      {"ROMANCE", "es es_MX pt pt_br pt_BR", "es-419", ">>es<<"},
      {"ROMANCE", "es es_MX pt pt_br pt_BR", "pt-BR", ">>pt_br<<"},
      {"gmq", "nno nob nor", "nb-NO", ">>nob<<"},
      {"gmq", "nno nob nor", "no", ">>nor<<"},
      {"sem", "ara heb", "iw", ">>heb<<"},
  };
  for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
    TokenizerCase c = open_with_tags("en", CASES[i][0], CASES[i][1]);
    assert_string_equal(direct(c, "en-US", CASES[i][2]).prefix, CASES[i][3]);
    tokenizer_case_close(&c);
  }
}

// No script is written in place of the one that was asked for, but any may be read.
static void missing_scripts(void **state) {
  (void)state;
  TokenizerCase c = open_with_tags("en", "zh", "");
  assert_null(direct(c, "en", "zh-CN").prefix);
  refuse(c, "en", "zh-TW", "translates only to zh");
  tokenizer_case_close(&c);
  c = open_with_tags("zho", "en", "");
  assert_null(direct(c, "zh-TW", "en-GB").prefix);
  tokenizer_case_close(&c);
  c = OPEN("mbart50");
  assert_token(c, direct(c, "zh-TW", "de-AT").source_id, "zh_CN");
  assert_token(c, direct(c, "en-US", "pt-BR").target_id, "pt_XX");
  refuse(c, "en", "zh-TW", "no such language; choose from zh_CN");
  tokenizer_case_close(&c);
}

static void own_tag(void **state) {
  (void)state;
  Error error;
  const char *prefix;
  TokenizerCase c = open_with_tags("en", "ara", "ara arz");
  Direction direction = direct(c, NULL, NULL);
  assert_ok(language_prefix(c.tokenizer, &direction, slice_of(">>arz<< a"), &prefix, &error));
  assert_string_equal(prefix, "");
  assert_int_equal(language_leading_tag(c.tokenizer, slice_of(">>arz<<  a")), 8);
  assert_int_equal(language_leading_tag(c.tokenizer, slice_of(">>deu<< a")), 0);
  language_omit_own_tag(c.tokenizer, &direction);
  assert_ok(language_prefix(c.tokenizer, &direction, slice_of("a"), &prefix, &error));
  assert_string_equal(prefix, "");
  tokenizer_case_close(&c);

  c = open_with_tags("en", "sr", "srp_Cyrl srp_Latn");
  direction = direct(c, NULL, NULL);
  assert_false(language_prefix(c.tokenizer, &direction, slice_of("a"), &prefix, &error));
  assert_holds(error.message, "choose from srp_Cyrl, srp_Latn");
  tokenizer_case_close(&c);
}

static void forced_first_token(void **state) {
  (void)state;
  TokenizerCase c = OPEN("nllb-json");
  Direction direction = direct(c, "ar", "zh");
  assert_token(c, direction.source_id, "arb_Arab");
  assert_token(c, direction.forced_first_id, "zho_Hans");
  assert_int_equal(direction.start_id, -1);
  assert_token(c, direct(c, "eng", "zh-Hant").forced_first_id, "zho_Hant");
  assert_token(c, direct(c, "en-US", "zh-TW").forced_first_id, "zho_Hant");
  refuse(c, NULL, "de", "needs `from`; choose from arb_Arab, deu_Latn, eng_Latn");
  refuse(c, "en", NULL, "needs `to`; choose from arb_Arab");
  refuse(c, "en", "deu_Latm", "no such language; choose from deu_Latn");
  refuse(c, "ks", "de", "more than one such language; choose from kas_Arab, kas_Deva");

  Error error;
  Tokens tokens = {0};
  EncodeOptions options = {.role = TEXT_TARGET_PREFIX, .direction = &direction};
  assert_ok(tokenizer_encode(c.tokenizer, "a", 1, options, &tokens, &error));
  assert_int_equal(tokens.ids[0], direction.forced_first_id);
  assert_int_equal(tokens.closing, 0);
  assert_ok(language_input_direction(c.model, c.tokenizer, "en", NULL, &direction, &error));
  options.role = TEXT_TARGET;
  assert_false(tokenizer_encode(c.tokenizer, "a", 1, options, &tokens, &error));
  assert_holds(error.message, "needs `to`");
  tokens_free(&tokens);
  tokenizer_case_close(&c);
}

static void start_token(void **state) {
  (void)state;
  TokenizerCase c = OPEN("mbart");
  Direction direction = direct(c, "en", "ro");
  assert_token(c, direction.source_id, "en_XX");
  assert_token(c, direction.start_id, "ro_RO");
  assert_int_equal(direction.forced_first_id, -1);
  c.model->search.start_id = direction.start_id;  // as in a checkpoint tuned for one target
  assert_token(c, direct(c, "en_XX", NULL).target_id, "ro_RO");
  tokenizer_case_close(&c);

  c = OPEN("m2m100");
  assert_token(c, direct(c, "__de__", "nb").forced_first_id, "__no__");
  refuse(c, "de", "xx", "choose from af, am, ar");
  tokenizer_case_close(&c);
}

static void opus_models(void **state) {
  (void)state;
  Error error;
  char id[48];
  assert_ok(language_opus_model("EN", "deu_Latn", false, id, sizeof id, &error));
  assert_string_equal(id, "Helsinki-NLP/opus-mt-en-de");
  assert_ok(language_opus_model("ceb", "ROMANCE", false, id, sizeof id, &error));
  assert_string_equal(id, "Helsinki-NLP/opus-mt-ceb-ROMANCE");
  assert_ok(language_opus_model("en_US.UTF-8", "pt-BR", true, id, sizeof id, &error));
  assert_string_equal(id, "Helsinki-NLP/opus-mt-tc-big-en-pt");
  assert_false(language_opus_model("en", NULL, false, id, sizeof id, &error));
  assert_false(language_opus_model("en", "de/../x", false, id, sizeof id, &error));
  assert_false(language_opus_model("en", "de", false, id, 20, &error));
  assert_int_equal(error.fault, FAULT_USAGE);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(tasks),
      cmocka_unit_test(one_pair),
      cmocka_unit_test(tags),
      cmocka_unit_test(forced_first_token),
      cmocka_unit_test(start_token),
      cmocka_unit_test(opus_models),
      cmocka_unit_test(scripts_and_regions),
      cmocka_unit_test(missing_scripts),
      cmocka_unit_test(own_tag),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
