#include "cli/lines/record_id.h"

#include <stdbool.h>
#include <string.h>

static size_t skip_spaces(const char *text, size_t length, size_t at) {
  while (at < length && (text[at] == ' ' || text[at] == '\t')) at++;
  return at;
}

// `at` is just after the opening quote.
static size_t skip_string(const char *text, size_t length, size_t at) {
  while (at < length && text[at] != '"') at += 1 + (text[at] == '\\');
  return at + 1;
}

static json_t *read_value(const char *text, size_t length) {
  json_error_t end;
  json_t *value =
      json_loadb(text, length, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &end);
  if (!json_is_number(value) || (size_t)end.position < length) return value;
  json_decref(value);  // it may have lost digits
  return NULL;
}

json_t *record_id_salvage(const char *text, size_t length) {
  int depth = 0;
  for (size_t at = 0; at < length;) {
    char byte = text[at++];
    depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    if (byte != '"') continue;
    bool is_id = depth == 1 && length - at > 3 && !memcmp(text + at, "id\"", 3);
    at = skip_spaces(text, length, skip_string(text, length, at));
    if (is_id && at < length && text[at] == ':') return read_value(text + at + 1, length - at - 1);
  }
  return NULL;
}
