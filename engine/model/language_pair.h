// Models that know languages only as numbered rows of a table, as LightSeq's multilingual ones do.
// One pair is folded into the position tables and the routers when the model is opened, so the
// engine knows only that an input may have a leading row.
#pragma once

#include "engine/model/model.h"

// Call it once, on a checked model with `spec.languages`. The two are numbers, written out.
bool language_pair_choose(Model *, const char *from, const char *to, Error *);
// Whether a pair has been chosen, and these, each of which may be NULL, agree with it.
bool language_pair_check(const Model *, const char *from, const char *to, Error *);
