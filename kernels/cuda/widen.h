// Products of many rows whose weights a pass first widens to the type of the rows. A large matrix
// goes in slabs of features, so the scratch memory does not grow with it.
#pragma once

#include "kernels/cuda/linear.h"

size_t widened_bytes(const Card &, const DeviceMatrix &);
void launch_wide_widened(Launcher &, LinearArgs, Tiling, void *scratch);
// The product's own weight is ignored.
void multiply_widened(Launcher &, BlasProduct, const DeviceMatrix &, void *scratch);
