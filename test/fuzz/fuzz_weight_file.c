// Fuzzes the readers of single weight files: xfrun's and LightSeq's, as protobuf, gzip and HDF5.
#include "weights/weight_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// A model that passes the check must be readable to the end of every tensor.
static void read_last_rows(const Model *model) {
  for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
    float *row = malloc((size_t)t->columns * sizeof *row);
    if (row) tensor_read_rows(t, t->rows - 1, 1, row);
    free(row);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  int file = memfd_create("weights", 0);
  if (file < 0 || write(file, data, size) != (ssize_t)size) abort();
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  Error error = {0};
  Model *model = model_create(&error);
  if (model && weight_file_read(model, path, &error) && model_check(model, &error))
    read_last_rows(model);
  else if (!error.message[0])
    abort();
  model_destroy(model);
  close(file);
  return 0;
}
