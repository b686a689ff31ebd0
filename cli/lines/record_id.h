// The "id" of a record that cannot be read as a whole, so that its error can still be matched up.
#pragma once

#include <jansson.h>

// A new reference, or NULL. The text may be cut off, and need not be UTF-8.
json_t *record_id_salvage(const char *text, size_t length);

// For a record with integers beyond 64 bits, which Jansson refuses: reads those as strings.
json_t *record_load_huge(const char *text, size_t length, json_error_t *problem);
