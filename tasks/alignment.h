// Links the words of a translation to those of its source, by one pass of the model over both.
#pragma once

#include "tasks/task.h"
#include "text/prose/links.h"

// The call has no owner. `*call` stays NULL if the model cannot align these texts. `tag` is the
// source's leading language tag, or NULL.
bool alignment_ask(Task *, const char *tag, Slice source, Slice translation, Call **call, Error *);
// For the same texts, once the call has ended. It drops the call.
bool alignment_hear(Call *, const char *tag, Slice source, Slice translation, WordLinks *, Error *);
