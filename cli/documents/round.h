// Some thousands of texts, from any number of documents, which go through the engines together.
#pragma once

#include "cli/setup.h"

typedef struct {
  xfrun_document *document;
  size_t index;  // of the text
  int file;
  // Results.
  xfrun_task *task;  // the caller frees it
  Error *failure;    // and this; NULL if the document has taken the translation
} Item;

// False means that the run as a whole has failed.
bool round_run(Item *, int count, const xfrun_job *, const Setup *, Error *);
// For the work on text, while the engines rest.
int round_threads(void);
