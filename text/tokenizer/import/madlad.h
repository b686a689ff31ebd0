// MADLAD is a T5 whose vocabulary has a token such as "<2de>" for each target language.
#pragma once

#include "text/tokenizer/import/draft.h"

// Gives the recipe these languages, if the vocabulary has any.
bool madlad_find_languages(Draft *);
