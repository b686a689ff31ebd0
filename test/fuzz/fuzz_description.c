// Fuzzes the description's fields, which in a whole file are behind checksums that a fuzzer rarely
// gets past. The input is lines of `name: value`, as `xfrun inspect` prints them.
#include "weights/native/description.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_FIELDS = 256 };

static bool is_new(const Field *fields, int count, const char *name) {
  for (int i = 0; i < count; i++)
    if (strcmp(fields[i].name, name) == 0) return false;
  return true;
}

static int split(char *text, Field *fields) {
  int count = 0;
  for (char *line; count < MAX_FIELDS && (line = strsep(&text, "\n"));) {
    char *colon = strstr(line, ": ");
    if (!colon) continue;
    *colon = 0;
    if (is_new(fields, count, line)) fields[count++] = (Field){line, colon + 2};
  }
  return count;
}

static bool count_field(void *count, Field field, Error *error) {
  (void)field;
  (void)error;
  return ++*(int *)count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = strndup((const char *)data, size);
  Field fields[MAX_FIELDS];
  int count = split(text, fields), written = 0;
  Error error;
  Model *model = model_create(&error);
  if (model && description_read(model, fields, count, &error)) {
    // Writing leaves out defaults and can add nothing.
    if (!description_write(model, count_field, &written, &error) || written > count) abort();
    model_check(model, &error);
  }
  model_destroy(model);
  free(text);
  return 0;
}
