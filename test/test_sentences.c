// Where a line is cut into sentences, and how the results are joined.
#include "test/support/tokenizer_case.h"
#include "text/sentences.h"

#include <stdlib.h>

static bool within(void *limit, const char *text, size_t length) {
  return utf8_count((Slice){text, length}) <= *(size_t *)limit;
}

// Checks that the parts, with "|" between them, are `expected`. A limit of 0 is none.
static void check(const char *line, size_t limit, const char *expected) {
  Error error;
  Sentence *parts;
  int count;
  Text found = {0};
  assert_ok(
      sentences_split(line, strlen(line), limit ? within : NULL, &limit, &parts, &count, &error));
  for (int i = 0; i < count; i++)
    assert_ok(text_add(&found, "|", i > 0, &error) &&
              text_add(&found, line + parts[i].start, parts[i].length, &error));
  assert_string_equal(text_slice(&found).bytes, expected);
  free(found.bytes);
  free(parts);
}

static void check_whole(const char *line) { check(line, 0, line); }

static void cuts_at_stops(void **state) {
  (void)state;
  check("  One. Two!  Three?\tFour… Five ", 0, "One.|Two!|Three?|Four…|Five");
  check("What?! Wait... No.", 0, "What?!|Wait...|No.");
  check("He said \"Go.\" (She went.) „Gut.“ ¿Qué?", 0, "He said \"Go.\"|(She went.)|„Gut.“|¿Qué?");
  check("Il dit : « Non. » Elle part.", 0, "Il dit : « Non. »|Elle part.");
  check("It rose in 2014. 30 left. It was 5. Then none.", 0,
        "It rose in 2014.|30 left.|It was 5.|Then none.");
  check("ما هذا؟ كتاب. यह घर है। वह", 0, "ما هذا؟|كتاب.|यह घर है।|वह");
  check(" \t ", 0, "");
}

static void knows_abbreviations_and_numbers(void **state) {
  (void)state;
  check_whole("Dr. Smith met Mrs. Jones and J. R. Ewing at St. Mary's.");
  check_whole("The U.S. Senate, e.g. The Times says, sat at 3 p.m. on Jan. 5.");
  check_whole("See Fig. 3 and No. 10, or www.example.org/A.B for 3.14 and 1.000,5.");
  check_whole("Am 3. Mai kam z. B. der 2. Zug, bzw. Nr. 7, mit ca. 20 Gästen.");
  check_whole("1. Open the door");
  check_whole("\"Why?\" he asked, \"Really?\", and left.");
  check("He lives in the U.S. He likes it.", 0, "He lives in the U.S.|He likes it.");
  check("I said no. Anna agreed.", 0, "I said no.|Anna agreed.");
  check("Pears, apples etc. Nothing else.", 0, "Pears, apples etc.|Nothing else.");
}

static void cuts_before_small_letters(void **state) {
  (void)state;
  check("Thanks for your order. iPhones ship today. eBay will email you. npm is fine.", 0,
        "Thanks for your order.|iPhones ship today.|eBay will email you.|npm is fine.");
  check("thanks for the mail. are you there? see you soon", 0,
        "thanks for the mail.|are you there?|see you soon");
  check("Thank you. :) It ships. ;-) Bye.", 0, "Thank you. :)|It ships. ;-)|Bye.");
  check_whole("Yahoo! is approx. ten, Acme Corp. said, and pears etc. are... well, in Jan. too.");
}

static void knows_cjk_stops(void **state) {
  (void)state;
  check("你好。他说：“走吧！”“好？”完", 0, "你好。|他说：“走吧！”|“好？”|完");
  check("「行こう。」と言った。円周率は３．１４です．次", 0,
        "「行こう。」と言った。|円周率は３．１４です．|次");
}

static void cuts_what_does_not_fit(void **state) {
  (void)state;
  check("Short. One two three four five six", 16, "Short.|One two three|four five six");
  check("aa bb cc dd, ee ff gg hh ii jj", 20, "aa bb cc dd,|ee ff gg hh ii jj");
  check("一二三四，五六七八九十百千", 9, "一二三四，|五六七八九十百千");
  check("a bcdefghi", 4, "a|bcde|fghi");
  check("e\u0301e\u0301e\u0301", 2, "e\u0301|e\u0301|e\u0301");
}

static void loses_nothing_of_a_huge_line(void **state) {
  (void)state;
  static const char *const UNITS[] = {"x", ".", "a. ", "\" ", ". ((", "A.", "。"};
  for (size_t u = 0; u < sizeof UNITS / sizeof *UNITS; u++) {
    Error error;
    Text line = {0};
    while (line.length < 200000) assert_ok(text_add_string(&line, UNITS[u], &error));
    Sentence *parts;
    int count;
    size_t limit = 500, done = 0;
    assert_ok(sentences_split(line.bytes, line.length, within, &limit, &parts, &count, &error));
    for (int i = 0; i < count; i++) {
      assert_int_equal(done + strspn(line.bytes + done, " "), parts[i].start);
      assert_true(within(&limit, line.bytes + parts[i].start, parts[i].length));
      done = parts[i].start + parts[i].length;
    }
    assert_int_equal(done + strspn(line.bytes + done, " "), line.length);
    free(parts);
    free(line.bytes);
  }
}

static const char *joint(const char *left, const char *right) {
  return sentences_joint(left, strlen(left), right, strlen(right));
}

static void joins_as_the_script_does(void **state) {
  (void)state;
  assert_string_equal(joint("One.", "Two."), " ");
  assert_string_equal(joint("안녕.", "안녕"), " ");
  assert_string_equal(joint("It is.", "北京 is"), " ");
  assert_string_equal(joint("你好。", "IBM"), "");
  assert_string_equal(joint("你好?", "再见"), "");
  assert_string_equal(joint("", "Two."), "");
  assert_string_equal(joint("One.", ""), "");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(cuts_at_stops),
      cmocka_unit_test(knows_abbreviations_and_numbers),
      cmocka_unit_test(cuts_before_small_letters),
      cmocka_unit_test(knows_cjk_stops),
      cmocka_unit_test(cuts_what_does_not_fit),
      cmocka_unit_test(loses_nothing_of_a_huge_line),
      cmocka_unit_test(joins_as_the_script_does),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
