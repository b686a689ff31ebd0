// Fuzzes the joining of quantised matrices. An input is a letter for the scheme, a line feed and a
// safetensors file.
#include "test/fuzz/input_file.h"
#include "weights/checkpoint/quantized.h"
#include "weights/checkpoint/safetensors.h"

#include <stdlib.h>

static void read_last_row(const Tensor *t) {
  float *row = malloc((size_t)t->columns * sizeof *row);
  if (!tensor_is_well_formed(t)) abort();
  if (row) tensor_read_rows(t, t->rows - 1, 1, row);
  free(row);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Error error = {0};
  Model *model = size > 2 ? model_create(&error) : NULL;
  if (!model) return 0;
  SchemeKind kind = data[0] == 'a' ? SCHEME_AWQ : data[0] == 'g' ? SCHEME_GPTQ : SCHEME_SCALED;
  StateDict dict = {.model = model, .file_bytes = size};
  // A mapping, since joining may drop the pages that it has read.
  InputFile file = input_file(data + 2, size - 2);
  const char *mapped = model_map_file(model, file.path, &size, &error);
  bool ok = mapped && safetensors_read(&dict, mapped, size, &error) &&
            state_dict_sort(&dict, &error) &&
            quantized_join(&dict, (Scheme){kind, kind == SCHEME_GPTQ, 64, 64}, &error);
  if (!ok && !error.message[0]) abort();
  for (int i = 0; ok && i < dict.count; i++)
    if (dict.tensors[i].quantized) read_last_row(dict.tensors[i].quantized);
  model_destroy(model);
  input_file_remove(&file);
  return 0;
}
