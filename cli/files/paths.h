// The names that users give to files, and the messages that name them.
#pragma once

#include "base/error.h"

#include <errno.h>
#include <string.h>

// No name, or "-", means standard input or output.
static inline bool path_is_standard(const char *path) { return !path || !strcmp(path, "-"); }

static inline const char *input_name(const char *path) {
  return path_is_standard(path) ? "standard input" : path;
}

// Both are false, and give the reason that is in errno.
static inline bool cannot_read(const char *name, Error *error) {
  return FAIL(error, "cannot read %s: %s", name, strerror(errno));
}

static inline bool cannot_write(const char *name, Error *error) {
  return FAIL(error, "cannot write %s: %s", name, strerror(errno));
}
