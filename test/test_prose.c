// What a translation protects, what the model is shown, and what is made of its answer. The
// vocabulary has ASCII letters and digits, a few stops, and Ä ß ä è é ö ü.
#include "test/support/tokenizer_case.h"
#include "text/prose/holes.h"
#include "text/prose/standins.h"
#include "text/tokenizer/recipe.h"

#include <stdlib.h>

static Error error;
static TokenizerCase marian;
static Protector protector;

static int set_up(void **state) {
  (void)state;
  marian = tokenizer_case_open("test/fixtures/marian", "encoder decoder");
  protector.alphabet = alphabet_open(marian.tokenizer, &error);
  protector.builtin = protect_rule_builtin(&error);
  assert_ok(protector.alphabet && protector.builtin);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  alphabet_close((Alphabet *)protector.alphabet);
  protect_rule_free((ProtectRule *)protector.builtin);
  tokenizer_case_close(&marian);
  return 0;
}

static void expect(Text *found, const char *wanted) {
  assert_string_equal(text_slice(found).bytes, wanted);
  free(found->bytes);
}

static void expect_spans(Slice text, ProtectedList *spans, const char *wanted) {
  Text found = {0};
  for (const Protected *span = spans->items; span < spans->items + spans->count; span++)
    assert_ok(text_add(&found, "|", span > spans->items, &error) &&
              text_add(&found, text.bytes + span->start, span->end - span->start, &error));
  free(spans->items);
  expect(&found, wanted);
}

// By the built-in rule alone, whatever the vocabulary.
static void matches(const char *text, const char *wanted) {
  ProtectedList spans = {0};
  assert_ok(protect_find_matches(protector.builtin, slice_of(text), &spans, &error));
  expect_spans(slice_of(text), &spans, wanted);
}

static void protects(const char *text, const char *wanted) {
  ProtectedList spans = {0};
  assert_ok(protect_find(&protector, slice_of(text), &spans, &error));
  expect_spans(slice_of(text), &spans, wanted);
}

static void finds_placeholders_tags_and_addresses(void **state) {
  (void)state;
  matches("Hi {name}, {{n}} of ${x} or {0:.2f} {} %{y} {{ a.b | upper }}",
          "{name}|{{n}}|${x}|{0:.2f}|{}|%{y}|{{ a.b | upper }}");
  matches("%s has %1$d of %(key)s, %.1f%% or %-5ld, %@ and %2.",
          "%s|%1$d|%(key)s|%.1f|%%|%-5ld|%@|%2");
  matches("Set $HOME or %PATH%.", "$HOME|%PATH%");
  matches("<b>Save</b><br/> <a href=\"x>y\" download>it</a> <input disabled> <0>&amp;</0>",
          "<b>|</b>|<br/>|<a href=\"x>y\" download>|</a>|<input disabled>|<0>|&amp;|</0>");
  matches("See https://a.example/x_(y)?q=1&r=%20, (www.example.org/a). Or a.b+c@d.example.",
          "https://a.example/x_(y)?q=1&r=%20|www.example.org/a|a.b+c@d.example");
  matches("Run `make test` or `a = ''`.", "`make test`|`a = ''`");
  matches("In C:\\Users\\me, \\\\host\\share, src\\main, /usr/bin/env or ~/.profile.",
          "C:\\Users\\me|\\\\host\\share|src\\main|/usr/bin/env|~/.profile");
  matches("Done.\\nNext\\tone \x1B[31mred", "\\n|\\t|\x1B[31m");
}

static void leaves_prose_alone(void **state) {
  (void)state;
  matches("It rose 5% during May, 10 % in June, 3%of it; 20%-30% of $5 or US$7.", "");
  matches("If a < b and c > d, or a<b and c>d, or x <5 and y> 2.", "");
  matches("R&D and/or 10 km/h on 1/2/2020 at AT&T; meet @ noon.", "");
  matches("``Yes,'' he said, ``and no.'' It`s {a long remark, in braces}.", "");
}

static void finds_what_the_model_cannot_read(void **state) {
  (void)state;
  protects("Dvořák's ¥1,500.", "Dvořák|¥1,500");
  protects("Keep it < 10 in 東京 now", "< 10|東京");
  protects("We won 🎉👨‍👩‍👧 and 1️⃣ more", "🎉👨‍👩‍👧|1️⃣");
  protects("50 m² of Acme™", "m²|Acme™");
  protects("Grüße, “quoted” — it’s\u00A0so", "");
  protects("a </s> b <unk> c\x01", "</s>|<unk>|\x01");
}

static Passage open_text(const char *text, const Protected *given, int count) {
  Passage passage = {0};
  assert_ok(
      passage_open(&passage, slice_of(text), given, count, &protector, CUT_SENTENCES, &error));
  return passage;
}

// Checks what the model is shown, and that a model which copies it gives back `result`.
static void shows_given(const char *text, const Protected *given, int count, const char *wanted,
                        const char *result) {
  Passage passage = open_text(text, given, count);
  Text shown = {0}, joined = {0};
  size_t done = 0;
  for (int i = 0; i < passage.sentence_count; i++) {
    Sentence sentence = passage.sentences[i];
    Standins standins = {0};
    Text masked = {0}, restored = {0};
    assert_ok(
        standins_choose(&standins, &passage, sentence, protector.alphabet, 0, &error) &&
        standins_mask(&standins, &passage, sentence, protector.alphabet, &masked, &error) &&
        standins_restore(&standins, &passage, text_slice(&masked), &restored, &error) &&
        passage_join(&passage, done, sentence.start, text_slice(&restored), &joined, &error) &&
        text_add(&shown, "|", i > 0, &error) && text_add_string(&shown, masked.bytes, &error));
    done = sentence_end(sentence);
    free(standins.items);
    free(masked.bytes);
    free(restored.bytes);
  }
  assert_ok(passage_finish(&passage, done, &joined, &error));
  passage_close(&passage);
  expect(&shown, wanted);
  expect(&joined, result);
}

static void shows(const char *text, const char *wanted) {
  shows_given(text, NULL, 0, wanted, text);
}

static void cuts_and_keeps_the_layout(void **state) {
  (void)state;
  shows("  Dear team,\r\n\r\n\tIt is down.  Call us!\t42\t\n", "Dear team,|It is down.|Call us!");
  shows("<ul><li>One</li><li><b>Two</b></li></ul>", "One|Two");
  shows("<b>Save</b> it. Great! 🎉 Press <i>Go</i>", "ZX1 Save ZX2 it.|Great!|Press ZX1 Go ZX2");
  shows("Hi {a}. {b} has <b>{n}</b> of %dpx.", "Hi ZX1.|ZX1 has ZX2 of ZX3 px.");
  shows("See www.a.example/One.Two. Or `x. Y` here", "See ZX1.|Or ZX1 here");
  shows("The ZX1 of {a}", "The ZX1 of QY1");
  shows("<name> has left", "ZX1 has left");
  shows(" {a}: <b>%s</b> 🎉 12 ", "");
  shows_given("Cafe\u0301 “x” — y\u00ADz", NULL, 0, "Café \"x\" - yz", "Café \"x\" - yz");
}

static void protects_the_caller_s_spans_as_they_are(void **state) {
  (void)state;
  const char *text = "e\u0301 is **bold** e\u0301e\u0301 here";
  Protected given[] = {
      {16, 22, PROTECT_WORD, 0}, {7, 9, PROTECT_OPEN, 0}, {13, 15, PROTECT_CLOSE, 0}};
  shows_given(text, given, 3, "é is ZX1 bold ZX2 here", "é is **bold** e\u0301e\u0301 here");
  Passage passage = {0};
  Protected torn = {0, 2, PROTECT_WORD, 0};
  assert_false(passage_open(&passage, slice_of(text), &torn, 1, &protector, CUT_NOTHING, &error));
  passage_close(&passage);
}

static void answers(const char *text, const char *answer, bool sound, const char *wanted) {
  Passage passage = open_text(text, NULL, 0);
  Standins standins = {0};
  Text restored = {0};
  assert_ok(
      standins_choose(&standins, &passage, passage.sentences[0], protector.alphabet, 0, &error) &&
      standins_restore(&standins, &passage, slice_of(answer), &restored, &error));
  assert_int_equal(standins_check(&standins, &passage, slice_of(answer)), sound);
  expect(&restored, wanted);
  free(standins.items);
  passage_close(&passage);
}

static void judges_the_model_s_answer(void **state) {
  (void)state;
  answers("a {x} b {y}", "zx2 c ZX1-d", true, "{y} c {x}-d");
  answers("a {x} b {y}", "c ZX1", false, "c {x} {y}");
  answers("a {x} b {y}", "c ZX1 ZX2 ZX1", false, "c {x} {y}");
  answers("a {x} b {y}", "c ZX1 ZX2 ZX12", false, "c {x} {y}");
  answers("a %s b %d", "c ZX2 d ZX1", false, "c d %s %d");
  answers("a %1$s b %2$d", "c ZX2 d ZX1", true, "c %2$d d %1$s");
  const char *tags = "a <b>b</b> c <i>d</i> e";
  answers(tags, "ZX3 f ZX4 g ZX1 h ZX2.", true, "<i>f</i> g <b>h</b>.");
  answers(tags, "f ZX1 ZX3 ZX2 ZX4", false, "f <b> </b> <i> </i>");
  answers(tags, "f ZX2 ZX1 ZX3 ZX4", false, "f <b> </b> <i> </i>");
}

static void finds_and_fills_holes(void **state) {
  (void)state;
  Tokens tokens = {0};
  Text text = {0}, probe = {0};
  const char *source = "Das Öl und Öfen, kaøa";
  assert_ok(tokenizer_encode(marian.tokenizer, source, strlen(source),
                             (EncodeOptions){.role = TEXT_BARE}, &tokens, &error) &&
            holes_decode(marian.tokenizer, (IdList){tokens.ids, tokens.count}, &text, &error));
  assert_string_equal(text.bytes, "Das " HOLE "l und " HOLE "fen, ka" HOLE "a");
  Hole hole;
  assert_true(holes_next(protector.alphabet, text_slice(&text), 0, &hole));
  assert_in_range(hole.count, 2, MAX_CAPITALS + 1);
  for (int i = 0; i < hole.count; i++) assert_int_not_equal(hole.letters[i], 0xE4);  // it has Ä
  assert_ok(holes_probe(text_slice(&text), &hole, 0xF6, &probe, &error) &&
            holes_fill(&text, hole.at, 0xF6, &error));
  expect(&probe, "Das öl und");
  assert_true(holes_next(protector.alphabet, text_slice(&text), text.length - 3, &hole));
  assert_int_equal(hole.count, 0);
  expect(&text, "Das Öl und " HOLE "fen, ka" HOLE "a");
  tokens_free(&tokens);
}

// The library's time is the square of what it is given of such a run.
static void shortens_a_run_of_unknown_characters(void **state) {
  (void)state;
  Text text = {0}, shorter = {0};
  Tokens tokens[2] = {0};
  assert_ok(text_add_string(&text, "the house", &error));
  for (int i = 0; i < 300000; i++) assert_ok(text_add_character(&text, 0x6F22 + i % 7, &error));
  assert_ok(text_add_string(&text, "is fine", &error) &&
            sentencepiece_shorten(marian.tokenizer->source.sentencepiece, text_slice(&text),
                                  &shorter, &error));
  assert_in_range(shorter.length, 1024, 3000);
  Slice texts[] = {text_slice(&text), slice_of("the house漢字is fine")};
  for (int i = 0; i < 2; i++)
    assert_ok(tokenizer_encode(marian.tokenizer, texts[i].bytes, texts[i].length,
                               (EncodeOptions){0}, &tokens[i], &error));
  assert_int_equal(tokens[0].count, tokens[1].count);
  assert_memory_equal(tokens[0].ids, tokens[1].ids, sizeof(int32_t) * (size_t)tokens[0].count);
  for (int i = 0; i < 2; i++) tokens_free(&tokens[i]);
  free(text.bytes);
  free(shorter.bytes);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(finds_placeholders_tags_and_addresses),
      cmocka_unit_test(leaves_prose_alone),
      cmocka_unit_test(finds_what_the_model_cannot_read),
      cmocka_unit_test(cuts_and_keeps_the_layout),
      cmocka_unit_test(protects_the_caller_s_spans_as_they_are),
      cmocka_unit_test(judges_the_model_s_answer),
      cmocka_unit_test(finds_and_fills_holes),
      cmocka_unit_test(shortens_a_run_of_unknown_characters),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
