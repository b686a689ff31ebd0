// Every op written out plainly, in double precision. Results are rounded to their stored type, and
// the rig is told which bytes were written and which a back end may leave as it likes.
#pragma once

#include "test/support/ops_rig.h"

void reference_run(Rig *);

void reference_select(Rig *, const SearchOp *);
void reference_advance(Rig *, const SearchOp *);
double reference_log_sum_exp(const double *values, int count);
// The caller frees the row.
double *reference_read(Rows, int64_t row, int width);
void reference_attend(Rig *, const AttendOp *);
// Frees the values.
void write_row(Rig *, Rows, int64_t row, double *values, int width);
