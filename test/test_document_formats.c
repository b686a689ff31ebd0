// Whatever a model writes, a document keeps its structure: it parses again and has no more
// texts, and Markdown and HTML have the same tags.
#include "test/support/pseudo_translation.h"

#include <md4c-html.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

static const DocumentOptions OPTIONS = {NULL, NULL, (const char *[]){"description"}, 1};

static Document *parse(const char *kind, Slice bytes) {
  Error error;
  Document *document = document_parse(document_format_named(kind), bytes, &OPTIONS, &error);
  if (!document) fail_msg("%s: %s\n%.*s", kind, error.message, (int)bytes.length, bytes.bytes);
  return document;
}

static Slice sample(const char *kind) {
  static char bytes[1 << 13];
  snprintf(bytes, sizeof bytes, "test/fixtures/documents/sample.%s", kind);
  FILE *file = fopen(bytes, "r");
  assert_non_null(file);
  Slice read = {bytes, fread(bytes, 1, sizeof bytes, file)};
  fclose(file);
  return read;
}

static int count_prose(const Document *document) {
  int count = 0;
  for (int i = 0; i < document_text_count(document); i++)
    count += !document_text_is_phrase(document, i);
  return count;
}

static void collect(const MD_CHAR *bytes, MD_SIZE size, void *text) {
  Error error;
  assert_true(text_add(text, bytes, size, &error));
}

// The sum of its tags' checksums, as inline ones may change places.
static uint64_t tags_of(Slice file, bool is_markdown) {
  Text html = {0};
  if (is_markdown)
    assert_int_equal(
        md_html(file.bytes, (MD_SIZE)file.length, collect, &html, MD_DIALECT_GITHUB, 0), 0);
  else
    collect(file.bytes, (MD_SIZE)file.length, &html);
  uint64_t sum = 0;
  for (const char *tag = html.bytes; (tag = strchr(tag, '<'));) {
    // md4c 0.4.8 leaves out the start of an emphasis that touches a link, so only its end counts.
    bool counts = strncmp(tag, "<em>", 4) != 0 && strncmp(tag, "<strong>", 8) != 0;
    uint64_t own = 0;
    while (!strchr(" >", *++tag)) own = 131 * own + (uint8_t)*tag;
    sum += counts ? own : 0;
  }
  free(html.bytes);
  return sum;
}

static void the_identity_changes_no_byte(void **state) {
  (void)state;
  static const char *const KINDS[] = {"md", "html", "srt", "vtt", "json", "csv", "docx"};
  for (size_t i = 0; i < sizeof KINDS / sizeof *KINDS; i++) {
    Document *document = parse(KINDS[i], sample(KINDS[i]));
    Text file = {0};
    Error error;
    assert_true(count_prose(document) > 1 &&
                pseudo_translate(document, PSEUDO_SAME, 0, &file, &error));
    assert_true(slice_equals(text_slice(&file), sample(KINDS[i])));
    free(file.bytes);
    document_free(document);
  }
}

// A catalogue has no gap left. Cues join by their sentences, which hostile text changes.
static void hostile_text_stays_text(void **state) {
  (void)state;
  static const char *const KINDS[] = {"md",    "html", "csv", "docx", "po",
                                      "xliff", "srt",  "vtt", "json"};
  for (size_t i = 0; i < sizeof KINDS / sizeof *KINDS; i++) {
    Document *document = parse(KINDS[i], sample(KINDS[i]));
    for (uint64_t seed = 0; seed < 200; seed++) {
      Text file = {0};
      Error error;
      assert_true(pseudo_translate(document, PSEUDO_HOSTILE, seed, &file, &error));
      Document *again = parse(KINDS[i], text_slice(&file));
      bool kept = i < 2 ? tags_of(text_slice(&file), i == 0) == tags_of(sample(KINDS[i]), i == 0)
                        : i >= 6 || count_prose(again) <= (i < 4 ? count_prose(document) : 0);
      if (!kept) fail_msg("%s, seed %d:\n%s", KINDS[i], (int)seed, file.bytes);
      document_free(again);
      free(file.bytes);
    }
    document_free(document);
  }
}

// Every text gets the same translation.
static void expect(const char *kind, const char *source, const char *translation,
                   const char *wanted) {
  Document *document = parse(kind, slice_of(source));
  Translated translations[4];
  assert_in_range(document_text_count(document), 1, 4);
  for (int i = 0; i < 4; i++) translations[i] = (Translated){slice_of(translation)};
  Text file = {0};
  Error error;
  assert_true(document_render(document, translations, &file, &error));
  assert_string_equal(file.bytes, wanted);
  free(file.bytes);
  document_free(document);
}

static void a_page_keeps_its_encoding_until_it_changes(void **state) {
  (void)state;
  const char *page = "<meta charset=latin1><p>th\xE9</p>";
  expect("html", page, "thé", page);
  expect("html", page, "чай", "<meta charset=utf-8><p>чай</p>");
}

static void new_neighbours_change_no_markup(void **state) {
  (void)state;
  expect("md", "A _`b`_ file", "一个{x1}文件", "一个 _`b`_ 文件");
  expect("md", "A _`b`_ file", "Datei ({x1})", "Datei (_`b`_)");
  expect("md", "[^1]: The same place", "Ebenda", "[^1]: Ebenda &#32;");
  expect("md", "[^1]: See the book", "Siehe (Buch)", "[^1]: Siehe \\(Buch)");
  expect("md", "[^1]: See the book", "Siehe das Buch", "[^1]: Siehe das Buch");
  expect("html", "<svg><text>a</text></svg>", "b<c", "<svg><text>b&lt;c</text></svg>");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_identity_changes_no_byte),
                                     cmocka_unit_test(hostile_text_stays_text),
                                     cmocka_unit_test(a_page_keeps_its_encoding_until_it_changes),
                                     cmocka_unit_test(new_neighbours_change_no_markup)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
