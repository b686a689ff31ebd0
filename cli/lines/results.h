// Writes a finished line in the output's format: always exactly one line, or one row of an array.
#pragma once

#include "cli/lines/window.h"

#include <stdio.h>

// The line fails if one of its requests did, or if its result cannot be written as text. False
// means that memory ran out.
bool line_print_result(const Work *, Line *, FILE *);
