// Token ids as text: decimal numbers separated by spaces.
#pragma once

#include "text/tokenizer/tokenizer.h"

#include <stdio.h>

// Appends an id that a user gave, if the vocabulary has it.
bool ids_append_checked(Tokens *, long long id, int vocabulary, Error *);
// `text` is followed by a NUL.
bool ids_parse(const char *text, size_t length, int vocabulary, Tokens *, Error *);
void ids_print(FILE *, IdList);
