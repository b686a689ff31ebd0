// A YAML settings file, read as the JSON that has the same values.
#pragma once

#include "weights/checkpoint/config.h"

// The file must be there.
Config config_open_yaml(const Folder *, const char *file, Error *);
