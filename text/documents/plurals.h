// How many forms a language's nouns take after a number, as gettext's Plural-Forms says it.
#pragma once

// "nplurals=2; plural=(n != 1);" or the like, for a tag such as "de" or "pt-BR". NULL if unknown.
const char *plural_forms(const char *language);
