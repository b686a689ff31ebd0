// What embed and classify share: one pass of the model over a text or a pair.
#pragma once

#include "tasks/task.h"

// Gives the model's input, or no tokens for a blank one. It is within the limit, unless the job
// splits long lines and this is a single text.
bool encode_input(Task *, Input *, Tokens *, Error *);

// Adds the request's values as a list of rows.
void encode_add_rows(const Request *, const char *name, Values *);

// Makes spans in `input->text` count in the text as it was given.
bool encode_restore_spans(const Input *, Span *, int count, Error *);
