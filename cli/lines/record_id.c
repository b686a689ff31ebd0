#include "cli/lines/record_id.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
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

static bool is_huge(const char *token, size_t length) {
  for (size_t at = *token == '-'; at < length; at++)
    if (!isdigit((unsigned char)token[at])) return false;
  json_t *value = length > 18 ? json_loadb(token, length, JSON_DECODE_ANY, NULL) : json_null();
  json_decref(value);
  return !value;
}

json_t *record_load_huge(const char *text, size_t length, json_error_t *problem) {
  char *quoted = malloc(2 * length), *to = quoted;
  if (!quoted) return NULL;
  for (size_t at = 0, end; at < length; at = end) {
    for (end = at; end < length && text[end] && strchr("0123456789+-.eE", text[end]);) end++;
    bool huge = end > at && is_huge(text + at, end - at);
    if (end == at) end = text[at] == '"' ? skip_string(text, length, at + 1) : at + 1;
    if (end > length) end = length;
    if (huge) *to++ = '"';
    to = mempcpy(to, text + at, end - at);
    if (huge) *to++ = '"';
  }
  json_t *record = json_loadb(quoted, (size_t)(to - quoted), JSON_ALLOW_NUL, problem);
  free(quoted);
  return record;
}
