// Chooses among candidate translations by their agreement, as chrF measures it.
#pragma once

#include "base/text.h"

// Finds the one with the highest mean chrF against all, the earliest if several have. chrF is the
// F-score with beta 2 of character n-grams up to 6, without spaces, as in sacreBLEU.
bool chrf_choose(const Slice *candidates, int count, int *best, Error *);
