// Regexes against PCRE2, numbers and strings against Jansson's reading of them, and masks against
// trying every token.
#include "test/support/grammar_walk.h"
#include "text/grammar/constraint.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <jansson.h>
#include <math.h>
#include <pcre2.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define PICK(array) (array)[walk_below(&seed, COUNT(array))]

static uint64_t seed = 1;
static Error error;

typedef struct {
  Grammar grammar;
  Automaton automaton;
} Compiled;

// False if nothing meets it.
static bool compile(Compiled *c, bool schema, const char *source) {
  Grammar *g = &c->grammar;
  grammar_begin(g);
  int32_t first = schema ? schema_compile(g, slice_of(source))
                         : regex_compile(g, slice_of(source), REGEX_WHOLE, RETURN);
  if (!grammar_end(g, first, &error)) fail_msg("%s: %s", source, error.message);
  assert_true(automaton_open(&c->automaton, g));
  return g->start != NOTHING;
}

static void release(Compiled *c) {
  automaton_free(&c->automaton);
  grammar_free(&c->grammar);
}

static bool allows(Compiled *c, const char *text) {
  Automaton *a = &c->automaton;
  automaton_begin_work(a);
  return automaton_accepts(a, automaton_read(a, a->start, slice_of(text)));
}

static void add(Text *text, const char *string) {
  assert_true(text_add_string(text, string, &error));
}

static void draw_regex(Text *text, int depth) {
  static const char *const ATOMS[] = {"a",     "b",      "é",    "😀",        "\\.",       ".",
                                      "[ab]",  "[^a]",   "\\d",  "[a-é\\n]", "\\p{Ll}",   "\"",
                                      "\\x62", "[\\w-]", "\\\\", "\\s",      "[^\\P{L}b]"};
  static const char *const COUNTS[] = {"", "", "", "", "?", "*", "+", "{2}", "{0,2}", "{1,}", "+?"};
  for (int items = walk_below(&seed, 4); items > 0; items--) {
    if (depth && !walk_below(&seed, 3)) {
      add(text, walk_below(&seed, 2) ? "(" : "(?:");
      for (int i = walk_below(&seed, 3); draw_regex(text, depth - 1), i > 0; i--) add(text, "|");
      add(text, ")");
    } else {
      add(text, PICK(ATOMS));
    }
    add(text, PICK(COUNTS));
  }
}

static void draw_text(Text *text) {
  static const char *const LETTERS[] = {"a", "a", "b", "b", "é", "😀", ".", "7", "\n", "\"", "\\"};
  text->length = 0;
  add(text, "");
  for (int i = walk_below(&seed, 6); i > 0; i--) add(text, PICK(LETTERS));
}

static pcre2_code *oracle_of(const char *pattern, uint32_t options) {
  pcre2_code *code =
      pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                    PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | options, &(int){0}, &(PCRE2_SIZE){0}, NULL);
  if (!code) fail_msg("PCRE2 refuses %s", pattern);
  return code;
}

// 1 or 0; -1 if PCRE2 gives up.
static int matches(const pcre2_code *code, Slice text) {
  pcre2_match_data *data = pcre2_match_data_create(1, NULL);
  int found = pcre2_match(code, (PCRE2_SPTR)text.bytes, text.length, 0, 0, data, NULL);
  pcre2_match_data_free(data);
  return found == PCRE2_ERROR_MATCHLIMIT ? -1 : found >= 0;
}

static void regexes_match_as_in_pcre2(void **state) {
  (void)state;
  Text pattern = {0}, text = {0};
  int matched = 0;
  for (int round = 0; round < 300; round++) {
    pattern.length = 0;
    add(&pattern, "");
    draw_regex(&pattern, 2);
    Compiled c;
    compile(&c, false, pattern.bytes);
    pcre2_code *oracle = oracle_of(pattern.bytes, PCRE2_ANCHORED | PCRE2_ENDANCHORED);
    for (int i = 0; i < 60; i++) {
      draw_text(&text);
      int found = matches(oracle, text_slice(&text));
      if (found == !allows(&c, text.bytes)) fail_msg("%s on '%s'", pattern.bytes, text.bytes);
      matched += found == 1;
    }
    for (int i = 0; i < 5; i++) {
      WalkEnd end = walk(&c.automaton, &seed, 20, &text);
      assert_int_not_equal(end, WALK_STUCK);
      // The two libraries may know different versions of Unicode.
      if (end == WALK_ENDED && !strpbrk(pattern.bytes, "pP") && !matches(oracle, text_slice(&text)))
        fail_msg("%s allows '%s'", pattern.bytes, text.bytes);
    }
    pcre2_code_free(oracle);
    release(&c);
  }
  assert_true(matched > 1000);
  free(pattern.bytes);
  free(text.bytes);
}

static bool string_suits(const pcre2_code *oracle, Slice text, size_t least, size_t most) {
  return utf8_count(text) >= least && utf8_count(text) <= most && matches(oracle, text);
}

static void check_string_schema(const char *pattern, size_t least, size_t most, Text *text) {
  json_t *schema = json_pack("{ss ss si si}", "type", "string", "pattern", pattern, "minLength",
                             (int)least, "maxLength", (int)most);
  char *source = json_dumps(schema, 0);
  pcre2_code *oracle = oracle_of(pattern, 0);
  Compiled c;
  bool possible = compile(&c, true, source);
  for (int i = 0; i < 40; i++) {
    draw_text(text);
    json_t *string = json_string(text->bytes);
    char *spelt = json_dumps(string, JSON_ENCODE_ANY | (i % 2 ? JSON_ENSURE_ASCII : 0));
    if (allows(&c, spelt) != string_suits(oracle, text_slice(text), least, most))
      fail_msg("%s on %s", source, spelt);
    free(spelt);
    json_decref(string);
  }
  for (int i = 0; possible && i < 5; i++) {
    assert_int_equal(walk(&c.automaton, &seed, 200, text), WALK_ENDED);
    json_t *string = json_loads(text->bytes, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    Slice read = {json_string_value(string), json_string_length(string)};
    if (!string || !(strpbrk(pattern, "pP") || string_suits(oracle, read, least, most)))
      fail_msg("%s allows %s", source, text->bytes);
    json_decref(string);
  }
  release(&c);
  pcre2_code_free(oracle);
  free(source);
  json_decref(schema);
}

static void strings_meet_a_pattern_and_lengths_at_once(void **state) {
  (void)state;
  Text pattern = {0}, text = {0};
  for (int round = 0; round < 200; round++) {
    pattern.length = 0;
    add(&pattern, round % 4 < 3 ? "^" : "");
    draw_regex(&pattern, 1);
    add(&pattern, round % 5 ? "$" : "|b$");
    size_t least = (size_t)walk_below(&seed, 5);
    check_string_schema(pattern.bytes, least, least + (size_t)walk_below(&seed, 4), &text);
  }
  free(pattern.bytes);
  free(text.bytes);
}

static void numbers_keep_their_bounds(void **state) {
  (void)state;
  static const char *const NUMBERS[] = {
      "-1000", "-100.5", "-99", "-10",  "-1.25", "-1",    "-0.1", "-0.001", "0",   "0.001", "0.09",
      "0.1",   "0.11",   "1",   "1.05", "1.5",   "9.999", "10",   "19",     "100", "101",   "4711"};
  Text text = {0};
  for (int round = 0; round < 400; round++) {
    const char *low = round % 7 ? PICK(NUMBERS) : NULL, *high = round % 5 ? PICK(NUMBERS) : NULL;
    bool whole = round % 2, above = walk_below(&seed, 2), below = walk_below(&seed, 2);
    char source[200];
    snprintf(source, sizeof source, "{\"type\": \"%s\", \"%s\": %s, \"%s\": %s}",
             whole ? "integer" : "number",
             !low    ? "x"
             : above ? "exclusiveMinimum"
                     : "minimum",
             low ? low : "0",
             !high   ? "y"
             : below ? "exclusiveMaximum"
                     : "maximum",
             high ? high : "0");
    double least = low ? strtod(low, NULL) : -INFINITY, most = high ? strtod(high, NULL) : INFINITY;
    Compiled c;
    bool possible = compile(&c, true, source);
    for (int i = 0; i < COUNT(NUMBERS) + 10 * possible; i++) {
      if (i >= COUNT(NUMBERS)) assert_int_equal(walk(&c.automaton, &seed, 99, &text), WALK_ENDED);
      const char *spelt = i < COUNT(NUMBERS) ? NUMBERS[i] : text.bytes;
      json_t *number = json_loads(spelt, JSON_DECODE_ANY, NULL);
      double value = json_number_value(number);
      bool suits = number && (above ? value > least : value >= least) &&
                   (below ? value < most : value <= most) && (!whole || json_is_integer(number));
      if (allows(&c, spelt) != suits) fail_msg("%s on %s", source, spelt);
      json_decref(number);
    }
    release(&c);
  }
  free(text.bytes);
}

static void schemas_allow_what_they_should(void **state) {
  (void)state;
  // Quotes are written as apostrophes. Texts before the NULL are allowed, and those after it not.
  static const char *const CASES[][12] = {
      {"{'properties': {'a': {'type': 'null'}, 'b': true}, 'required': ['b']}", "{'b':[{},1e5]}",
       "{'a': null, 'b': 'x'}", NULL, "{}", "{'a':null}", "{'b':1,'c':1}", "{'b':  1}", " {'b':1}"},
      {"{'properties': {'ab': {'const': 1}}, 'additionalProperties': {'const': 2}}",
       "{'ab':1,'a':2,'abc':2,'':2}", "{'é':2}", NULL, "{'ab':2}", "{'a\\u0062':2}", "{,'a':2}"},
      {"{'type':'array','prefixItems':[{'const':0}],'items':{'const':1},'minItems':2,'maxItems':3}",
       "[0,1]", "[0, 1, 1]", NULL, "[0]", "[0,1,1,1]", "[1,1]", "[0,1,]"},
      {"{'type': 'string', 'enum': ['a', 'abc', 'abcd', 1], 'maxLength': 3}", "'a'", "'abc'", NULL,
       "'abcd'", "1", "'ab'"},
      {"{'items': [{'type': 'string', 'nullable': true}, {'type': 'string', 'nullable': false}]}",
       "[null,'a']", "['a','a']", NULL, "[null,null]", "[1,'a']"},
      {("{'oneOf': [{'properties': {'v': {'const': 0}, 'k': {'const': 'a'}}},"
        "{'properties': {'v': {'const': 0}, 'k': {'enum': ['b', 2]}, 'next': {'$ref': '#'}}}]}"),
       "{'k':'a'}", "{'v':0,'k':2,'next':{'k':'b'}}", NULL, "{}", "{'v':0}", "{'k':'c'}", "1"},
      {"{'type': 'object', 'propertyNames': {'type': 'string'}}", "{'a':1}", "{}", NULL, "[]"},
      {"{'items': {'anyOf': [{'not': {}}, {'type': 'null'}]}}", "[null]", NULL, "[1]"},
      {"{'enum': [1, 10, 0.1, null]}", "1", "10", "0.1", "null", NULL, "100"},
      {"{'type': 'number', 'exclusiveMaximum': 1}", "0.9999999999999999", NULL,
       "0.99999999999999999"},
      {"{'type': 'integer', 'minimum': 9223372036854775806, 'maximum': 9223372036854775807}",
       "9223372036854775807", NULL, "9223372036854775805", "9223372036854775808"},
      {"{'type': 'number', 'minimum': 1e-30, 'maximum': 1e20}", "0.000000000000000000000000000001",
       "100000000000000000000", NULL, "0", "100000000000000000001"},
      {"{'type': 'string', 'format': 'date'}", "'2024-02-29'", "'2000-02-29'", "'1999-12-31'", NULL,
       "'2023-02-29'", "'1900-02-29'", "'2024-04-31'"},
      {"{'type': 'string', 'format': 'duration'}", "'P1Y2M3DT4H5M6S'", "'PT90M'", "'P2W'", "'P3D'",
       NULL, "'2 hours'", "'P'", "'P1DT'", "'P2H'", "'P1W1D'"},
      {"{'type': 'string', 'pattern': '^\\\\W\\\\D$'}", "'€é'", NULL, "'é€'", "'€٣'"},
      {"{'$ref':'#/$defs/a~1b%20/0','$defs':{'a/b ':[{'type':'array','items':{'$ref':'#'}}]}}",
       "[[],[[]]]", NULL, "[1]", "[[]"},
  };
  for (int n = 0; n < COUNT(CASES); n++) {
    Compiled c;
    bool wanted = true;
    for (int i = 0; i < COUNT(CASES[n]); i++) {
      char text[200];
      wanted &= CASES[n][i] != NULL;
      if (!CASES[n][i]) continue;
      snprintf(text, sizeof text, "%s", CASES[n][i]);
      for (char *at = text; (at = strchr(at, '\''));) *at = '"';
      if (i ? allows(&c, text) != wanted : !compile(&c, true, text))
        fail_msg("%s on %s", CASES[n][0], text);
    }
    release(&c);
  }
}

enum { TOKENS = 1500, END = 0 };

// Every byte, and then runs of pieces that cut characters and escapes apart.
static TokenTexts make_tokens(void) {
  static const char *const PIECES[] = {
      "a", "b", "ab", " ",  "é",   "\xC3", "\xA9", "😀",      "\"",  "\":",
      ",", "}", "]",  "\\", "\\n", "\n",   "1",    "\u2028", "{\"", "aaaaaaaaaaaaaaaaa"};
  static int32_t starts[TOKENS + 1];
  static uint8_t special[TOKENS] = {[END] = 1, [300] = 1};
  Text bytes = {0};
  for (int token = 0; token < TOKENS; token++) {
    if (token < 256) assert_true(text_add(&bytes, &(char){(char)token}, 1, &error));
    for (int i = token < 256 ? 0 : walk_below(&seed, 5); i > 0; i--) add(&bytes, PICK(PIECES));
    starts[token + 1] = (int32_t)bytes.length;
  }
  return (TokenTexts){bytes.bytes, starts, special, TOKENS};
}

// Returns an allowed token, and moves the state over it.
static int32_t check_mask(const TokenTexts *texts, Guide *guide, Automaton *a, int32_t *state) {
  uint32_t mask[(TOKENS + 31) / 32];
  guide->allow(guide, 0, mask);
  int32_t chosen = END, from = *state;
  for (int32_t token = 0, count = 0; token < TOKENS; token++) {
    Slice text = {texts->bytes + texts->starts[token],
                  (size_t)(texts->starts[token + 1] - texts->starts[token])};
    automaton_begin_work(a);
    int32_t next = texts->special[token] || !text.length ? DEAD : automaton_read(a, from, text);
    assert_int_equal(mask[token / 32] >> token % 32 & 1,
                     token == END ? automaton_accepts(a, from) : next != DEAD);
    if (next != DEAD && !walk_below(&seed, ++count)) chosen = token, *state = next;
  }
  return chosen;
}

// With no room, a constraint forgets all that it has found at every call.
static void masks_hold_the_tokens_that_can_be_read(void **state) {
  (void)state;
  static const char *const SOURCES[] = {
      "{\"type\": \"object\"}", "{\"items\": {\"type\": \"string\", \"maxLength\": 40}}",
      "{\"properties\": {\"ab\": {\"minLength\": 3}}, \"additionalProperties\": true}", ".{2,50}",
      "[^é]*a\\n(ab|😀)+"};
  TokenTexts texts = make_tokens();
  for (int round = 0; round < 2 * COUNT(SOURCES); round++) {
    const char *source = SOURCES[round / 2];
    Constraints *all = constraints_create(&texts, round % 2 ? 1 << 26 : 0, &error);
    Constraint *constraint = constraint_hold(
        all, *source == '{' ? CONSTRAINT_SCHEMA : CONSTRAINT_REGEX, slice_of(source), &error);
    Compiled c;
    compile(&c, *source == '{', source);
    static const int32_t ENDS[] = {END};
    Guide *guides[2];
    int32_t states[2] = {c.automaton.start, c.automaton.start};
    for (int i = 0; i < 2; i++)
      guides[i] = guide_create(constraint, (GuideOptions){.end_ids = {ENDS, 1}}, &error);
    for (int step = 0; step < 120; step++) {
      Guide *guide = guides[step % 2];
      int32_t token = check_mask(&texts, guide, &c.automaton, &states[step % 2]);
      guide->follow(guide, 1, &(int32_t){0}, &token);
      if (token == END) guide->restart(guide), states[step % 2] = c.automaton.start;
    }
    for (int i = 0; i < 2; i++) guide_free(guides[i]);
    release(&c);
    constraint_release(constraint);
    constraints_free(all);
  }
  free((void *)texts.bytes);
}

static void a_source_is_compiled_once(void **state) {
  (void)state;
  TokenTexts texts = make_tokens();
  Constraints *all = constraints_create(&texts, 1 << 20, &error);
  Constraint *regex = constraint_hold(all, CONSTRAINT_REGEX, slice_of("true"), &error);
  constraint_release(regex);
  Constraint *schema = constraint_hold(all, CONSTRAINT_SCHEMA, slice_of("true"), &error);
  assert_ptr_not_equal(schema, regex);
  assert_ptr_equal(constraint_hold(all, CONSTRAINT_REGEX, slice_of("true"), &error), regex);
  constraints_free(all);
  free((void *)texts.bytes);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(regexes_match_as_in_pcre2),
      cmocka_unit_test(strings_meet_a_pattern_and_lengths_at_once),
      cmocka_unit_test(numbers_keep_their_bounds),
      cmocka_unit_test(schemas_allow_what_they_should),
      cmocka_unit_test(masks_hold_the_tokens_that_can_be_read),
      cmocka_unit_test(a_source_is_compiled_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
