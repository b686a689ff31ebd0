// libFuzzer target: the body of a request for a completion, and a model's text with tool calls.
#include "cli/serve/openai/tools.h"

#include <stdlib.h>

static void read_as_request(Slice bytes) {
  json_t *body = json_loadb(bytes.bytes, bytes.length, JSON_ALLOW_NUL, NULL);
  Ask ask;
  for (int chats = 0; json_is_object(body) && chats < 2; chats++)
    if (ask_read(&ask, body, chats, &(Error){0}) && ask.tools) {
      ask.tool_style = "";
      json_decref(tools_schema(&ask, NULL));
    }
  json_decref(body);
}

// Whatever a stream has sent of the text's first half must begin the message's content.
static void read_as_output(Slice text) {
  json_t *tools = json_pack("[{s{ss}}]", "function", "name", "f"), *calls = json_array();
  Text rest = {0};
  size_t half = utf8_valid_length((Slice){text.bytes, text.length / 2});
  Slice sent = {text.bytes, tools_plain_length((Slice){text.bytes, half})};
  if (tools_find_calls(&(Ask){.tools = tools}, text, calls, &rest, &(Error){0}) &&
      !slice_starts_with(text_slice(&rest), sent))
    abort();
  for (size_t i = 0; i < json_array_size(calls); i++)
    if (!json_is_string(json_object_get(json_array_get(calls, i), "arguments"))) abort();
  free(rest.bytes);
  json_decref(calls);
  json_decref(tools);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Slice bytes = {(const char *)data, size};
  read_as_request(bytes);
  if (utf8_is_valid(bytes)) read_as_output(bytes);
  return 0;
}
