// libFuzzer target: a chat template, which is parsed and then rendered with a fixed conversation.
#include "text/chat/jinja/jinja.h"

#include <stdlib.h>

static const char VARIABLES[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \" Be brief.\\n\"},"
    " {\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"Z\\u00fcrich?\"}]},"
    " {\"role\": \"assistant\", \"content\": null, \"tool_calls\": [{\"n\": 2, \"x\": 0.5}]}],"
    " \"tools\": [{\"name\": \"f\"}], \"add_generation_prompt\": true, \"eos_token\": \"</s>\"}";

static uint8_t mark(const char *variable, int depth, const json_t *owner, const char *key) {
  return variable && depth && owner && key;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Error error;
  Jinja *jinja = jinja_parse((Slice){(const char *)data, size}, &error);
  if (!jinja) return 0;
  json_t *variables = json_loads(VARIABLES, 0, NULL);
  Text text = {0}, marks = {0};
  if (jinja_render(jinja, variables, mark, &text, &marks, &error) &&
      (text.length != marks.length || !utf8_is_valid(text_slice(&text))))
    abort();
  free(text.bytes);
  free(marks.bytes);
  json_decref(variables);
  jinja_free(jinja);
  return 0;
}
