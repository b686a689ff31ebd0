// A checkpoint's tensors under the names that its files give them, as views of those files.
#pragma once

#include "engine/model/model.h"
#include "weights/checkpoint/folder.h"

// A vector has one row. Of more than two dimensions, leading ones of size 1 are dropped, and all
// after the next become the columns: a convolution's [outputs, channels, taps] is a matrix.
// A tensor that xfrun could never use is still listed, since checkpoints carry masks and counters:
// its type is DTYPE_NONE, or its rank is not 1 or 2.
typedef struct {
  const char *name;
  DType type;
  const char *type_name;  // as the file has it
  int rank;
  int64_t rows, columns;
  int64_t row_stride, column_stride;  // in elements; every element lies inside the file
  const char *data;
  bool used;
  size_t bytes;  // where the file says
  // A matrix that quantized_join has made of several tensors. It can only be cut between rows, so
  // its strides are 1 and 0, and `data` less the matrix's own is the number of the first row.
  const Tensor *quantized;
  const float *order;  // the input that each of its columns meets, if they were sorted into groups
} StoredTensor;

// All memory belongs to the model, so there is nothing to free.
typedef struct {
  Model *model;
  StoredTensor *tensors;
  int count, capacity;
  size_t file_bytes;  // of all its files together
} StateDict;

// Whether a file that begins with these bytes is safetensors or PyTorch's.
bool state_dict_recognise(const void *head, size_t size);

// Reads one such file, into a dictionary that has only its model set.
bool state_dict_read_file(StateDict *, const char *path, Error *);
// Reads the weights of a folder, or of its subfolder "name/": safetensors or else PyTorch's, in one
// file or in shards.
bool state_dict_read_folder(StateDict *, const Folder *, const char *subfolder, Error *);

StoredTensor *state_dict_find(const StateDict *, const char *name);

// Needed after names have changed. Fails if there are none, or one occurs twice.
bool state_dict_sort(StateDict *, Error *);

// For the readers of the formats. Copies the name, which need not be terminated.
bool state_dict_add(StateDict *, StoredTensor, size_t name_length, Error *);
// Also for them: adds a last dimension, not empty. They have checked its products for overflow.
void stored_add_dimension(StoredTensor *, int64_t size, int64_t stride);
