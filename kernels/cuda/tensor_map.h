// Tensor maps for the products on Hopper. A failure sticks to the launcher.
#pragma once

#include <cuda.h>

#include "kernels/cuda/launch.cuh"

enum { BOX_BYTES = 128, SWIZZLE_ALIGNMENT = 1024, DEALT_ROWS = 32 };

// Boxes of `box_rows` rows, found by column and row.
CUtensorMap map_rows(Launcher &, Rows matrix, int rows, int columns, int box_rows);

// A warpgroup product gives a thread two columns in every eight. This map reorders the rows of the
// weights on their way, so that those columns are runs of eight neighbouring features. Boxes are
// found by column and by group of DEALT_ROWS.
CUtensorMap map_dealt_rows(Launcher &, const DeviceMatrix &, int box_rows);
