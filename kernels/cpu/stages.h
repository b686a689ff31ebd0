// What each op becomes on the CPU: its stages, its scratch memory and its cost.
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/crew.h"

enum { MAX_STAGES = 5 };  // of one op

// Fills in the op's stages, ready to run, and returns how many there are.
int op_stages(const Crew *, const Op *, Extent, Stage *stages);
// Bytes that each thread needs for any run up to `capacity`.
size_t op_scratch(const Op *, Extent capacity);
// Adds one run of the op to a profile.
void op_profile(const Op *, Extent, double seconds, Profile *);
