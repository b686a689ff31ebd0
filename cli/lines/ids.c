#include "cli/lines/ids.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static const char SPACES[] = " \t\r\n";

bool ids_append_checked(Tokens *tokens, long long id, int vocabulary, Error *error) {
  if (id < 0 || id >= vocabulary)
    return FAIL(error, "id %lld is outside the vocabulary (0 to %d)", id, vocabulary - 1);
  return tokens_append(tokens, (int32_t)id, error);
}

bool ids_parse(const char *text, size_t length, int vocabulary, Tokens *tokens, Error *error) {
  const char *end = text + length;
  for (text += strspn(text, SPACES); text < end; text += strspn(text, SPACES)) {
    size_t size = strcspn(text, SPACES);
    char *after;
    errno = 0;
    long long id = strtoll(text, &after, 10);
    if (!size || after != text + size || errno)
      return FAIL(error, "'%.*s' is not a token id; ids are whole numbers separated by spaces",
                  (int)MIN(size, 40), text);
    if (!ids_append_checked(tokens, id, vocabulary, error)) return false;
    text = after;
  }
  return true;
}

void ids_print(FILE *out, IdList ids) {
  for (int i = 0; i < ids.count; i++) fprintf(out, i ? " %d" : "%d", ids.ids[i]);
}
