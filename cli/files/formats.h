// The forms that lines take in a file, and the names that ask for them.
#pragma once

#include "base/names.h"

typedef enum { FORMAT_TEXT, FORMAT_JSONL, FORMAT_NPY, FORMAT_OPENAI } Format;

// With or without ".gz" after it.
static inline bool format_is_named(const char *path, const char *ending) {
  char packed[24];
  snprintf(packed, sizeof packed, "%s.gz", ending);
  return path_ends_with(path, ending) || path_ends_with(path, packed);
}

// `choice` is the word of --format or --input-format. Either may be NULL.
static inline Format format_choose(const char *choice, const char *path) {
  if (choice && !strcmp(choice, "openai")) return FORMAT_OPENAI;
  if (choice || !path) return choice && !strcmp(choice, "jsonl") ? FORMAT_JSONL : FORMAT_TEXT;
  if (format_is_named(path, ".jsonl") || format_is_named(path, ".ndjson")) return FORMAT_JSONL;
  return format_is_named(path, ".npy") ? FORMAT_NPY : FORMAT_TEXT;
}
