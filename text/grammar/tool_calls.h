// Free text in which each tool call obeys a schema.
#pragma once

#include "text/grammar/grammar.h"

// A call follows <tool_call>, as Hermes has it. With `bare`, an output that begins with a brace is
// nothing but calls, as Llama 3 has it. `call` is the first node of a whole output of the schema.
int32_t tool_calls_compile(Grammar *, int32_t call, bool bare);
