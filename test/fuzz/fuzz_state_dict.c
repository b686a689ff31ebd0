// libFuzzer target: safetensors and both forms of PyTorch file. Every element of every tensor that
// a reader accepts must lie inside the input.
#include "weights/checkpoint/safetensors.h"
#include "weights/checkpoint/torch_file.h"

#include <stdlib.h>

static void check_inside(const StoredTensor *tensor, const char *data, size_t size) {
  if (tensor->type == DTYPE_NONE || tensor->rank > 2 || !tensor->rows || !tensor->columns) return;
  int64_t last =
      (tensor->rows - 1) * tensor->row_stride + (tensor->columns - 1) * tensor->column_stride;
  size_t room = (size - (size_t)(tensor->data - data)) / dtype_size(tensor->type);
  if (tensor->data < data || tensor->data > data + size || (size_t)last >= room) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  const char *data = (const char *)bytes;
  Error error;
  StateDict dict = {.model = model_create(&error)};
  if (dict.model && torch_file_recognise(data, size))
    torch_file_read(&dict, data, size, &error);
  else if (dict.model && safetensors_recognise(data, size))
    safetensors_read(&dict, data, size, &error);
  for (int i = 0; i < dict.count; i++) check_inside(&dict.tensors[i], data, size);
  model_destroy(dict.model);
  return 0;
}
