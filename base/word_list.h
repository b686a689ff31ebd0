// Short lists of words, written as one string with spaces between them.
#pragma once

#include "base/text.h"

#include <strings.h>

static inline bool word_list_has(const char *list, Slice word,
                                 int (*compare)(const char *, const char *, size_t)) {
  for (const char *end; word.length && *list; list = end + (*end == ' ')) {
    end = strchrnul(list, ' ');
    if ((size_t)(end - list) == word.length && !compare(word.bytes, list, word.length)) return true;
  }
  return false;
}

// In either ASCII case.
static inline bool is_listed(Slice word, const char *list) {
  return word_list_has(list, word, strncasecmp);
}

static inline bool is_listed_exactly(Slice word, const char *list) {
  return word_list_has(list, word, strncmp);
}
