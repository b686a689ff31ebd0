// The GGUF container: its metadata and its tensors, as views of the mapped file.
#pragma once

#include "base/bytes.h"
#include "base/text.h"
#include "weights/checkpoint/config.h"

typedef struct {
  Tensor tensor;  // a stack of matrices is one matrix, with all their rows
  bool used;
} GgufTensor;

// Starts with only `model` and `metadata` set, the latter to an empty object.
typedef struct {
  Model *model;
  Config metadata;  // numbers, flags and strings; read lists with the functions below
  Bytes first;      // the file that has the metadata
  GgufTensor *tensors;
  int count;
} Gguf;

// Adds a file's tensors, and the metadata of the first. A failure is left in `metadata`.
void gguf_parse(Gguf *, Bytes content);
void gguf_close(Gguf *);

// NULL if there is none.
GgufTensor *gguf_tensor(Gguf *, const char *name);

// The caller frees a list. It is NULL if the key is absent, or after a failure.
Slice *gguf_strings(Gguf *, const char *key, size_t *count);
double *gguf_numbers(Gguf *, const char *key, size_t count);
