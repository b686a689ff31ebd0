// libFuzzer target: a line, and then a JSON Schema. What its automaton allows is JSON, and never
// leads into a dead end.
#include "test/fuzz/json_mutator.h"
#include "test/support/grammar_walk.h"
#include "text/grammar/schema.h"

static bool is_json(const Text *text) {
  json_t *value = json_loadb(text->bytes, text->length,
                             JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
  json_decref(value);
  return value;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Error error;
  Grammar grammar;
  Automaton automaton = {0};
  Text text = {0};
  grammar_begin(&grammar);
  size_t line = line_size(data, size);
  int32_t first = schema_compile(&grammar, (Slice){(const char *)data + line, size - line});
  bool ok = grammar_end(&grammar, first, &error) && grammar.start != NOTHING &&
            automaton_open(&automaton, &grammar);
  for (uint64_t i = 0, random = size; ok && i < 3; i++) {
    WalkEnd end = walk(&automaton, &random, 120, &text);
    if (end == WALK_STUCK || (end == WALK_ENDED && !is_json(&text))) abort();
    ok = !automaton.overwhelmed;
  }
  free(text.bytes);
  automaton_free(&automaton);
  grammar_free(&grammar);
  return 0;
}
