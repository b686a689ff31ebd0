#include "weights/save.h"

#include "base/names.h"
#include "engine/model/precision.h"
#include "weights/container/temporary.h"
#include "weights/native/containers.h"
#include "weights/native/description.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

Container container_of_path(const char *path) {
  static const struct {
    const char *ending;
    Container container;
  } ENDINGS[] = {{".pb", CONTAINER_PROTOBUF},
                 {".pb.gz", CONTAINER_GZIP},
                 {".h5", CONTAINER_HDF5},
                 {".hdf5", CONTAINER_HDF5}};
  for (size_t i = 0; i < sizeof ENDINGS / sizeof *ENDINGS; i++)
    if (path_ends_with(path, ENDINGS[i].ending)) return ENDINGS[i].container;
  return CONTAINER_NONE;
}

typedef struct {
  RecordWriter *writer;
  Closing closing;
} Output;

static bool put(Output *output, Record record, Error *error) {
  if (output->closing.records == MAX_RECORDS)
    return FAIL(error, "the model needs more than %d records", MAX_RECORDS);
  if (!record_check_name(record.content.name, error) ||
      !records_checksum(&record, 1, &record.checksum, error))
    return false;
  output->closing.records++;
  output->closing.checksum_sum += record.checksum;
  return output->writer->put(output->writer, &record, error);
}

static bool put_field(void *output, Field field, Error *error) {
  return put(output, record_of_bytes(RECORD_FIELD, field.name, field.value, strlen(field.value)),
             error);
}

// `row` has room for a row of floats and then as much again. Returns whether the values fit.
static bool write_row(float *row, Tensor to) {
  size_t columns = (size_t)to.columns, groups = columns / INT4_GROUP;
  void *data = (void *)to.data, *scales = (void *)to.scales;
  if (to.type == DTYPE_I4) {
    float *fitted = row + columns;
    uint8_t *levels = (uint8_t *)(fitted + groups);
    dtype_quantize_int4(row, levels, fitted, columns);
    dtype_pack_int4(levels, data, columns);
    dtype_from_floats(DTYPE_F16, fitted, scales, groups);
    return floats_are_finite(fitted, groups);
  }
  if (dtype_is_8bit(to.type)) {
    *(float *)scales = dtype_quantize_row(to.type, row, data, columns);
    return true;
  }
  dtype_from_floats(to.type, row, data, columns);
  dtype_to_floats(to.type, data, row, columns);
  return floats_are_finite(row, columns);
}

static bool convert_rows(const Tensor *from, const Tensor *to, float *row, Error *error) {
  for (int64_t i = 0; i < from->rows; i++) {
    tensor_read_rows(from, i, 1, row);
    if (!floats_are_finite(row, (size_t)from->columns))
      return FAIL(error, "tensor %s holds a NaN or an infinity", from->name);
    if (!write_row(row, tensor_rows(to, i, 1)))
      return FAIL(error, "tensor %s has values too large for %s", from->name, dtype_name(to->type));
  }
  return true;
}

static bool put_tensor(Output *output, const Tensor *tensor, DType type, Error *error) {
  Record record = {.kind = RECORD_TENSOR, .content = *tensor};
  if (type == tensor->type) return put(output, record, error);
  Tensor *to = &record.content;
  *to = (Tensor){tensor->name,
                 type,
                 tensor->rows,
                 tensor->columns,
                 .group = type == DTYPE_I4 ? INT4_GROUP : 0,
                 .half_scales = type == DTYPE_I4};
  void *data = malloc(tensor_bytes(to)), *scales = malloc(tensor_scale_bytes(to) + 1);
  float *row = malloc(2 * (size_t)to->columns * sizeof *row);
  to->data = data;
  to->scales = dtype_is_quantized(type) ? scales : NULL;
  bool ok = ((data && scales && row) || FAIL_MEMORY(error)) &&
            convert_rows(tensor, to, row, error) && put(output, record, error);
  free(data);
  free(scales);
  free(row);
  return ok;
}

// Tensors and assets both begin with their name.
static int compare_names(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

// Sorted, so that a model gives the same file whatever it was loaded from.
static void *sorted_copy(const void *items, int count, size_t size) {
  void *copy = calloc((size_t)count + 1, size);
  if (copy && count) qsort(memcpy(copy, items, count * size), (size_t)count, size, compare_names);
  return copy;
}

static bool put_tensors(Output *output, const Model *model, const Tensor *tensors,
                        const SaveOptions *options, Error *error) {
  double total = 0, done = 0;
  int count = model->tensor_count;
  for (int i = 0; i < count; i++) total += (double)tensor_bytes(&tensors[i]);
  for (int i = 0; i < count; i++) {
    DType type = model_matrix_type(model, &tensors[i], options->type);
    if (!put_tensor(output, &tensors[i], type, error)) return false;
    tensor_evict(&tensors[i]);
    done += (double)tensor_bytes(&tensors[i]);
    if (options->progress && !options->progress(options->context, done / total))
      return FAIL(error, "interrupted");
  }
  return true;
}

static bool put_model(Output *output, const Model *model, const SaveOptions *options,
                      Error *error) {
  Model described = *model;
  if (options->type != DTYPE_NONE) described.spec.dequantize = false;  // the user has now chosen
  Asset *assets = sorted_copy(model->assets, model->asset_count, sizeof *assets);
  Tensor *tensors = sorted_copy(model->tensors, model->tensor_count, sizeof *tensors);
  bool ok = ((assets && tensors) || FAIL_MEMORY(error)) &&
            description_write(&described, put_field, output, error);
  for (int i = 0; ok && i < model->asset_count; i++)
    ok = put(output, record_of_bytes(RECORD_ASSET, assets[i].name, assets[i].data, assets[i].size),
             error);
  ok = ok && put_tensors(output, model, tensors, options, error);
  free(assets);
  free(tensors);
  return ok;
}

static bool write_file(const Model *model, const char *path, Container container,
                       const SaveOptions *options, Error *error) {
  Output output = {.writer =
                       container == CONTAINER_HDF5
                           ? native_hdf5_create(path, error)
                           : native_protobuf_create(path, container == CONTAINER_GZIP, error)};
  if (!output.writer) return false;
  bool ok = put_model(&output, model, options, error);
  return output.writer->close(output.writer, ok ? &output.closing : NULL, error);
}

bool model_save(const Model *model, const char *path, const SaveOptions *options, Error *error) {
  Container container = container_of_path(path);
  if (container == CONTAINER_NONE)
    return FAIL_USAGE(error, "%s: the name must end in .pb, .pb.gz, .h5 or .hdf5", path);
  struct stat status;
  if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
    return FAIL(error, "cannot write %s: it is not a regular file", path);
  Temporary temporary;
  if (!temporary_create(&temporary, path, error)) return FAIL_IN(error, "cannot write %s", path);
  bool ok = write_file(model, temporary.path, container, options, error) &&
            temporary_keep(&temporary, error);
  temporary_close(&temporary);
  return ok || FAIL_IN(error, "cannot write %s", path);
}
