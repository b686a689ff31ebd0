// The hub's hashes at every length around the ends of blocks, where padding goes wrong.
#include "weights/hub/digest.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

enum { LONGEST = 200 };

// `expected` is from Python's hashlib: the SHA-256 of the digests of all prefixes, joined.
static void check(void (*digest)(const void *, size_t, char *), const char *expected) {
  uint8_t data[LONGEST];
  for (int i = 0; i < LONGEST; i++) data[i] = (uint8_t)(i * 7 + 3);
  char joined[(LONGEST + 1) * SHA256_DIGITS + 1] = "", found[SHA256_DIGITS + 1];
  for (size_t size = 0; size <= LONGEST; size++) digest(data, size, joined + strlen(joined));
  digest_sha256(joined, strlen(joined), found);
  assert_string_equal(found, expected);
}

static void test_sha256(void **state) {
  (void)state;
  check(digest_sha256, "530566f39d545b371e5360fbfe251c0da6410ba297e67392dfaec0cb575d67ed");
}

static void test_git_blob(void **state) {
  (void)state;
  check(digest_git_blob, "ea9588d0a7795715e191a0cda3e45dde02b7cdc9fd08905a45cca1c32e9aca22");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(test_sha256),
                                     cmocka_unit_test(test_git_blob)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
