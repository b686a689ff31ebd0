// The standard codes of languages, so that "de", "deu", "de-AT" and "deu_Latn" can be compared.
#pragma once

#include "base/text.h"

// All in lower case. A part that the code lacks is empty.
typedef struct {
  char base[4];     // of two letters where there is such a code
  char variety[4];  // the standard variety by which the code named it, such as "cmn" for "zh"
  char script[5];
  char region[32];  // or whatever else follows
} LanguageCode;

LanguageCode language_code_parse(const char *text);

// How well a model's code answers what was asked: 0 not at all, and the higher the better. Another
// region will do. So will a code that names no script, if the text is only to be `read`.
int language_code_agreement(const char *asked, const char *offered, bool read);

// Whether this is the code of one language, and not of a family ("gem") or some other name.
bool language_code_is_single(const char *text);

typedef struct {
  const char *code, *english, *chinese, *own;
} LanguageNames;

// NULL unless this is the code of a widely used language.
const LanguageNames *language_code_names(const char *text);

// The widely used language that has this name, in English or in itself, in any letter case; or
// NULL.
const LanguageNames *language_code_named(Slice text);

// Whether this begins with the ISO code of a language that has a code of two letters. The other
// codes of three letters are too many to tell from names, such as "Bob".
bool language_code_is_known(const char *text);
