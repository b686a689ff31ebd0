// What one input line asks for, whether it is text, ids or a JSON record with its own options.
#pragma once

#include "cli/lines/window.h"

typedef struct {
  bool has_ids;
  Tokens ids;
  Text text;     // for the tokenizer
  bool exact;    // an argument or a JSON string, which is never cleaned
  bool cleaned;  // so `text` may differ from the line's

  bool has_pair;
  Text pair;  // the second text

  // The line's own where it has them, else the command's.
  const char *from, *to, *target_prefix;
  bool own_languages;
  int max_tokens;  // 0: the job's
  uint64_t seed, stream;

  json_t *json;  // holds the strings
} Record;

// Free the record even if this fails. The line gets a JSON record's `id` and `text`.
bool record_read(const Work *, Line *, Record *, Error *);
void record_free(Record *);
