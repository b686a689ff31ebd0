// classify with a head for each token. A text longer than the limit runs in overlapping windows.
#pragma once

#include "tasks/task.h"

typedef struct {
  Text given;     // which entities quote, and count their places in
  Tokens tokens;  // of the whole text
  Request whole;  // the windows' results, joined
} Tagging;

bool tagging_begin(Task *, Tagging *, Input *, Error *);
bool tagging_read(Task *, Tagging *, Values *, Error *);
void tagging_free(Tagging *);
