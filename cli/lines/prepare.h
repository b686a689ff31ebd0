// From a line as it was read to the requests that the engine runs for it.
#pragma once

#include "cli/lines/window.h"

// Gives the line its pieces, or its failure, and returns the kind of fault.
Fault prepare_line(const Work *, Line *);

// Tokenizes a target prefix, which under --ids is ids.
bool prepare_target_prefix(const Work *, const Direction *, const char *text, Tokens *, Error *);
