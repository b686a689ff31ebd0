// The directory of a zip archive whose entries are stored without compression, as PyTorch's are.
#pragma once

#include "base/error.h"

#include <stddef.h>

// Both point into the archive.
typedef struct {
  const char *name, *data;
  size_t name_length, size;
} ZipEntry;

// The caller frees *entries, even after a failure.
bool zip_list(const char *data, size_t size, ZipEntry **entries, size_t *count, Error *);
