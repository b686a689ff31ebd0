// For formats in which a file names its own encoding.
#pragma once

#include "text/documents/skeleton.h"

// Makes the skeleton UTF-8, and keeps the file's bytes as the package. `find_name` gives an empty
// range if the file names no other encoding.
bool decode_as_declared(Document *, Range find_name(const Document *));
