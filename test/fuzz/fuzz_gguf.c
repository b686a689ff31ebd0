// Fuzzes the GGUF reader: the container, the description, the blocks and the tokenizer.
#include "test/fuzz/input_file.h"
#include "test/fuzz/tokenizer_exercise.h"
#include "weights/gguf/gguf.h"

static void read_last_rows(const Model *model) {
  for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
    float *row = malloc((size_t)t->columns * sizeof *row);
    if (row) tensor_read_rows(t, t->rows - 1, 1, row);
    free(row);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Error error = {0};
  Model *model = model_create(&error);
  // A mapping, since the reader may drop the pages that it has copied.
  InputFile file = input_file(data, size);
  const uint8_t *mapped = model ? model_map_file(model, file.path, &size, &error) : NULL;
  if (mapped && gguf_read(model, file.path, (Bytes){mapped, size}, &error) &&
      model_check(model, &error)) {
    read_last_rows(model);
    exercise_assets(model);
  } else if (!error.message[0]) {
    abort();
  }
  model_destroy(model);
  input_file_remove(&file);
  return 0;
}
