// Finding and reading a tokenizer's files, and writing to its recipe.
#include "text/tokenizer/import/draft.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_FILE_BYTES = 1 << 28 };

static FileRole role_of(const char *name) {
  if (strcmp(name, "tokenizer.json") == 0) return ROLE_TOKENIZER_JSON;
  if (strcmp(name, "vocab.txt") == 0) return ROLE_WORD_LIST;
  return strstr(name, ".model") ? ROLE_SENTENCEPIECE : ROLE_NONE;
}

// A chosen file stands for any name of its role, and hides the other kinds of vocabulary.
static bool locate(Draft *draft, const char *name, char *path) {
  FileRole role = role_of(name);
  bool chosen = draft->chosen && role != ROLE_NONE;
  if (chosen)
    snprintf(path, sizeof draft->path, "%s", draft->chosen);
  else
    snprintf(path, sizeof draft->path, "%s/%s", draft->folder[0] ? draft->folder : ".", name);
  return chosen ? role == draft->chosen_role : draft->folder[0] && access(path, F_OK) == 0;
}

bool draft_has(Draft *draft, const char *name) {
  char path[sizeof draft->path];
  return locate(draft, name, path);
}

bool draft_read(Draft *draft, const char *name, Slice *bytes) {
  if (!locate(draft, name, draft->path)) {
    snprintf(draft->path, sizeof draft->path, "%s", draft->chosen ? draft->chosen : draft->folder);
    return FAIL(draft->error, "this tokenizer also needs %s", name);
  }
  bytes->bytes = model_map_file(draft->mappings, draft->path, &bytes->length, draft->error);
  if (!bytes->bytes) {
    draft->path[0] = '\0';  // the message has it
    return false;
  }
  if (slice_starts_with(*bytes, slice_of("version https://git-lfs")))
    return FAIL(draft->error, "this is a Git LFS pointer, not the file; run `git lfs pull`");
  return bytes->length <= MAX_FILE_BYTES || FAIL(draft->error, "larger than 256 MiB");
}

// All numbers are read as reals, because "no limit" is saved as an integer of 31 digits.
bool draft_parse(Draft *draft, Slice text, json_t **object) {
  json_error_t problem;
  *object = json_loadb(text.bytes, text.length, JSON_DECODE_INT_AS_REAL, &problem);
  if (!*object) return FAIL(draft->error, "not valid JSON: %s", problem.text);
  return json_is_object(*object) || FAIL(draft->error, "not a JSON object");
}

bool draft_read_json(Draft *draft, const char *name, json_t **object) {
  Slice text;
  *object = NULL;
  return !draft_has(draft, name) ||
         (draft_read(draft, name, &text) && draft_parse(draft, text, object));
}

bool draft_set(Draft *draft, const char *field, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  json_t *value = json_vpack_ex(NULL, 0, format, arguments);
  va_end(arguments);
  return json_object_set_new(draft->recipe, field, value) == 0 || FAIL_MEMORY(draft->error);
}

bool draft_append(Draft *draft, const char *list, const char *format, ...) {
  if (!json_object_get(draft->recipe, list) && !draft_set(draft, list, "[]")) return false;
  va_list arguments;
  va_start(arguments, format);
  json_t *value = json_vpack_ex(NULL, 0, format, arguments);
  va_end(arguments);
  return json_array_append_new(json_object_get(draft->recipe, list), value) == 0 ||
         FAIL_MEMORY(draft->error);
}

const char *field_text(const json_t *object, const char *name, const char *fallback) {
  const char *text = json_string_value(json_object_get(object, name));
  return text ? text : fallback;
}

bool field_flag(const json_t *object, const char *name, bool fallback) {
  const json_t *value = json_object_get(object, name);
  return json_is_boolean(value) ? json_is_true(value) : fallback;
}

int field_number(const json_t *object, const char *name, int fallback) {
  const json_t *value = json_object_get(object, name);
  double number = json_number_value(value);
  return json_is_number(value) && number >= 0 && number <= INT_MAX ? (int)number : fallback;
}
