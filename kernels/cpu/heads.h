// What becomes of a new position's heads before attention reads them.
#pragma once

#include "kernels/cpu/kernels.h"

static inline int cell_row(const Past *past, int cell) {
  unsigned at = cell;
  return past->page_map ? past->page_map[at / PAGE_CELLS] * PAGE_CELLS + (int)(at % PAGE_CELLS)
                        : cell;
}

// For key heads [first, end) of a row and their queries: norms and rotates them in place, and if
// there is a cache stores the keys and values in `cell`.
void enter_position(const AttendOp *, int row, int position, int cell, int first, int end);
// That for each row of packed sequences.
Routine enter_rows;
