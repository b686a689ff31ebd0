// libFuzzer target: a regex. What its automaton allows is UTF-8, never leads into a dead end, and
// matches for PCRE2 too.
#include "test/support/grammar_walk.h"
#include "text/grammar/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

static bool pcre2_rejects(Slice pattern, Slice text) {
  // PCRE2 may know another Unicode. It reads \v as a class, and spaces within a count as nothing.
  for (size_t at = 0; at < pattern.length; at++)
    if (byte_is_one_of(pattern.bytes[at], "pPv \t")) return false;
  pcre2_code *code =
      pcre2_compile((PCRE2_SPTR)pattern.bytes, pattern.length,
                    PCRE2_UTF | PCRE2_ANCHORED | PCRE2_ENDANCHORED, &(int){0}, &(size_t){0}, NULL);
  pcre2_match_data *data = pcre2_match_data_create(1, NULL);
  pcre2_match_context *context = pcre2_match_context_create(NULL);
  pcre2_set_match_limit(context, 10000);
  bool rejects = code && pcre2_match(code, (PCRE2_SPTR)text.bytes, text.length, 0, 0, data,
                                     context) == PCRE2_ERROR_NOMATCH;
  pcre2_match_context_free(context);
  pcre2_match_data_free(data);
  pcre2_code_free(code);
  return rejects;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Error error;
  Grammar grammar;
  Automaton automaton = {0};
  Text text = {0};
  Slice pattern = {(const char *)data, size};
  grammar_begin(&grammar);
  bool ok = grammar_end(&grammar, regex_compile(&grammar, pattern, REGEX_WHOLE, RETURN), &error) &&
            grammar.start != NOTHING && automaton_open(&automaton, &grammar);
  for (uint64_t i = 0, random = size; ok && i < 3; i++) {
    WalkEnd end = walk(&automaton, &random, 40, &text);
    if (end == WALK_STUCK || (end == WALK_ENDED && (!utf8_is_valid(text_slice(&text)) ||
                                                    pcre2_rejects(pattern, text_slice(&text)))))
      abort();
    ok = !automaton.overwhelmed;
  }
  free(text.bytes);
  automaton_free(&automaton);
  grammar_free(&grammar);
  return 0;
}
