// The library's settings from JSON values, as records and requests give them.
#pragma once

#include "base/error.h"
#include "include/xfrun.h"

#include <jansson.h>

// A name that is no search or sampling setting takes a string. A schema is itself, or its text.
bool json_set_setting(xfrun_settings *, const char *name, const json_t *value, Error *);
