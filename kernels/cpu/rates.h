// Measures what the host can do at best, as the ceiling to report speed against.
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/kernels.h"

bool measure_host_rates(const Kernels *, int threads, Rates *, Error *);
