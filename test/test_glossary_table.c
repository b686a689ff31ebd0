// Which column a glossary's header chooses, for languages that no fixture translates.
#include "text/prose/glossary_table.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static void a_language_finds_its_column(void **state) {
  (void)state;
  static const struct {
    const char *table, *to, *translation;  // of the first term; NULL if the header is refused
  } CASES[] = {
      {"English,中文\na,b\n", "zh-TW", "b"},
      {"English,Chinese,Traditional Chinese\na,b,c\n", "zh-TW", "c"},
      {"English,繁體中文,中文\na,b,c\n", "zh", "c"},
      {"English,Deutsch,русский\na,b,c\n", "ru", "c"},
      {"Italiano,Inglese\nb,a\n", "it", "b"},
      {"Spanish,Español\na,b\n", "es", "Español"},
      {"English,Malay\na,b\n", "ml", NULL},
  };
  for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
    GlossaryTable table = {0};
    bool ok = glossary_table_read(&table, slice_of(CASES[i].table), "en", CASES[i].to, &(Error){0});
    const char *wanted = CASES[i].translation;
    if (ok != (wanted != NULL) || (ok && !slice_equals(table.entries[0].target, slice_of(wanted))))
      fail_msg("%s", CASES[i].table);
    free(table.text.bytes);
    free(table.entries);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_language_finds_its_column)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
