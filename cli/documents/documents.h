// Inputs that are documents rather than lines.
#pragma once

#include "base/text.h"
#include "cli/options.h"
#include "cli/report.h"

// translate.c: writes each document in the other language. For a tree, `format` may be NULL. `read`
// is empty, or borrows the bytes of a single file.
ExitStatus documents_translate(const Options *, const char *format, Text read);
