#include "tasks/ids.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

static bool append_one(long long id, int vocabulary, Tokens *tokens, Error *error) {
  if (id < 0 || id >= vocabulary)
    return FAIL(error, "id %lld is outside the vocabulary (0 to %d)", id, vocabulary - 1);
  return tokens_append(tokens, (int32_t)id, error);
}

bool ids_append(IdList ids, int vocabulary, Tokens *tokens, Error *error) {
  for (int i = 0; i < ids.count; i++)
    if (!append_one(ids.ids[i], vocabulary, tokens, error)) return false;
  return true;
}

static bool separates(char byte) {
  return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

bool ids_parse(Slice text, int vocabulary, Tokens *tokens, Error *error) {
  for (size_t at = 0, end; at < text.length; at = end + 1) {
    for (end = at; end < text.length && !separates(text.bytes[end]);) end++;
    if (end == at) continue;
    char word[41] = "", *after;
    memcpy(word, text.bytes + at, MIN(end - at, sizeof word - 1));
    errno = 0;
    long long id = strtoll(word, &after, 10);
    if ((size_t)(after - word) != end - at || errno)
      return FAIL(error, "'%s' is not a token id; ids are whole numbers separated by spaces", word);
    if (!append_one(id, vocabulary, tokens, error)) return false;
  }
  return true;
}
