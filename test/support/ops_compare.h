// Judges a back end's copy of a rig's arena against the reference's.
#pragma once

#include "base/error.h"
#include "test/support/ops_rig.h"

// Written values must be close, both the worst one and overall; every other byte must be as it was.
// The error lists each buffer that is wrong. `margin` is raised to the greatest share of its limit
// that any error reaches.
bool compare_with_reference(const Rig *, const char *got, double *margin, Error *);

// Fails at the first 32-bit word of `got` that is the same in neither `first` nor `second`.
bool compare_bits(const Rig *, const char *got, const char *first, const char *second, Error *);
