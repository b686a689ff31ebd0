// OP_SELECT and OP_ADVANCE: the vocabulary sweep, around the rules that every back end shares.
#pragma once

#include "kernels/cpu/kernels.h"

Routine select_rows, advance_requests;

size_t select_scratch(const struct Search *);
size_t advance_scratch(void);
