// Makes a line of a file what its writer meant, and finds places in it again afterwards.
#pragma once

#include "text/tokenizer/tokenizer.h"

// Fails with the place of the first byte that is not UTF-8, and the likely cause.
bool clean_check(const Text *, Error *);

// The rest need valid UTF-8.
size_t clean_trimmed_length(const Text *);
// Gives a copy without trailing white space and with its accents composed (NFC).
bool clean_text(const Text *, Text *cleaned, Error *);
// Turns spans in the cleaned text into spans in the text as given.
bool clean_restore_spans(const Text *given, Span *, int count, Error *);
