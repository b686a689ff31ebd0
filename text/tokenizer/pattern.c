#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

static bool fail_with_code(Error *error, int code) {
  PCRE2_UCHAR reason[200];
  pcre2_get_error_message(code, reason, sizeof reason);
  return FAIL(error, "a regular expression fails: %s", (const char *)reason);
}

bool pattern_compile(Pattern *pattern, const char *regex, Error *error) {
  int code;
  PCRE2_SIZE offset;
  uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C;
  pattern->regex =
      pcre2_compile((PCRE2_SPTR)regex, PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL);
  if (!pattern->regex) return fail_with_code(error, code);
  pcre2_jit_compile(pattern->regex, PCRE2_JIT_COMPLETE);  // where this fails, it is interpreted
  return true;
}

void pattern_free(Pattern *pattern) { pcre2_code_free(pattern->regex); }

void matcher_free(Matcher *matcher) { pcre2_match_data_free(matcher->data); }

static Match find_literal(Slice literal, Slice text, size_t from) {
  const char *found = NULL;
  if (literal.length)
    found = memmem(text.bytes + from, text.length - from, literal.bytes, literal.length);
  if (!found) return (Match){0};
  size_t start = (size_t)(found - text.bytes);
  return (Match){start, start + literal.length, true};
}

static bool find_regex(const pcre2_code *regex, Matcher *matcher, Slice text, size_t from,
                       Match *match, Error *error) {
  if (!matcher->data) matcher->data = pcre2_match_data_create(1, NULL);
  if (!matcher->data) return FAIL_MEMORY(error);
  PCRE2_SPTR bytes = (PCRE2_SPTR)text.bytes;
  int code = pcre2_match(regex, bytes, text.length, from, PCRE2_NO_UTF_CHECK, matcher->data, NULL);
  if (code == PCRE2_ERROR_JIT_STACKLIMIT)  // the interpreter keeps its stack on the heap
    code = pcre2_match(regex, bytes, text.length, from, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT,
                       matcher->data, NULL);
  *match = (Match){0};
  if (code < 0) return code == PCRE2_ERROR_NOMATCH || fail_with_code(error, code);
  const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(matcher->data);
  *match = (Match){ends[0], ends[1], true};
  return (from <= match->start && match->start <= match->end) ||
         FAIL(error, "a regular expression matches backwards");
}

bool pattern_next(const Pattern *pattern, Matcher *matcher, Slice text, Match *match,
                  Error *error) {
  Match last = *match;
  if (!pattern->regex) {
    *match = find_literal(pattern->literal, text, last.end);
    return true;
  }
  if (!find_regex(pattern->regex, matcher, text, last.end, match, error)) return false;
  if (!last.found || !match->found || match->end > last.end) return true;
  *match = (Match){0};
  if (last.end == text.length) return true;
  size_t next = last.end + utf8_size(text.bytes[last.end]);
  return find_regex(pattern->regex, matcher, text, next, match, error);
}
