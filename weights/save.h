// Writes a Model as one of xfrun's own weight files.
#pragma once

#include "engine/model/model.h"

typedef enum { CONTAINER_NONE, CONTAINER_PROTOBUF, CONTAINER_GZIP, CONTAINER_HDF5 } Container;

// By the ending: .pb, .pb.gz, .h5 or .hdf5.
Container container_of_path(const char *path);

typedef struct {
  // What model_matrix_type is asked for; DTYPE_NONE keeps each tensor as it is.
  DType type;
  // Optional: told how far the work is. Returning false cancels it.
  bool (*progress)(void *context, double fraction);
  void *context;
} SaveOptions;

// The file appears at `path` whole or not at all, and a failure leaves what was there before.
bool model_save(const Model *, const char *path, const SaveOptions *, Error *);
