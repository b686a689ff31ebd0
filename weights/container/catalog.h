// The datasets of an HDF5 file, as arrays inside its mapping.
//
// libhdf5 trusts the file's structures: a damaged one can crash it or send it round a loop. So it
// runs in a child process with limits on time and memory, which only reports where each dataset
// lies. This process checks those places against the file's size and reads the bytes itself.
#pragma once

#include "base/error.h"
#include "weights/container/array.h"

enum { MAX_DATASET_PATH = 256 };

typedef struct {
  char path[MAX_DATASET_PATH];  // without the leading slash
  Array array;
  int64_t rows;      // the first dimension of a dataset that has two, else 0
  int64_t checksum;  // its `crc32` attribute, or -1
} Dataset;

typedef struct {
  Dataset *datasets;  // sorted by path
  int count;
} Catalog;

// `content` is the mapped file at `path`. Whatever the result, the caller frees `datasets`.
bool catalog_read(const char *path, Bytes content, Catalog *, Error *);

// NULL if there is none.
const Dataset *catalog_find(const Catalog *, const char *path);
bool catalog_has_group(const Catalog *, const char *name);
