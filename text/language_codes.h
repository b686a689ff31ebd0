// The standard codes of languages, so that "de", "deu", "de_DE" and "deu_Latn" can be compared.
#pragma once

#include <stdbool.h>

typedef struct {
  char base[4];      // in lower case, and of two letters where there is such a code; or empty
  char variant[32];  // what follows a "_" or "-": a script or a region
} LanguageCode;

LanguageCode language_code_parse(const char *text);

// Whether this is the code of one language, and not of a family ("gem") or some other name.
bool language_code_is_single(const char *text);
