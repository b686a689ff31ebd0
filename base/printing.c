#include "base/printing.h"

static ssize_t add(void *text, const char *bytes, size_t length) {
  Error ignored;
  return text_add(text, bytes, length, &ignored) ? (ssize_t)length : 0;
}

FILE *printing_begin(Text *text, Error *error) {
  if (!text_add(text, "", 0, error)) return NULL;
  FILE *stream = fopencookie(text, "w", (cookie_io_functions_t){.write = add});
  if (!stream) (void)FAIL_MEMORY(error);
  return stream;
}

bool printing_end(FILE *stream, Error *error) {
  bool failed = ferror(stream);
  return (fclose(stream) == 0 && !failed) || FAIL_MEMORY(error);
}
