// Fuzzes the readers of single weight files: xfrun's and LightSeq's, as protobuf, gzip and HDF5.
#include "test/fuzz/input_file.h"
#include "weights/native/record.h"
#include "weights/weight_file.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names
bool __real_records_load(Model *, Record *, int count, Closing, Error *);

// No mutation gets past a checksum, though a hostile writer does. So they are mended first, in all
// but the few inputs that are left to try the checks themselves.
bool __wrap_records_load(Model *model, Record *records, int count, Closing closing, Error *error) {
  uint32_t *checksums = calloc((size_t)count + 1, sizeof *checksums);
  if (!checksums || !records_checksum(records, count, checksums, error)) abort();
  if (closing.checksum_sum % 16 != 0) {
    closing = (Closing){.records = (uint32_t)count};
    for (int i = 0; i < count; i++) closing.checksum_sum += records[i].checksum = checksums[i];
  }
  free(checksums);
  return __real_records_load(model, records, count, closing, error);
}
// NOLINTEND(bugprone-reserved-identifier)

// A model that passes the check must be readable to the end of every tensor.
static void read_last_rows(const Model *model) {
  for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
    float *row = malloc((size_t)t->columns * sizeof *row);
    if (row) tensor_read_rows(t, t->rows - 1, 1, row);
    free(row);
  }
}

// If sound files were refused here, the readers behind them would go untried and nothing would say.
int LLVMFuzzerInitialize(int *count, char ***arguments) {
  (void)count, (void)arguments;
  Error error;
  size_t size;
  Model *model = model_create(&error);
  const void *data =
      model ? model_map_file(model, "test/fixtures/version-1/model.h5", &size, &error) : NULL;
  if (!data) abort();
  InputFile file = input_file(data, size);
  if (!weight_file_read(model, file.path, &error)) abort();
  model_destroy(model);
  input_file_remove(&file);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  InputFile file = input_file(data, size);
  Error error = {0};
  Model *model = model_create(&error);
  if (model && weight_file_read(model, file.path, &error) && model_check(model, &error))
    read_last_rows(model);
  else if (!error.message[0])
    abort();
  model_destroy(model);
  input_file_remove(&file);
  return 0;
}
