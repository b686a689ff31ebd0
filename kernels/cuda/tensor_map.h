// Tensor maps for the products and attention on Hopper. A failure sticks to the launcher.
#pragma once

#include <cuda.h>

#include "kernels/cuda/launch.cuh"

enum { BOX_BYTES = 128, SWIZZLE_ALIGNMENT = 1024, DEALT_ROWS = 32 };
enum { BOX_FEATURES = 16, BOX_INPUTS = BOX_BYTES / 2 };

// Boxes of `box_rows` rows, found by column and row.
CUtensorMap map_rows(Launcher &, Rows matrix, int rows, int columns, int box_rows);

// Boxes of `box_rows` rows of one key head, found by its column, the head and the row. Columns past
// the head and rows before the first are zeros. The rows have no end, so a box must not pass
// theirs.
CUtensorMap map_heads(Launcher &, Rows cells, const Heads &, int box_rows);

// Boxes of BOX_FEATURES rows by BOX_INPUTS columns of any type, found by column and by group of
// rows. The rows are reordered so that, after a warp's product, lanes g and g ^ 1 share four
// neighbours.
CUtensorMap map_weight_boxes(Launcher &, const DeviceMatrix &);

// A warpgroup product gives a thread two columns in every eight. This map reorders the rows of the
// weights on their way, so that those columns are runs of eight neighbouring features. Boxes are
// found by column and by group of DEALT_ROWS.
CUtensorMap map_dealt_rows(Launcher &, const DeviceMatrix &, int box_rows);
