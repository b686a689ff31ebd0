// Tool calls: what a request offers, and the calls in a model's text. Hermes and Qwen write each as
// JSON between <tool_call> tags. Llama 3 writes JSON and nothing else, as a forced call is too.
#pragma once

#include "base/text.h"
#include "cli/serve/openai/ask.h"

// Reads `tools`, `tool_choice` and `parallel_tool_calls`.
bool tools_read(Ask *, Error *);

// A schema for a call of any tool that may be called, or else, if none must be, for `answer`. It
// takes that over, and may be given NULL.
json_t *tools_schema(const Ask *, json_t *answer);

// Takes the calls out of a text, into a list of {"name", "arguments"}, and leaves the rest.
bool tools_find_calls(const Ask *, Slice text, json_t *calls, Text *rest, Error *);
// How much of an unfinished text is sure to begin that rest.
size_t tools_plain_length(Slice text);
