// Writes a finished line in the output's format: always exactly one line, or one row of an array.
#pragma once

#include "cli/lines/window.h"

#include <stdio.h>

// The line fails if its task did. False means that memory ran out.
bool line_print_result(const Work *, Line *, FILE *);
// Writes what has not been written yet of a result's text.
void line_print_text(const Work *, Line *, const xfrun_value *text, FILE *);
