#include "text/grammar/tool_calls.h"

#include "text/grammar/character_set.h"
#include "text/grammar/regex.h"

static const char OPENING[] = "<tool_call>";

static int32_t any_but(Grammar *g, const char *characters, int32_t next) {
  CharacterSet set = {0};
  for (; *characters; characters++) set_add(g, &set, *characters, *characters);
  return set_node(g, set_keep(g, &set, true), false, next);
}

static int32_t matching(Grammar *g, const char *regex, int32_t next) {
  return regex_compile(g, slice_of(regex), REGEX_WHOLE, next);
}

// Has a node for each length to which the text's end matches the tag. Only the tag's first byte
// can begin it anew. Returns the node after that byte, and fills in `plain`.
static int32_t add_prose(Grammar *g, int32_t plain, int32_t after_tag) {
  int32_t begun = grammar_reserve(g), next = after_tag;
  int32_t anew = grammar_either(g, RETURN, grammar_add(g, NODE_BYTE, *OPENING, begun));
  for (size_t at = strlen(OPENING) - 1; at > 0; at--) {
    int32_t other = any_but(g, (const char[]){*OPENING, OPENING[at], 0}, plain);
    next = grammar_add(g, NODE_BYTE, OPENING[at], next);
    next = grammar_either(g, next, grammar_either(g, anew, other));
  }
  grammar_fill(g, plain, anew, any_but(g, "<", plain));
  return grammar_fill(g, begun, next, NOTHING);
}

int32_t tool_calls_compile(Grammar *g, int32_t call, bool bare) {
  int32_t plain = grammar_reserve(g);
  int32_t tagged = grammar_add(g, NODE_CALL, call, matching(g, "\\n?</tool_call>", plain));
  int32_t begun = add_prose(g, plain, matching(g, "\\n?", tagged));
  if (!bare) return plain;
  int32_t calls = grammar_reserve(g);
  int32_t rest = grammar_either(g, RETURN, matching(g, "; ?", calls));
  grammar_fill(g, calls, grammar_add(g, NODE_CALL, call, rest), NOTHING);
  int32_t prose =
      grammar_either(g, any_but(g, "<{ \t\r\n", plain), grammar_add(g, NODE_BYTE, *OPENING, begun));
  return matching(g, "[ \\t\\r\\n]*", grammar_either(g, RETURN, grammar_either(g, calls, prose)));
}
