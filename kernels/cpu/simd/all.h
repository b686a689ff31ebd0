// Compiles every vector kernel with the including file's primitives, as the table TABLE. That file
// has also defined NAME, supported(), PANEL_VECTORS, TILE_ROWS, GROUP, WEIGHT_OFFSET and
// PAIRS_SATURATE.
#pragma once

// Each of these builds on those before it.
// clang-format off
#include "kernels/cpu/simd/math.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/filter.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/cpu/simd/quantize.h"
#include "kernels/cpu/simd/grouped.h"
#include "kernels/cpu/simd/linear.h"
#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/attention_step.h"
// clang-format on

const Kernels TABLE = {
    .name = NAME,
    .supported = supported,
    .lanes = LANES,
    .panel = PANEL,
    .tile_rows = TILE_ROWS,
    .group = GROUP,
    .weight_offset = WEIGHT_OFFSET,
    .linear = linear,
    .attend = attend,
    .attend_step = attend_step,
    .filter = filter,
    .normalize = normalize,
    .finite_max = finite_max,
    .sum_exp = sum_exp,
    .find_above = find_above,
    .spin_arithmetic = spin_arithmetic,
};
